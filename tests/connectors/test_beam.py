import json
import select
import subprocess
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from harness.bigquery import column
from harness.buckets import EMULATOR, EmulatedBucket, emulator
from harness.pubsub import texts

BUILT = Path(__file__).parent / "beam/target"
NO_CREDENTIALS = "org.apache.beam.sdk.extensions.gcp.auth.NoopCredentialFactory"

ORDER = [
    column("id", "INTEGER", "REQUIRED"),
    column("code", "STRING", maxLength="4"),
    column("price", "NUMERIC"),
    column("placed", "TIMESTAMP"),
    column("due", "DATE"),
    column("place", "GEOGRAPHY"),
    column("lines", "RECORD", "REPEATED", fields=[column("sku", "STRING"), column("n", "INTEGER")]),
]


class Beam:
    """Gives pipelines to sluice.Runner."""

    def __init__(self, process, address):
        self.process = process
        self.address = address

    def submit(self, table, columns, **options):
        options |= {
            "project": table.partition(".")[0],
            "pubsubRootUrl": f"http://{self.address}",
            "bigQueryEndpoint": f"http://{self.address}",
            "credentialFactoryClass": NO_CREDENTIALS,
            "table": table,
            "schema": json.dumps({"fields": columns}),
            "targetParallelism": 2,
        }
        line = "\t".join(f"--{name}={value}" for name, value in options.items())
        print(line, file=self.process.stdin, flush=True)

    def run(self, table, columns, **options):
        self.submit(table, columns, **options)
        assert self.process.stdout.readline() == "DONE\n"

    def wait_for(self, condition):
        """Fails if the pipeline ends first."""
        while not condition():
            ended, _, _ = select.select([self.process.stdout], [], [], 0.25)
            assert not ended, self.process.stdout.readline()

    def cancel(self):
        print(file=self.process.stdin, flush=True)
        assert self.process.stdout.readline() == "CANCELLED\n"


@pytest.fixture(scope="module")
def storage():
    with emulator(EMULATOR) as url:
        EmulatedBucket(url).create()
        yield url


@pytest.fixture(scope="module")
def storage_flags(storage):
    return ["--storage-endpoint", storage]


