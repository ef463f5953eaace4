"""Duplicated and shuffled delivery."""

from collections import Counter

import pytest

from harness.endpoint import Endpoint
from harness.pubsub import texts

NUMBERS = [f"{i:02}" for i in range(30)]


def drain_one_by_one(pubsub, subscription):
    received = []
    while messages := pubsub.pull(subscription, limit=1):
        [message] = messages
        pubsub.ack(subscription, messages)
        received.append(message.message.data.decode())
    return received


def test_an_acked_message_comes_once_more(server, pubsub):
    topic, subscription = pubsub.pair()
    other = pubsub.subscription(topic)
    server.fault(resource=subscription, duplicate=True)
    ids = pubsub.publish(topic, "a", "b")
    assert [m.message.message_id for m in pubsub.drain(subscription)] == ids * 2
    assert texts(pubsub.drain(other)) == ["a", "b"]
    server.advance(600)
    assert pubsub.pull(subscription) == []


def test_duplicates_are_counted_by_message(server, pubsub):
    topic, subscription = pubsub.pair()
    server.fault(method="Pull", resource=topic, duplicate=True, skip=1, count=2)
    pubsub.publish(topic, *"abcd")
    assert texts(pubsub.drain(subscription)) == list("abcdbc")


def test_a_stream_gets_duplicates(server, pubsub):
    topic, subscription = pubsub.pair()
    server.fault(method="StreamingPull", duplicate=True)
    pubsub.publish(topic, "a", "b")
    assert texts(pubsub.stream(subscription).take(4)) == list("abab")


def test_a_duplicate_is_followed_by_the_rest_of_its_key(server, pubsub):
    topic, subscription = pubsub.pair(enable_message_ordering=True)
    server.fault(duplicate=True, skip=1, count=1)
    pubsub.publish(topic, *"abc", key="k")
    assert texts(pubsub.drain(subscription)) == list("abcbc")


def test_exactly_once_delivery_has_no_duplicates(server, pubsub):
    topic, subscription = pubsub.pair(enable_exactly_once_delivery=True)
    server.fault(duplicate=True, shuffle=True)
    pubsub.publish(topic, *NUMBERS)
    received = drain_one_by_one(pubsub, subscription)
    assert received != NUMBERS
    assert sorted(received) == NUMBERS


def test_a_push_is_repeated_before_its_key_moves_on(server, pubsub):
    with Endpoint() as endpoint:
        config = {"push_endpoint": endpoint.url}
        topic, _ = pubsub.pair(push_config=config, enable_message_ordering=True)
        server.fault(method="Push", duplicate=True)
        pubsub.publish(topic, "a", "b", key="k")
        assert [endpoint.take().reply().text for _ in range(4)] == list("aabb")


def test_pushes_are_shuffled(server, pubsub):
    with Endpoint() as endpoint:
        topic, _ = pubsub.pair(push_config={"push_endpoint": endpoint.url})
        server.fault(method="Push", shuffle=True)
        pubsub.publish(topic, *NUMBERS)
        received = [endpoint.take().reply().text for _ in NUMBERS]
    assert sorted(received) == NUMBERS
    assert max(received[:5]) > NUMBERS[15]


@pytest.mark.parametrize("way", ["pull", "one by one", "stream"])
def test_a_seed_repeats_its_shuffle(server, pubsub, way):
    def run(seed):
        topic, subscription = pubsub.pair()
        server.fault(resource=subscription, shuffle=True, seed=seed)
        pubsub.publish(topic, *NUMBERS)
        if way == "stream":
            return texts(pubsub.stream(subscription).take(len(NUMBERS)))
        if way == "pull":
            return texts(pubsub.drain(subscription))
        return drain_one_by_one(pubsub, subscription)

    first = run(1)
    assert sorted(first) == NUMBERS != first
    assert run(1) == first != run(2)


@pytest.mark.parametrize("limit", [1, 7, 1000])
def test_a_shuffle_keeps_the_order_of_each_key(server, pubsub, limit):
    topic, subscription = pubsub.pair(enable_message_ordering=True)
    for number in NUMBERS:
        pubsub.publish(topic, number, key=["", "one", "two"][int(number) % 3])
    server.fault(shuffle=True)
    received = []
    while messages := pubsub.pull(subscription, limit):
        assert len(messages) <= limit
        pubsub.ack(subscription, messages)
        received += texts(messages)
    keyless, one, two = ([n for n in received if int(n) % 3 == key] for key in range(3))
    assert (one, two) == (NUMBERS[1::3], NUMBERS[2::3])
    assert sorted(keyless) == NUMBERS[0::3] != keyless


def test_neither_fault_counts_as_a_failed_attempt(server, pubsub):
    policy = {"dead_letter_topic": pubsub.topic(), "max_delivery_attempts": 5}
    topic, subscription = pubsub.pair(dead_letter_policy=policy)
    server.fault(duplicate=True, shuffle=True)
    pubsub.publish(topic, *NUMBERS)
    assert Counter(drain_one_by_one(pubsub, subscription)) == dict.fromkeys(NUMBERS, 2)
