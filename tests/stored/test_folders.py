"""Every version must open the folders that earlier ones wrote, and carry on with all they hold.

make_folder.py says what that is. Never change a folder, or weaken a test, to make this pass.
"""

import json
import shutil
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from dateutil.relativedelta import relativedelta
from google.api_core.exceptions import InvalidArgument
from google.rpc import code_pb2

from harness.bigquery import BigQuery, numbered
from harness.projects import CHANGE, VIEWER, upsert
from harness.pubsub import texts
from harness.server import Server

FOLDERS = sorted((Path(__file__).parent / "folders").iterdir())
TOPICS = "projects/shop/topics"
SUBSCRIPTIONS = "projects/shop/subscriptions"
TABLES = "projects/shop/datasets/data/tables"


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def facts(folder):
    return json.loads((folder / "facts.json").read_text())


@pytest.fixture
def project():
    return "shop"


@pytest.fixture
def server(folder, facts, tmp_path):
    """On a copy of the folder, with the clock frozen two seconds after it was made."""
    shutil.copytree(folder, tmp_path / "sluice-data")
    with Server(tmp_path) as running:
        running.freeze()
        assert timedelta(hours=23) < running.now() - datetime.now(UTC) < timedelta(hours=25)
        moment = datetime.fromisoformat(facts["moment"])
        running.advance((moment - running.now()).total_seconds() + 2)
        yield running
        assert running.stop() == 0
        assert "ERROR" not in running.log


@pytest.fixture
def bq(bq):
    bq.dataset = "data"
    return bq


def test_messages(server, pubsub, facts):
    plain = f"{SUBSCRIPTIONS}/plain"
    assert pubsub.get(plain).labels == {"team": "a"}
    first, third = (received.message for received in pubsub.drain(plain))
    assert [first.message_id, third.message_id] == facts["message_ids"][::2]
    assert (first.data, first.attributes, third.data) == (b"1", {"kind": "a"}, b"3")
    assert abs(first.publish_time - server.now()) < timedelta(seconds=3)
    [new_id] = pubsub.publish(f"{TOPICS}/plain", "4")
    assert int(new_id) > int(third.message_id)
    pubsub.seek(plain, snapshot="projects/shop/snapshots/plain")
    assert texts(pubsub.drain(plain)) == ["1", "3", "4"]

    assert texts(pubsub.drain(f"{SUBSCRIPTIONS}/filtered")) == ["3"]
    retaining = f"{SUBSCRIPTIONS}/retaining"
    assert texts(pubsub.drain(retaining)) == ["4"]
    pubsub.seek(retaining, time=server.now() - timedelta(minutes=1))
    assert texts(pubsub.drain(retaining)) == ["1", "2", "3", "4"]

    assert pubsub.get(f"{SUBSCRIPTIONS}/ordered").topic == "_deleted-topic_"
    ordered = [received.message for received in pubsub.drain(f"{SUBSCRIPTIONS}/ordered")]
    assert [(m.ordering_key, m.data) for m in ordered] == [("k", b"1"), ("k", b"2")]


def test_leases_and_failures(server, pubsub, facts):
    once, failing = f"{SUBSCRIPTIONS}/once", f"{SUBSCRIPTIONS}/failing"
    assert pubsub.pull(once) == pubsub.pull(failing) == []
    pubsub.subscriber.acknowledge(subscription=once, ack_ids=facts["ack_ids"])
    for attempt in range(2, 6):
        server.advance(600)
        [received] = pubsub.pull(failing)
        assert received.delivery_attempt == attempt
        pubsub.nack(failing, [received])
    assert texts(pubsub.drain(f"{SUBSCRIPTIONS}/dead")) == ["poison"]
    assert pubsub.pull(once) == []


def test_schemas_policies_and_keys(server, pubsub, facts):
    revisions = server.call("GET", "/v1/projects/shop/schemas/number:listRevisions?view=FULL")
    assert [s["definition"] for s in revisions["schemas"]] == ['{"type": "int"}', '"int"']
    pubsub.publish(f"{TOPICS}/typed", "7")
    assert texts(pubsub.drain(f"{SUBSCRIPTIONS}/typed")) == ["70"]
    with pytest.raises(InvalidArgument):
        pubsub.publish(f"{TOPICS}/typed", "seven")

    assert server.call("GET", f"/v1/{TOPICS}/plain:getIamPolicy")["bindings"] == [VIEWER]
    for resource in "/v1/projects/shop", f"/bigquery/v2/{TABLES}/events":
        assert server.call("POST", f"{resource}:getIamPolicy")["bindings"] == [VIEWER]
    assert server.call("GET", "/oauth2/v3/certs") == facts["keys"]


