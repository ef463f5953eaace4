"""Calls and jobs that meet a table while another creates, replaces or restores it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from google.api_core.exceptions import Conflict
from google.cloud import bigquery

ROUNDS = 30


def beside(change, *readers):
    """Makes the change again and again, and meanwhile runs each reader without a pause."""
    done = threading.Event()

    def repeat(reader):
        while not done.is_set():
            reader()

    with ThreadPoolExecutor(len(readers)) as threads:
        reading = [threads.submit(repeat, reader) for reader in readers]
        try:
            for _ in range(ROUNDS):
                change()
        finally:
            done.set()
    for reader in reading:
        reader.result()


def together(count, job):
    start = threading.Barrier(count)

    def run(number):
        start.wait()
        job(number)

    with ThreadPoolExecutor(count) as threads:
        list(threads.map(run, range(count)))


def readers_of(server, table):
    def get():
        assert server.call("GET", f"/bigquery/v2/{table}")["numRows"] == "1"

    def list_rows():
        assert server.call("GET", f"/bigquery/v2/{table}/data")["totalRows"] == "1"

    return get, list_rows


def test_a_restore_never_shows_a_table_as_missing(server, bq, mine):
    *_, table = (bq.table() for _ in range(20))
    bq.sql(f"INSERT `{bq.table_id(table)}` (id) VALUES (1)")
    mine.save()
    beside(mine.restore, *readers_of(server, table))


def test_a_replaced_table_is_never_missing(server, bq):
    table = f"projects/{bq.project}/datasets/{bq.dataset}/tables/t"

    def replace():
        bq.sql("CREATE OR REPLACE TABLE t AS SELECT 1 AS id")

    def update():
        bq.sql("UPDATE t SET id = 2 WHERE TRUE")

    replace()
    beside(replace, update, *readers_of(server, table))


# Slow enough that all the jobs have looked for the table before the first has made it.
ONE_ROW = "SELECT COUNT(*) AS n FROM UNNEST(GENERATE_ARRAY(1, 30000)) AS n WHERE MOD(n, 7) = 0"


def test_jobs_that_race_to_create_a_table_all_succeed(bq):
    target = f"{bq.project}.{bq.dataset}.appended"
    together(4, lambda _: bq.sql(f"CREATE TABLE IF NOT EXISTS once AS {ONE_ROW}"))
    together(4, lambda _: bq.sql(ONE_ROW, destination=target, write_disposition="WRITE_APPEND"))
    together(4, lambda number: bq.sql(f"ALTER TABLE once ADD COLUMN c{number} INT64"))
    assert bq.sql("SELECT * FROM once") == [(4285, None, None, None, None)]
    assert bq.sql("SELECT COUNT(*) FROM appended") == [(4,)]


def test_a_name_that_is_really_taken_is_refused(bq):
    bq.sql("CREATE TABLE t (id INT64); CREATE TABLE u (id INT64); CREATE SCHEMA Mixed")
    assert bq.failure("CREATE TABLE t (id INT64)")["reason"] == "duplicate"
    clash = "CREATE SCHEMA IF NOT EXISTS mixed OPTIONS (is_case_insensitive = TRUE)"
    assert bq.failure(clash)["reason"] == "duplicate"
    clone = bigquery.CopyJobConfig(operation_type="CLONE")
    with pytest.raises(Conflict):
        bq.rest.copy_table(f"{bq.dataset}.t", f"{bq.dataset}.u", job_config=clone).result()
