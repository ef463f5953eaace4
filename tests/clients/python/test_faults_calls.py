"""Fault rules, and what they do to calls with one reply."""

import time

import grpc
import pytest
from google.api_core import exceptions
from google.api_core.retry import Retry
from google.cloud import bigquery
from google.protobuf.empty_pb2 import Empty
from google.pubsub_v1 import PublishRequest

from harness.pubsub import texts
from harness.server import eventually

FAULTS = "/sluice/v1/faults"
AT_ONCE = Retry(initial=0.001, maximum=0.001)


def publish(pubsub, topic, retry=None, **options):
    return pubsub.publisher.publish(topic=topic, messages=[{"data": b"a"}], retry=retry, **options)


def statuses(server, topic, calls):
    body = {"messages": [{"data": "YQ=="}]}
    return [server.request("POST", f"/v1/{topic}:publish", body).status for _ in range(calls)]


def test_a_rule_counts_grpc_and_rest_calls_alike(server, pubsub):
    topic, subscription = pubsub.pair()
    server.fault(method="Publish", resource=topic, code="UNAVAILABLE", count=2)
    with pytest.raises(exceptions.ServiceUnavailable, match="fault rule 1"):
        publish(pubsub, topic)
    assert server.faults()[0]["fired"] == "1"
    assert statuses(server, topic, 2) == [503, 200]
    assert server.faults() == []
    assert texts(pubsub.pull(subscription)) == ["a"]


def test_a_rule_spares_other_methods_and_resources(server, pubsub):
    topic, longer = (pubsub.topic(name=pubsub.name("topics", name)) for name in ["abc", "abcd"])
    server.fault(method="Publish", resource=topic, code="INTERNAL", message="Boom")
    publish(pubsub, longer)
    pubsub.publisher.get_topic(topic=topic)
    with pytest.raises(exceptions.InternalServerError, match="Boom"):
        publish(pubsub, topic)


def test_a_rule_finds_the_resource_of_any_request(server, pubsub, bq):
    topic, subscription = pubsub.pair()
    table = bq.table()
    dataset = table.partition("/tables/")[0]
    schema = pubsub.name("schemas", "shape")
    new_table = bigquery.Table(bq.table_id(f"{dataset}/tables/new"))
    for resource, call in [
        (subscription, lambda: pubsub.update(subscription, ack_deadline_seconds=20)),
        (topic, lambda: pubsub.publisher.get_iam_policy({"resource": topic})),
        (table, lambda: bq.stream(table, "COMMITTED")),
        (table, lambda: bq.session(table)),
        (table, lambda: bq.get(table)),
        (table, lambda: bq.rest.get_iam_policy(bq.table_id(table))),
        (dataset, lambda: list(bq.rest.list_tables(bq.dataset))),
        (f"{dataset}/tables/new", lambda: bq.rest.create_table(new_table)),
        (f"{pubsub.project}/datasets/new", lambda: bq.rest.create_dataset("new")),
        (f"{pubsub.project}/jobs/j", lambda: bq.rest.get_job("j")),
        (pubsub.project, lambda: bq.sql("SELECT 1")),
    ]:
        server.fault(resource=resource, code="PERMISSION_DENIED", count=1)
        with pytest.raises(exceptions.Forbidden, match="fault rule"):
            call()
    server.fault(resource=schema, code="PERMISSION_DENIED")
    path = f"/v1/{pubsub.project}/schemas?schemaId=shape"
    assert server.request("POST", path, {}).status == 403


def test_rules_take_their_turns_in_order(server, pubsub):
    topic = pubsub.topic()
    server.fault(method="Publish", code="INTERNAL", skip=2, count=1)
    server.fault(method="Publish", code="NOT_FOUND", skip=1, count=2)
    assert statuses(server, topic, 5) == [200, 404, 500, 404, 200]


def test_a_seed_repeats_its_chances(server, pubsub):
    topic = pubsub.topic()

    def run(**chance):
        server.call("DELETE", FAULTS)
        server.fault(method="Publish", code="UNAVAILABLE", **chance)
        return statuses(server, topic, 100)

    first = run(probability=0.3, seed=7)
    assert 15 < first.count(503) < 45
    assert run(probability=0.3, seed=7) == first
    assert run(probability=0.3, seed=8) != first
    assert run(probability=0) == [200] * 100


