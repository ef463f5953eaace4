"""The example's whole life, with gcloud and bq at work on what it makes."""

import base64
import json

from harness.config import Config

OPTIONS = "-no-color -input=false"
CHANGES = (
    "-var ack_deadline_seconds=45 -var team=store "
    """-var 'extra_columns=[{name="note",type="STRING"}]'"""
)


def test_the_example_applies_works_changes_and_is_destroyed(server, tools):
    config = Config(server)
    tools.start_terraform("examples/terraform/main.tf")
    assert "13 added" in tools.run(f"terraform apply -auto-approve {OPTIONS}")
    tools.run(f"terraform plan -detailed-exitcode {OPTIONS}")

    tools.gcloud("""pubsub topics publish orders --message '{"id": 1, "country": "fr"}'""")
    [received] = tools.gcloud("pubsub subscriptions pull worker --auto-ack")
    assert json.loads(base64.urlsafe_b64decode(received["message"]["data"]))["country"] == "FR"
    server.call("POST", "/sluice/v1/projects/shop/datasets/sales/tables/orders:wait", {"rows": 1})
    (tools.folder / "orders.csv").write_text("2,FR\n")
    tools.run("bq load sales.orders orders.csv")
    assert tools.query("SELECT * FROM sales.by_country") == [{"country": "FR", "orders": "2"}]

    changed = tools.run(f"terraform apply -auto-approve {OPTIONS} {CHANGES}")
    assert "0 added, 5 changed, 0 destroyed" in changed
    tools.run(f"terraform plan -detailed-exitcode {OPTIONS} {CHANGES}")
    assert config.get("subscriptions/worker")["ackDeadlineSeconds"] == 45
    assert config.sql("SELECT id, note FROM sales.orders ORDER BY id") == [["1", None], ["2", None]]

    tools.run(f"terraform destroy -auto-approve {OPTIONS} {CHANGES}")
    assert json.loads(config.export("json=true")) == {"projects": []}
    assert "bindings" not in server.call("POST", "/v1/projects/shop:getIamPolicy", {})


def test_the_settings_of_real_modules_leave_an_empty_plan(server, tools):
    (server.data_dir / "buckets/events").mkdir(parents=True)
    tools.start_terraform("tests/tools/variety.tf")
    for second in ("false", "true"):
        applied = tools.run(f"terraform apply -auto-approve {OPTIONS} -var second={second}")
        assert " 0 destroyed" in applied
        tools.run(f"terraform plan -detailed-exitcode {OPTIONS} -var second={second}")
    tools.run(f"terraform destroy -auto-approve {OPTIONS} -var second=true")
    assert json.loads(Config(server).export("json=true")) == {"projects": []}
