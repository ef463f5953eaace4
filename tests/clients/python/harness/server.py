"""Runs the real binary. Needs only the standard library."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[4]
# scripts/sanitize names another build.
BINARY = Path(os.environ.get("TEST_SERVER", ROOT / "build" / "sluice"))
READY_LINE = re.compile(r"INFO: Server started, listening on (\d+)$", re.MULTILINE)

# Bounds every wait for something that must happen. Only a failing test waits this long.
PATIENCE = 60.0


def eventually[T](probe: Callable[[], T | None]) -> T:
    """Returns the first true result of `probe`."""
    deadline = time.monotonic() + PATIENCE
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition did not hold within {PATIENCE} s")
        time.sleep(0.005)
    return result


@dataclass(frozen=True)
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Server:
    """One server, with its data and log in `folder`. A restart keeps the data and the port."""

    def __init__(
        self, folder: Path, flags: Sequence[str] = (), env: Mapping[str, str] | None = None
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.data_dir = folder / "sluice-data"
        self.flags = list(flags)
        self.env = dict(env or {})
        self.binary = BINARY
        self.launcher: list[str] = []  # A command that sets something up and execs the binary.
        self.port = 0
        self._log_start = 0
        self._log_path = folder / "server.log"
        self._frozen = False
        self.process: subprocess.Popen[bytes]

    def __enter__(self) -> "Server":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def url(self) -> str:
        return f"http://{self.address}"

    @property
    def log(self) -> str:
        """What the server has written to stderr, over all its starts."""
        return self._log_path.read_text(errors="replace")

    def launch(self) -> None:
        """Starts the process, and does not wait for it."""
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("SLUICE_")}
        port = [] if "--host-port" in self.flags else ["--port", str(self.port)]
        with self._log_path.open("ab") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(
                [*self.launcher, self.binary, *port, *self.flags],
                cwd=self.folder,
                env=inherited | self.env,
                stdin=subprocess.DEVNULL,
                stderr=log,
            )

    def start(self) -> None:
        """Returns once the server is serving."""
        self.launch()

        def ready() -> list[str]:
            if self.process.poll() is not None:
                raise RuntimeError(f"The server exited with {self.process.returncode}:\n{self.log}")
            with self._log_path.open(errors="replace") as log:
                log.seek(self._log_start)
                return READY_LINE.findall(log.read())

        try:
            self.port = int(eventually(ready)[0])
        except BaseException:
            self.kill()
            raise
        if self._frozen:
            self.freeze()

    def kill(self) -> None:
        """kill -9."""
        self.process.kill()
        self.process.wait()

    def stop(self) -> int:
        """Sends SIGTERM and returns the exit status."""
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def restart(self) -> None:
        """kill -9, then start. A frozen clock runs on for a moment and is frozen again."""
        self.kill()
        # Keeps the port from being given to another test's server meanwhile.
        with socket.socket() as holder:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(("127.0.0.1", self.port))
            self.start()

    def disk_usage(self) -> int:
        """The total size of the files in the data folder."""
        total = 0
        for path in self.data_dir.rglob("*"):
            with contextlib.suppress(FileNotFoundError):
                total += path.stat().st_size
        return total

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        """One HTTP request. A body that is not bytes is sent as JSON."""
        payload = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        content_type = {"Content-Type": "application/json"} if payload else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        try:
            connection.request(method, path, payload, {**content_type, **(headers or {})})
            response = connection.getresponse()
            return Response(response.status, response.headers, response.read())
        finally:
            connection.close()

    def call(self, method: str, path: str, body: object = None) -> Any:
        """A REST call that must succeed; returns its JSON."""
        response = self.request(method, path, body)
        if response.status != 200:
            raise RuntimeError(f"{method} {path} gave {response.status}: {response.body!r}")
        return response.json

    def fault(self, **rule: Any) -> str:
        """Adds a fault rule and returns its id."""
        return str(self.call("POST", "/sluice/v1/faults", rule)["id"])

    def faults(self) -> list[dict[str, Any]]:
        return list(self.call("GET", "/sluice/v1/faults").get("faults", []))

    def now(self) -> datetime:
        return datetime.fromisoformat(self.call("GET", "/sluice/v1/clock")["now"])

    def advance(self, seconds: float) -> None:
        """Moves the clock, and returns once everything that fell due has run."""
        self.call("POST", "/sluice/v1/clock:advance", {"duration": f"{seconds:.6f}s"})

    def freeze(self) -> None:
        self.call("POST", "/sluice/v1/clock:freeze", {})
        self._frozen = True

    def resume(self) -> None:
        self.call("POST", "/sluice/v1/clock:resume", {})
        self._frozen = False
