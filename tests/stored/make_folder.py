"""Makes a data folder with every kind of record, for test_folders.py.

    PYTHONPATH=tests/clients/python .venv/bin/python tests/stored/make_folder.py NAME

Run it when a change adds a kind of record. Add the new folder beside the others, which stay as they
are: each stands for the folders that users have.

Everything in it is dated in the year 2200, while its clock is only a day ahead of real time. So
nothing expires before a test advances the clock to that moment.
"""

import contextlib
import itertools
import json
import shutil
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import grpc
import write_ahead_log
from google.protobuf.duration_pb2 import Duration

from harness.bigquery import BigQuery, numbered
from harness.config import Config
from harness.loads import Loads
from harness.projects import CHANGE, VIEWER, Project, upsert
from harness.pubsub import PubSub, javascript
from harness.server import Server, eventually

MOMENT = datetime(2200, 1, 1, tzinfo=UTC)
# The notes that a change in several writes keeps until it is finished.
NOTES = (b"msu", b"msr", b"mbu", b"mcu")
POLICY = {"policy": {"bindings": [VIEWER]}}
EVERY_TYPE = """SELECT TRUE flag, -9223372036854775807 count, 0.1 ratio, 'größe' text,
    b'\\x00\\xff' blob, NUMERIC '-1.000000002' price, BIGNUMERIC '1.5e38' huge,
    DATE '0001-01-01' day, TIME '13:14:15.016' clock, DATETIME '2024-02-29 13:14:15' civil,
    TIMESTAMP '2024-02-29 13:14:15.000016' moment, INTERVAL 3 DAY span, JSON '{"a":[1]}' document,
    RANGE(DATE '2024-01-01', DATE '2024-02-01') period, [1, 2] list, STRUCT('x' AS deep) record,
    CAST(NULL AS STRING) nothing"""


