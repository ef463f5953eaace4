import pytest
from google.api_core.exceptions import ServiceUnavailable
from google.cloud.bigquery import SchemaField
from google.cloud.bigquery_storage_v1.types import AppendRowsRequest
from google.protobuf.descriptor_pb2 import DescriptorProto
from google.protobuf.wrappers_pb2 import Int64Value
from google.rpc.code_pb2 import ALREADY_EXISTS

TOPIC = "projects/plant/topics/readings"
WORKER = "projects/plant/subscriptions/worker"
TRIAGE = "projects/plant/subscriptions/triage"
TABLE = "projects/plant/datasets/sensors/tables/readings"


def pull(subscriber, subscription):
    return list(subscriber.pull(subscription=subscription, max_messages=10).received_messages)


def append(writer, stream, value, offset):
    """Sends one row on a new connection. Int64Value has just the field that the table has."""
    descriptor = DescriptorProto()
    Int64Value.DESCRIPTOR.CopyToProto(descriptor)
    rows = {
        "writer_schema": {"proto_descriptor": descriptor},
        "rows": {"serialized_rows": [Int64Value(value=value).SerializeToString()]},
    }
    request = AppendRowsRequest(write_stream=stream, offset=offset, proto_rows=rows)
    [response] = writer.append_rows(iter([request]), retry=None)
    return response


def insert(client, value, insert_id):
    assert client.insert_rows_json("sensors.readings", [{"value": value}], [insert_id]) == []


def values(client, table="sensors.readings"):
    return [row["value"] for row in client.list_rows(table, [SchemaField("value", "INT64")])]


def test_five_failed_deliveries_end_in_the_dead_letter_topic(sluice, publisher, subscriber):
    publisher.publish(topic=TOPIC, messages=[{"data": b"garbled"}])
    for attempt in range(1, 6):
        [received] = pull(subscriber, WORKER)
        assert received.delivery_attempt == attempt
        assert pull(subscriber, TRIAGE) == []
        subscriber.modify_ack_deadline(
            subscription=WORKER, ack_ids=[received.ack_id], ack_deadline_seconds=0
        )
        assert pull(subscriber, WORKER) == []  # It is backing off.
        sluice.advance(60)

    [letter] = pull(subscriber, TRIAGE)
    assert letter.message.data == b"garbled"
    assert pull(subscriber, WORKER) == []


def test_a_lost_append_reply_is_retried_with_no_duplicate_row(sluice, writer, client):
    stream = writer.create_write_stream(parent=TABLE, write_stream={"type_": "COMMITTED"}).name
    sluice.fault(method="AppendRows", resource=TABLE, loseReply=True, count=1)
    with pytest.raises(ServiceUnavailable):
        append(writer, stream, 7, offset=0)

    assert append(writer, stream, 7, offset=0).error.code == ALREADY_EXISTS
    assert values(client) == [7]


def test_an_insert_id_repeats_after_65_seconds(sluice, client):
    insert(client, 7, "same")
    insert(client, 7, "same")
    assert values(client) == [7]

    sluice.advance(65)
    insert(client, 7, "same")
    assert values(client) == [7, 7]


def test_a_row_leaves_unpartitioned(sluice, client):
    insert(client, 7, "one")
    assert values(client, "sensors.readings$__UNPARTITIONED__") == [7]

    sluice.advance(30)
    assert values(client, "sensors.readings$__UNPARTITIONED__") == []
    assert values(client) == [7]
