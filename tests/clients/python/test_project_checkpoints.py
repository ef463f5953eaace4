"""Saving a project under a name, and restoring it."""

import contextlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from google.api_core.exceptions import AlreadyExists, InvalidArgument, NotFound

from harness.bigquery import column, numbered
from harness.projects import CHANGE, upsert
from harness.pubsub import texts
from harness.server import eventually

MIB = 1 << 20


def check_and_change(mine):
    """Uses up all that Project.fill has left, and checks it on the way."""
    pubsub, bq = mine.pubsub, mine.bq
    with pytest.raises(InvalidArgument):
        pubsub.publish(mine.topic, "not a number")
    pubsub.publish(mine.topic, "4")
    assert texts(pubsub.drain(mine.subscription)) == ["2", "3", "4"]
    pubsub.seek(mine.subscription, snapshot=mine.snapshot)
    assert texts(pubsub.drain(mine.subscription)) == ["1", "2", "3", "4"]
    pubsub.subscriber.delete_snapshot(snapshot=mine.snapshot)
    pubsub.pair()

    assert bq.ids(f"{mine.table}$__UNPARTITIONED__") == [2, 3]
    with pytest.raises(AlreadyExists):
        bq.write(mine.committed, numbered(2), offset=1)
    bq.write(mine.committed, numbered(5), offset=2)
    bq.rest.insert_rows_json(bq.table_id(mine.table), [{"id": 3}], row_ids=["three"])
    assert bq.finalize(mine.pending) == 1
    bq.commit(mine.table, mine.pending)
    mine.extract()
    assert bq.sql("SELECT twice(id) FROM ids ORDER BY id") == [(2,), (4,), (6,), (8,), (10,)]
    for name, sequence, expected in ("late", "4", "new"), ("newer", "6", "newer"):
        bq.write(f"{mine.keyed}/_default", [upsert(1, name, sequence)], CHANGE)
        assert bq.rows(mine.keyed) == [{"id": 1, "name": expected}]
    bq.table()


@pytest.mark.flags("--buffer-time", "1h")
def test_a_project_is_restored_whole_and_often(server, mine, other):
    mine.fill()
    other.fill()
    saved, theirs = mine.contents(), other.contents()
    mine.save()
    assert mine.contents() == saved
    for before, after in [
        (None, None),
        (None, None),
        (mine.reset, server.restart),
        (server.restart, None),
    ]:
        if before:
            before()
        mine.restore()
        if after:
            after()
        assert mine.contents() == saved
        check_and_change(mine)
    assert other.contents() == theirs


def test_a_restore_loads_bigquery_if_it_must(server, mine, bq):
    table = bq.table()
    bq.write(f"{table}/_default", numbered(1))
    mine.save()
    mine.reset()
    server.restart()
    mine.restore()
    assert bq.ids(table) == [1]


def test_attempts_are_kept_and_leases_are_not(mine, pubsub):
    policy = {"dead_letter_topic": pubsub.topic(), "max_delivery_attempts": 5}
    topic, subscription = pubsub.pair(dead_letter_policy=policy, enable_exactly_once_delivery=True)
    [message_id] = pubsub.publish(topic, "a")
    pubsub.nack(subscription, pubsub.pull(subscription))
    leased = pubsub.pull(subscription)
    stream = pubsub.stream(subscription)
    stream.sync()
    mine.save()
    mine.restore()
    with pytest.raises(NotFound):
        stream.receive()
    with pytest.raises(InvalidArgument):
        pubsub.ack(subscription, leased)
    [again] = pubsub.pull(subscription)
    assert (again.message.message_id, again.delivery_attempt) == (message_id, 2)


def test_an_export_carries_on(server, mine, pubsub, bq):
    table = bq.table([column("data", "STRING")])
    topic, subscription = pubsub.pair(bigquery_config={"table": bq.table_id(table)})
    for _ in range(20):
        pubsub.publish(topic, *["a"] * 500)
    mine.save()
    for _ in range(2):
        mine.restore()
        pubsub.publish(topic, "b")
        assert mine.wait(subscription).status == 200
        assert mine.wait(table).json == {"rows": "10001"}
    assert "messages wait for the table" not in server.log


def test_the_backlog_of_a_deleted_topic_is_kept(mine, other, pubsub):
    topic = other.pubsub.topic()
    subscription = pubsub.subscription(topic)
    other.pubsub.publish(topic, "a")
    other.reset()
    mine.save()
    mine.restore()
    assert pubsub.get(subscription).topic == "_deleted-topic_"
    assert texts(pubsub.pull(subscription)) == ["a"]


