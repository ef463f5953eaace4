"""Starts, watches and stops the servers under test. Process figures come from Linux's /proc."""

import contextlib
import http.client
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = HERE.parents[1] / "build"
PYTHON = BUILD.parent / ".venv/bin/python"
BQEMULATOR = Path(sys.prefix).resolve() / "bqemulator"

TOPICS = "/v1/projects/bench/topics"
DATASETS = "/bigquery/v2/projects/bench/datasets"


class BenchError(Exception):
    """A server did not start, or a workload did not get the right results from it."""


@dataclass(frozen=True)
class Product:
    title: str
    program: str | Path
    # May name {rest}, {grpc} and {folder}, as may the values of `environment`.
    arguments: str
    # A listing that the server answers once it is ready. Without REST, an open port has to do.
    probe: str | None
    environment: dict[str, str] = field(default_factory=dict)
    # Installs the product if the benchmark can, and returns why it cannot run, if it cannot.
    prepare: Callable[[], str | None] = lambda: None
    compiles_as_it_runs: bool = False


def find_google() -> str | None:
    gcloud = shutil.which("gcloud")
    if gcloud and (Path(gcloud).resolve().parents[1] / "platform/pubsub-emulator").is_dir():
        return None
    return "it needs gcloud with the components beta and pubsub-emulator"


def find_on_path(program: str) -> Callable[[], str | None]:
    return lambda: None if shutil.which(program) else f"{program} is not on PATH"


def build_pstest() -> str | None:
    steps = (
        "source scripts/lib/clients.sh && use_go_and_java && "
        'go build -C tests/clients/go -o "$root/build/pstest" ./pstest'
    )
    built = subprocess.run(["bash", "-c", steps], cwd=BUILD.parent, stdout=sys.stderr)
    return "it did not build" if built.returncode else None


def install_bqemulator() -> str | None:
    python = BQEMULATOR / "bin/python"
    # Without its own copy of a DuckDB extension, bqemulator downloads one.
    for pins, extension in [("bqemulator.txt", "spatial"), ("bqemulator-formats.txt", "avro")]:
        stamp = BQEMULATOR / pins
        if stamp.exists() and stamp.read_text() == (HERE / pins).read_text():
            continue
        print(f"Installing {pins} into {BQEMULATOR}", file=sys.stderr)
        install = [str(python), "-m", "pip", "install", "-q", "--no-deps", "-r", str(HERE / pins)]
        add = f"import duckdb_extensions; duckdb_extensions.import_extension('{extension}')"
        try:
            if pins == "bqemulator.txt":
                subprocess.run([sys.executable, "-m", "venv", "--clear", BQEMULATOR], check=True)
            subprocess.run(install, check=True)
            subprocess.run([python, "-c", add], env={"HOME": str(BQEMULATOR)}, check=True)
        except subprocess.CalledProcessError:
            return "it did not install"
        shutil.copy(HERE / pins, stamp)
    return None


