"""A bucket for a test: a folder, or one on the fake-gcs-server that TEST_STORAGE_EMULATOR names."""

import contextlib
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote

import requests

from harness.server import PATIENCE, Server, eventually

EMULATOR = os.environ.get("TEST_STORAGE_EMULATOR")
NAME = "files"


class Bucket(Protocol):
    def create(self) -> None: ...

    def delete(self) -> None:
        """It must be empty."""

    def put(self, name: str, data: bytes) -> None: ...

    def objects(self) -> dict[str, bytes]:
        """Everything in it, in order of name."""


class FolderBucket:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create(self) -> None:
        self.path.mkdir(parents=True)

    def delete(self) -> None:
        shutil.rmtree(self.path)

    def put(self, name: str, data: bytes) -> None:
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_bytes(data)

    def objects(self) -> dict[str, bytes]:
        files = {str(p.relative_to(self.path)): p for p in self.path.rglob("*") if p.is_file()}
        return {name: files[name].read_bytes() for name in sorted(files)}


class EmulatedBucket:
    def __init__(self, url: str) -> None:
        self.url = url

    def _call(self, method: str, path: str, **more: Any) -> requests.Response:
        response = requests.request(method, self.url + path, timeout=PATIENCE, **more)
        response.raise_for_status()
        return response

    def create(self) -> None:
        self._call("POST", "/storage/v1/b", json={"name": NAME})

    def delete(self) -> None:
        self._call("DELETE", f"/storage/v1/b/{NAME}")

    def put(self, name: str, data: bytes) -> None:
        query = {"uploadType": "media", "name": name}
        self._call("POST", f"/upload/storage/v1/b/{NAME}/o", params=query, data=data)

    def objects(self) -> dict[str, bytes]:
        path = f"/storage/v1/b/{NAME}/o"
        names = sorted(item["name"] for item in self._call("GET", path).json().get("items", []))
        return {n: self._call("GET", f"{path}/{quote(n, '')}?alt=media").content for n in names}


@contextlib.contextmanager
def emulator(program: str) -> Iterator[str]:
    """Runs fake-gcs-server and gives its URL."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    flags = f"-scheme http -host 127.0.0.1 -port {port} -external-url {url} -backend memory"

    def listening() -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, *flags.split(), "-log-level", "error"]) as process:
        try:
            eventually(listening)
            yield url
        finally:
            process.kill()


@contextlib.contextmanager
def bucket_of(server: Server) -> Iterator[Bucket]:
    """Creates gs://files where `server` looks for it."""
    with contextlib.ExitStack() as stack:
        bucket: Bucket = FolderBucket(server.data_dir / "buckets" / NAME)
        if EMULATOR:
            url = stack.enter_context(emulator(EMULATOR))
            server.flags += ["--storage-endpoint", url]
            server.restart()
            bucket = EmulatedBucket(url)
        bucket.create()
        yield bucket
