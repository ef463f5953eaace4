"""A few rounds of the mixed load, each ended by a mishap. scripts/kills runs many more."""

import os
import re

import pytest

from harness.server import eventually
from mixed.kills import limit_file_size, newest_log, run_and_kill
from mixed.messages import BucketFiles, Pushes
from mixed.mix import FLAGS, KINDS, Mix
from mixed.resources import Checkpoints, Churn
from mixed.rows import Extracts

pytestmark = pytest.mark.flags(*FLAGS)


def rounds(few, many):
    slow = [pytest.mark.slow, pytest.mark.timeout(1800)]
    return pytest.mark.parametrize("rounds", [few, pytest.param(many, marks=slow)])


@pytest.fixture(autouse=True)
def running_clock(server):
    server.resume()


@rounds(5, 60)
def test_kills_lose_nothing(server, rounds):
    with Mix(server, seed=rounds) as mix:
        for _ in range(rounds):
            run_and_kill(mix)
    assert "ERROR" not in server.log


def test_a_stop_loses_nothing(server):
    with Mix(server, seed=1) as mix:
        mix.run(60, server.stop)
        assert server.process.returncode == 0
        mix.restart()
        mix.check()


@rounds(2, 30)
def test_a_power_cut_leaves_an_earlier_state(server, rounds):
    # What has left the server is not taken back.
    kinds = [kind for kind in KINDS if kind not in (Pushes, BucketFiles, Extracts)]
    with Mix(server, seed=rounds, kinds=kinds) as mix:
        for _ in range(rounds):
            first_log, synced = newest_log(server)
            mix.run(60, server.kill)
            log, size = newest_log(server)
            os.truncate(log, mix.chance.randint(synced if log == first_log else 0, size))
            mix.restart()
            mix.check(after_power_cut=True)


@rounds(2, 20)
def test_failed_writes_leave_memory_true_to_the_store(server, rounds):
    server.kill()
    server.launcher = ["sh", "-c", 'trap "" XFSZ && exec "$@"', "sh"]
    server.start()

    def takes_writes():
        return server.request("POST", "/sluice/v1/clock:advance", {"duration": "1s"}).status == 200

    def fail_writes():
        # A recovery starts a new log, which has room again.
        for _ in range(5):
            limit_file_size(server, newest_log(server)[1] + mix.chance.randrange(3000))
            takes_writes()
        limit_file_size(server, 0)
        assert not takes_writes()

    with Mix(server, seed=rounds) as mix:
        for number in range(rounds):
            for failure in mix.run(60, fail_writes):
                assert re.search("File too large|storage failed", str(failure))
            limit_file_size(server, None)
            eventually(takes_writes)
            mix.check()
            if number % 2:
                server.kill()
                mix.restart()
                mix.check()


def test_a_reset_under_load_leaves_nothing(server):
    # These two would make their resources again.
    with Mix(server, seed=1, kinds=[k for k in KINDS if k not in (Checkpoints, Churn)]) as mix:
        projects = mix.projects
        # The workloads notice that what they stored is gone, in one way or another.
        mix.run(60, lambda: server.request("POST", "/reset"), failures=(Exception,))
    server.restart()
    for project in projects:
        assert "datasets" not in server.call("GET", f"/bigquery/v2/{project}/datasets")
        for collection in "topics", "subscriptions", "snapshots", "schemas":
            assert server.call("GET", f"/v1/{project}/{collection}") == {}
