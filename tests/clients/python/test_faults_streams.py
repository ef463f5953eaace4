"""What fault rules do to StreamingPull, AppendRows and ReadRows."""

import queue
import time

import grpc
import pyarrow
import pytest
from google.api_core import exceptions
from google.cloud.bigquery_storage_v1 import types

import connect
from harness.bigquery import numbered
from harness.pubsub import texts
from harness.server import PATIENCE, eventually


def test_an_error_fails_the_opening_of_a_stream_and_spares_an_open_one(server, pubsub):
    topic, subscription = pubsub.pair()
    earlier = pubsub.stream(subscription)
    earlier.sync()
    server.fault(method="StreamingPull", resource=subscription, code="PERMISSION_DENIED")
    with pytest.raises(exceptions.PermissionDenied):
        pubsub.stream(subscription).receive()
    earlier.sync()
    pubsub.publish(topic, "a")
    assert texts(earlier.take(1)) == ["a"]


def test_an_idle_stream_breaks_at_once(server, pubsub):
    topic, subscription = pubsub.pair()
    broken, other = pubsub.stream(subscription), pubsub.stream(pubsub.subscription(topic))
    broken.sync()
    other.sync()
    server.fault(resource=subscription, breakStream=True, count=1)
    pubsub.publish(topic, "a")
    with pytest.raises(exceptions.ServiceUnavailable):
        broken.receive()
    assert texts(other.take(1)) == ["a"]
    assert texts(pubsub.stream(subscription).take(1)) == ["a"]


def test_the_library_reopens_a_broken_stream(server, pubsub):
    topic, subscription = pubsub.pair()
    received = queue.SimpleQueue()
    with connect.pubsub(server.address)[1] as client:
        future = client.subscribe(subscription, received.put)
        for text in ["before", "after"]:
            pubsub.publish(topic, text)
            assert received.get(timeout=PATIENCE).data.decode() == text
            server.fault(method="StreamingPull", breakStream=True, count=1)
            eventually(lambda: server.faults() == [])
        future.cancel()
        future.exception(PATIENCE)


@pytest.mark.parametrize("already_open", [False, True])
def test_a_break_lets_the_skipped_responses_through(server, bq, already_open):
    table = bq.table()
    stream = f"{table}/_default"
    connection = bq.connect()
    if already_open:
        connection.append(stream, numbered(0))
    server.fault(resource=table, breakStream=True, code="ABORTED", skip=2, count=1)
    for row in [1, 2, 3]:
        connection.submit(stream, numbered(row))
    assert ["append_result" in connection.receive() for _ in range(2)] == [True, True]
    with pytest.raises(exceptions.Aborted):
        connection.receive()
    assert bq.ids(table) == [0] * already_open + [1, 2]


def test_each_append_is_a_call(server, bq):
    table, other = bq.table(), bq.table()
    server.fault(method="AppendRows", resource=f"{table}/streams/_default", code=14, skip=1)
    connection = bq.connect()
    connection.append(f"{table}/_default", numbered(1))
    connection.append(f"{other}/_default", numbered(2))
    with pytest.raises(exceptions.ServiceUnavailable):
        connection.append(f"{table}/_default", numbered(3))
    assert (bq.ids(table), bq.ids(other)) == ([1], [2])


def test_an_internal_error_fails_one_append_and_keeps_its_schema(server, bq):
    table = bq.table()
    stream = bq.stream(table, "COMMITTED")
    server.fault(method="AppendRows", code="INTERNAL", count=1)
    connection = bq.connect()
    failed = connection.append(stream, numbered(1), offset=0)
    assert (failed.error.code, failed.write_stream) == (grpc.StatusCode.INTERNAL.value[0], stream)
    assert connection.append(stream, numbered(2), offset=0).append_result.offset == 0
    assert bq.ids(table) == [2]


def test_an_internal_error_fails_one_arrow_append(server, bq):
    table = bq.table()
    batch = pyarrow.record_batch({"id": [1]})
    rows = {"rows": {"serialized_record_batch": batch.serialize().to_pybytes()}}
    schema = {"writer_schema": {"serialized_schema": batch.schema.serialize().to_pybytes()}}
    server.fault(method="AppendRows", code="INTERNAL", count=1)
    connection = bq.connect()
    connection.send(
        types.AppendRowsRequest(write_stream=f"{table}/_default", arrow_rows=rows | schema)
    )
    connection.send(types.AppendRowsRequest(arrow_rows=rows))
    assert ["error" in connection.receive() for _ in range(2)] == [True, False]
    assert bq.ids(table) == [1]


def test_an_offset_makes_a_lost_append_safe_to_repeat(server, bq):
    table = bq.table()
    stream = bq.stream(table, "COMMITTED")
    server.fault(method="AppendRows", resource=table, loseReply=True, skip=1, count=1)
    connection = bq.connect()
    for offset in range(3):
        connection.submit(stream, numbered(offset), offset=offset)
    connection.receive()
    with pytest.raises(exceptions.ServiceUnavailable):
        connection.receive()
    with pytest.raises(exceptions.AlreadyExists):
        bq.write(stream, numbered(1), offset=1)
    assert bq.ids(table) == [0, 1]


def test_the_append_quota_has_the_text_that_clients_look_for(server, bq):
    server.fault(method="AppendRows", code="RESOURCE_EXHAUSTED")
    with pytest.raises(exceptions.ResourceExhausted) as caught:
        bq.write(f"{bq.table()}/_default", numbered(1))
    assert caught.value.message.startswith("Exceeds 'AppendRows throughput' quota")


def test_delayed_appends_keep_their_order(server, bq):
    table = bq.table()
    stream = bq.stream(table, "COMMITTED")
    server.fault(method="AppendRows", latency="0.02s", probability=0.5, count=5)
    connection = bq.connect()
    start = time.monotonic()
    for offset in range(40):
        connection.submit(stream, numbered(offset), offset=offset)
    assert [connection.receive().append_result.offset for _ in range(40)] == list(range(40))
    assert time.monotonic() - start >= 0.1
    assert bq.ids(table) == list(range(40))


def test_the_server_stops_with_an_append_delayed(server, bq):
    server.fault(method="AppendRows", latency="3600s", count=1)
    connection = bq.connect()
    connection.submit(f"{bq.table()}/_default", numbered(1))
    eventually(lambda: server.faults() == [])
    assert server.stop() == 0
    with pytest.raises(exceptions.GoogleAPICallError):
        connection.receive()


def test_the_library_resumes_a_broken_read(server, bq):
    table, other = bq.table(), bq.table()
    for row in range(8):
        bq.write(f"{table}/_default", [{"id": row, "name": "x" * 400_000}])
    bq.write(f"{other}/_default", numbered(1))
    server.fault(method="ReadRows", resource=table, breakStream=True, skip=1, count=1)
    bq.read(other)
    assert len(server.faults()) == 1
    assert [row["id"] for row in bq.read(table)] == list(range(8))
    assert server.faults() == []
