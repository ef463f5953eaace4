"""What a config file does to a server: at start, again, after a change, and after a crash."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.config import Config
from harness.endpoint import Endpoint
from harness.server import BINARY, PATIENCE, ROOT, Server, eventually

# Everything comes before what it needs.
SHOP = """\
project: shop
subscriptions:
  - name: archive
    topic: orders
    bigqueryConfig: {table: sales.orders, useTopicSchema: true}
  - name: worker
    topic: orders
    ackDeadlineSeconds: 30
    filter: NOT attributes:test
    retryPolicy: {minimumBackoff: 1.5s}
    deadLetterPolicy: {deadLetterTopic: failed}
views:
  - {name: sales.total, query: SELECT SUM(id) AS total FROM `shop`.`sales`.`large`}
  - {name: sales.large, query: SELECT * FROM sales.orders WHERE id > 1}
topics:
  - name: orders
    labels: {team: shop}
    schemaSettings: {schema: order, encoding: JSON}
    messages:
      - json: {id: 3}
  - failed
schemas:
  - name: order
    type: AVRO
    definition: {type: record, name: Order, fields: [{name: id, type: long}]}
datasets:
  - datasetId: sales
    tables:
      - tableId: orders
        schema:
          fields:
            - {name: id, type: INT64}
        rows: [{id: 1}, {id: 2}]