@pytest.fixture(scope="module")
def beam(server, java_options):
    class_path = f"{BUILT / 'classes'}:{(BUILT / 'classpath').read_text()}"
    options = [
        "--add-opens=java.base/java.nio=ALL-UNNAMED",  # For Arrow.
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    ]
    command = ["java", *java_options, *options, "-cp", class_path, "sluice.Runner"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as jvm:
        yield Beam(jvm, server.address)
        jvm.kill()


@pytest.fixture
def target(bq):
    """A table that the pipeline has to create."""
    return f"{bq.project}.{bq.dataset}.target"


def rows_of(bq, table):
    if not any(listed.table_id == "target" for listed in bq.rest.list_tables(bq.dataset)):
        return []
    return sorted((dict(row) for row in bq.rest.list_rows(table)), key=lambda row: row["id"])


def order(number):
    return {
        "id": number,
        "code": f"c{number}",
        "price": f"{number}.25",
        "placed": "2025-06-01T12:00:00.000123Z",
        "due": "2025-06-03",
        "place": "POINT(1 2)",
        "lines": [{"sku": "tea", "n": n} for n in range(number % 3)],
    }


def stored_order(number):
    return order(number) | {
        "price": Decimal(f"{number}.25"),
        "placed": datetime(2025, 6, 1, 12, 0, 0, 123, UTC),
        "due": date(2025, 6, 3),
    }


@pytest.mark.parametrize(
    ("method", "call"),
    [
        ("STORAGE_WRITE_API", "FlushRows"),
        ("STORAGE_API_AT_LEAST_ONCE", "AppendRows"),
        ("STREAMING_INSERTS", "insertAll"),
    ],
)
def test_messages_become_rows_and_bad_ones_go_aside(beam, server, pubsub, bq, target, method, call):
    topic, subscription = pubsub.pair(ack_deadline_seconds=600)
    failed_topic, failed_subscription = pubsub.pair()
    # Beam itself catches the first; only the server can tell what is wrong with the others.
    faults = {100: {"price": "cheap"}, 101: {"code": "too long"}, 102: {"place": "POINT(1"}}
    bad = [order(number) | fault for number, fault in faults.items()]
    failed = []
    calls = server.log.count(call)

    def publish(rows):
        pubsub.publish(topic, *map(json.dumps, rows))

    def all_failed():
        failed.extend(map(json.loads, texts(pubsub.drain(failed_subscription))))
        return len(failed) >= len(bad)

    options = {"subscription": subscription, "failedTopic": failed_topic, "method": method}
    if method == "STORAGE_WRITE_API":
        options |= {"storageWriteApiTriggeringFrequencySec": 1, "numStorageWriteApiStreams": 2}
    publish([*map(order, range(25)), *bad, *map(order, range(25, 50))])
    beam.submit(target, ORDER, **options)
    beam.wait_for(all_failed)
    publish(map(order, range(50, 100)))
    beam.wait_for(lambda: len(rows_of(bq, target)) >= 100)
    beam.cancel()

    assert rows_of(bq, target) == [stored_order(number) for number in range(100)]
    errors = {int(failure["row"]["id"]): failure["error"] for failure in failed}
    assert len(failed) == len(errors) == len(faults)
    for number, [name] in faults.items():
        assert name in errors[number]
    assert server.log.count(call) > calls


def test_upserts_keep_the_latest_version(beam, pubsub, bq, target):
    topic, subscription = pubsub.pair(ack_deadline_seconds=600)
    changes = [(1, 2), (1, 1), (2, 1), (2, 3), (2, 2), (3, 1)]
    pubsub.publish(topic, *(json.dumps({"id": key, "version": v}) for key, v in changes))
    latest = [{"id": 1, "version": 2}, {"id": 2, "version": 3}, {"id": 3, "version": 1}]
    beam.submit(
        target,
        [column("id", "INTEGER"), column("version", "INTEGER")],
        subscription=subscription,
        method="STORAGE_API_AT_LEAST_ONCE",
        primaryKey="id",
    )
    beam.wait_for(lambda: rows_of(bq, target) == latest)
    beam.cancel()


@pytest.fixture
def source(bq):
    table = bq.table_id(bq.table(ORDER))
    assert bq.rest.insert_rows_json(table, [order(number) for number in range(40)]) == []
    return table


def test_a_table_is_read_directly_and_copied(beam, bq, source, target):
    beam.run(target, ORDER, sourceTable=source)
    assert rows_of(bq, target) == [stored_order(number) for number in range(40)]


@pytest.mark.parametrize("data_format", ["AVRO", "ARROW"])
def test_only_some_rows_and_columns_are_read(beam, bq, source, target, data_format):
    beam.run(
        target,
        ORDER[:2],
        sourceTable=source,
        format=data_format,
        selectedFields="id,code",
        rowRestriction="id BETWEEN 7 AND 8",
    )
    assert rows_of(bq, target) == [{"id": 7, "code": "c7"}, {"id": 8, "code": "c8"}]


def test_a_query_is_read_and_its_temporary_dataset_removed(beam, bq, source, target):
    query = f"SELECT MOD(id, 2) AS id, SUM(price) AS price FROM `{source}` GROUP BY 1"
    beam.run(target, [ORDER[0], ORDER[2]], sourceQuery=query)
    assert rows_of(bq, target) == [{"id": 0, "price": 385}, {"id": 1, "price": 405}]
    assert [dataset.dataset_id for dataset in bq.rest.list_datasets()] == [bq.dataset]


def test_a_table_is_exported_and_loaded_through_a_bucket(beam, storage, bq, source, target):
    bq.sql(f"CREATE TABLE `{target}` AS SELECT -1 AS id")
    beam.run(
        target,
        ORDER,
        sourceTable=source,
        readMethod="EXPORT",
        method="FILE_LOADS",
        disposition="WRITE_TRUNCATE",
        gcsEndpoint=f"{storage}/storage/v1/",
        tempLocation="gs://files/temporary",
    )
    assert rows_of(bq, target) == [stored_order(number) for number in range(40)]
