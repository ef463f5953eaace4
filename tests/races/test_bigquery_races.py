"""Changes beneath open append streams, read sessions, loads and queries."""

import collections
import itertools
from functools import partial

import pytest

from harness.bigquery import COLUMNS, numbered

pytestmark = pytest.mark.flags("--buffer-time", "5s")

BATCH = 5


class Warehouse:
    """One table that every writer gives whole batches, and in which every reader must find them."""

    def __init__(self, race, mine, loads):
        self.race, self.mine, self.bq, self.loads = race, mine, mine.bq, loads
        self.table = self.bq.table(timePartitioning={"type": "DAY"})
        self.url = f"/bigquery/v2/{self.table}"
        self.project_url = f"/bigquery/v2/{mine.name}"
        self.name = f"`{self.bq.table_id(self.table)}`"
        self.reference = self.bq.get(self.table).reference.to_api_repr()
        self.written = set()
        self._serial = itertools.count()
        mine.save()

    def repair(self):
        dataset = {"datasetReference": {"datasetId": self.bq.dataset}}
        table = {"tableReference": self.reference, "schema": {"fields": COLUMNS}}
        self.mine.server.request("POST", f"{self.project_url}/datasets", dataset)
        self.mine.server.request("POST", self.url.rpartition("/")[0], table)

    def batch(self):
        first = next(self._serial) * BATCH
        return list(range(first, first + BATCH))

    def job(self, **configuration):
        job = self.race.rest("POST", f"{self.project_url}/jobs", {"configuration": configuration})
        while job["status"]["state"] != "DONE":
            job = self.race.rest("GET", f"{self.project_url}/jobs/{job['jobReference']['jobId']}")
        if error := job["status"].get("errorResult"):
            assert error["reason"] != "internalError", error
            assert "Sluice failed" not in error["message"], error
            self.race.refuse(error)
        return job

    def sql(self, query):
        return self.job(query={"query": query, "useLegacySql": False})

    def append(self, kind):
        """Several requests on one connection, which a change may come between."""
        stream = f"{self.table}/_default" if kind == "DEFAULT" else self.bq.stream(self.table, kind)
        connection = self.bq.connect()
        appended = []
        try:
            for _ in range(4):
                ids = self.batch()
                response = connection.append(stream, numbered(*ids))
                assert "append_result" in response, response
                appended += ids
                if kind == "BUFFERED":
                    self.bq.flush(stream, len(appended) - 1)
                if kind != "PENDING":
                    self.written.update(ids)
        finally:
            connection.half_close()
        if kind == "PENDING":
            self.bq.finalize(stream)
            if errors := self.bq.commit(self.table, stream).stream_errors:
                self.race.refuse(errors)
            self.written.update(appended)

    def load(self):
        ids = self.batch()
        uri = self.loads.put(f"{ids[0]}.csv", "\n".join(map(str, ids)).encode())
        settings = {"schema": {"fields": COLUMNS[:1]}, "createDisposition": "CREATE_NEVER"}
        self.job(load={"sourceUris": [uri], "destinationTable": self.reference, **settings})
        self.written.update(ids)

    def change_rows(self):
        ids = self.batch()
        self.sql(f"INSERT {self.name} (id) SELECT * FROM UNNEST({ids})")
        self.written.update(ids)
        self.sql(f"UPDATE {self.name} SET name = 'changed' WHERE id IN UNNEST({ids})")

    @staticmethod
    def check(ids):
        assert len(set(ids)) == len(ids), "A row is there twice"
        sizes = collections.Counter(int(i) // BATCH for i in ids)
        assert set(sizes.values()) <= {BATCH}, "Part of a batch is missing"

    def read(self):
        session = self.bq.session(self.table, max_streams=2, selected_fields=["id"])
        self.check([row["id"] for s in session.streams for row in self.bq.read_stream(s.name)])

    def abandon_a_read(self):
        for stream in self.bq.session(self.table, "AVRO", row_restriction="id >= 0").streams:
            self.bq.reader.transport.read_rows({"read_stream": stream.name}).cancel()

    def list_rows(self):
        page = self.race.rest("GET", f"{self.url}/data?selectedFields=id")
        self.check([row["f"][0]["v"] for row in page.get("rows", [])])

    def query(self):
        job = self.sql(f"SELECT id FROM {self.name} JOIN {self.name} AS other USING (id)")
        page = self.race.rest("GET", f"{self.project_url}/queries/{job['jobReference']['jobId']}")
        self.check([row["f"][0]["v"] for row in page.get("rows", [])])

    def clients(self):
        kinds = ("DEFAULT", "COMMITTED", "PENDING", "BUFFERED")
        writers = [*(partial(self.append, kind) for kind in kinds), self.load, self.change_rows]
        return [*writers, self.read, self.abandon_a_read, self.list_rows, self.query]

    def harmless_changes(self):
        def reshape():
            name = f"c{next(self._serial)}"
            self.sql(f"ALTER TABLE {self.name} ADD COLUMN {name} STRUCT<a ARRAY<INT64>>")
            self.sql(f"ALTER TABLE {self.name} DROP COLUMN {name}")

        return [
            reshape,
            partial(self.race.rest, "PATCH", self.url, {"clustering": {"fields": ["id"]}}),
            partial(self.race.rest, "PATCH", self.url, {"clustering": None}),
            partial(self.race.rest, "POST", f"{self.mine.checkpoint('spare')}:save"),
            partial(self.mine.server.advance, 6),
            partial(self.mine.server.advance, 7 * 3600),
            self.mine.extract,
        ]

    def destructive_changes(self):
        def expire():
            soon = int(self.mine.server.now().timestamp() + 60) * 1000
            self.race.rest("PATCH", self.url, {"expirationTime": soon})
            self.mine.server.advance(8 * 86400)

        dataset = f"{self.project_url}/datasets/{self.bq.dataset}"
        return [
            partial(self.race.rest, "DELETE", self.url),
            partial(self.race.rest, "DELETE", f"{dataset}?deleteContents=true"),
            partial(self.sql, f"TRUNCATE TABLE {self.name}"),
            partial(self.sql, f"DELETE {self.name} WHERE TRUE"),
            partial(self.sql, f"CREATE OR REPLACE TABLE {self.name} (id INT64, name STRING)"),
            expire,
            self.mine.extract,
            self.mine.reset,
            self.mine.restore,
        ]


@pytest.fixture
def warehouse(race, mine, loads):
    return Warehouse(race, mine, loads)


def test_alterations_and_advances_lose_no_row(race, bq, warehouse):
    race.run(warehouse.clients(), warehouse.harmless_changes())
    assert sorted(bq.ids(warehouse.table)) == sorted(warehouse.written)


def test_deletions_and_resets_leave_a_working_server(race, server, bq, mine, warehouse):
    race.run(warehouse.clients(), warehouse.destructive_changes(), warehouse.repair)
    ids = sorted(bq.ids(warehouse.table))
    warehouse.check(ids)
    server.restart()
    assert sorted(bq.ids(warehouse.table)) == ids


def test_a_query_that_is_cancelled_as_it_starts_leaves_nothing_running(race, mine, warehouse):
    """A restore cancels them. The executor's threads must be done before the query is freed."""
    warehouse.load()
    mine.save()
    race.run([warehouse.query] * 6, [mine.restore] * 10)
