"""Waiting for a subscription to drain, or for a table to fill."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.bigquery import column, numbered
from harness.projects import CHANGE, upsert


@pytest.fixture
def start(mine):
    """Starts a wait, and returns its future once a later, short wait has run out."""
    with ThreadPoolExecutor() as threads:

        def run(resource, **request):
            waiting = threads.submit(mine.wait, resource, **request)
            assert mine.wait(resource, **request, timeout="0.05s").status == 504
            assert not waiting.done()
            return waiting

        yield run


def error(response):
    return response.json["error"]["status"], response.json["error"]["message"]


def test_a_subscription_drains_with_its_last_ack(mine, pubsub, start):
    topic, subscription = pubsub.pair()
    assert mine.wait(subscription, timeout="0s").status == 200
    ids = pubsub.publish(topic, "a", "b", "c")
    waiting = start(subscription)
    first, *rest = pubsub.pull(subscription)
    pubsub.ack(subscription, [first])
    assert error(mine.wait(subscription, timeout="0.01s")) == (
        "DEADLINE_EXCEEDED",
        f"After 10ms, {subscription} still has 2 unacknowledged messages. "
        f"The oldest has the id {ids[1]}.",
    )
    pubsub.ack(subscription, rest)
    assert waiting.result().status == 200


def test_filtered_messages_do_not_count(mine, pubsub, start):
    topic, subscription = pubsub.pair(filter='attributes.keep = "yes"')
    pubsub.publish(topic, "a", "b")
    assert mine.wait(subscription, timeout="0s").status == 200
    pubsub.publish(topic, "c", keep="yes")
    pubsub.publish(topic, "d")
    assert "has 1 unacknowledged message." in error(mine.wait(subscription, timeout="0s"))[1]
    kept = pubsub.pull(subscription)
    waiting = start(subscription)
    for _ in range(60):
        pubsub.publish(topic, *["x"] * 1000)
    pubsub.ack(subscription, kept)
    assert waiting.result().status == 200


@pytest.mark.parametrize("cause", ["expiry", "seek", "dead letter"])
def test_other_ways_to_drain(server, pubsub, start, cause):
    policy = {"dead_letter_topic": pubsub.topic(), "max_delivery_attempts": 5}
    topic, subscription = pubsub.pair(message_retention_duration="600s", dead_letter_policy=policy)
    pubsub.publish(topic, "a")
    waiting = start(subscription)
    if cause == "dead letter":
        for _ in range(5):
            pubsub.nack(subscription, pubsub.pull(subscription))
    else:
        server.advance(700 if cause == "expiry" else 1)
    if cause == "seek":
        pubsub.seek(subscription, time=server.now())
    assert waiting.result().status == 200


def test_a_table_fills_with_visible_rows(mine, bq, start):
    table = bq.table()
    assert mine.wait(table).status == 200
    waiting = start(table, rows=3)
    pending = bq.stream(table, "PENDING")
    bq.write(pending, numbered(1, 2, 3))
    bq.write(f"{table}/_default", numbered(4))
    assert error(mine.wait(table, rows=3, timeout="0s")) == (
        "DEADLINE_EXCEEDED",
        f"After 0, {table} has 1 of the 3 rows that were awaited.",
    )
    bq.finalize(pending)
    bq.commit(table, pending)
    assert waiting.result().json == {"rows": "4"}


def test_replaced_rows_do_not_count(mine, bq, start):
    table = bq.table(tableConstraints={"primaryKey": {"columns": ["id"]}})
    waiting = start(table, rows=2)
    for key in 1, 1, 1, 2:
        bq.write(f"{table}/_default", [upsert(key, "a", "1")], CHANGE)
    assert waiting.result().json == {"rows": "2"}


def test_a_wait_follows_a_table_that_is_replaced(bq, start):
    table = bq.table()
    waiting = start(table, rows=1)
    bq.sql(f"CREATE OR REPLACE TABLE `{bq.table_id(table)}` AS SELECT 1 AS id")
    assert waiting.result().json == {"rows": "1"}


def test_an_export_is_awaited_at_either_end(mine, pubsub, bq):
    table = bq.table([column("data", "STRING")])
    topic, subscription = pubsub.pair(bigquery_config={"table": bq.table_id(table)})
    pubsub.publish(topic, *["a"] * 1000)
    assert mine.wait(subscription).status == 200
    assert mine.wait(table, rows=1000, timeout="0s").json == {"rows": "1000"}


def test_a_wait_ends_with_its_resource(mine, pubsub, bq, start):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a")
    waits = [start(subscription), start(bq.table(), rows=2**63 - 1)]
    mine.reset()
    assert [waiting.result().status for waiting in waits] == [404, 404]


def test_waits_hold_no_thread_and_may_be_abandoned(server, mine, bq):
    table = bq.table()
    body = json.dumps({"rows": 1, "timeout": "3600s"})
    head = f"POST /sluice/v1/{table}:wait HTTP/1.1\r\nHost: localhost\r\n"
    connections = [socket.create_connection(("127.0.0.1", server.port)) for _ in range(200)]
    for connection in connections:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
    for connection in connections[100:]:
        connection.close()
    server.advance(7200)
    bq.write(f"{table}/_default", numbered(1))
    for connection in connections[:100]:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 200"


def test_bad_waits_are_refused(mine, pubsub, bq):
    (_, subscription), table = pubsub.pair(), bq.table()
    bq.sql("CREATE VIEW one AS SELECT 1 AS id")
    assert mine.wait(f"{subscription}-missing").status == 404
    assert mine.wait(f"{table}_missing").status == 404
    assert "timeout" in error(mine.wait(subscription, timeout="-1s"))[1]
    assert "negative" in error(mine.wait(table, rows=-1))[1]
    assert "VIEW" in error(mine.wait(table.replace("table_1", "one")))[1]