PRODUCTS = {
    "sluice": Product(
        "Sluice",
        program=BUILD / "sluice",
        arguments="--port={rest} --data-dir={folder}/data",
        probe=TOPICS,
    ),
    "google": Product(
        "Google's emulator",
        program="gcloud",
        arguments="beta emulators pubsub start --host-port=127.0.0.1:{rest}",
        probe=TOPICS,
        # These keep gcloud away from the user's settings and from the network.
        environment={
            "CLOUDSDK_CONFIG": "{folder}",
            "CLOUDSDK_CORE_PROJECT": "bench",
            "CLOUDSDK_AUTH_DISABLE_CREDENTIALS": "true",
            "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
            "CLOUDSDK_METRICS_ENVIRONMENT": "local",
            "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        },
        prepare=find_google,
        compiles_as_it_runs=True,
    ),
    "pstest": Product("pstest", BUILD / "pstest", "{rest}", probe=None, prepare=build_pstest),
    "deltio": Product(
        "deltio", "deltio", "--bind 127.0.0.1:{rest}", probe=None, prepare=find_on_path("deltio")
    ),
    "nothing": Product("the do-nothing server", BUILD / "bench_nothing", "{rest}", probe=TOPICS),
    "bqemulator": Product(
        "bqemulator",
        program=BQEMULATOR / "bin/bqemulator",
        arguments="start --rest-port={rest} --grpc-port={grpc}",
        probe=DATASETS,
        environment={"HOME": str(BQEMULATOR), "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"},
        prepare=install_bqemulator,
    ),
    "goccy": Product(
        "goccy's emulator",
        program="bigquery-emulator",
        arguments="--project=bench --host=127.0.0.1 --port={rest} --grpc-port={grpc}",
        probe=DATASETS,
        prepare=find_on_path("bigquery-emulator"),
    ),
}


@dataclass(frozen=True)
class Server:
    pid: int
    rest_port: int
    grpc_port: int
    folder: Path
    seconds_to_answer: float

    def processes(self) -> list[int]:
        """Those in the server's session, the one that was started first."""
        others = []
        for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(process) == self.pid != process:
                    others.append(process)
        return [self.pid, *others]

    def mebibytes(self, line: str) -> float:
        """Adds up VmRSS, what is resident now, or VmHWM, the most since `forget_peak`."""
        found = re.findall(rf"{line}:\s*(\d+)", "".join(self._read_each("status")))
        return sum(map(int, found)) / 1024

    def forget_peak(self) -> None:
        for process in self.processes():
            with contextlib.suppress(OSError):
                Path(f"/proc/{process}/clear_refs").write_text("5")

    def kill(self) -> None:
        os.killpg(self.pid, signal.SIGKILL)
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)

    def processor_ticks(self) -> int:
        after_names = (stat.rpartition(")")[2].split() for stat in self._read_each("stat"))
        return sum(int(fields[11]) + int(fields[12]) for fields in after_names)

    def _read_each(self, file: str) -> Iterator[str]:
        for process in self.processes():
            with contextlib.suppress(OSError):
                yield Path(f"/proc/{process}/{file}").read_text()


def free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def answers(port: int, path: str | None) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as client:
        try:
            client.connect()
            if path is None:
                return True
            client.request("GET", path)
            return client.getresponse().status != http.HTTPStatus.SERVICE_UNAVAILABLE
        except OSError:
            return False


@contextlib.contextmanager
def serve(product: Product) -> Iterator[Server]:
    """Runs the product on a new folder, which is under build/ because /tmp may be in memory."""
    with (
        tempfile.TemporaryDirectory(prefix="bench-", dir=BUILD) as folder,
        serve_in(Path(folder), product) as server,
    ):
        yield server


@contextlib.contextmanager
def serve_in(folder: Path, product: Product) -> Iterator[Server]:
    rest, grpc = free_ports()
    if "{grpc}" not in product.arguments:
        grpc = rest
    names = {"rest": rest, "grpc": grpc, "folder": folder}
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("SLUICE_")}
    own = {key: value.format_map(names) for key, value in product.environment.items()}
    log = folder / "log"
    started = time.perf_counter()
    with log.open("w") as output:
        process = subprocess.Popen(
            [product.program, *(word.format_map(names) for word in product.arguments.split())],
            env=inherited | own,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        while not answers(rest, product.probe):
            if process.poll() is not None or time.perf_counter() - started > 30:
                raise BenchError(f"{product.title} did not start: {log.read_text()[-1000:]}")
            time.sleep(0.002)
        yield Server(process.pid, rest, grpc, folder, time.perf_counter() - started)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until_idle(servers: list[Server]) -> None:
    """Waits, two seconds at most, for work left over from one run to end before the next."""
    for _ in range(40):
        before = sum(server.processor_ticks() for server in servers)
        time.sleep(0.05)
        if sum(server.processor_ticks() for server in servers) - before <= 1:
            return
