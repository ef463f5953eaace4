"""gcloud pubsub."""

import base64


def test_topics_subscriptions_and_snapshots(tools):
    tools.gcloud("pubsub topics create orders failed --labels team=shop")
    tools.gcloud("pubsub topics update orders --message-retention-duration 1h")
    assert tools.gcloud("pubsub topics describe orders")["messageRetentionDuration"] == "3600s"
    tools.gcloud(
        "pubsub subscriptions create worker --topic orders --dead-letter-topic failed "
        "--enable-message-ordering --min-retry-delay 1s --expiration-period never"
    )
    tools.gcloud("pubsub subscriptions update worker --ack-deadline 30 --clear-retry-policy")
    [worker] = tools.gcloud("pubsub subscriptions list")
    assert (worker["ackDeadlineSeconds"], worker["expirationPolicy"]) == (30, {})
    assert "retryPolicy" not in worker

    tools.gcloud("pubsub snapshots create start --subscription worker")
    tools.gcloud("pubsub topics publish orders --message 'é>>>?' --attribute a=b --ordering-key k")
    for _ in range(2):
        [received] = tools.gcloud("pubsub subscriptions pull worker --auto-ack")
        assert base64.urlsafe_b64decode(received["message"]["data"]).decode() == "é>>>?"
        tools.gcloud("pubsub subscriptions seek worker --snapshot start")

    tools.gcloud("pubsub topics detach-subscription worker")
    tools.gcloud("pubsub topics delete orders")
    assert "NOT_FOUND" in tools.run("gcloud pubsub topics describe orders", status=1)


def test_schemas_and_grants(tools):
    (tools.folder / "order.proto").write_text('syntax = "proto3"; message Order { int64 id = 1; }')
    tools.gcloud("pubsub schemas create order --type protocol-buffer --definition-file order.proto")
    tools.gcloud("pubsub topics create orders --schema order --message-encoding json")
    refusal = tools.run("gcloud pubsub topics publish orders --message nonsense", status=1)
    assert "INVALID_ARGUMENT" in refusal
    grant = "--member user:a@example.com --role roles/pubsub.publisher"
    policy = tools.gcloud(f"pubsub topics add-iam-policy-binding orders {grant}")
    assert policy["bindings"][0]["members"] == ["user:a@example.com"]
    assert tools.gcloud(f"projects add-iam-policy-binding shop {grant}")["bindings"]
    assert tools.gcloud("projects describe shop")["projectNumber"].isdigit()
