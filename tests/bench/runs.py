"""One run of one workload on one server."""

import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from . import loads, sql
from .report import Figures
from .servers import BUILD, PRODUCTS, BenchError, Server, serve_in, wait_until_idle

PYTHON_RUNNERS = {**sql.RUNNERS, **loads.RUNNERS}


@dataclass(frozen=True)
class Run:
    server: Server
    count: int
    seconds: float
    shape: dict[str, int]
    # Whether what was sent can be read back.
    stores: bool

    def perform(self, workload: str) -> Figures:
        self.server.forget_peak()
        if workload in OWN_RUNNERS:
            figures = OWN_RUNNERS[workload](self)
        elif workload in PYTHON_RUNNERS:
            figures = PYTHON_RUNNERS[workload](self.server, self.count, self.seconds)
        else:
            figures = self.generate(workload)
        return {"peak_mebibytes": self.server.mebibytes("VmHWM")} | figures

    def generate(self, workload: str) -> Figures:
        flags = {
            "workload": workload,
            "count": self.count,
            "seconds": self.seconds,
            "grpc_port": self.server.grpc_port,
            "rest_port": self.server.rest_port,
            "stores": self.stores,
            "server_pids": ",".join(map(str, self.server.processes())),
            "data_dir": self.server.folder / "data",
            **self.shape,
        }
        run = subprocess.run(
            [BUILD / "bench_load", *(f"--{flag}={value}" for flag, value in flags.items())],
            capture_output=True,
            text=True,
            errors="replace",
            timeout=60 + 3 * self.seconds + self.count / 100_000,
        )
        if run.returncode != 0:
            raise BenchError(" ".join(run.stderr.split())[:500] or f"exit {run.returncode}")
        return {figure: float(value) for figure, value in map(str.split, run.stdout.splitlines())}


def start(run: Run) -> Figures:
    wait_until_idle([run.server])
    return {
        "milliseconds": 1000 * run.server.seconds_to_answer,
        "mebibytes": run.server.mebibytes("VmRSS"),
    }


def restart(run: Run) -> Figures:
    """The start that follows a kill in the midst of publishing."""
    run.generate("leave-backlog")
    run.server.kill()
    with serve_in(run.server.folder, PRODUCTS["sluice"]) as again:
        return start(replace(run, server=again)) | {"peak_mebibytes": again.mebibytes("VmHWM")}


def latency_during(run: Run, work: Callable[[], object]) -> Figures:
    done = threading.Event()

    def repeat() -> None:
        while not done.is_set():
            work()

    with ThreadPoolExecutor() as pool:
        background = pool.submit(repeat)
        try:
            return run.generate("latency")
        finally:
            done.set()
            background.result()


def latency_during_query(run: Run) -> Figures:
    client = sql.Client(run.server)
    client.query(f"CREATE TABLE t AS SELECT i FROM {sql.numbers(1, 500_000)}")
    heavy = "SELECT COUNT(DISTINCT a.i * 7 + b) FROM t AS a, UNNEST([1, 2, 3, 4]) AS b"
    return latency_during(run, lambda: sql.expect(client.query(heavy), [["2000000"]]))


def latency_during_extraction(run: Run) -> Figures:
    return latency_during(run, lambda: replace(run, count=400_000).generate("partitions"))


OWN_RUNNERS = {
    "start": start,
    "restart": restart,
    "latency-query": latency_during_query,
    "latency-extraction": latency_during_extraction,
}
