"""Seeking to a time or to a snapshot."""

from datetime import timedelta

import pytest
from google.api_core.exceptions import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
)

from harness.pubsub import texts

DAY = timedelta(days=1)


def publish_apart(server, pubsub, topic, *data, **options):
    """Publishes two seconds apart, and returns the time a second before each message."""
    times = []
    for text in data:
        server.advance(1)
        times.append(server.now())
        server.advance(1)
        pubsub.publish(topic, text, **options)
    return times


def test_a_seek_back_replays_retained_messages(server, pubsub):
    topic, subscription = pubsub.pair(retain_acked_messages=True)
    times = publish_apart(server, pubsub, topic, "a", "b", "c")
    original = pubsub.drain(subscription)
    server.restart()
    pubsub.seek(subscription, time=times[1])
    server.restart()
    assert [m.message for m in pubsub.drain(subscription)] == [m.message for m in original[1:]]


def test_acked_messages_are_gone_unless_retained(server, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.subscription(topic)  # Its backlog keeps the messages stored, but not for the first.
    times = publish_apart(server, pubsub, topic, "acked", "unacked")
    pubsub.ack(subscription, pubsub.pull(subscription, 1))
    pubsub.seek(subscription, time=times[0])
    assert texts(pubsub.drain(subscription)) == ["unacked"]


def test_a_seek_forward_acks_what_came_before(server, pubsub):
    topic, subscription = pubsub.pair()
    times = publish_apart(server, pubsub, topic, "leased", "waiting", "kept")
    pubsub.pull(subscription, 1)
    pubsub.seek(subscription, time=times[2])
    server.advance(600)
    assert texts(pubsub.drain(subscription)) == ["kept"]


def test_a_future_time_purges_only_what_is_there(server, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "purged")
    pubsub.seek(subscription, time=server.now() + DAY)
    pubsub.publish(topic, "later")
    assert texts(pubsub.drain(subscription)) == ["later"]


def test_topic_retention_reaches_to_before_the_subscription(server, pubsub):
    topic = pubsub.topic(message_retention_duration=DAY)
    [start] = publish_apart(server, pubsub, topic, "unwanted")
    publish_apart(server, pubsub, topic, "1", "2", key="k", wanted="")
    server.restart()
    subscription = pubsub.subscription(
        topic, filter="attributes:wanted", enable_message_ordering=True
    )
    pubsub.seek(subscription, time=start)
    first = pubsub.pull(subscription, 1)
    assert (texts(first), pubsub.pull(subscription)) == (["1"], [])
    pubsub.ack(subscription, first)
    assert texts(pubsub.drain(subscription)) == ["2"]


def test_a_seek_resets_attempts_and_backoff(server, pubsub):
    topic, subscription = pubsub.pair(
        retry_policy={}, dead_letter_policy={"dead_letter_topic": pubsub.topic()}
    )
    [start] = publish_apart(server, pubsub, topic, "a")
    pubsub.nack(subscription, pubsub.pull(subscription))
    pubsub.seek(subscription, time=start)
    assert [m.delivery_attempt for m in pubsub.pull(subscription)] == [1]


def test_an_ack_from_before_a_seek_does_not_settle_the_replay(server, pubsub):
    topic, subscription = pubsub.pair()
    [start] = publish_apart(server, pubsub, topic, "a")
    before = pubsub.pull(subscription)
    pubsub.seek(subscription, time=start)
    pubsub.pull(subscription)
    pubsub.ack(subscription, before)
    server.advance(10)
    assert texts(pubsub.pull(subscription)) == ["a"]


def test_an_open_stream_gets_the_replay_and_its_budget_back(server, pubsub):
    topic, subscription = pubsub.pair()
    [start] = publish_apart(server, pubsub, topic, "a")
    stream = pubsub.stream(subscription, max_outstanding_messages=1)
    stream.take(1)
    pubsub.seek(subscription, time=start)
    assert texts(stream.take(1)) == ["a"]


def test_a_snapshot_holds_what_was_unacked_and_all_that_follows(server, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "leased", "acked", "waiting")
    pubsub.ack(subscription, pubsub.pull(subscription, 2)[1:])
    snapshot = pubsub.snapshot(subscription)
    pubsub.publish(topic, "later")
    server.advance(10)
    pubsub.drain(subscription)
    server.restart()

    for target in [subscription, pubsub.subscription(topic), subscription]:
        pubsub.seek(target, snapshot=snapshot)
        assert texts(pubsub.drain(target)) == ["leased", "waiting", "later"]


def test_a_snapshot_outlives_its_subscription_and_topic(server, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a")
    snapshot = pubsub.snapshot(subscription)
    pubsub.subscriber.delete_subscription(subscription=subscription)
    pubsub.publish(topic, "b")
    server.restart()
    heir = pubsub.subscription(topic)
    pubsub.seek(heir, snapshot=snapshot)
    assert texts(pubsub.drain(heir)) == ["a", "b"]
    pubsub.publisher.delete_topic(topic=topic)
    assert pubsub.subscriber.get_snapshot(snapshot=snapshot).topic == "_deleted-topic_"


def test_snapshots_are_listed_updated_and_deleted(server, pubsub):
    topic, subscription = pubsub.pair()
    kept, deleted = pubsub.snapshot(subscription), pubsub.snapshot(subscription)
    update = {"name": kept, "labels": {"a": "b"}}
    pubsub.subscriber.update_snapshot(snapshot=update, update_mask={"paths": ["labels"]})
    pubsub.subscriber.delete_snapshot(snapshot=deleted)
    server.restart()
    [listed] = pubsub.subscriber.list_snapshots(project=pubsub.project)
    assert (listed.name, listed.topic, listed.labels) == (kept, topic, {"a": "b"})
    assert list(pubsub.publisher.list_topic_snapshots(topic=topic)) == [kept]


def test_bad_snapshot_requests_are_refused(pubsub):
    _, subscription = pubsub.pair()
    snapshot = pubsub.snapshot(subscription)
    with pytest.raises(AlreadyExists):
        pubsub.subscriber.create_snapshot(name=snapshot, subscription=subscription)
    with pytest.raises(FailedPrecondition):
        pubsub.seek(pubsub.pair()[1], snapshot=snapshot)
    with pytest.raises(NotFound):
        pubsub.seek(subscription, snapshot=pubsub.name("snapshots"))
    with pytest.raises(InvalidArgument):
        pubsub.seek(subscription)
    with pytest.raises(InvalidArgument):
        pubsub.subscriber.update_snapshot(
            snapshot={"name": snapshot}, update_mask={"paths": ["topic"]}
        )


def test_a_snapshot_expires_a_week_after_its_oldest_message(server, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a")
    published = server.now()
    server.advance(2 * DAY.total_seconds())
    snapshot = pubsub.snapshot(subscription)
    server.restart()
    server.advance(4.99 * DAY.total_seconds())
    expiry = pubsub.subscriber.get_snapshot(snapshot=snapshot).expire_time
    assert abs(expiry - (published + 7 * DAY)) < timedelta(seconds=1)
    server.advance(0.02 * DAY.total_seconds())
    with pytest.raises(NotFound):
        pubsub.subscriber.get_snapshot(snapshot=snapshot)


def test_a_snapshot_leaves_out_what_a_filter_hides_in_a_long_backlog(pubsub):
    topic, filtered = pubsub.pair(filter="attributes:wanted")
    other = pubsub.subscription(topic)
    for number in range(6):
        pubsub.publish(topic, str(number), wanted="")
        pubsub.publish(topic, *["x" * 1000] * 400)
    pubsub.ack(filtered, pubsub.pull(filtered, 1))
    pubsub.seek(other, snapshot=pubsub.snapshot(filtered))
    assert texts(pubsub.drain(other)) == list("12345")
