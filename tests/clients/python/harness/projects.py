"""The calls of sluice.v1.Projects over REST, and a project with some of everything in it."""

import json
from pathlib import Path
from typing import Any

from harness.bigquery import BigQuery, RowType, numbered
from harness.pubsub import PubSub
from harness.server import Response, Server

CHANGE = RowType(id="int64", name="string", _CHANGE_TYPE="string", _CHANGE_SEQUENCE_NUMBER="string")
VIEWER = {"role": "roles/pubsub.viewer", "members": ["user:a@example.com"]}
COLLECTIONS = ("topics", "subscriptions", "snapshots", "schemas")


def upsert(key: int, name: str, sequence: str) -> dict[str, Any]:
    return {"id": key, "name": name, "_CHANGE_TYPE": "UPSERT", "_CHANGE_SEQUENCE_NUMBER": sequence}


def has_loaded_bigquery(server: Server) -> bool:
    return "libsluice_bigquery" in Path(f"/proc/{server.process.pid}/maps").read_text()


class Project:
    def __init__(self, server: Server, pubsub: PubSub, bq: BigQuery) -> None:
        self.server, self.pubsub, self.bq = server, pubsub, bq
        self.name = pubsub.project

    def reset(self) -> None:
        self.server.call("POST", f"/sluice/v1/{self.name}:reset")

    def extract(self) -> None:
        self.server.call("POST", f"/sluice/v1/{self.name}:extract")

    def wait(self, resource: str, **request: Any) -> Response:
        return self.server.request("POST", f"/sluice/v1/{resource}:wait", request)

    def checkpoint(self, name: str = "saved") -> str:
        return f"/sluice/v1/{self.name}/checkpoints/{name}"

    def save(self, name: str = "saved") -> Any:
        return self.server.call("POST", f"{self.checkpoint(name)}:save")

    def restore(self, name: str = "saved") -> Any:
        return self.server.call("POST", f"{self.checkpoint(name)}:restore")

    def schema(self, schema_id: str = "number") -> str:
        path = f"/v1/{self.name}/schemas?schemaId={schema_id}"
        return str(self.server.call("POST", path, {"type": "AVRO", "definition": '"int"'})["name"])

    def fill(self) -> None:
        """The subscription has "1" acked, "2" leased and "3" waiting, and a snapshot of all three.

        The table has row 1 in a partition, rows 2 and 3 in the buffer, and row 4 in `pending`.
        """
        pubsub, bq = self.pubsub, self.bq
        self.table = bq.table(timePartitioning={"type": "DAY"})
        self.committed = bq.stream(self.table, "COMMITTED")
        self.pending = bq.stream(self.table, "PENDING")
        self.keyed = bq.table(tableConstraints={"primaryKey": {"columns": ["id"]}})
        bq.write(self.committed, numbered(1), offset=0)
        bq.write(f"{self.keyed}/_default", [upsert(1, "old", "1")], CHANGE)
        self.extract()
        bq.write(self.committed, numbered(2), offset=1)
        bq.rest.insert_rows_json(bq.table_id(self.table), [{"id": 3}], row_ids=["three"])
        bq.write(self.pending, numbered(4), offset=0)
        bq.write(f"{self.keyed}/_default", [upsert(1, "new", "5")], CHANGE)
        bq.sql(f"CREATE VIEW ids AS SELECT id FROM `{bq.table_id(self.table)}`")
        bq.sql("CREATE FUNCTION twice(x INT64) AS (2 * x)")

        self.topic = pubsub.topic(schema_settings={"schema": self.schema(), "encoding": "JSON"})
        self.subscription = pubsub.subscription(self.topic, labels={"team": "a"})
        pubsub.publish(self.topic, "1", "2", "3")
        self.snapshot = pubsub.snapshot(self.subscription)
        pubsub.ack(self.subscription, pubsub.pull(self.subscription, 2)[:1])
        for resource in self.topic, self.subscription, self.snapshot, f"{self.name}/schemas/number":
            policy = {"policy": {"bindings": [VIEWER]}}
            self.server.call("POST", f"/v1/{resource}:setIamPolicy", policy)

    def contents(self) -> dict[str, str]:
        """Every resource with its policy or its rows, by name. It changes nothing."""

        def get(path: str) -> Any:
            return self.server.call("GET", path)

        found = {}
        for collection in COLLECTIONS:
            for resource in get(f"/v1/{self.name}/{collection}").get(collection, []):
                found[resource["name"]] = [resource, get(f"/v1/{resource['name']}:getIamPolicy")]
        datasets = f"/bigquery/v2/{self.name}/datasets"
        for dataset in get(datasets).get("datasets", []):
            parent = f"{datasets}/{dataset['datasetReference']['datasetId']}"
            found[parent] = get(parent)
            for listed in get(f"{parent}/tables").get("tables", []):
                path = f"{parent}/tables/{listed['tableReference']['tableId']}"
                # Sizes change when replaced rows are erased.
                table = {k: v for k, v in get(path).items() if not k.startswith("num")}
                found[path] = [table, listed["type"] == "TABLE" and get(f"{path}/data")]
        return {name: json.dumps(value, sort_keys=True) for name, value in found.items()}
