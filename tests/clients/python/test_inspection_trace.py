"""What became of a message, and the log of failures."""

import json
from datetime import datetime, timedelta

import pytest
from google.api_core.exceptions import InvalidArgument

from harness.bigquery import column
from harness.endpoint import Endpoint
from harness.inspection import text
from harness.pubsub import javascript, texts
from harness.server import eventually

BACKOFF = {"minimum_backoff": {"seconds": 20}, "maximum_backoff": {"seconds": 600}}
DROP_ODD = javascript("return message.attributes.odd ? null : message")
MEGABYTE = "x" * 1_000_000


@pytest.fixture
def follow(pubsub, inspection):
    """Publishes one message to a new pair. Gives both names, and a probe of its outcome."""

    def publish(data="a", attributes=None, **fields):
        topic, subscription = pubsub.pair(**fields)
        [message_id] = pubsub.publish(topic, data, **attributes or {})
        return topic, subscription, lambda: inspection.outcome(topic, message_id, subscription)

    return publish


def reaching(state, probe):
    return eventually(lambda: (outcome := probe())["state"] == state and outcome)


def test_a_message_waits_is_leased_backs_off_and_is_acked(server, pubsub, follow):
    _, subscription, outcome = follow(retry_policy=BACKOFF)
    assert outcome() == {
        "subscription": subscription,
        "state": "WAITING",
        "detail": "It is ready, and no subscriber is pulling.",
    }

    def summary():
        now = outcome()
        left = datetime.fromisoformat(now["until"]) - server.now()
        return now["state"], now["deliveryAttempts"], left

    pubsub.pull(subscription)
    assert summary() == ("LEASED", 1, timedelta(seconds=10))
    server.advance(10)
    assert summary() == ("BACKING_OFF", 1, timedelta(seconds=20))
    server.advance(20)
    assert outcome()["state"] == "WAITING"
    received = pubsub.pull(subscription)
    assert summary() == ("LEASED", 2, timedelta(seconds=10))
    pubsub.ack(subscription, received)
    assert outcome()["state"] == "ACKED"


def test_each_subscription_has_its_own_outcome(pubsub, inspection):
    topic = pubsub.topic()
    acked = pubsub.subscription(topic)
    filtered = pubsub.subscription(topic, filter='attributes.odd = "no"')
    dropped = pubsub.subscription(topic, message_transforms=[DROP_ODD])
    detached = pubsub.subscription(topic)
    [message_id] = pubsub.publish(topic, "a", odd="yes")
    late = pubsub.subscription(topic)
    pubsub.publisher.detach_subscription({"subscription": detached})
    pubsub.drain(acked)
    assert pubsub.drain(dropped) == []

    [trace] = inspection.traces(topic, messageId=message_id)
    assert (text(trace["message"]), trace["message"]["messageId"]) == ("a", message_id)
    assert {each["subscription"]: each["state"] for each in trace["outcomes"]} == {
        acked: "ACKED",
        filtered: "FILTERED",
        dropped: "DROPPED_BY_TRANSFORM",
        detached: "DETACHED",
        late: "PUBLISHED_BEFORE_SUBSCRIPTION",
    }
    assert 'attributes.odd = "no"' in inspection.outcome(topic, message_id, filtered)["detail"]


def test_a_message_to_a_topic_without_subscriptions(pubsub, inspection):
    topic = pubsub.topic()
    [message_id] = pubsub.publish(topic, "lost")
    subscription = pubsub.subscription(topic)
    pubsub.publish(topic, "kept")
    [trace] = inspection.traces(topic, messageId=message_id)
    assert "had no subscription" in trace["detail"]
    assert text(trace["message"]) == "lost"
    outcome = inspection.outcome(topic, message_id, subscription)
    assert outcome["state"] == "PUBLISHED_BEFORE_SUBSCRIPTION"