"""
NAMES = ["order", "orders", "failed", "sales", "orders", "large", "total", "archive", "worker"]


@pytest.fixture
def config(server):
    return Config(server)


def seeded(folder, content, *flags):
    (folder / "seed.yaml").write_text(content)
    return Server(folder, ["--config", "seed.yaml", *flags])


def failed_start(folder, *flags, env=None):
    command = [BINARY, "--port", "0", *flags]
    return subprocess.run(
        command, cwd=folder, env=env, capture_output=True, text=True, timeout=PATIENCE
    )


def test_everything_is_in_place_at_the_ready_line_and_a_restart_adds_nothing(tmp_path):
    with seeded(tmp_path, SHOP) as server:
        config = Config(server)
        assert config.get("subscriptions/worker")["deadLetterPolicy"] == {
            "deadLetterTopic": "projects/shop/topics/failed",
            "maxDeliveryAttempts": 5,
        }
        eventually(lambda: config.sql("SELECT * FROM sales.total") == [["5"]])
        etag = config.get("datasets/sales/tables/orders")["etag"]
        server.restart()
        assert "0 created, 0 updated, 9 unchanged" in server.log
        assert config.data("worker") == [b'{"id":3}']
        assert config.sql("SELECT id FROM sales.orders ORDER BY id") == [["1"], ["2"], ["3"]]
        assert config.get("datasets/sales/tables/orders")["etag"] == etag


def test_resources_are_made_in_dependency_order_and_once(config):
    assert config.apply(SHOP) == {"created": NAMES}
    assert config.apply(SHOP) == {"unchanged": NAMES}
    assert len(config.get("schemas/order:listRevisions")["schemas"]) == 1


def test_changes_are_applied_and_data_goes_only_into_what_is_new(config):
    config.apply(SHOP)
    changed = (
        SHOP.replace("Seconds: 30", "Seconds: 40")
        .replace("    deadLetterPolicy: {deadLetterTopic: failed}\n", "")
        .replace("  - failed\n", "")
        .replace("team: shop", "team: store")
        .replace(
            "{name: id, type: INT64}",
            "{name: id, type: INT64}\n            - {name: n, type: DATE}",
        )
        .replace("type: long}", "type: long}, {name: n, type: ['null', string], default: null}")
        .replace("{name: n, type: DATE}", "{name: n, type: STRING}")
        .replace("{id: 3}", "{id: 30}")
        .replace("{id: 2}", "{id: 20}")
    )
    assert config.apply(changed)["updated"] == ["order", "orders", "orders", "large", "worker"]
    worker = config.get("subscriptions/worker")
    assert worker["ackDeadlineSeconds"] == 40
    assert "deadLetterPolicy" not in worker
    assert config.get("topics/orders")["labels"] == {"team": "store"}
    assert config.get("topics/failed")
    assert config.data("worker") == [b'{"id":3}']
    assert config.sql("SELECT n FROM sales.large WHERE id IN (2, 20)") == [[None]]
    assert set(config.apply(changed)) == {"unchanged"}


def test_what_a_table_inherited_is_not_a_change(config):
    content = """
    project: shop
    datasets:
      - name: d
        location: europe-west1
        defaultTableExpirationMs: 3600000
        defaultPartitionExpirationMs: 86400000
        defaultCollation: und:ci
        defaultRoundingMode: ROUND_HALF_EVEN
        tables:
          - name: plain
            schema: [{name: r, type: STRUCT, fields: [{name: s, type: STRING}]}]
          - name: daily
            schema: [{name: n, type: NUMERIC}]
            timePartitioning: {type: DAY}
            requirePartitionFilter: true
    """
    config.apply(content)
    config.server.advance(60)
    assert config.apply(content) == {"unchanged": ["d", "plain", "daily"]}


@pytest.mark.parametrize(
    ("old", "new", "place", "cause"),
    [
        ("NOT attributes:test", "attributes:a", "9: subscriptions[1].filter", "cannot be changed"),
        ("orders\n    ack", "failed\n    ack", "7: subscriptions[1].topic", "cannot be changed"),
        ("ackDeadlineSeconds: 30", "enableMessageOrdering: true", "8: subs", "cannot be changed"),
        ("INT64", "STRING", "32: datasets[0].tables[0].schema.fields[0].type", "changed type"),
        ("type: long", "type: string", "25: schemas[0].definition", "incompatible"),
        ("sales\n    t", "sales\n    location: EU\n    t", "28: datasets[0].location", "cannot be"),
        ("rows: [{id: 1}, {id: 2}]", "timePartitioning: {type: DAY}", "33: datasets", "Cannot"),
    ],
)  # fmt: skip
def test_an_immutable_change_is_refused_and_nothing_else_is_applied(config, old, new, place, cause):
    config.apply(SHOP)
    message = config.refusal(SHOP.replace(old, new).replace("team: shop", "team: store"))
    assert message.startswith(f"seed.yaml:{place}")
    assert cause in message


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("NOT attributes:test", "orders = =", "9: subscriptions[1].filter"),
        ("Seconds: 30", "Seconds: 3", "8: subscriptions[1].ackDeadlineSeconds"),
        ("Seconds: 30", "Seconds: soon", "8: subscriptions[1].ackDeadlineSeconds"),
        ("Seconds: 30", ": 30", "8: subscriptions[1].ackDeadline"),
        ("1.5s", "1h", "10: subscriptions[1].retryPolicy.minimumBackoff"),
        ("Topic: failed", "Topic: gone", "11: subscriptions[1].deadLetterPolicy.deadLetterTopic"),
        ("table: sales.orders", "table: sales.gone", "5: subscriptions[0].bigqueryConfig.table"),
        ("name: worker", "name: w", "6: subscriptions[1].name"),
        ("name: worker", "name: archive", "6: subscriptions[1].name"),
        ("WHERE id > 1", "WHERE name > 1", "14: views[1].query"),
        ("WHERE id > 1", "WHERE", "14: views[1].query"),
        ("team: shop", "Team: shop", "17: topics[0].labels.Team"),
        ("schema: order,", "schema: other,", "18: topics[0].schemaSettings.schema"),
        ("encoding: JSON", "encoding: XML", "18: topics[0].schemaSettings.encoding"),
        ("{id: 3}", "{id: 3}\n      - text: three", "21: topics[0].messages[1]"),
        ("json: {id: 3}", "data: ping", "20: topics[0].messages[0].data"),
        ("json: {id: 3}", "data: hello", "20: topics[0].messages[0].data"),
        ("type: long", "type: lung", "25: schemas[0].definition"),
        ("type: INT64", "type: WHOLE", "32: datasets[0].tables[0].schema.fields[0].type"),
        ("{id: 2}", "{id: two}", "33: datasets[0].tables[0].rows[1].id"),
        ("{id: 2}", "{di: 2}", "33: datasets[0].tables[0].rows[1].di"),
        ("rows:", "clustering: {fields: [x]}\n        rows:", "33: datasets[0].tables[0].clu"),
        ("rows:", "rws:", "33: datasets[0].tables[0].rws"),
        ("schemas:", "shemas:", "22: shemas"),
        ("project: shop", "# none", "23: schemas[0].name"),
    ],
)  # fmt: skip
def test_a_mistake_is_placed_and_applies_nothing(config, old, new, place):
    assert config.refusal(SHOP.replace(old, new)).startswith(f"seed.yaml:{place}")


def test_a_mistake_stops_the_start_and_leaves_the_folder_empty(tmp_path):
    (tmp_path / "seed.yaml").write_text(SHOP.replace("NOT attributes:test", "= ="))
    result = failed_start(tmp_path, "--config", "seed.yaml")
    assert result.returncode == 1
    assert "seed.yaml:9: subscriptions[1].filter: " in result.stderr
    assert "started" not in result.stderr
    with Server(tmp_path) as server:
        assert json.loads(Config(server).export("json=true")) == {"projects": []}


@pytest.mark.parametrize("name", ["absent.yaml", "."])
def test_an_unreadable_file_is_named(tmp_path, name):
    result = failed_start(tmp_path, "--config", name)
    assert result.returncode == 1
    assert f"Cannot read {name}: " in result.stderr


def test_a_message_is_pushed_once_and_only_if_the_whole_config_is_good(config):
    with Endpoint() as endpoint:
        content = """
        project: shop
        topics:
          - name: orders
            messages: [%s]
            subscriptions: [{name: pushed, pushConfig: {pushEndpoint: "%s"}}, %s]
        """
        config.refusal(content % ("refused", endpoint.url, "{name: bad, filter: =}"))
        config.apply(content % ("taken", endpoint.url, "good"))
        assert endpoint.take().reply().text == "taken"
        config.server.call(
            "POST", "/v1/projects/shop/topics/orders:publish", {"messages": [{"data": "bGFzdA=="}]}
        )
        assert endpoint.take().reply().text == "last"


def test_a_config_builds_on_what_the_server_already_has(config):
    config.apply(SHOP)
    config.sql("CREATE FUNCTION sales.twice(x INT64) AS (2 * x)")
    revision = config.get("schemas/order")["revisionId"]
    more = f"""
    project: shop
    topics: [{{name: more, schemaSettings: {{schema: order, encoding: JSON, lastRevisionId: {revision}}}}}]
    subscriptions: [{{name: late, topic: orders}}]
    views: [{{name: sales.doubled, query: SELECT sales.twice(id) AS id FROM sales.large}}]
    """  # noqa: E501
    assert config.apply(more) == {"created": ["more", "doubled", "late"]}
    assert config.data("late") == []


def test_a_kill_half_way_leaves_nothing_half_filled(server, config):
    topics = "".join(
        f"  - {{name: topic{n}, subscriptions: [sub{n}], messages: [a, b]}}\n" for n in range(2000)
    )
    content = f"project: shop\ntopics:\n{topics}"
    with ThreadPoolExecutor() as threads:
        applying = threads.submit(config.send, content)
        eventually(lambda: server.request("GET", "/v1/projects/shop/topics/topic0").status == 200)
        server.restart()
        finished = applying.exception() is None
    kept = json.loads(config.export("json=true"))["projects"]
    assert [len(project["subscriptions"]) for project in kept] in ([2000], [2000] * finished)
    config.apply(content)
    for subscription in ("sub0", "sub1000", "sub1999"):
        assert config.data(subscription) == [b"a", b"b"]


@pytest.mark.parametrize("query", ["", "json=true"])
def test_an_export_gives_the_same_resources_on_an_empty_server(tmp_path, config, query):
    config.apply(SHOP)
    texts = ["true", "null", "007", "a: b # c", " x\n", "a\n\n  b\n", "a\r\n\t\"'\\", "é😀\x7f\x85"]
    tables = [{"name": f"t{n}", "description": text} for n, text in enumerate(texts)]
    other = {
        "id": "example.com:other",
        "schemas": [{"name": "proto", "type": "PROTOCOL_BUFFER", "definition": "message A {\n}\n"}],
        "subscriptions": [
            {"name": "far", "topic": "projects/shop/topics/failed", "expirationPolicy": {}}
        ],
        "datasets": [{"name": "_hidden", "labels": {"no": "on", "empty": ""}, "tables": tables}],
    }
    config.apply(json.dumps({"projects": [other, {"id": "bare", "datasets": ["only"]}]}))
    config.sql("CREATE MATERIALIZED VIEW sales.counted AS SELECT COUNT(*) AS n FROM sales.orders")
    exported = config.export(query)
    assert set(config.apply(exported)) == {"unchanged"}
    with seeded(tmp_path, exported) as copy:
        assert Config(copy).export(query) == exported
        for n, text in enumerate(texts):
            table = Config(copy).get(f"datasets/_hidden/tables/t{n}", "example.com:other")
            assert table["description"] == text
        for name in ("subscriptions/worker", "subscriptions/archive", "topics/orders"):
            assert Config(copy).get(name) == config.get(name)
    one = json.loads(config.export("json=true&project=projects/bare"))
    assert [project["id"] for project in one["projects"]] == ["bare"]


def test_an_export_says_what_it_leaves_out(tmp_path, server, config):
    config.apply("project: shop\ntopics: [{name: orders, subscriptions: [orphan]}, kept]")
    server.call("DELETE", "/v1/projects/shop/topics/orders")
    exported = config.export()
    assert re.match("# .*orphan.* is left out", exported)
    with seeded(tmp_path, exported) as copy:
        assert Config(copy).get("topics/kept")


def test_a_detached_subscription_stays_so_and_is_not_exported(server, config):
    content = "project: shop\ntopics: [{name: orders, subscriptions: [apart]}]"
    config.apply(content)
    detaching = content.replace("[apart]", "[{name: apart, detached: true}]")
    assert "detached" in config.refusal(detaching)
    server.call("POST", "/v1/projects/shop/subscriptions/apart:detach")
    assert config.apply(content) == {"unchanged": ["orders", "apart"]}
    comment, exported = config.export().split("\n", 1)
    assert re.match("# .*apart.* is left out", comment)
    assert "apart" not in exported


def test_an_export_leaves_out_subscriptions_that_lost_their_destination(tmp_path, server, config):
    config.apply(SHOP)
    for path in (
        "/v1/projects/shop/topics/failed",
        "/bigquery/v2/projects/shop/datasets/sales?deleteContents=true",
    ):
        assert server.request("DELETE", path).status < 300
    exported = config.export()
    assert re.search("# .*archive.* no longer has a table", exported)
    assert re.search("# .*worker.* no longer has a dead-letter topic", exported)
    with seeded(tmp_path, exported) as copy:
        assert Config(copy).get("topics/orders")


def test_the_manuals_example_applies(config):
    page = (ROOT / "docs/config.md").read_text()
    example = re.findall("```yaml\n(.*?)```", page, re.DOTALL)[0]
    assert set(config.apply(example)) == {"created"}


def test_pubsub_project_variables_create_what_is_missing(tmp_path):
    env = {
        "PUBSUB_PROJECT1": "shop,orders:worker:audit, bare",
        "PUBSUB_PROJECT3": "other,events:pushed+127.0.0.1|9/hook",
        "PUBSUB_PROJECT_ID": "not-a-list",
    }
    with Server(tmp_path, env=env) as server:
        config = Config(server)
        assert config.get("subscriptions/audit")["topic"] == "projects/shop/topics/orders"
        pushed = config.get("subscriptions/pushed", "other")
        assert pushed["pushConfig"]["pushEndpoint"] == "http://127.0.0.1:9/hook"
        config.apply("project: shop\ntopics: [{name: bare, labels: {a: b}}]")
        server.restart()
        assert config.get("topics/bare")["labels"] == {"a": "b"}


@pytest.mark.parametrize("value", ["shop", "shop,x"])
def test_a_bad_variable_is_named(tmp_path, value):
    result = failed_start(tmp_path, env={"PUBSUB_PROJECT1": value})
    assert result.returncode == 1
    assert "PUBSUB_PROJECT1:" in result.stderr


def test_goccys_flags_and_file_work(tmp_path):
    (tmp_path / "data.yaml").write_text("""
