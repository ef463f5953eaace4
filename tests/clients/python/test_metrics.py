import re

from harness.bigquery import numbered

SAMPLE = re.compile(r'(\w+)\{\w+="((?:[^"\\]|\\.)*)"(?:,le="([^"]+)")?\} (\S+)')


def scrape(server):
    """The samples, by name, label and, for a bucket, bound."""
    response = server.request("GET", "/metrics")
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    lines = [line for line in response.body.decode().splitlines() if not line.startswith("#")]
    samples = [SAMPLE.fullmatch(line).groups() for line in lines]
    return {tuple(filter(None, sample[:3])): float(sample[3]) for sample in samples}


def test_resources_have_their_figures(server, pubsub, bq):
    topic, subscription = pubsub.pair()
    table = bq.table()
    pubsub.publish(topic, "a", "b", "c")
    pubsub.ack(subscription, pubsub.pull(subscription, limit=2)[:1])
    bq.write(f"{table}/_default", numbered(1, 2))
    server.advance(7)
    expected = {
        ("sluice_topic_published_messages_total", topic): 3,
        ("sluice_subscription_backlog_messages", subscription): 2,
        ("sluice_subscription_leased_messages", subscription): 1,
        ("sluice_subscription_oldest_unacked_age_seconds", subscription): 7,
        ("sluice_subscription_deliveries_total", subscription): 2,
        ("sluice_subscription_acked_messages_total", subscription): 1,
        ("sluice_table_buffer_rows", table): 2,
    }
    assert expected.items() <= scrape(server).items()

    server.advance(30)
    pubsub.drain(subscription)
    metrics = scrape(server)
    assert metrics["sluice_subscription_oldest_unacked_age_seconds", subscription] == 0
    assert (metrics["sluice_table_buffer_rows", table], metrics["sluice_table_rows", table]) == (
        0,
        2,
    )


def test_calls_are_timed_by_method(server, pubsub, bq):
    topic, table = pubsub.topic(), bq.table()
    pubsub.publish(topic, "a")
    server.fault(method="Publish", latency="0.15s")
    server.call("POST", f"/v1/{topic}:publish", {"messages": [{"data": "YQ=="}]})
    connection = bq.connect()
    for row in range(3):
        connection.append(f"{table}/_default", numbered(row))
    server.call("GET", "/sluice/v1/config:export")

    metrics = scrape(server)
    name = "sluice_call_latency_seconds"
    counts = {key[1]: value for key, value in metrics.items() if key[0] == f"{name}_count"}
    assert counts == {
        "CreateTopic": 1,
        "Publish": 2,
        "AppendRows": 3,
        "datasets.insert": 1,
        "tables.insert": 1,
    }
    assert metrics[f"{name}_sum", "Publish"] >= 0.15
    assert metrics[f"{name}_bucket", "Publish", "0.1"] <= 1
    assert metrics[f"{name}_bucket", "Publish", "+Inf"] == 2


def test_a_name_cannot_forge_a_sample(server, pubsub):
    pubsub.topic(name='projects/a"} 1\nforged{a="b/topics/abc')
    assert "forged" not in {key[0] for key in scrape(server)}