def test_a_message_that_the_topics_transform_dropped(pubsub, inspection):
    topic = pubsub.topic(message_transforms=[DROP_ODD])
    subscription = pubsub.subscription(topic)
    messages = [{"data": b"%d" % n, "attributes": {"odd": "1"} if n % 2 else {}} for n in range(4)]
    ids = pubsub.publisher.publish(topic=topic, messages=messages).message_ids
    for n, message_id in enumerate(ids):
        [trace] = inspection.traces(topic, messageId=message_id)
        assert text(trace["message"]) == str(n)
        assert ("droppedByTopicTransform" in trace, "outcomes" in trace) == (n % 2, not n % 2)
    assert inspection.tail(topic)[0] == texts(pubsub.drain(subscription)) == ["0", "2"]


def test_a_message_is_held_behind_its_key(pubsub, inspection):
    topic, subscription = pubsub.pair(enable_message_ordering=True, retry_policy=BACKOFF)
    [first] = pubsub.publish(topic, "first", key="k")
    [second] = pubsub.publish(topic, "second", key="k")
    pubsub.publish(topic, "other", key="j")
    received = pubsub.pull(subscription, 1)
    for state, awaited in [("LEASED", "acknowledgement"), ("BACKING_OFF", "retry")]:
        assert inspection.peek(subscription) == [
            ("first", state),
            ("second", "HELD_BEHIND_KEY"),
            ("other", "WAITING"),
        ]
        detail = inspection.outcome(topic, second, subscription)["detail"]
        assert f"the {awaited} of message {first}," in detail
        assert '"k"' in detail
        pubsub.nack(subscription, received)


def test_an_ack_ahead_of_its_key_is_provisional(pubsub, inspection):
    topic, subscription = pubsub.pair(enable_message_ordering=True)
    first, second = pubsub.publish(topic, "first", "second", key="k")
    pubsub.ack(subscription, pubsub.pull(subscription)[1:])
    outcome = inspection.outcome(topic, second, subscription)
    assert outcome["state"] == "ACKED"
    assert f"comes again if there is a retry of message {first}," in outcome["detail"]


def test_a_dead_letter_leads_to_its_copy(pubsub, inspection, follow):
    graveyard, mourner = pubsub.pair()
    _, subscription, outcome = follow(dead_letter_policy={"dead_letter_topic": graveyard})
    for _ in range(5):
        pubsub.nack(subscription, pubsub.pull(subscription))
    dead = reaching("DEAD_LETTERED", outcome)
    assert (dead["deliveryAttempts"], dead["deadLetterTopic"]) == (5, graveyard)
    assert inspection.outcome(graveyard, dead["deadLetterId"], mourner)["state"] == "WAITING"
    assert inspection.counts(subscription) == {"delivered": 5, "deadLettered": 1}


def test_a_dead_letter_with_nowhere_to_go_says_so(pubsub, follow):
    graveyard = pubsub.topic()
    _, subscription, outcome = follow(dead_letter_policy={"dead_letter_topic": graveyard})
    pubsub.publisher.delete_topic(topic=graveyard)
    for _ in range(5):
        pubsub.nack(subscription, pubsub.pull(subscription))
    assert outcome()["state"] == "WAITING"
    assert "the dead-letter topic did not take a message" in outcome()["detail"]


def test_a_column_refuses_a_message_until_the_table_changes(server, bq, inspection, follow):
    table = bq.table([column("id", "INTEGER")])
    config = {"table": bq.table_id(table), "use_table_schema": True}
    _, subscription, outcome = follow('{"id": 1, "size": 2}', bigquery_config=config)
    assert "no such field: size" in reaching("REFUSED_BY_TABLE", outcome)["detail"]
    assert "no such field: size" in inspection.subscription(subscription)["lastError"]

    bq.set_columns(table, [column("id", "INTEGER"), column("size", "INTEGER")])
    written = reaching("ACKED", lambda: server.advance(1) or outcome())
    assert f"written to {bq.table_id(table)}" in written["detail"]
    assert inspection.counts(subscription)["acked"] == 1


def test_a_refused_value_is_in_the_trace_and_not_in_the_log(server, pubsub, bq, follow):
    config = {"table": bq.table_id(bq.table()), "use_table_schema": True}
    _, subscription, outcome = follow(
        json.dumps({"id": "it's secret"}),
        bigquery_config=config,
        dead_letter_policy={"dead_letter_topic": pubsub.topic()},
    )
    assert "'it's secret' on field id" in reaching("DEAD_LETTERED", outcome)["detail"]
    assert server.log.count(f"WARNING: {subscription}: the table refused a message") == 1
    assert "on field id" in server.log
    assert "secret" not in server.log