def test_a_topic_and_a_schema_in_another_project(server, mine, other, pubsub):
    topic = other.pubsub.topic()
    subscription = pubsub.subscription(topic)
    checked = pubsub.topic(schema_settings={"schema": other.schema(), "encoding": "JSON"})
    other.pubsub.publish(topic, "a")
    refusal = server.request("POST", f"{mine.checkpoint()}:save").json["error"]
    assert refusal["status"] == "FAILED_PRECONDITION"
    assert subscription in refusal["message"]
    pubsub.drain(subscription)
    for project in other, mine:
        project.save()
    other.restore()
    mine.restore()
    other.pubsub.publish(topic, "b")
    server.restart()
    assert texts(pubsub.pull(subscription)) == ["b"]
    assert len(pubsub.publish(checked, "1")) == 1
    other.reset()
    mine.restore()
    assert pubsub.get(subscription).detached


def test_an_old_checkpoint_meets_the_present_time(server, mine, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a")
    mine.save()
    server.advance(40 * 86400)
    mine.restore()
    server.advance(1)
    assert pubsub.pull(subscription) == []


def test_names_are_listed_replaced_and_deleted(server, mine, other, pubsub):
    listing = f"/sluice/v1/{mine.name}/checkpoints"
    empty, _ = mine.save("empty"), mine.save("v1.0")
    other.save()
    topic = pubsub.topic()
    server.advance(1)
    replaced = mine.save("v1.0")
    assert server.call("GET", listing) == {"checkpoints": [empty, replaced]}
    assert mine.restore("empty") == empty
    assert mine.contents() == {}
    mine.restore("v1.0")
    server.call("DELETE", mine.checkpoint("v1.0"))
    assert server.call("GET", listing) == {"checkpoints": [empty]}
    assert server.request("DELETE", mine.checkpoint("v1.0")).status == 404
    assert server.request("POST", f"{mine.checkpoint('v1.0')}:restore").status == 404
    assert server.request("POST", f"{mine.checkpoint('a%20b')}:save").status == 400
    assert list(mine.contents()) == [topic]


def publish_mebibytes(pubsub, count):
    topic, subscription = pubsub.pair()
    for _ in range(count):
        pubsub.publish(topic, bytes(MIB))
    return topic, subscription


def peak_memory(server):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) << 10


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_memory_does_not_follow_the_size_of_the_project(server, mine, pubsub):
    publish_mebibytes(pubsub, 800)
    mine.save()
    mine.restore()
    assert peak_memory(server) < 400 * MIB


def test_disk_comes_back_from_replaced_and_deleted_checkpoints(server, mine, pubsub):
    publish_mebibytes(pubsub, 12)
    mine.save()
    mine.save()
    mine.restore()
    mine.reset()
    eventually(lambda: server.disk_usage() < 15 * MIB)
    server.call("DELETE", mine.checkpoint())
    eventually(lambda: server.disk_usage() < 3 * MIB)


@pytest.mark.parametrize("call", ["save", "restore"])
def test_a_crash_in_mid_copy_leaves_one_state_or_the_other(server, mine, pubsub, bq, call):
    table = bq.table()
    topic, subscription = publish_mebibytes(pubsub, 40)
    mine.save()
    pubsub.publish(topic, "later")
    bq.write(f"{table}/_default", numbered(1))

    def attempt():
        with contextlib.suppress(OSError):
            server.request("POST", f"{mine.checkpoint()}:{call}")

    def files():
        return set(server.data_dir.rglob("*.log"))

    with ThreadPoolExecutor() as threads:
        old_logs = files()
        copying = threads.submit(attempt)
        eventually(lambda: files() - old_logs or copying.done())
        server.kill()
    server.start()
    if call == "save":
        mine.restore()
    assert len(pubsub.drain(subscription)) - len(bq.ids(table)) == 40
    mine.reset()
    server.call("DELETE", mine.checkpoint())
    eventually(lambda: server.disk_usage() < 5 * MIB)


def test_restores_race_with_traffic(server, mine, other, pubsub, bq):
    table = bq.table([column("data", "STRING")])
    topic, exporting = pubsub.pair(bigquery_config={"table": bq.table_id(table)})
    pulling = pubsub.subscription(topic)
    pubsub.publish(topic, "saved")
    mine.save()
    their_topic, theirs = other.pubsub.pair()
    stop = threading.Event()

    def repeat(call):
        while not stop.is_set():
            with contextlib.suppress(NotFound, InvalidArgument):
                call()

    sent = []
    with ThreadPoolExecutor() as threads:
        traffic = [
            threads.submit(repeat, call)
            for call in (
                lambda: pubsub.publish(topic, *["a"] * 20),
                lambda: pubsub.drain(pulling),
                mine.extract,
                lambda: sent.extend(other.pubsub.publish(their_topic, "b")),
            )
        ]
        try:
            for _ in range(20):
                mine.restore()
                mine.save("busy")
                mine.reset()
                mine.restore("busy")
        finally:
            stop.set()
    for thread in traffic:
        thread.result()
    server.restart()
    mine.restore()
    assert mine.wait(exporting).status == 200
    assert bq.rows(table) == [{"data": "saved"}]
    assert texts(pubsub.drain(pulling)) == ["saved"]
    assert [m.message.message_id for m in other.pubsub.drain(theirs)] == sent
