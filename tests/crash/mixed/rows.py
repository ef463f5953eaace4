"""BigQuery's workloads. Rows leave the buffer within moments, so extraction runs all the time."""

from typing import Any, NamedTuple

import pyarrow
from google.rpc import code_pb2

from harness.bigquery import Row
from harness.projects import CHANGE, upsert
from mixed.workload import Workload

PARTITIONED: dict[str, Any] = {
    "rangePartitioning": {"field": "id", "range": {"start": 0, "end": 200, "interval": 10}},
    "clustering": {"fields": ["name"]},
}
# More than one run of a table holds.
LARGE_LOAD = 70_000


def name_of(number: int) -> str:
    return f"{number % 7}-{number}"


def rows_of(numbers: range) -> list[Row]:
    return [{"id": number, "name": name_of(number)} for number in numbers]


class Appends(Workload[int]):
    """The state is the number of rows, which must be 0, 1, 2 and so on, in that order."""

    kind = ""

    def set_up(self) -> int:
        self.create_dataset()
        self.table = self.create_table(**PARTITIONED)
        default = f"{self.table}/_default"
        self.stream = self.bq.stream(self.table, self.kind) if self.kind else default
        return 0

    def step(self) -> None:
        new = range(self.state, self.state + self.batch_size())
        with self.change(new.stop):
            self.add(new)

    def batch_size(self) -> int:
        return 7

    def add(self, new: range) -> None:
        self.bq.write(self.stream, rows_of(new))

    def read(self) -> list[tuple[int, str]]:
        return self.rows(self.table)

    def observe(self) -> int:
        rows = self.read()
        assert rows == [(n, name_of(n)) for n in range(len(rows))], f"{self.id} holds {rows}"
        return len(rows)


class OffsetAppends(Appends):
    """An append is accepted only if the last one's offset was stored with its rows."""

    kind = "COMMITTED"

    def add(self, new: range) -> None:
        self.bq.write(self.stream, rows_of(new), offset=new.start)

    def read(self) -> list[tuple[int, str]]:
        session = self.bq.session(self.table)
        schema = pyarrow.ipc.read_schema(pyarrow.py_buffer(session.arrow_schema.serialized_schema))
        batches = [
            pyarrow.ipc.read_record_batch(page.arrow_record_batch.serialized_record_batch, schema)
            for stream in session.streams
            for page in self.bq.reader.read_rows(stream.name)
        ]
        return [(row["id"], row["name"]) for batch in batches for row in batch.to_pylist()]


class Flushes(Appends):
    kind = "BUFFERED"

    def add(self, new: range) -> None:
        # A step that failed before its flush is taken again, and finds its rows in place.
        response = self.bq.append(self.stream, rows_of(new), offset=new.start)
        if response.error.code not in (code_pb2.OK, code_pb2.ALREADY_EXISTS):
            raise RuntimeError(response.error)
        self.bq.flush(self.stream, new[-1])


class Commits(Appends):
    def add(self, new: range) -> None:
        streams = [self.bq.stream(self.table, "PENDING") for _ in range(2)]
        for stream, part in zip(streams, [new[:3], new[3:]], strict=True):
            self.bq.write(stream, rows_of(part))
            self.bq.finalize(stream)
        assert self.bq.commit(self.table, *streams).commit_time


class InsertAlls(Appends):
    """A request that is sent again, as a client would after a failure, doubles nothing."""

    sending: range | None = None

    def add(self, new: range) -> None:
        self.sending = new
        rows = [{"insertId": str(n), "json": row} for n, row in zip(new, rows_of(new), strict=True)]
        reply = self.server.call("POST", f"/bigquery/v2/{self.table}/insertAll", {"rows": rows})
        assert "insertErrors" not in reply
        self.sending = None
        if self.chance.random() < 0.3:
            self.control(f"{self.project}:extract")

    def check_retries(self) -> None:
        # An insertId lasts for a minute, which a stalled machine could have used up.
        if self.sending and (self.server.now() - self.checked).total_seconds() < 20:
            with self.change(self.sending.stop):
                self.add(self.sending)

    def set_up(self) -> int:
        self.checked = self.server.now()
        return super().set_up()

    def observe(self) -> int:
        self.sending, self.checked = None, self.server.now()
        return super().observe()


class Loads(Appends):
    """A load's rows and its job's success are stored together."""

    job = ""

    def batch_size(self) -> int:
        return LARGE_LOAD if self.state < LARGE_LOAD and self.chance.random() < 0.01 else 500

    def add(self, new: range) -> None:
        self.bucket.mkdir(parents=True, exist_ok=True)
        (self.bucket / "rows.csv").write_text("".join(f"{n},{name_of(n)}\n" for n in new))
        load = {
            "sourceUris": [f"gs://{self.id}/rows.csv"],
            "destinationTable": self.reference("events"),
        }
        self.job = f"load-{self.fresh(1)[0]}"
        self.run_job(self.job, load=load)

    def observe(self) -> int:
        loaded = self.job and "errorResult" not in self.job_status(self.job)
        [row] = self.sql("""
            SELECT COUNT(*), COUNT(DISTINCT id), IFNULL(MAX(id) + 1, 0),
                COUNTIF(name = CONCAT(MOD(id, 7), '-', id)) FROM events""")["rows"]
        counts = {int(cell["v"]) for cell in row["f"]}
        assert len(counts) == 1, f"{self.id} has lost or doubled rows: {row}"
        assert not self.job or loaded == (counts == {self.in_doubt}), (
            f"{self.job} of {self.id} lies"
        )
        self.job = ""
        return counts.pop()