def test_a_message_waits_for_a_missing_table(server, pubsub, bq, inspection):
    table = bq.table_id(bq.table([column("data", "STRING")]))
    topic, subscription = pubsub.pair(bigquery_config={"table": table})
    bq.rest.delete_table(table)
    eventually(lambda: "messages wait for the table" in server.log)
    [message_id] = pubsub.publish(topic, "a")
    outcome = inspection.outcome(topic, message_id, subscription)
    assert outcome["state"] == "WAITING"
    assert "Not found" in outcome["detail"]


def test_a_message_waits_in_an_open_file(server, bucket, inspection, follow):
    _, subscription, outcome = follow(cloud_storage_config={"bucket": "files"})
    assert "in a file" in reaching("LEASED", outcome)["detail"]
    server.advance(300)
    assert "gs://files" in reaching("ACKED", outcome)["detail"]
    assert inspection.counts(subscription) == {"delivered": 1, "acked": 1}


def test_a_failed_push_gives_the_endpoints_answer(server, follow):
    with Endpoint() as endpoint:
        config = {
            "push_endpoint": f"{endpoint.url}/?token=secret",
            "oidc_token": {"service_account_email": "pusher@example.com"},
        }
        _, subscription, outcome = follow("secret", push_config=config)
        push = endpoint.take()
        assert outcome()["state"] == "LEASED"
        push.reply(503)
        assert "the push endpoint answered 503" in reaching("BACKING_OFF", outcome)["detail"]
    assert f"WARNING: {subscription}: the push endpoint answered 503" in server.log
    assert "secret" not in server.log
    assert push.headers["Authorization"].split()[1] not in server.log


def test_failed_transforms_are_logged_without_the_data(server, pubsub, inspection, follow):
    parse = javascript("JSON.parse(message.data); return message", "parse")
    _, subscription, outcome = follow("secret", message_transforms=[parse])
    assert pubsub.pull(subscription) == []
    assert "SyntaxError" in reaching("BACKING_OFF", outcome)["detail"]

    topic = pubsub.topic(message_transforms=[parse])
    for _ in range(3):
        with pytest.raises(InvalidArgument):
            pubsub.publish(topic, "secret")
    for name in (subscription, topic):
        assert server.log.count(f'{name}: a transform failed: JavaScript UDF "parse"') == 1
    assert "secret" not in server.log
    assert "SyntaxError" in inspection.get("status")["topics"][-1]["lastError"]


def test_expiry_spares_what_was_acked(server, pubsub, inspection):
    topic, subscription = pubsub.pair(message_retention_duration={"seconds": 600})
    ids = pubsub.publish(topic, "a", "b", "c")
    pubsub.ack(subscription, pubsub.pull(subscription)[1:2])
    server.advance(600)
    states = [inspection.outcome(topic, each, subscription)["state"] for each in ids]
    assert states == ["EXPIRED", "ACKED", "EXPIRED"]


def test_a_seek_rewrites_outcomes(server, pubsub, inspection):
    topic = pubsub.topic(message_retention_duration={"seconds": 3600})
    start = server.now()
    ids = pubsub.publish(topic, "a", "b")
    subscription = pubsub.subscription(topic)

    def details():
        return [inspection.outcome(topic, each, subscription)["detail"] for each in ids]

    assert details() == ["It was published before the subscription was created."] * 2
    pubsub.seek(subscription, time=start)
    pubsub.ack(subscription, pubsub.pull(subscription, 1))
    pubsub.seek(subscription, time=start + timedelta(seconds=1))
    assert details() == ["It was delivered and acknowledged.", "A seek marked it as acknowledged."]
    pubsub.seek(subscription, time=start)
    pubsub.drain(subscription)
    assert details() == ["It was delivered and acknowledged."] * 2
    assert inspection.counts(subscription) == {"delivered": 3, "acked": 3}