def test_a_lost_reply_makes_a_retried_publish_a_duplicate(server, pubsub):
    topic, subscription = pubsub.pair()
    server.fault(method="Publish", loseReply=True, count=2)
    assert statuses(server, topic, 1) == [503]
    publish(pubsub, topic, retry=AT_ONCE)
    assert texts(pubsub.pull(subscription)) == ["a"] * 3


def test_a_lost_pull_keeps_its_leases(server, pubsub):
    topic, subscription = pubsub.pair()
    publish(pubsub, topic)
    server.fault(method="Pull", loseReply=True, code="NOT_FOUND", count=1)
    with pytest.raises(exceptions.NotFound):
        pubsub.pull(subscription)
    assert pubsub.pull(subscription) == []
    server.advance(10)
    assert texts(pubsub.pull(subscription)) == ["a"]


@pytest.mark.parametrize(("row_id", "stored"), [("once", [1]), (None, [1, 1])])
def test_only_an_insert_id_survives_a_lost_reply(server, bq, row_id, stored):
    table = bq.table()
    server.fault(method="tabledata.insertAll", resource=table, loseReply=True, count=1)
    retry = bigquery.DEFAULT_RETRY.with_delay(0.001, 0.001)
    assert bq.rest.insert_rows_json(bq.table_id(table), [{"id": 1}], [row_id], retry=retry) == []
    assert bq.ids(table) == stored


def test_latency_passes_in_real_time_and_adds_to_an_error(server, pubsub):
    topic, subscription = pubsub.pair()
    server.fault(method="Publish", code="INTERNAL", count=1)
    server.fault(method="Publish", latency="0.1s")
    start = time.monotonic()
    assert statuses(server, topic, 2) == [500, 200]
    assert time.monotonic() - start >= 0.2
    assert texts(pubsub.pull(subscription)) == ["a"]


def test_delayed_calls_hold_up_nothing_else(server, pubsub, channel):
    topic = pubsub.topic()
    server.fault(method="ListTopics", latency="3600s")
    list_topics = channel.unary_unary("/google.pubsub.v1.Publisher/ListTopics")
    held = [list_topics.future(b"") for _ in range(50)]
    eventually(lambda: server.faults()[0].get("fired") == "50")
    publish(pubsub, topic)
    server.advance(7200)
    assert not any(call.done() for call in held)


@pytest.mark.parametrize(("lose_reply", "stored"), [(False, []), (True, ["a"])])
def test_a_call_whose_client_gives_up(server, pubsub, channel, lose_reply, stored):
    topic, subscription = pubsub.pair()
    server.fault(method="Publish", latency="3600s", loseReply=lose_reply, count=1)
    request = PublishRequest.serialize({"topic": topic, "messages": [{"data": b"a"}]})
    call = channel.unary_unary("/google.pubsub.v1.Publisher/Publish").future(request)
    eventually(lambda: not server.faults())
    assert call.cancel()
    eventually(lambda: texts(pubsub.pull(subscription)) == stored)


def test_an_exhausted_quota_has_its_details(server, pubsub):
    topic = pubsub.topic()
    server.fault(code="RESOURCE_EXHAUSTED")
    with pytest.raises(exceptions.ResourceExhausted, match="Quota exceeded") as caught:
        publish(pubsub, topic)
    assert caught.value.reason == "RATE_LIMIT_EXCEEDED"
    assert caught.value.metadata["quota_metric"] == "pubsub.googleapis.com/regionalpublisher"

    error = server.request("GET", f"/v1/{topic}").json["error"]
    assert (error["code"], error["status"]) == (429, "RESOURCE_EXHAUSTED")
    assert error["details"][0]["metadata"]["quota_metric"] == "pubsub.googleapis.com/administrator"


def test_bigquery_errors_have_their_reasons(server, bq):
    table = bq.table()
    for code, status, reason in [
        ("UNAVAILABLE", 503, "backendError"),
        ("INTERNAL", 500, "internalError"),
        ("RESOURCE_EXHAUSTED", 429, "rateLimitExceeded"),
        ("PERMISSION_DENIED", 403, "accessDenied"),
        ("INVALID_ARGUMENT", 400, "invalid"),
    ]:
        server.fault(method="tables.get", code=code, count=2)
        with pytest.raises(exceptions.GoogleAPICallError) as caught:
            bq.rest.get_table(bq.table_id(table), retry=None)
        assert (caught.value.code, caught.value.errors[0]["reason"]) == (status, reason)
        assert server.request("GET", f"/{table}").status == status


