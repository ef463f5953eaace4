"""Pub/Sub subscriptions that write to a bucket."""

import io
import json
import re
from datetime import timedelta

import fastavro
import pytest
from google.api_core.exceptions import FailedPrecondition, InvalidArgument, NotFound
from google.pubsub_v1 import SchemaServiceClient
from google.pubsub_v1.services.schema_service.transports import SchemaServiceGrpcTransport

from harness.pubsub import javascript, texts
from harness.server import eventually

MINUTE = timedelta(minutes=1)
FIELDS = [
    {"name": "id", "type": "long"},
    {"name": "note", "type": ["null", "string", {"type": "array", "items": "float"}]},
    {"name": "counts", "type": {"type": "map", "values": ["boolean", "int"]}},
]


def record(fields):
    return {"type": "record", "name": "Event", "fields": fields}


def avro_rows(data):
    return list(fastavro.reader(io.BytesIO(data)))


@pytest.fixture
def export(pubsub, bucket):
    """Creates a subscription that writes to the bucket; returns its topic and its name."""

    def create(subscription=None, topic=None, **config):
        topic = topic or pubsub.topic()
        config = {"bucket": "files"} | config
        return topic, pubsub.subscription(topic, cloud_storage_config=config, **subscription or {})

    return create


@pytest.fixture
def schemas(channel):
    return SchemaServiceClient(transport=SchemaServiceGrpcTransport(channel=channel))


@pytest.fixture
def typed_topic(pubsub, schemas):
    def create(definition, encoding="JSON", kind="AVRO"):
        text = definition if isinstance(definition, str) else json.dumps(definition)
        schema = schemas.create_schema(
            parent=pubsub.project, schema_id="event", schema={"type_": kind, "definition": text}
        )
        return pubsub.topic(schema_settings={"schema": schema.name, "encoding": encoding})

    return create


def as_pull(pubsub, subscription):
    """What a subscription had not acked."""
    pubsub.update(subscription, cloud_storage_config=None)
    return lambda: texts(pubsub.drain(subscription))


def test_a_file_is_written_after_five_minutes_and_then_acked(server, pubsub, bucket, export):
    topic, subscription = export()
    described = pubsub.get(subscription)
    assert described.cloud_storage_config.max_duration == 5 * MINUTE
    assert described.cloud_storage_config.state.name == described.state.name == "ACTIVE"
    assert described.ack_deadline_seconds == 300
    started = server.now()
    for text in "abc":
        pubsub.publish(topic, text)
    server.advance(299)
    assert bucket.objects() == {}
    server.advance(1)
    [(name, data)] = bucket.objects().items()
    assert re.fullmatch(rf"{started:%Y-%m-%dT%H:%M:%S}\+00:00_\w+", name)
    assert data == b"a\nb\nc"
    server.advance(3600)
    assert len(bucket.objects()) == 1
    with pytest.raises(FailedPrecondition):
        pubsub.pull(subscription)
    assert as_pull(pubsub, subscription)() == []


@pytest.mark.parametrize(
    ("datetime_format", "expected"),
    [("YYYY-MM-DD/hh_mm_ssZ", "%Y-%m-%d/%H_%M_%SZ_"), ("ssmmhhTDDMMYY-", "%S%M%HT%d%m%y-")],
)
def test_a_file_is_named_as_asked(server, pubsub, bucket, export, datetime_format, expected):
    topic, _ = export(
        filename_prefix="logs/%Y_",
        filename_suffix=".txt",
        filename_datetime_format=datetime_format,
        max_duration=MINUTE,
    )
    stamp = server.now().strftime(expected)
    pubsub.publish(topic, "a")
    server.advance(60)
    [name] = bucket.objects()
    assert re.fullmatch(rf"logs/%Y_{stamp}[a-zA-Z]+\.txt", name)


def test_a_file_closes_at_max_messages(server, pubsub, bucket, export):
    topic, _ = export(max_messages=1000)
    for start in range(0, 2100, 700):
        pubsub.publish(topic, *map(str, range(start, start + 700)))
    eventually(lambda: len(bucket.objects()) == 2)
    server.advance(300)
    files = sorted([int(line) for line in data.split()] for data in bucket.objects().values())
    assert files == [list(range(1000)), list(range(1000, 2000)), list(range(2000, 2100))]


@pytest.mark.parametrize("output", [{}, {"avro_config": {}}])
def test_only_one_large_message_takes_a_file_past_max_bytes(server, pubsub, bucket, export, output):
    topic, _ = export(max_bytes=1000, **output)
    pubsub.publish(topic, *["s" * 99] * 25, "L" * 3000)
    eventually(lambda: any(b"LLL" in data for data in bucket.objects().values()))
    *small, large = sorted(bucket.objects().values(), key=len)
    assert b"s" * 99 not in large
    assert all(len(data) <= 1000 for data in small)
    assert len(small) == (4 if output else 3)
    assert sum(data.count(b"s" * 99) for data in small) == 25


