"""Builds and runs the image without a Docker engine, on a debootstrap root and Linux namespaces."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.server import PATIENCE, READY_LINE, ROOT, eventually

BASE_IMAGE = "debian:bookworm-slim"
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PRIVATE_PROCESSES = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]


def copy(sources: Sequence[Path], destination: Path) -> None:
    subprocess.run(["cp", "--archive", *sources, destination], check=True)


def within(root: Path, path: str) -> Path:
    return root / path.lstrip("/")


def stages_of(dockerfile: Path) -> list[list[tuple[str, str]]]:
    """Each stage's instructions, with their arguments."""
    stages: list[list[tuple[str, str]]] = []
    for line in dockerfile.read_text().replace("\\\n", "").splitlines():
        if line and not line.startswith("#"):
            keyword, arguments = line.split(" ", 1)
            if keyword == "FROM":
                stages.append([])
            stages[-1].append((keyword, arguments))
    return stages


@dataclass
class Image:
    root: Path
    env: dict[str, str] = field(default_factory=lambda: {"PATH": DEFAULT_PATH})
    user: str = "0:0"
    volume: str = ""
    exposed: str = ""
    entrypoint: list[str] = field(default_factory=list)
    health_check: list[str] = field(default_factory=list)

    @classmethod
    def build(cls, debian: Path, folder: Path) -> "Image":
        """Follows the Dockerfile as `docker build --build-context tarball=dist` would."""
        contexts = {"": ROOT, "tarball": ROOT / "dist"}
        for number, ((_, base), *steps) in enumerate(stages_of(ROOT / "docker/Dockerfile")):
            if base.startswith(BASE_IMAGE):
                image = cls(folder / f"stage-{number}")
                copy([debian], image.root)
                for keyword, arguments in steps:
                    image._apply(keyword, arguments, contexts)
                contexts[base.split()[-1]] = image.root
        return image

    def _apply(self, keyword: str, arguments: str, contexts: Mapping[str, Path]) -> None:
        match keyword:
            case "RUN":
                command = [*PRIVATE_PROCESSES, f"--root={self.root}", "--mount-proc", "sh", "-c"]
                subprocess.run([*command, arguments], env=self.env, check=True)
            case "COPY":
                *origin, pattern, destination = arguments.split()
                context = contexts["".join(origin).removeprefix("--from=")]
                [source] = context.glob(pattern.strip("/"))
                target = within(self.root, destination)
                target.mkdir(exist_ok=True)
                copy(list(source.iterdir()) if source.is_dir() else [source], target)
            case "ENV":
                self.env |= dict(pair.split("=", 1) for pair in shlex.split(arguments))
            case "USER":
                self.user = arguments
            case "VOLUME":
                self.volume = arguments
            case "EXPOSE":
                self.exposed = arguments
            case "ENTRYPOINT":
                self.entrypoint = json.loads(arguments)
            case "HEALTHCHECK":
                self.health_check = json.loads(arguments.partition(" CMD ")[2])
            case _:
                raise NotImplementedError(keyword)


class Container:
    """`docker run`, with only a loopback network. The volume and the log are kept in `folder`."""

    def __init__(
        self,
        image: Image,
        folder: Path,
        command: Sequence[str] = (),
        *,
        entrypoint: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        mounts: Mapping[str, Path] | None = None,
        user: str | None = None,
    ) -> None:
        self.image = image
        self.env = image.env | dict(env or {})
        self.uid, self.gid = (user or image.user).split(":")
        self._log_path = folder / "container.log"

        volume = folder / "volume"
        if not volume.exists():
            copy([within(image.root, image.volume)], volume)
        steps: list[list[str | Path]] = [[shutil.which("ip") or "ip", "link", "set", "lo", "up"]]
        for place, source in {image.volume: volume, **(mounts or {})}.items():
            target = within(image.root, place)
            target.parent.mkdir(parents=True, exist_ok=True)
            if not target.exists():
                target.touch()
            steps.append(["mount", "--bind", source, target])
        steps.append(["mount", "--types", "proc", "proc", image.root / "proc"])
        program = [*(image.entrypoint if entrypoint is None else entrypoint), *command]
        steps.append(["exec", "chroot", f"--userspec={self.uid}:{self.gid}", image.root, *program])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        with self._log_path.open("wb") as log:
            self.process = subprocess.Popen(
                [*PRIVATE_PROCESSES, "--net", "sh", "-c", script],
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def log(self) -> str:
        return self._log_path.read_text()

    @property
    def pid(self) -> int:
        """The container's first process, as the host sees it."""
        return int(Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text())

    @property
    def in_network(self) -> list[str]:
        """Runs a program of the host on the container's network."""
        return ["nsenter", f"--target={self.pid}", "--net"]

    def ready(self) -> "Container":
        eventually(lambda: READY_LINE.search(self.log) or self.process.poll() is not None)
        if self.process.poll() is not None:
            raise RuntimeError(f"The container exited with {self.process.returncode}:\n{self.log}")
        return self

    def exec(self, *command: str) -> subprocess.CompletedProcess[str]:
        enter = [*self.in_network, "--mount", "--pid", "--root", "--wd"]
        enter += [f"--setuid={self.uid}", f"--setgid={self.gid}"]
        return subprocess.run(
            [*enter, *command], env=self.env, capture_output=True, text=True, timeout=PATIENCE
        )

    def curl(self, *arguments: str) -> str:
        done = self.exec("curl", "--fail-with-body", "--silent", "--show-error", *arguments)
        if done.returncode != 0:
            raise RuntimeError(done.stderr + done.stdout)
        return done.stdout

    def healthy(self) -> bool:
        return self.exec(*self.image.health_check).returncode == 0

    def wait(self) -> int:
        return self.process.wait(PATIENCE)

    def stop(self) -> int:
        os.kill(self.pid, signal.SIGTERM)
        return self.wait()

    def kill(self) -> None:
        # The change of user unties the first process from unshare, so it needs its own signal.
        if self.process.poll() is None:
            with contextlib.suppress(OSError, ValueError):
                os.kill(self.pid, signal.SIGKILL)
            self.process.kill()
        self.process.wait()
