"""Runs clients in threads while a seeded series of changes is made beneath them."""

import contextlib
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import grpc
import pytest
from google.api_core import exceptions

from harness.server import PATIENCE

SEED = int(os.environ.get("RACE_SEED", "1"))
ROUNDS = int(os.environ.get("RACE_ROUNDS", "3"))

# What a client may be told when its resource changes. Anything else is the server's fault.
REFUSALS = {
    "ABORTED",
    "ALREADY_EXISTS",
    "FAILED_PRECONDITION",
    "INVALID_ARGUMENT",
    "NOT_FOUND",
    "PERMISSION_DENIED",
}


class RefusedError(Exception):
    """A REST call was answered with 4xx, or a job failed."""


@contextlib.contextmanager
def refusable():
    try:
        yield
    except RefusedError:
        pass
    except exceptions.GoogleAPICallError as error:
        if error.grpc_status_code is None or error.grpc_status_code.name not in REFUSALS:
            raise
    except grpc.RpcError as error:
        if error.code().name not in REFUSALS:
            raise


class Race:
    def __init__(self, server, channel):
        self.server, self.channel = server, channel

    def rest(self, method, path, body=None):
        """Unlike Google's client, it hides no 5xx behind a retry."""
        response = self.server.request(method, path, body)
        assert response.status < 500, response.body
        if response.status >= 400:
            raise RefusedError(response.body)
        return response.json if response.body else None

    @staticmethod
    def refuse(reason):
        raise RefusedError(reason)

    def run(self, clients, changes, repair=lambda: None):
        """Each client is called over and over. Two threads make every change once in each round.

        `repair` follows each change. Every client must get through a call after the last.
        """
        changed = threading.Event()
        steps = threading.Semaphore(0)

        def work(client):
            try:
                while not changed.is_set():
                    with refusable():
                        client()
                    steps.release()
            except BaseException:
                changed.set()
                steps.release(1000)
                raise

        def disturb(seed):
            chance = random.Random(seed)
            for _ in range(ROUNDS):
                for change in chance.sample(changes, len(changes)):
                    if changed.is_set():
                        return
                    # The clients set the pace, so a slow build meets as many of their calls.
                    while steps.acquire(blocking=False) and not changed.is_set():
                        pass
                    for _ in range(chance.randrange(len(clients))):
                        assert steps.acquire(timeout=PATIENCE), "Every client is stuck"
                    with refusable():
                        change()
                    with refusable():
                        repair()

        with ThreadPoolExecutor(len(clients) + 2) as pool:
            working = [pool.submit(work, client) for client in clients]
            try:
                for disturber in [pool.submit(disturb, f"{SEED}{side}") for side in "ab"]:
                    disturber.result()
            finally:
                changed.set()
                while wait(working, timeout=0.1).not_done:
                    # Google's clients would go on retrying for minutes.
                    if self.server.process.poll() is not None:
                        self.channel.close()
            for worker in working:
                worker.result()
        repair()
        for client in clients:
            client()


@pytest.fixture
def race(server, channel):
    return Race(server, channel)