def test_tables_and_sql(bq, facts):
    events = [(11, "b"), (12, "a"), (21, "c")]
    rows = [{"id": number, "name": name, "later": None} for number, name in events]
    assert bq.rows(f"{TABLES}/events") == bq.read_stream(facts["read_stream"]) == rows
    assert bq.ids(f"{TABLES}/events$10") == [12, 11]
    assert bq.sql("SELECT name FROM names ORDER BY 1") == [("a",), ("b",), ("c",)]
    assert bq.sql("SELECT data.twice(21)") == [(42,)]
    assert [tuple(row) for row in bq.rest.get_job("answer").result()] == [(42,)]
    assert bq.sql("SELECT * FROM loaded ORDER BY 1") == [(1, "a"), (2, "b")]
    assert bq.ids(f"{TABLES}/erased") == [3]
    bq.sql("UPDATE events SET later = name WHERE id > 20")
    assert bq.sql("SELECT id FROM events WHERE later = 'c'") == [(21,)]
    assert bq.rows(f"{TABLES}/types") == [
        {
            "flag": True,
            "count": 1 - 2**63,
            "ratio": 0.1,
            "text": "größe",
            "blob": b"\0\xff",
            "price": Decimal("-1.000000002"),
            "huge": Decimal("1.5e38"),
            "day": date.min,
            "clock": time(13, 14, 15, 16000),
            "civil": datetime(2024, 2, 29, 13, 14, 15),
            "moment": datetime(2024, 2, 29, 13, 14, 15, 16, UTC),
            "span": relativedelta(days=3),
            "document": {"a": [1]},
            "period": {"start": date(2024, 1, 1), "end": date(2024, 2, 1)},
            "list": [1, 2],
            "record": {"deep": "x"},
            "nothing": None,
        }
    ]


def test_streamed_rows(server, mine, pubsub, bq, facts):
    streamed = f"{TABLES}/streamed"
    assert bq.get(streamed).streaming_buffer.estimated_rows == 3
    bq.rest.insert_rows_json(bq.table_id(streamed), [{"id": 1}], row_ids=["one"])
    assert bq.ids(streamed) == [1, 2, 3, 6]
    assert "streaming buffer" in bq.failure("DELETE streamed WHERE id = 1")["message"]
    repeated = bq.append(facts["COMMITTED"], numbered(2), offset=0)
    assert repeated.error.code == code_pb2.ALREADY_EXISTS
    bq.write(facts["COMMITTED"], numbered(7), offset=1)
    bq.flush(facts["BUFFERED"], 1)
    assert bq.finalize(facts["PENDING"]) == 1
    assert bq.commit(streamed, facts["PENDING"]).commit_time

    keyed = f"{TABLES}/keyed"
    changes = [upsert(1, "late", "4"), upsert(2, "late", "4"), upsert(3, "new", "2")]
    bq.write(f"{keyed}/_default", changes, CHANGE)
    pubsub.publish(f"{TOPICS}/exported", '{"id": 8}')
    assert mine.wait(f"{TABLES}/exported", rows=1).status == 200
    server.advance(60)
    assert bq.get(streamed).streaming_buffer is None
    assert bq.ids(streamed) == [1, 2, 3, 6, 7, 4, 5]
    names = sorted((row["id"], row["name"]) for row in bq.rows(keyed))
    assert names == [(1, "new"), (3, "new"), *((key, "old") for key in range(4, 10))]


def test_a_checkpoint(mine, pubsub, bq):
    mine.restore()
    assert [table.table_id for table in bq.rest.list_tables("data")] == ["early"]
    assert bq.ids(f"{TABLES}/early") == [1]
    assert texts(pubsub.drain(f"{SUBSCRIPTIONS}/early")) == ["saved"]


def test_unfinished_changes_leave_nothing(server, channel):
    bq = BigQuery(channel, server.url, "cut")
    assert server.call("GET", "/sluice/v1/projects/cut/checkpoints") == {}
    assert server.request("GET", "/v1/projects/cut/topics/undone").status == 404
    assert [job.error_result["reason"] for job in bq.rest.list_jobs()] == ["stopped"]
    assert bq.ids("projects/cut/datasets/data/tables/table_2") == []
    server.advance(60)
    assert bq.ids("projects/cut/datasets/data/tables/table_1") == [1]