projects:
- id: shop
  datasets:
    - id: sales
      tables:
        - id: people
          columns:
            - {name: id, type: INT, mode: required}
            - name: notes
              type: STRUCT
              mode: repeated
              fields: [{name: key, type: STRING}, {name: value, type: JSON}]
            - {name: seen, type: TIMESTAMP}
          data:
            - id: 1
              notes: [{key: profile, value: '{"age": 10}'}]
              seen: '2022-01-01T12:00:00'
""")
    with Server(tmp_path / "spare") as spare:
        second = spare.port
    flags = "--project=shop --dataset=sales --dataset=extra --data-from-yaml=data.yaml"
    with Server(tmp_path, [*flags.split(), "--log-level=warn", f"--grpc-port={second}"]) as server:
        query = "SELECT id, JSON_VALUE(notes[0].value.age), STRING(seen) FROM sales.people"
        assert Config(server).sql(query) == [["1", "10", "2022-01-01 12:00:00+00"]]
        assert Config(spare).get("datasets/extra")
        assert Config(server).apply("topics: [short]") == {"created": ["short"]}


def test_a_dataset_needs_its_project(tmp_path):
    result = failed_start(tmp_path, "--dataset", "sales")
    assert result.returncode == 2
    assert "--project" in result.stderr


def test_kubernetes_service_links_are_not_flags(tmp_path):
    links = ("SLUICE_PORT", "SLUICE_GRPC_PORT", "SLUICE_HOST_PORT")
    env = dict.fromkeys(links, "tcp://127.0.0.1:8085")
    with Server(tmp_path, ["--host-port", "127.0.0.1:0"], env) as server:
        assert server.request("GET", "/").status == 200