class Changes(Workload[dict[int, tuple[int, bool]]]):
    """Change data capture. Each key has its highest sequence number, and whether it has a row."""

    lasts = True

    def set_up(self) -> dict[int, tuple[int, bool]]:
        self.create_dataset()
        self.table = self.create_table(tableConstraints={"primaryKey": {"columns": ["id"]}})
        return {}

    def step(self) -> None:
        after, changes = dict(self.state), []
        for key in self.chance.sample(range(30), 5):
            deletes = self.chance.random() < 0.3
            if key in after and self.chance.random() < 0.3:
                sequence = after[key][0] - 1  # It comes too late, even for a deleted row.
            else:
                sequence = 1 + self.fresh(1)[0]
                after[key] = (sequence, not deletes)
            change = upsert(key, str(sequence), f"{sequence:x}")
            changes.append(change | {"_CHANGE_TYPE": "DELETE"} if deletes else change)
        with self.change(after):
            self.bq.write(f"{self.table}/_default", changes, CHANGE)

    def observe(self) -> dict[int, tuple[int, bool]]:
        def visible(state: dict[int, tuple[int, bool]]) -> list[tuple[int, str]]:
            return sorted((key, str(number)) for key, (number, there) in state.items() if there)

        rows = sorted(self.rows(self.table))
        # Where the rows cannot tell, the lower sequence numbers are the ones that are sure.
        possible = [state for state in self.possible if visible(state) == rows]
        assert possible, f"{self.id} holds {rows}, and not one of {self.possible}"
        return possible[0]


class Tables(NamedTuple):
    left: list[tuple[int, str]]
    right: list[tuple[int, str]]


class Statements(Workload[Tables]):
    """DML, transactions over two tables, and statements and jobs that replace a table."""

    lasts = True

    def set_up(self) -> Tables:
        self.create_dataset()
        self.tables = [self.create_table("a", **PARTITIONED), self.create_table("b")]
        return Tables([], [])

    def step(self) -> None:
        left, right = self.state
        [serial], part = self.fresh(1), self.chance.randrange(3)
        mark, chosen = f"v{serial}", f"MOD(id, 3) = {part}"
        picked = [row for row in left if row[0] % 3 == part]
        others = [row for row in left if row[0] % 3 != part]
        merged = [(n, mark) for n in range(part, 40, 2)]
        choices = {
            f"UPDATE a SET name = '{mark}' WHERE {chosen}": Tables(
                sorted(others + [(n, mark) for n, _ in picked]), right
            ),
            f"DELETE a WHERE {chosen}": Tables(others, right),
            f"""MERGE a USING (SELECT n FROM UNNEST(GENERATE_ARRAY({part}, 39, 2)) n) ON id = n
                WHEN MATCHED THEN UPDATE SET name = '{mark}'
                WHEN NOT MATCHED THEN INSERT VALUES (n, '{mark}')""": Tables(
                sorted(dict(left + merged).items()), right
            ),
            f"""BEGIN TRANSACTION; DELETE b WHERE TRUE; INSERT b SELECT * FROM a WHERE {chosen};
                DELETE a WHERE {chosen}; INSERT b VALUES (99, '{mark}'); COMMIT""": Tables(
                others, [*picked, (99, mark)]
            ),
            "CREATE OR REPLACE TABLE b AS SELECT * FROM a": Tables(left, left),
        }
        query = self.chance.choice(list(choices))
        with self.change(choices[query]):
            self.sql(query)

    def observe(self) -> Tables:
        return Tables(*(sorted(self.rows(table)) for table in self.tables))


class Extracts(Workload[tuple[str, str]]):
    """Copy and extract jobs replace a table and an object. Each names the table that it is from."""

    ROWS = 300

    def set_up(self) -> tuple[str, str]:
        self.create_dataset()
        self.bucket.mkdir(parents=True)
        for table, name in ("a", "a"), ("b", "b"), ("copy", "a"):
            self.sql(f"""CREATE TABLE `{table}` AS
                SELECT id, '{name}' AS name FROM UNNEST(GENERATE_ARRAY(1, {self.ROWS})) id""")
        self.extract("a")
        return ("a", "a")

    def job(self, **configuration: Any) -> None:
        self.last_job = f"job-{self.fresh(1)[0]}"
        self.run_job(self.last_job, **configuration)

    def extract(self, table: str) -> None:
        settings = {"destinationUris": [f"gs://{self.id}/rows.csv"], "printHeader": False}
        self.job(extract={"sourceTable": self.reference(table), **settings})

    def step(self) -> None:
        copied, extracted = self.state
        source = self.chance.choice("ab")
        if self.chance.random() < 0.5:
            with self.change((copied, source)):
                self.extract(source)
            return
        tables = {"sourceTable": self.reference(source), "destinationTable": self.reference("copy")}
        with self.change((source, extracted)):
            self.job(copy={"writeDisposition": "WRITE_TRUNCATE", **tables})

    def observe(self) -> tuple[str, str]:
        def source_of(rows: list[tuple[int, str]]) -> str:
            assert sorted(rows) == [(n + 1, rows[0][1]) for n in range(self.ROWS)], self.id
            return rows[0][1]

        self.job_status(self.last_job)
        lines = [line.split(",") for line in (self.bucket / "rows.csv").read_text().splitlines()]
        return (
            source_of(self.rows(f"{self.dataset}/tables/copy")),
            source_of([(int(number), name) for number, name in lines]),
        )
