"""Kills the server under a mixed load, again and again, and checks what each restart finds."""

import contextlib
import resource
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

from harness.server import Server
from mixed.command import mix_for, parser_for
from mixed.mix import KINDS, Mix


def newest_log(server: Server) -> tuple[Path, int]:
    """The write-ahead log that is being written, and its size."""
    while True:
        with contextlib.suppress(FileNotFoundError):
            path = max(server.data_dir.glob("rocksdb/*.log"))
            return path, path.stat().st_size


def limit_file_size(server: Server, size: int | None) -> None:
    """The kernel cuts short a write past it, and ends the process unless it ignores SIGXFSZ."""
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit = most if size is None else size
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (limit, most))


def kill(mix: Mix) -> None:
    time.sleep(mix.chance.uniform(0, 0.005))
    mix.server.kill()


def kill_inside_a_write(mix: Mix) -> None:
    """A signal from outside seldom lands inside a write, or between two writes of one call."""
    resource.prlimit(mix.server.process.pid, resource.RLIMIT_CORE, (0, 0))
    room = int(10 ** mix.chance.uniform(0, 4.5))
    limit_file_size(mix.server, newest_log(mix.server)[1] + room)
    with contextlib.suppress(subprocess.TimeoutExpired):
        mix.server.process.wait(2)
    mix.server.kill()


def kill_while_starting(mix: Mix) -> None:
    """The start replays the log, and sweeps away what unfinished changes had written."""
    mix.server.launch()
    time.sleep(mix.chance.uniform(0, 0.2))
    mix.server.kill()
    assert mix.server.process.returncode == -signal.SIGKILL, mix.server.log[-2000:]


def run_and_kill(mix: Mix) -> str:
    """One round. Returns the name of the signal that ended the server."""
    server, blow = mix.server, mix.chance.choice([kill, kill_inside_a_write])
    mix.run(mix.chance.randint(len(KINDS), 4 * len(KINDS)), lambda: blow(mix))
    ending = signal.Signals(-server.process.returncode)
    assert ending in (signal.SIGKILL, signal.SIGXFSZ), f"The server crashed with {ending.name}"
    if mix.chance.random() < 0.1:
        kill_while_starting(mix)
    mix.restart()
    mix.check()
    return ending.name


def main() -> None:
    parser = parser_for("scripts/kills", __doc__)
    parser.add_argument("--kills", type=int, default=1000, help="default: 1000")
    options = parser.parse_args()
    start = time.monotonic()
    endings: Counter[str] = Counter()
    with mix_for(options) as mix:
        while endings.total() < options.kills:
            endings[run_and_kill(mix)] += 1
            if endings.total() % 100 == 0:
                print(f"{endings.total()} kills, {time.monotonic() - start:.0f} s", flush=True)
        complaints = [line for line in mix.server.log.splitlines() if "ERROR" in line]
        assert not complaints, complaints
    print(
        f"{options.kills:,} kills ({endings['SIGXFSZ']:,} inside a write) lost none of "
        f"{mix.acknowledged:,} acknowledged changes, in {time.monotonic() - start:.0f} s."
    )


if __name__ == "__main__":
    main()
