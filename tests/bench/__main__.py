"""Measures Sluice beside the other emulators and prints a Markdown table.

Also writes a plot to build/performance.svg. Exits with 1 if Sluice gave a wrong result or none; a
missed target shows only in the table.
"""

import argparse
import contextlib
import resource
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from itertools import groupby

from .plot import plot
from .report import Figures, Results, Series, rows, table
from .runs import Run
from .servers import BUILD, PRODUCTS, BenchError, Server, serve, wait_until_idle
from .workloads import BRIEF, CALL_BOUND, NOTHING, WORKLOADS

MOST_WARM_UPS = 12


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@dataclass
class Bench:
    seconds: float
    count: int | None
    results: Results
    stack: contextlib.ExitStack
    servers: dict[str, Server]

    def run_rounds(self, results: Results, rounds: int) -> None:
        for number in range(1, rounds + 1):
            for name, pairs in groupby(results, key=lambda pair: pair[0]):
                if WORKLOADS[name].once and number < rounds:
                    continue
                for _, server in list(pairs) * (3 if name in BRIEF else 1):
                    if figures := self.measure(f"round {number}", name, server):
                        results[name, server].rounds.append(figures)

    def warm_up_fully(self, name: str, server: str) -> None:
        """Repeats a workload until three runs in a row set no clear record."""
        line = WORKLOADS[name].lines[0]
        best: float | None = None
        runs_without_record = 0
        for _ in range(MOST_WARM_UPS):
            figures = self.measure("warm-up", name, server)
            if figures is None:
                return
            if best is None or line.advantage(figures[line.figure], best) > 1.05:
                best, runs_without_record = figures[line.figure], 0
            elif (runs_without_record := runs_without_record + 1) == 3:
                return

    def measure(self, stage: str, name: str, server: str) -> Figures | None:
        series = self.results[name, server]
        if series.error:
            return None
        started = time.monotonic()
        try:
            figures = self.run(name, server)
        except (BenchError, subprocess.TimeoutExpired) as error:
            series.error = str(error)
            note(f"{stage}: {name} on {server} failed: {error}")
            # What the run left behind could keep the server busy.
            if broken := self.servers.pop(server, None):
                broken.kill()
            return None
        values = ", ".join(f"{figure} {value:,.7g}" for figure, value in figures.items())
        note(f"{stage}: {name} on {server}: {values} ({time.monotonic() - started:.1f} s)")
        return figures

    def run(self, name: str, server: str) -> Figures:
        workload = WORKLOADS[name]
        if not workload.fresh and server not in self.servers:
            self.servers[server] = self.stack.enter_context(serve(PRODUCTS[server]))
            note(f"{PRODUCTS[server].title} is process {self.servers[server].pid}")
        wait_until_idle(list(self.servers.values()))
        with contextlib.ExitStack() as own:
            target = (
                own.enter_context(serve(PRODUCTS[server]))
                if workload.fresh
                else self.servers[server]
            )
            count = self.count or workload.count_by_server.get(server, workload.count)
            run = Run(target, count, self.seconds, workload.shape, stores=server != NOTHING)
            return run.perform(workload.base or name)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)} (default: all)"
    )
    add("--servers", default=",".join(PRODUCTS), help="default: %(default)s")
    add("--rounds", type=int, default=3, help="measured runs of each workload (default: 3)")
    add("--seconds", type=float, default=1, help="the longest that a run sends for (default: 1)")
    add("--count", type=int, help="the most that a run sends, in place of each workload's own")
    arguments = parser.parse_args()
    arguments.servers = arguments.servers.split(",")
    if unknown := {*arguments.workloads} - {*WORKLOADS} | {*arguments.servers} - {*PRODUCTS}:
        parser.error(f"no such workload or server: {', '.join(sorted(unknown))}")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    chosen = set(arguments.workloads or WORKLOADS)
    chosen |= {other for name in chosen for line in WORKLOADS[name].lines for other in line.share}
    pairs = [
        (name, server)
        for name, workload in WORKLOADS.items()
        for server in workload.servers
        if name in chosen and server in arguments.servers
    ]
    obstacles = {server: PRODUCTS[server].prepare() for server in {server for _, server in pairs}}
    results: Results = {(name, server): Series() for name, server in pairs if not obstacles[server]}

    # Some workloads open a thousand connections.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # The servers are in sessions of their own, so only an orderly exit stops them.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        bench = Bench(arguments.seconds, arguments.count, results, stack, {})
        for name, server in results:
            if not WORKLOADS[name].fresh and not WORKLOADS[name].once:
                bench.measure("warm-up", name, server)
        bench.run_rounds(results, arguments.rounds)

        # A JVM goes on getting faster long after a test suite would have finished with it.
        jvms = [(n, s) for n, s in results if n in CALL_BOUND and PRODUCTS[s].compiles_as_it_runs]
        for name, server in jvms:
            bench.warm_up_fully(name, server)
        warm: Results = {(n, s): Series() for n, s in results if n in dict(jvms)}
        bench.run_rounds(warm, arguments.rounds)

    report = rows(results) + rows(warm, ", once the JVM has stopped getting faster")
    print(table(report), end="\n\n")
    (BUILD / "performance.svg").write_text(plot(report))
    for server, obstacle in sorted(obstacles.items()):
        if obstacle:
            print(f"- Skipped {PRODUCTS[server].title}: {obstacle}.")
    for (name, server), series in results.items():
        if series.error:
            print(f"- `{name}` failed on {PRODUCTS[server].title}: {series.error}")
    return int(any(series.error for (_, server), series in results.items() if server == "sluice"))


if __name__ == "__main__":
    sys.exit(main())