class Maker:
    def __init__(self, server: Server, channel: grpc.Channel) -> None:
        self.server = server
        self.pubsub, self.bq = PubSub(channel, "shop"), BigQuery(channel, server.url, "shop")
        self.project = Project(server, self.pubsub, self.bq)
        # What the server chose, which the test cannot know.
        self.facts: dict[str, Any] = {"moment": MOMENT.isoformat()}
        self.dropped: list[range] = []

    def pair(self, name: str, **settings: Any) -> tuple[str, str]:
        topic = self.pubsub.topic(name=self.pubsub.name("topics", name))
        return topic, self.subscribe(topic, name, **settings)

    def subscribe(self, topic: str, name: str, **settings: Any) -> str:
        path = self.pubsub.name("subscriptions", name)
        return self.pubsub.subscription(topic, name=path, ack_deadline_seconds=600, **settings)

    def table(self, name: str, **settings: Any) -> str:
        reference = {"projectId": "shop", "datasetId": self.bq.dataset, "tableId": name}
        return self.bq.table(tableReference=reference, **settings)

    def log(self) -> Path:
        return max(self.server.data_dir.glob("rocksdb/*.log"))

    def batches(self) -> list[bytes]:
        return write_ahead_log.read(self.log().read_bytes())

    def checkpoint(self) -> None:
        topic, _ = self.pair("early")
        self.pubsub.publish(topic, "saved")
        self.bq.write(f"{self.table('early')}/_default", numbered(1))
        self.server.call("POST", "/v1/projects/shop:setIamPolicy", POLICY)
        self.project.save()

    def messages(self) -> None:
        pubsub = self.pubsub
        topic, subscription = self.pair("plain", labels={"team": "a"})
        self.server.call("POST", f"/v1/{topic}:setIamPolicy", POLICY)
        pubsub.publish(topic, "trimmed")
        pubsub.drain(subscription)
        self.subscribe(topic, "filtered", filter='attributes.kind = "b"')
        self.subscribe(topic, "retaining", retain_acked_messages=True)
        self.facts["message_ids"] = pubsub.publish(topic, "1", "2", kind="a")
        self.facts["message_ids"] += pubsub.publish(topic, "3", kind="b")
        name = pubsub.name("snapshots", "plain")
        pubsub.ack(subscription, pubsub.pull(subscription)[1:2])
        pubsub.subscriber.create_snapshot(name=name, subscription=subscription)
        pubsub.drain(pubsub.name("subscriptions", "retaining"))

        topic, subscription = self.pair("ordered", enable_message_ordering=True)
        pubsub.publish(topic, "1", "2", key="k")
        pubsub.publisher.delete_topic(topic=topic)

        topic, subscription = self.pair("once", enable_exactly_once_delivery=True)
        pubsub.publish(topic, "acked", "leased")
        leased = pubsub.pull(subscription)
        pubsub.ack(subscription, leased[:1])
        self.facts["ack_ids"] = [message.ack_id for message in leased]

        dead, _ = self.pair("dead")
        topic, subscription = self.pair(
            "failing",
            dead_letter_policy={"dead_letter_topic": dead},
            retry_policy={"minimum_backoff": {"seconds": 300}},
        )
        pubsub.publish(topic, "poison")
        pubsub.nack(subscription, pubsub.pull(subscription))

        schema = self.project.schema()
        revision = {"schema": {"name": schema, "type": "AVRO", "definition": '{"type": "int"}'}}
        self.server.call("POST", f"/v1/{schema}:commit", revision)
        topic = pubsub.topic(
            name=pubsub.name("topics", "typed"),
            schema_settings={"schema": schema, "encoding": "JSON"},
            message_transforms=[javascript("message.data += '0'; return message;")],
        )
        self.subscribe(topic, "typed")
        self.facts["keys"] = self.server.call("GET", "/oauth2/v3/certs")

    def extracted_rows(self) -> None:
        bq = self.bq
        ranges = {"field": "id", "range": {"start": 0, "end": 100, "interval": 10}}
        events = self.table("events", rangePartitioning=ranges, clustering={"fields": ["name"]})
        bq.write(f"{events}/_default", [{"id": 11, "name": "b"}, {"id": 12, "name": "a"}])
        bq.write(f"{events}/_default", [{"id": 21, "name": "c"}])
        self.server.call("POST", f"/bigquery/v2/{events}:setIamPolicy", POLICY)
        keyed = self.table("keyed", tableConstraints={"primaryKey": {"columns": ["id"]}})
        changes = [upsert(key, "old", "1") for key in range(1, 10)]
        bq.write(f"{keyed}/_default", changes, CHANGE)
        self.project.extract()
        Loads(self.server, bq).run(b"1,a\n2,b\n", "loaded", autodetect=True)
        bq.sql(f"CREATE TABLE types AS {EVERY_TYPE}")
        bq.sql("CREATE VIEW names AS SELECT name FROM data.events")
        bq.sql("CREATE FUNCTION twice(x INT64) AS (2 * x)")
        bq.sql("ALTER TABLE events ADD COLUMN later STRING")
        bq.rest.query("SELECT 42", job_id="answer", job_retry=None).result()

    def recent_rows(self) -> None:
        bq, tables = self.bq, "projects/shop/datasets/data/tables"
        deletion = upsert(2, "", "5") | {"_CHANGE_TYPE": "DELETE"}
        bq.write(f"{tables}/keyed/_default", [upsert(1, "new", "5"), deletion], CHANGE)
        self.facts["read_stream"] = bq.session(f"{tables}/events").streams[0].name

        streamed = self.table("streamed")
        bq.rest.insert_rows_json(bq.table_id(streamed), [{"id": 1}], row_ids=["one"])
        for kind, ids in ("COMMITTED", [2]), ("BUFFERED", [3, 4]), ("PENDING", [5]):
            self.facts[kind] = bq.stream(streamed, kind)
            bq.write(self.facts[kind], numbered(*ids), offset=0)
        bq.flush(self.facts["BUFFERED"], 0)
        bq.sql("INSERT streamed (id) VALUES (6)")
        config = {"table": bq.table_id(self.table("exported")), "use_table_schema": True}
        self.pair("exported", bigquery_config=config)

        # Rows that are erased under a reader are kept for it, with a copy of their manifest.
        bq.sql("CREATE TABLE erased AS SELECT id FROM UNNEST([1, 2, 3]) id")
        bq.session(f"{tables}/erased")
        bq.sql("DELETE erased WHERE id < 3")
        self.server.advance(1)

    def move_to_tables(self) -> None:
        """A megabyte in the log, and a deletion, have the store write out what it holds."""
        log = self.log()
        topic, subscription = self.pair("ballast")
        self.pubsub.publish(topic, bytes(1 << 20))
        self.pubsub.subscriber.delete_subscription(subscription=subscription)
        self.pubsub.publisher.delete_topic(topic=topic)
        eventually(lambda: not log.exists())

    @contextlib.contextmanager
    def interrupted(self) -> Iterator[None]:
        """Drops the writes of a change, from the one that finishes it on."""
        start = len(self.batches())
        yield
        batches = self.batches()
        for index in range(start, len(batches)):
            if any(key.startswith(NOTES) for key in write_ahead_log.deleted_keys(batches[index])):
                self.dropped.append(range(index, len(batches)))
                return
        raise AssertionError("The change kept no note")

    def unfinished_changes(self, channel: grpc.Channel) -> None:
        bq = BigQuery(channel, self.server.url, "cut")
        cut = Project(self.server, PubSub(channel, "cut"), bq)
        bq.write(f"{bq.table()}/_default", numbered(1))
        bq.table()
        topic, subscription = cut.pubsub.pair()
        for _ in range(100):
            cut.pubsub.publish(topic, "x")
        with self.interrupted():
            cut.save()
        with self.interrupted():
            cut.extract()
        with self.interrupted():
            Loads(self.server, bq).run(b"1,a\n", "table_2")
        with self.interrupted():
            Config(self.server).apply("{project: cut, topics: [undone]}")
        with self.interrupted():
            cut.pubsub.drain(subscription)
            eventually(lambda: b"msr" in b"".join(self.batches()[-1:]))
            written = len(self.batches())
            eventually(lambda: len(self.batches()) > written)

    def finish(self, folder: Path) -> None:
        self.server.kill()
        dropped = set(itertools.chain(*self.dropped))
        batches = [batch for index, batch in enumerate(self.batches()) if index not in dropped]
        lead = write_ahead_log.put(b"mcc", Duration(seconds=86400).SerializeToString())
        self.log().write_bytes(write_ahead_log.write([*batches, lead]))
        shutil.copytree(self.server.data_dir, folder, ignore=shutil.ignore_patterns("LO*"))
        (folder / "facts.json").write_text(json.dumps(self.facts, indent=2) + "\n")
        for file in folder.glob("rocksdb/*"):
            assert bytes(self.server.folder) not in file.read_bytes(), f"{file} holds a path"


def main(name: str) -> None:
    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(Path(scratch)) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        server.freeze()
        server.advance((MOMENT - server.now()).total_seconds())
        maker = Maker(server, channel)
        maker.checkpoint()
        maker.messages()
        maker.extracted_rows()
        maker.move_to_tables()
        maker.recent_rows()
        maker.unfinished_changes(channel)
        maker.finish(Path(__file__).parent / "folders" / name)


if __name__ == "__main__":
    main(sys.argv[1])