def test_control_calls_are_never_faulted(server, channel, pubsub):
    server.fault(code="INTERNAL")
    server.advance(1)
    assert server.request("GET", "/").status == 200
    assert server.request("GET", "/sluice/v1/config:export").status == 200
    assert "fired" not in server.faults()[0]
    assert server.request("GET", f"/v1/{pubsub.project}/topics").status == 500
    clear = channel.unary_unary("/sluice.v1.Faults/ClearFaults", Empty.SerializeToString)
    assert clear.with_call(Empty())[1].code() == grpc.StatusCode.OK
    assert server.faults() == []


def test_rules_are_listed_and_cleared_by_id_or_project(server):
    resources = ["projects/a", "projects/a/topics/abc", "projects/ab", ""]
    ids = [server.fault(resource=resource, code="INTERNAL") for resource in resources]
    listed = server.call("GET", f"{FAULTS}?project=projects/a")["faults"]
    assert [rule["id"] for rule in listed] == ids[:2]
    server.call("DELETE", f"{FAULTS}/{ids[0]}")
    assert server.request("DELETE", f"{FAULTS}/{ids[0]}").status == 404
    assert server.request("POST", f"{FAULTS}:clear", {"project": "a"}).status == 400
    server.call("POST", f"{FAULTS}:clear", {"project": "projects/a"})
    assert [rule["id"] for rule in server.faults()] == ids[2:]
    assert server.request("POST", "/reset").status == 200
    assert server.faults() == []


def test_a_project_reset_clears_its_rules_alone(server):
    for resource in ["projects/a", "projects/a/topics/abc", "projects/ab", ""]:
        server.fault(resource=resource, code="INTERNAL")
    server.call("POST", "/sluice/v1/projects/a:reset")
    assert [rule.get("resource") for rule in server.faults()] == ["projects/ab", None]


def test_a_method_has_several_spellings(server):
    for method in ["publish", "/google.pubsub.v1.Publisher/Publish", "insertAll", "GetIamPolicy"]:
        server.fault(method=method, code="INTERNAL")
    methods = [rule["method"] for rule in server.faults()]
    assert methods == ["Publish", "Publish", "tabledata.insertAll", "GetIamPolicy"]


def test_a_bad_rule_is_refused_by_name(server):
    fail = {"code": "INTERNAL"}
    for rule, words in [
        (fail | {"method": "Publsh"}, 'Unknown method "Publsh"'),
        (fail | {"method": "AdvanceClock"}, "Unknown method"),
        (fail | {"method": "insert"}, "jobs.insert, datasets.insert, tables.insert"),
        (fail | {"method": "Push"}, "Only duplicate and shuffle"),
        (fail | {"resource": "orders"}, '"orders" is not a full name'),
        (fail | {"resource": "projects/p/topic/t"}, "not a full name"),
        (fail | {"resource": "projects/p/topics/"}, "not a full name"),
        (fail | {"resource": "projects/*"}, "not a full name"),
        (fail | {"method": "Pull", "resource": "projects/p/topics/t"}, "not one that Pull acts on"),
        (fail | {"count": -1}, "count"),
        (fail | {"skip": -1}, "skip"),
        (fail | {"probability": 1.5}, "probability"),
        (fail | {"probability": "NaN"}, "probability"),
        (fail | {"duplicate": True}, "cannot share"),
        (fail | {"message": "x" * 5000}, "4096 bytes"),
        ({"code": "SLOW"}, "SLOW"),
        ({"code": 99}, "code 99"),
        ({"method": "Publish"}, "does nothing"),
        ({"latency": "-1s"}, "latency"),
        ({"latency": "1s", "message": "x"}, "message needs"),
        ({"breakStream": True, "loseReply": True}, "cannot share"),
        ({"breakStream": True, "method": "Publish"}, "not to Publish"),
        ({"breakStream": True, "resource": "projects/p/topics/t"}, "not one that"),
        ({"shuffle": True, "method": "Publish"}, "not to Publish"),
    ]:
        response = server.request("POST", FAULTS, rule)
        assert response.status == 400, rule
        assert words in response.json["error"]["message"], rule
    assert server.faults() == []