@pytest.mark.parametrize("restart", [False, True])
def test_search_by_attribute_and_id(server, pubsub, inspection, restart):
    topic, _ = pubsub.pair()
    ids = [pubsub.publish(topic, f"{n}", f"{n}!", n=f"={n % 10}") for n in range(30)]
    if restart:
        server.restart()
    pubsub.publish(topic, "new", n="=3", mark="")

    def found(**query):
        return [text(trace["message"]) for trace in inspection.traces(topic, **query)]

    assert found(attribute="n==3") == ["3", "3!", "13", "13!", "23", "23!", "new"]
    assert len(server.call("GET", f"/sluice/v1/{topic}:trace?attribute=n==3")["traces"]) == 7
    assert found(attribute="mark") == found(attribute="mark=") == ["new"]
    assert found(attribute="n", maxMessages=2) == ["29!", "new"]
    assert inspection.get(f"{topic}:trace", attribute="n", maxMessages=2)["more"] is True
    assert found(attribute="n=3") == found(messageId=0) == found(messageId=10**15) == []
    assert [found(messageId=second) for _, second in ids] == [[f"{n}!"] for n in range(30)]


def test_after_a_restart_a_trace_claims_no_more_than_it_knows(server, pubsub, follow):
    _, subscription, outcome = follow(
        attributes={"odd": "1"}, message_transforms=[DROP_ODD], retain_acked_messages=True
    )
    pubsub.drain(subscription)
    server.restart()
    assert "does not go back far enough" in outcome()["detail"]


def test_the_history_is_bounded_and_a_busy_topic_spares_a_quiet_one(pubsub, inspection):
    quiet = pubsub.topic()
    [remembered] = pubsub.publish(quiet, "a")
    topics = [pubsub.topic() for _ in range(5)]
    ids = {topic: [pubsub.publish(topic, MEGABYTE)[0] for _ in range(8)] for topic in topics}
    kept = sum(len(inspection.traces(t, messageId=each)) for t in topics for each in ids[t])
    assert kept == 16
    assert len(inspection.traces(quiet, messageId=remembered)) == 1


def test_an_unacked_message_outlasts_the_history(pubsub, inspection, follow):
    topic, _, outcome = follow(attributes={"first": "yes"})
    for _ in range(20):
        pubsub.publish(topic, MEGABYTE)
    assert outcome()["state"] == "WAITING"
    assert len(inspection.traces(topic, attribute="first=yes")) == 1


def test_a_checkpoint_brings_back_which_subscription_had_a_message(server, pubsub, inspection):
    topic, acked = pubsub.pair()
    waiting = pubsub.subscription(topic)
    [message_id] = pubsub.publish(topic, "a")
    late = pubsub.subscription(topic)
    pubsub.drain(acked)
    for verb in ("save", "restore"):
        server.call("POST", f"/sluice/v1/{pubsub.project}/checkpoints/seeded:{verb}", {})
    states = [inspection.outcome(topic, message_id, s)["state"] for s in (acked, waiting, late)]
    assert states == ["ACKED", "WAITING", "PUBLISHED_BEFORE_SUBSCRIPTION"]


@pytest.mark.parametrize("wipe", ["delete", "reset", "project reset"])
def test_the_history_goes_with_its_topic(server, pubsub, inspection, wipe):
    topic = pubsub.topic()
    [message_id] = pubsub.publish(topic, "a")
    if wipe == "delete":
        pubsub.publisher.delete_topic(topic=topic)
    else:
        path = "/reset" if wipe == "reset" else f"/sluice/v1/{pubsub.project}:reset"
        server.request("POST", path)
    assert inspection.refusal(f"{topic}:trace", messageId=message_id)[0] == 404
    pubsub.topic(name=topic)
    assert inspection.traces(topic, messageId=message_id) == inspection.tail(topic)[0] == []


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ({}, "either a message_id or an attribute"),
        ({"messageId": 1, "attribute": "a"}, "either a message_id or an attribute"),
        ({"messageId": "abc"}, "is not a number"),
        ({"attribute": "a", "maxMessages": 1001}, "max_messages is too large"),
    ],
)
def test_a_bad_trace_is_refused(pubsub, inspection, query, reason):
    status, message = inspection.refusal(f"{pubsub.topic()}:trace", **query)
    assert status == 400
    assert reason in message
