"""Keeps a mixed load on one server, and checks that it neither grows nor slows down."""

import os
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import grpc

from harness.bigquery import numbered
from harness.pubsub import PubSub
from harness.server import Server
from mixed.command import mix_for, parser_for
from mixed.mix import Mix

STEPS_PER_ROUND = 200
WINDOWS = 6
MIB = 1 << 20
# By then the store has synced and compacted what the last round left.
SETTLING_SECONDS = 15
IDLE_SECONDS = 30


class Gauge(NamedTuple):
    """It is flat if the last window's median is within a factor, plus a margin, of the third's.

    The first two windows fill the caches, and the stores of old jobs and of traces.
    """

    name: str
    factor: float
    margin: float


GAUGES = (
    Gauge("Memory, MiB", 1.1, 10),
    Gauge("Open files", 1, 10),
    Gauge("Threads", 1, 4),
    Gauge("Disk, MiB", 1.25, 10),
    Gauge("Server CPU per 1,000 changes, ms", 1.5, 0),
    Gauge("Publish, pull and ack, ms", 1.5, 1),
    Gauge("Append and query, ms", 1.5, 2),
)


def process_file(server: Server, name: str) -> Path:
    return Path(f"/proc/{server.process.pid}/{name}")


def cpu_seconds(server: Server) -> float:
    user, system = process_file(server, "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def latencies(mix: Mix) -> tuple[float, float]:
    """Of a new client with new resources, so that connections come and go too."""
    server, bq = mix.server, mix.clients.bq
    with grpc.insecure_channel(server.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        pubsub = PubSub(channel, bq.project)
        topic, subscription = pubsub.pair()
        table = bq.table()
        start = time.perf_counter()
        pubsub.publish(topic, "probe")
        pubsub.ack(subscription, pubsub.pull(subscription))
        middle = time.perf_counter()
        bq.write(f"{table}/_default", numbered(1))
        assert bq.sql(f"SELECT id FROM `{bq.table_id(table)}`") == [(1,)]
        end = time.perf_counter()
        pubsub.publisher.delete_topic(topic=topic)
        pubsub.subscriber.delete_subscription(subscription=subscription)
        bq.rest.delete_table(bq.table_id(table))
    return (middle - start) * 1000, (end - middle) * 1000


def measured_round(mix: Mix) -> tuple[float, ...]:
    """Gives a value for each of GAUGES."""
    server = mix.server
    cpu, changes = cpu_seconds(server), mix.acknowledged
    mix.run(STEPS_PER_ROUND)
    mix.check()
    return (
        int(process_file(server, "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / MIB,
        len(os.listdir(process_file(server, "fd"))),
        len(os.listdir(process_file(server, "task"))),
        server.disk_usage() / MIB,
        (cpu_seconds(server) - cpu) * 1e6 / (mix.acknowledged - changes),
        *latencies(mix),
    )


def measured_window(mix: Mix, seconds: float, cores: float) -> list[float]:
    """The medians of as many rounds as that share of the processor allows."""

    def used() -> float:
        return time.process_time() + cpu_seconds(mix.server)

    start, used_at_start = time.monotonic(), used()
    samples: list[tuple[float, ...]] = []
    while not samples or time.monotonic() < start + seconds:
        samples.append(measured_round(mix))
        time.sleep(max(0, start + (used() - used_at_start) / cores - time.monotonic()))
    return [statistics.median(values) for values in zip(*samples, strict=True)]


def has_grown(gauge: Gauge, medians: Sequence[float]) -> bool:
    return medians[-1] > medians[2] * gauge.factor + gauge.margin


def main() -> int:
    parser = parser_for("scripts/soak", __doc__)
    parser.add_argument("--minutes", type=float, default=30, help="default: 30")
    parser.add_argument("--cores", type=float, default=0.25, help="of load; default: 0.25")
    options = parser.parse_args()
    with mix_for(options) as mix:
        windows = []
        for number in range(1, WINDOWS + 1):
            windows.append(measured_window(mix, options.minutes * 60 / WINDOWS, options.cores))
            print(f"Window {number}:", *(f"{value:.1f}" for value in windows[-1]), flush=True)
        time.sleep(SETTLING_SECONDS)
        before = cpu_seconds(mix.server)
        time.sleep(IDLE_SECONDS)
        idle = cpu_seconds(mix.server) - before
        errors = [line for line in mix.server.log.splitlines() if "ERROR" in line]
        assert not errors, errors
        assert mix.server.stop() == 0

    print(f"\n{mix.acknowledged:,} changes in {mix.rounds:,} rounds. The median of each window:")
    grown = False
    for gauge, medians in zip(GAUGES, zip(*windows, strict=True), strict=True):
        grown |= has_grown(gauge, medians)
        verdict = "GROWS" if has_grown(gauge, medians) else "flat"
        print(f"{gauge.name:34}", *(f"{value:7.1f}" for value in medians), "", verdict)
    print(f"The idle server then used {idle * 1000:.0f} ms of CPU in {IDLE_SECONDS} s.")
    # The kernel counts in ticks of 10 ms, so one may come of rounding.
    return int(grown or idle > 0.015)


if __name__ == "__main__":
    sys.exit(main())
