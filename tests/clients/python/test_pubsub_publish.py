import contextlib
import random
import signal

import grpc
import pytest
from google.api_core.exceptions import FailedPrecondition, InvalidArgument
from google.pubsub_v1 import PublishRequest
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport

from harness.pubsub import PubSub, javascript, texts


def test_a_message_arrives_as_published(server, pubsub):
    topic, subscription = pubsub.pair()
    [message_id] = pubsub.publish(topic, bytes(range(256)), key="k", colour="grün", empty="")
    [received] = pubsub.pull(subscription)
    message = received.message
    assert (message.data, message.ordering_key) == (bytes(range(256)), "k")
    assert message.attributes == {"colour": "grün", "empty": ""}
    assert message.message_id == message_id
    assert abs((message.publish_time - server.now()).total_seconds()) < 0.001
    assert received.delivery_attempt == 0


def test_the_callers_id_and_time_are_ignored(pubsub):
    topic, subscription = pubsub.pair()
    message = {"data": b"a", "message_id": "mine", "publish_time": {"seconds": 1}}
    [message_id] = pubsub.publisher.publish(topic=topic, messages=[message]).message_ids
    [received] = pubsub.pull(subscription)
    assert received.message.message_id == message_id != "mine"
    assert received.message.publish_time.year > 1970


def test_ids_are_decimal_and_never_repeat(server, pubsub):
    topic = pubsub.topic()
    ids = pubsub.publish(topic, "no", "subscription")
    server.restart()
    subscription = pubsub.subscription(topic)
    ids += pubsub.publish(topic, "acked")
    pubsub.drain(subscription)
    server.restart()
    ids += pubsub.publish(topic, "last")
    assert all(message_id.isdecimal() for message_id in ids)
    assert len(set(ids)) == 4


def test_each_subscription_gets_what_follows_its_creation(pubsub):
    topic = pubsub.topic(message_retention_duration={"seconds": 3600})
    early = pubsub.subscription(topic)
    pubsub.publish(topic, "a")
    late = pubsub.subscription(topic, name="projects/elsewhere/subscriptions/late")
    pubsub.publish(topic, "b")
    assert texts(pubsub.drain(early)) == ["a", "b"]
    assert texts(pubsub.drain(late)) == ["b"]


def test_messages_at_their_limits_are_accepted(pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, *["a"] * 1000)
    pubsub.publish(topic, b"x" * 9_900_000)
    pubsub.publish(topic, "", **{f"k{i}": "" for i in range(100)})
    pubsub.publish(topic, "a", key="k" * 1024, **{"k" * 256: "v" * 1024, "googclient_trace": "t"})
    assert len(pubsub.drain(subscription)) == 1003


def test_one_bad_message_refuses_the_whole_request(pubsub, subtests):
    topic, subscription = pubsub.pair()
    for reason, message in {
        "empty": {},
        "too large": {"data": b"x" * 10_485_761},
        "far too large": {"data": b"x" * 30_000_000},
        "too many attributes": {"attributes": {f"k{i}": "" for i in range(101)}},
        "empty key": {"attributes": {"": "v"}},
        "long key": {"attributes": {"k" * 257: "v"}},
        "long value, in bytes": {"attributes": {"k": "é" * 513}},
        "reserved key": {"attributes": {"googx": "v"}},
    }.items():
        with subtests.test(reason), pytest.raises(InvalidArgument):
            pubsub.publisher.publish(topic=topic, messages=[{"data": b"good"}, message])
    assert pubsub.pull(subscription) == []


@pytest.mark.parametrize("count", [0, 1001])
def test_a_request_holds_one_to_a_thousand_messages(pubsub, count):
    with pytest.raises(InvalidArgument):
        pubsub.publish(pubsub.topic(), *["a"] * count)


def test_a_long_ordering_key_is_refused(pubsub):
    with pytest.raises(InvalidArgument):
        pubsub.publish(pubsub.topic(), "a", key="k" * 1025)


def test_a_request_holds_one_ordering_key(pubsub):
    messages = [{"data": b"a", "ordering_key": key} for key in "xy"]
    with pytest.raises(FailedPrecondition):
        pubsub.publisher.publish(topic=pubsub.topic(), messages=messages)


def test_compressed_requests_are_accepted(server, project):
    with grpc.insecure_channel(server.address, compression=grpc.Compression.Gzip) as channel:
        pubsub = PubSub(channel, project)
        topic, subscription = pubsub.pair()
        pubsub.publish(topic, "a" * 100_000)
        assert texts(pubsub.pull(subscription)) == ["a" * 100_000]


@pytest.mark.parametrize("connections", [1, 5])
def test_publishes_that_arrive_together_each_get_their_own_answer(server, pubsub, connections):
    transformed = pubsub.topic(message_transforms=[javascript("return message;")])
    topics = [pubsub.topic(), pubsub.topic(), transformed]
    subscriptions = {topic: pubsub.subscription(topic) for topic in topics}
    missing = pubsub.name("topics")
    choose = random.Random(7)
    requests = [
        PublishRequest(
            topic=topic,
            messages=[
                {"data": f"{run}.{number}.{index}".encode() * size, "ordering_key": str(number % 3)}
                for index in range(count)
            ],
        )
        for run, topic in enumerate([*topics, missing] * 2)
        for number in range(10)
        for count, size in [(choose.randrange(4), choose.choice([1, 1, 20_000]))]
    ]
    with contextlib.ExitStack() as stack:
        calls = []
        for _ in range(connections):
            options = [("grpc.use_local_subchannel_pool", 1)]
            channel = stack.enter_context(grpc.insecure_channel(server.address, options))
            grpc.channel_ready_future(channel).result()
            calls.append(PublisherGrpcTransport(channel=channel).publish)
        server.process.send_signal(signal.SIGSTOP)
        replies = [choose.choice(calls).future(request) for request in requests]
        server.process.send_signal(signal.SIGCONT)
        expected = {topic: {} for topic in topics}
        for request, reply in zip(requests, replies, strict=True):
            if not request.messages:
                assert reply.code() == grpc.StatusCode.INVALID_ARGUMENT
            elif request.topic == missing:
                assert reply.code() == grpc.StatusCode.NOT_FOUND
            else:
                sent = ((each.data, each.ordering_key) for each in request.messages)
                expected[request.topic].update(zip(reply.result().message_ids, sent, strict=True))

    server.restart()
    for topic, subscription in subscriptions.items():
        messages = [each.message for each in pubsub.drain(subscription)]
        assert len(messages) == len(expected[topic])
        assert {m.message_id: (m.data, m.ordering_key) for m in messages} == expected[topic]