def test_avro_holds_the_data_and_the_metadata(server, pubsub, bucket, export):
    topic, _ = export(filename_prefix="bare", avro_config={})
    _, subscription = export(
        topic=topic, filename_prefix="full", avro_config={"write_metadata": True}
    )
    published = server.now()
    [message_id] = pubsub.publish(topic, b"\xff\n", key="k", color="red")
    server.advance(300)
    bare, full = (fastavro.reader(io.BytesIO(data)) for data in bucket.objects().values())
    assert bare.writer_schema["name"] == "com.google.pubsub.PubsubMessage"
    assert list(bare) == [{"data": b"\xff\n"}]
    assert full.writer_schema["name"] == "com.google.pubsub.PubsubMessageWithMetadata"
    assert list(full) == [
        {
            "subscription_name": subscription,
            "message_id": message_id,
            "publish_time": published,
            "attributes": {"color": "red", "ordering_key": "k"},
            "data": b"\xff\n",
        }
    ]


@pytest.mark.parametrize("encoding", ["JSON", "BINARY"])
@pytest.mark.parametrize("metadata", [False, True])
def test_avro_takes_the_topics_schema(
    server, pubsub, bucket, export, typed_topic, encoding, metadata
):
    topic = typed_topic(record(FIELDS), encoding)
    export(topic=topic, avro_config={"use_topic_schema": True, "write_metadata": metadata})
    events = [
        {"id": 1, "note": None, "counts": {}},
        {"id": -2, "note": "é", "counts": {"a": True, "b": 300}},
        {"id": 3, "note": [0.5, 2.0], "counts": {}},
    ]
    for event in events:
        if encoding == "JSON":
            fastavro.json_writer(out := io.StringIO(), record(FIELDS), [event])
        else:
            fastavro.schemaless_writer(out := io.BytesIO(), record(FIELDS), event)
        pubsub.publish(topic, out.getvalue())
    server.advance(300)
    [rows] = map(avro_rows, bucket.objects().values())
    assert [{key: row[key] for key in events[0]} for row in rows] == events
    assert ("message_id" in rows[0]) == metadata


def test_each_revision_of_the_schema_has_its_own_files(
    server, pubsub, bucket, export, typed_topic, schemas
):
    topic = typed_topic(record(FIELDS[:1]))
    export(topic=topic, avro_config={"use_topic_schema": True})
    name = pubsub.name("schemas", "event")
    wider = json.dumps(record([FIELDS[0], {"name": "size", "type": "int", "default": 0}]))
    schemas.commit_schema(name=name, schema={"name": name, "type_": "AVRO", "definition": wider})
    pubsub.publish(topic, '{"id": 1}', '{"id": 2, "size": 3}')
    server.advance(300)
    files = sorted(map(avro_rows, bucket.objects().values()), key=lambda rows: rows[0]["id"])
    assert files == [[{"id": 1}], [{"id": 2, "size": 3}]]


def test_a_message_that_does_not_fit_is_dead_lettered(server, pubsub, bucket, export, typed_topic):
    dead_topic, dead = pubsub.pair()
    topic = typed_topic(record(FIELDS[:1]))
    spoil = javascript("if (message.data.includes('2')) message.data = 'x'; return message;")
    settings = {"dead_letter_policy": {"dead_letter_topic": dead_topic}}
    settings["message_transforms"] = [spoil]
    export(settings, topic, avro_config={"use_topic_schema": True})
    pubsub.publish(topic, '{"id": 1}', '{"id": 2}', '{"id": 3}')
    [letter] = eventually(lambda: pubsub.pull(dead))
    reason = letter.message.attributes["CloudPubSubDeadLetterSourceDeliveryErrorMessage"]
    assert "Invalid data" in reason
    server.advance(300)
    assert list(map(avro_rows, bucket.objects().values())) == [[{"id": 1}, {"id": 3}]]


@pytest.mark.parametrize(
    ("definition", "kind", "message"),
    [
        ('syntax = "proto3"; message M { int32 a = 1; }', "PROTOCOL_BUFFER", "an Avro schema"),
        (record([{"name": "message_id", "type": "long"}]), "AVRO", "'message_id' clashes"),
        (record([{"name": "next", "type": ["null", "Event"]}]), "AVRO", "not recursive"),
    ],
)
def test_an_unfit_topic_schema_is_refused(export, typed_topic, definition, kind, message):
    config = {"use_topic_schema": True, "write_metadata": True}
    with pytest.raises(InvalidArgument, match=message):
        export(topic=typed_topic(definition, kind=kind), avro_config=config)


