"""Status, peek, tail and the view of a table."""

from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from harness.bigquery import numbered
from harness.pubsub import texts
from harness.server import eventually

MEGABYTE = "x" * 1_000_000


@pytest.fixture
def rpc(channel):
    """Starts a gRPC call, on a channel with the usual limits, and gives its future."""
    pool = DescriptorPool(ProtoReflectionDescriptorDatabase(channel))
    methods = pool.FindServiceByName("sluice.v1.Inspection").methods_by_name

    def start(name, **fields):
        request = GetMessageClass(methods[name].input_type)(**fields)
        parse = GetMessageClass(methods[name].output_type).FromString
        call = channel.unary_unary(f"/sluice.v1.Inspection/{name}", response_deserializer=parse)
        return call.future(request.SerializeToString())

    return start


def test_status_counts_messages(server, pubsub, inspection):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a", "b")
    server.advance(5)
    second_publish = server.now()
    pubsub.publish(topic, "c", "d", "e")
    received = pubsub.pull(subscription, 3)
    pubsub.ack(subscription, received[:2])
    pubsub.ack(subscription, received[:2])

    assert inspection.get("status")["topics"] == [{"name": topic, "published": "5"}]
    assert inspection.counts(subscription) == {
        "backlog": 3,
        "leased": 1,
        "delivered": 3,
        "acked": 2,
    }
    oldest = inspection.subscription(subscription)["oldestUnackedPublishTime"]
    assert datetime.fromisoformat(oldest) == second_publish
    server.restart()
    assert inspection.counts(subscription) == {"backlog": 3}


def test_status_counts_consumers(pubsub, inspection):
    _, subscription = pubsub.pair()
    stream = pubsub.stream(subscription)
    stream.sync()
    assert inspection.counts(subscription) == {"consumers": 1}
    stream.half_close()
    eventually(lambda: inspection.counts(subscription) == {})


def test_status_leaves_out_what_the_filter_will_pass_over(server, pubsub, inspection):
    topic, subscription = pubsub.pair(filter="attributes:wanted")
    pubsub.publish(topic, "a")
    assert "oldestUnackedPublishTime" not in inspection.subscription(subscription)
    server.advance(5)
    pubsub.publish(topic, "b", wanted="")
    pubsub.publish(topic, "c")
    status = inspection.subscription(subscription)
    assert status["backlog"] == "1"
    assert datetime.fromisoformat(status["oldestUnackedPublishTime"]) == server.now()


def test_status_of_one_project_names_the_others(server, pubsub, bq, inspection, rpc):
    topic = pubsub.topic()
    pubsub.topic(name="projects/another/topics/orders")
    table = bq.table()
    bq.sql("CREATE VIEW seen AS SELECT 1 AS one")
    bq.sql("SELECT * FROM seen")
    status = rpc("GetStatus", project=pubsub.project).result()
    assert [each.name for each in (*status.topics, *status.tables)] == [topic, table]
    assert status.project_ids == ["another", bq.project]
    assert "tables" not in inspection.get("status", project="projects/another")
    assert inspection.refusal("status", project="another")[0] == 400


def test_inspection_does_not_load_bigquery(server, inspection):
    assert inspection.get("status").keys() == {"version", "now"}
    assert inspection.refusal("projects/p/datasets/d/tables/t")[0] == 404
    assert "libsluice_bigquery" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_peek_pages_through_the_backlog_and_leases_nothing(pubsub, inspection):
    topic, subscription = pubsub.pair(filter="NOT attributes:skip")
    pubsub.publish(topic, "a", "b", "c")
    pubsub.publish(topic, "skipped", skip="")
    pubsub.publish(topic, "d", "e")
    pubsub.ack(subscription, pubsub.pull(subscription, 2)[1:])

    assert inspection.peek(subscription, pageSize=2) == [("a", "LEASED"), ("c", "WAITING")]
    token = inspection.get(f"{subscription}:peek", pageSize=2)["nextPageToken"]
    last = inspection.get(f"{subscription}:peek", pageSize=2, pageToken=token)
    assert "nextPageToken" not in last
    received = pubsub.pull(subscription)
    assert texts(received) == ["c", "d", "e"]
    assert [entry["message"]["messageId"] for entry in last["messages"]] == [
        each.message.message_id for each in received[1:]
    ]


def test_peek_finds_scattered_messages(pubsub, inspection):
    topic, subscription = pubsub.pair(filter="attributes:wanted")
    for _ in range(3):
        pubsub.publish(topic, *"x" * 1000, wanted="")
    for _ in range(3):
        pubsub.ack(subscription, pubsub.pull(subscription)[::2])
    assert inspection.counts(subscription)["backlog"] == 1500
    first = inspection.get(f"{subscription}:peek", pageSize=1000)
    rest = inspection.peek(subscription, pageSize=1000, pageToken=first["nextPageToken"])
    assert (len(first["messages"]), len(rest)) == (1000, 500)


def test_looking_does_not_keep_a_subscription_alive(server, pubsub, inspection):
    topic, subscription = pubsub.pair(expiration_policy={"ttl": {"seconds": 7 * 86400}})
    [message_id] = pubsub.publish(topic, "a")
    server.advance(6 * 86400)
    inspection.peek(subscription)
    inspection.outcome(topic, message_id, subscription)
    inspection.counts(subscription)
    server.advance(86400)
    assert inspection.refusal(f"{subscription}:peek")[0] == 404


def test_responses_fit_a_plain_grpc_channel(pubsub, rpc):
    topic, subscription = pubsub.pair()
    for _ in range(5):
        pubsub.publish(topic, MEGABYTE, big="")
    assert len(rpc("PeekMessages", subscription=subscription).result().messages) == 3
    assert len(rpc("TailMessages", topic=topic).result().messages) == 3
    assert len(rpc("TraceMessage", topic=topic, attribute="big").result().traces) == 3


