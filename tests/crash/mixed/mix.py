"""Runs every workload side by side, in rounds, and checks them between rounds."""

import http.client
import itertools
import random
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

from google.api_core.exceptions import GoogleAPICallError

from harness.server import PATIENCE, Server
from mixed import messages, resources, rows
from mixed.workload import LEASE_SECONDS, Clients, Workload

# What a server for the mix is started with.
FLAGS = ("--buffer-time", "20ms")

type Kind = type[Workload[Any]]

KINDS: tuple[Kind, ...] = (
    *(messages.Acks, messages.OrderedAcks, messages.ProcessedAcks, messages.ExactlyOnceAcks),
    *(messages.StreamedAcks, messages.DeadLetters, messages.Pushes, messages.BucketFiles),
    *(messages.ExportedRows, rows.Appends, rows.OffsetAppends, rows.Flushes, rows.Commits),
    *(rows.InsertAlls, rows.Loads, rows.Changes, rows.Statements, rows.Extracts),
    *(resources.Churn, resources.Checkpoints),
)
# How a call fails when the server is gone or refuses it.
CALL_FAILURES = (GoogleAPICallError, OSError, http.client.HTTPException, RuntimeError)
# Those that do not last are replaced after at most this many rounds, which bounds a check's cost.
LONGEST_LIFE = 20


class Mix:
    def __init__(self, server: Server, seed: int, kinds: Sequence[Kind] = KINDS) -> None:
        self.server, self.chance = server, random.Random(seed)
        self.clients = Clients(server)
        self.rounds = 0
        self._serial = itertools.count()
        self._pool = ThreadPoolExecutor(len(kinds))
        self._acknowledged_by_retired = 0
        self._last_rounds: dict[Workload[Any], int] = {}
        for kind in kinds:
            self._add(kind)

    def __enter__(self) -> "Mix":
        return self

    def __exit__(self, *_: object) -> None:
        self.clients.channel.close()
        self._pool.shutdown(wait=False)

    @property
    def acknowledged(self) -> int:
        return self._acknowledged_by_retired + sum(w.acknowledged for w in self._last_rounds)

    @property
    def projects(self) -> list[str]:
        return [workload.project for workload in self._last_rounds]

    def _add(self, kind: Kind) -> None:
        project = f"{kind.__name__.lower()}-{next(self._serial)}"
        workload = kind(self.clients, project, random.Random(self.chance.random()))
        self._last_rounds[workload] = self.rounds + self.chance.randint(2, LONGEST_LIFE)

    def run(
        self,
        steps: int,
        blow: Callable[[], object] | None = None,
        failures: tuple[type[Exception], ...] = CALL_FAILURES,
    ) -> list[Exception]:
        """Calls `blow` once that many steps have begun, with the load still on.

        From then on a call may fail, which ends its workload's round. Returns those failures.
        """
        begun = itertools.count(1)
        reached, over = threading.Event(), threading.Event()

        def keep_going(workload: Workload[Any]) -> Exception | None:
            try:
                while not over.is_set():
                    if next(begun) >= steps:
                        reached.set()
                    workload.step()
            except failures as failure:
                if blow and reached.is_set():
                    return failure
                raise
            finally:
                reached.set()
            return None

        order = self.chance.sample(list(self._last_rounds), len(self._last_rounds))
        runs = [self._pool.submit(keep_going, workload) for workload in order]
        try:
            reached.wait()
            if blow:
                blow()
        finally:
            over.set()
        assert not wait(runs, 2 * PATIENCE).not_done, "A call was never answered"
        return [failure for run in runs if (failure := run.result())]

    def restart(self) -> None:
        """Follows the end of the server."""
        self.server.start()
        self.clients.reconnect()

    def check(self, after_power_cut: bool = False) -> None:
        """Raises AssertionError unless the server holds just what it has acknowledged.

        After a power cut, each workload may show any state that it has had since the last check.
        """
        self.rounds += 1
        if not after_power_cut:
            for workload in self._last_rounds:
                workload.check_retries()
        self.server.advance(LEASE_SECONDS + 1)
        for workload, last_round in list(self._last_rounds.items()):
            workload.check(after_power_cut)
            if self.rounds >= last_round and not workload.lasts:
                workload.tear_down()
                self._acknowledged_by_retired += workload.acknowledged
                del self._last_rounds[workload]
                self._add(type(workload))