def test_filters_and_ordering_keys_apply(server, pubsub, bucket, export):
    topic, _ = export({"enable_message_ordering": True, "filter": "NOT attributes:skip"})
    for number in range(20):
        pubsub.publish(topic, str(number), key="k", **({"skip": ""} if number % 2 else {}))
    server.advance(300)
    [data] = bucket.objects().values()
    assert [int(line) for line in data.split()] == list(range(0, 20, 2))


def test_an_open_file_survives_a_crash_unacked(server, pubsub, bucket, export):
    topic, _ = export()
    pubsub.publish(topic, "a", "b")
    server.advance(100)
    server.restart()
    assert bucket.objects() == {}
    server.advance(200)
    assert list(bucket.objects().values()) == [b"a\nb"]
    server.restart()
    server.advance(600)
    assert len(bucket.objects()) == 1


def test_a_change_of_settings_loses_nothing(server, pubsub, bucket, export):
    topic, subscription = export()
    pubsub.publish(topic, "a")
    server.advance(1)
    pubsub.update(subscription, cloud_storage_config={"bucket": "files", "filename_suffix": ".new"})
    server.advance(1)
    server.advance(300)
    assert [(name[-4:], data) for name, data in bucket.objects().items()] == [(".new", b"a")]
    pubsub.publish(topic, "b")
    assert eventually(as_pull(pubsub, subscription)) == ["b"]
    assert len(bucket.objects()) == 1


def test_a_seek_back_does_not_repeat_the_open_files_messages(server, pubsub, bucket, export):
    topic, subscription = export({"retain_acked_messages": True})
    start = server.now()
    pubsub.publish(topic, "a", "b")
    server.advance(1)
    pubsub.seek(subscription, time=start)
    server.advance(300)
    assert list(bucket.objects().values()) == [b"a\nb"]


def test_messages_wait_for_a_missing_bucket(server, pubsub, bucket, export):
    dead_topic, dead = pubsub.pair()
    topic, subscription = export({"dead_letter_policy": {"dead_letter_topic": dead_topic}})
    pubsub.publish(topic, "a")
    server.advance(1)
    bucket.delete()
    for _ in range(7):
        server.advance(300)
    described = pubsub.get(subscription)
    assert described.state.name == "RESOURCE_ERROR"
    assert described.cloud_storage_config.state.name == "NOT_FOUND"
    assert f"{subscription}: messages wait for the bucket: Not found" in server.log
    assert pubsub.pull(dead) == []
    bucket.create()
    server.advance(10)
    assert list(bucket.objects().values()) == [b"a"]
    assert pubsub.get(subscription).state.name == "ACTIVE"


def test_the_bucket_must_exist(pubsub, export):
    with pytest.raises(NotFound, match="gs://absent"):
        export(bucket="absent")
    _, subscription = pubsub.pair()
    with pytest.raises(NotFound, match="gs://absent"):
        pubsub.update(subscription, cloud_storage_config={"bucket": "absent"})
    changed = pubsub.update(subscription, cloud_storage_config={"bucket": "files"})
    assert changed.ack_deadline_seconds == 300


def test_bad_settings_are_refused_by_name(export):
    for message, config in [
        ("without gs://", {"bucket": "gs://files"}),
        ("bucket", {"bucket": "", "filename_prefix": "a"}),
        ("bucket name", {"bucket": ".."}),
        ("no part of an object's name", {"filename_prefix": "../"}),
        ("no part of an object's name", {"filename_prefix": "a//"}),
        ("filename_suffix", {"filename_suffix": "a/"}),
        ("datetime_format", {"filename_datetime_format": "YYYY-MM-DD"}),
        ("datetime_format", {"filename_datetime_format": "YY-YYYYMMDDhhmmss"}),
        ("datetime_format", {"filename_datetime_format": "YYYYMMDD hhmmss"}),
        ("datetime_format", {"filename_datetime_format": "YYYYMMDDhhmmssZ+00:00"}),
        ("max_duration is too small", {"max_duration": MINUTE / 2}),
        ("max_duration is too large", {"max_duration": 11 * MINUTE}),
        ("max_bytes is too small", {"max_bytes": 999}),
        ("max_bytes is too large", {"max_bytes": 11 << 30}),
        ("max_messages is too small", {"max_messages": 999}),
        (
            "ack_deadline",
            {"max_duration": 2 * MINUTE, "subscription": {"ack_deadline_seconds": 60}},
        ),
        ("exactly_once", {"subscription": {"enable_exactly_once_delivery": True}}),
        ("At most one", {"subscription": {"push_config": {"push_endpoint": "http://localhost/"}}}),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            export(**config)