@pytest.mark.parametrize("subscribed", [False, True])
def test_tail_follows_a_topic_whatever_its_subscribers_do(pubsub, inspection, subscribed):
    topic = pubsub.topic()
    subscription = subscribed and pubsub.subscription(topic)
    pubsub.publish(topic, "a", "b", "c")
    latest, cursor = inspection.tail(topic, maxMessages=2)
    assert latest == ["b", "c"]
    pubsub.publish(topic, "d", "e", "f")
    pubsub.publish(topic, "g")
    if subscription:
        assert texts(pubsub.drain(subscription)) == list("abcdefg")
    for expected in (["d", "e"], ["f", "g"], []):
        found, cursor = inspection.tail(topic, cursor=cursor, maxMessages=2, wait="0.01s")
        assert found == expected


def test_tail_waits_for_a_message_or_the_topics_end(pubsub, inspection, rpc):
    topic = pubsub.topic()
    cursor = inspection.tail(topic)[1]
    waits = [
        rpc("TailMessages", topic=topic, cursor=cursor, wait={"seconds": 60}) for _ in range(9)
    ]
    # More of them than the server has workers, which still answer other calls.
    assert inspection.tail(topic, cursor=cursor, wait="0.05s")[0] == []
    assert not any(wait.done() for wait in waits)
    waits.pop().cancel()
    pubsub.publish(topic, "a")
    assert [wait.result().messages[0].data for wait in waits] == [b"a"] * 8

    with ThreadPoolExecutor() as pool:
        cursor = waits[0].result().cursor
        ended = pool.submit(inspection.refusal, f"{topic}:tail", cursor=cursor, wait="60s")
        inspection.tail(topic, cursor=cursor, wait="0.05s")
        pubsub.publisher.delete_topic(topic=topic)
        assert ended.result()[0] == 404


def test_a_slow_tail_is_told_what_it_missed(pubsub, inspection):
    topic = pubsub.topic()
    cursor = inspection.tail(topic)[1]
    ids = [pubsub.publish(topic, MEGABYTE)[0] for _ in range(20)]
    response = inspection.get(f"{topic}:tail", cursor=cursor, maxMessages=1)
    assert (response["missed"], response["messages"][0]["messageId"]) == ("4", ids[4])
    assert "missed" not in inspection.get(f"{topic}:tail", cursor=response["cursor"])


def test_tail_after_a_restart(server, pubsub, inspection):
    topic, _ = pubsub.pair()
    pubsub.publish(topic, "a", "b")
    pubsub.publish(topic, "c")
    cursor = inspection.tail(topic)[1]
    server.restart()
    pubsub.publish(topic, "d")
    assert inspection.tail(topic, cursor=cursor)[0] == ["d"]
    assert inspection.tail(topic, maxMessages=3)[0] == ["b", "c", "d"]


def test_bad_requests_are_refused(pubsub, inspection):
    topic, subscription = pubsub.pair()
    for path, query, reason in [
        (f"{topic}:tail", {"cursor": "soon"}, "Invalid cursor"),
        (f"{topic}:tail", {"wait": "61s"}, "wait is too large"),
        (f"{topic}:tail", {"maxMessages": -1}, "max_messages is too small"),
        (f"{subscription}:peek", {"pageToken": "x"}, "Invalid page token"),
        (f"{subscription}:peek", {"pageSize": 1001}, "page_size is too large"),
    ]:
        status, message = inspection.refusal(path, **query)
        assert status == 400
        assert reason in message


def test_a_table_shows_its_streams(bq, inspection):
    table = bq.table()
    streams = [bq.stream(table, kind) for kind in ("COMMITTED", "PENDING", "BUFFERED")]
    for stream in streams:
        bq.write(stream, numbered(1, 2, 3))
    bq.flush(streams[2], 0)
    bq.finalize(streams[1])
    status = inspection.get(table)
    assert (status["rows"], status["bufferRows"]) == ("4", "4")
    assert status["streams"] == [
        {"name": streams[0], "type": "COMMITTED", "offset": "3", "visibleRows": "3"},
        {"name": streams[1], "type": "PENDING", "offset": "3", "finalized": True},
        {"name": streams[2], "type": "BUFFERED", "offset": "3", "visibleRows": "1"},
    ]
    bq.commit(table, streams[1])
    committed = inspection.get(table)["streams"][1]
    assert (committed["visibleRows"], committed["committed"]) == ("3", True)


def test_rows_move_from_the_buffer_to_partitions(server, bq, inspection):
    ranges = {"field": "id", "range": {"start": "0", "end": "20", "interval": "10"}}
    table = bq.table(rangePartitioning=ranges)
    bq.write(f"{table}/_default", [*numbered(1, 2, 11, 99), {"name": "no id"}])

    def placement():
        status = inspection.get(table)
        partitions = {each["id"]: int(each["rows"]) for each in status.get("partitions", [])}
        [listed] = inspection.get("status")["tables"]
        assert listed["rows"] == status["rows"]
        return int(status.get("bufferRows", 0)), partitions

    assert placement() == (5, {})
    assert datetime.fromisoformat(inspection.get(table)["oldestBufferedTime"]) == server.now()
    server.advance(30)
    assert placement() == (0, {"0": 2, "10": 1, "__UNPARTITIONED__": 1, "__NULL__": 1})
    bq.sql(f"DELETE FROM `{bq.table_id(table)}` WHERE id IN (2, 11)")
    assert placement() == (0, {"0": 1, "__UNPARTITIONED__": 1, "__NULL__": 1})
