"""The streaming buffer, its extraction, partitions and clustering."""

import random
from datetime import timedelta

import pytest
from google.api_core.exceptions import InvalidArgument
from google.rpc import code_pb2

from harness.bigquery import COLUMNS, RowType, column, numbered

DAILY = {"type": "DAY"}
DAY = timedelta(days=1)


@pytest.fixture
def noon(server):
    """Moves the clock to the middle of a day, so that no test straddles midnight."""
    now = server.now()
    target = (now + DAY).replace(hour=12, minute=0, second=0, microsecond=0)
    server.advance((target - now).total_seconds())
    return target


def test_rows_wait_in_the_buffer_and_then_move_to_their_partition(server, bq, noon):
    table = bq.table(timePartitioning=DAILY)
    bq.write(f"{table}/_default", numbered(1, 2, 3))
    server.advance(1)
    server.restart()
    buffered = bq.get(table)
    assert (buffered.num_rows, buffered.streaming_buffer.estimated_rows) == (0, 3)
    assert buffered.streaming_buffer.estimated_bytes > 0
    assert buffered.streaming_buffer.oldest_entry_time == noon
    assert (bq.ids(f"{table}$__UNPARTITIONED__"), bq.ids(f"{table}${noon:%Y%m%d}")) == (
        [1, 2, 3],
        [],
    )

    server.advance(29)
    extracted = bq.get(table)
    assert (extracted.num_rows, extracted.streaming_buffer) == (3, None)
    assert extracted.num_bytes > 0
    assert (bq.ids(f"{table}$__UNPARTITIONED__"), bq.ids(f"{table}${noon:%Y%m%d}")) == (
        [],
        [1, 2, 3],
    )


@pytest.mark.flags("--buffer-time", "600s")
def test_the_buffer_time_is_a_flag(server, bq):
    table = bq.table()
    bq.write(f"{table}/_default", numbered(1))
    server.advance(599)
    assert bq.get(table).num_rows == 0
    server.advance(1)
    assert bq.get(table).num_rows == 1


def test_each_day_of_ingestion_is_a_partition(server, bq, noon):
    table = bq.table(timePartitioning=DAILY)
    for day in range(3):
        bq.write(f"{table}/_default", numbered(day))
        server.advance(DAY.total_seconds())
    assert [bq.ids(f"{table}${noon + day * DAY:%Y%m%d}") for day in range(4)] == [[0], [1], [2], []]


def test_a_clustered_table_still_reads_in_arrival_order(server, bq):
    table = bq.table(timePartitioning=DAILY, clustering={"fields": ["name", "id"]})
    rows = [{"id": i, "name": "abc"[i % 3]} for i in random.Random(1).sample(range(100), 100)]
    bq.write(f"{table}/_default", rows[:50])
    bq.write(f"{table}/_default", rows[50:])
    server.advance(30)
    server.restart()
    assert bq.rows(table) == rows
    assert bq.read(table) == rows


def test_paging_is_undisturbed_by_extraction_and_a_crash(server, bq):
    table = bq.table(clustering={"fields": ["id"]})
    ids = list(range(30, 0, -1))
    bq.write(f"{table}/_default", numbered(*ids))
    listed = []
    for page in bq.rest.list_rows(bq.get(table), page_size=8).pages:
        listed += [row.id for row in page]
        server.advance(20)
        server.restart()
    assert listed == ids


def test_a_decorator_sends_rows_straight_to_a_partition(bq, noon):
    table = bq.table(timePartitioning=DAILY)
    for days in [-31, 16]:
        partition = f"{table}${noon + days * DAY:%Y%m%d}"
        bq.write(f"{partition}/_default", numbered(days))
        assert bq.ids(partition) == [days]
    assert bq.ids(f"{table}$__UNPARTITIONED__") == []
    for decorator in [f"{noon - 33 * DAY:%Y%m%d}", f"{noon + 18 * DAY:%Y%m%d}", "soon"]:
        with pytest.raises(InvalidArgument):
            bq.write(f"{table}${decorator}/_default", numbered(0))


@pytest.mark.parametrize(
    ("unit", "pattern"),
    [("HOUR", "%Y%m%d%H"), ("DAY", "%Y%m%d"), ("MONTH", "%Y%m"), ("YEAR", "%Y")],
)
def test_a_time_column_picks_the_partition(server, bq, noon, unit, pattern):
    table = bq.table(
        [*COLUMNS, column("at", "TIMESTAMP")], timePartitioning={"type": unit, "field": "at"}
    )
    times = [noon, noon - 400 * DAY] if unit != "HOUR" else [noon, noon - timedelta(seconds=1)]
    rows = [{"id": i, "at": int(at.timestamp()) * 10**6} for i, at in enumerate(times)]
    bq.write(f"{table}/_default", [*rows, {"id": 2}], RowType(id="int64", at="int64"))
    server.advance(30)
    partitions = [at.strftime(pattern) for at in times] + ["__NULL__"]
    assert [bq.ids(f"{table}${partition}") for partition in partitions] == [[0], [1], [2]]


def test_streamed_dates_must_be_near_the_present(bq, noon):
    table = bq.table([column("day", "DATE")], timePartitioning=DAILY | {"field": "day"})
    rows = [{"day": f"{noon + days * DAY:%F}"} for days in [-3700, -3600, 360, 370]]
    response = bq.append(f"{table}/_default", rows, RowType(day="string"))
    assert response.error.code == code_pb2.INVALID_ARGUMENT
    assert [error.index for error in response.row_errors] == [0, 3]


def test_an_integer_range_picks_the_partition(server, bq):
    bounds = {"start": "0", "end": "20", "interval": "10"}
    table = bq.table(rangePartitioning={"field": "id", "range": bounds})
    bq.write(f"{table}/_default", numbered(-1, 0, 9, 10, 20))
    server.advance(30)
    partitions = ["0", "10", "__UNPARTITIONED__"]
    assert [bq.ids(f"{table}${p}") for p in partitions] == [[0, 9], [10], [-1, 20]]


def test_old_partitions_expire(server, bq, noon):
    table = bq.table(timePartitioning=DAILY | {"expirationMs": str(2 * 86_400_000)})
    for day in range(3):
        bq.write(f"{table}/_default", numbered(day))
        server.advance(DAY.total_seconds())
    assert bq.ids(table) == [1, 2]
    assert bq.get(table).num_rows == 2


def test_a_listing_of_a_partition_keeps_its_rows_through_an_extraction(server, bq, noon):
    table = bq.table(timePartitioning=DAILY)
    schema = bq.get(table).schema
    for partition, written, listed in [
        ("__UNPARTITIONED__", range(6), range(6)),
        (f"{noon:%Y%m%d}", range(6, 9), range(6)),
    ]:
        bq.write(f"{table}/_default", numbered(*written))
        name = f"{bq.table_id(table)}${partition}"
        rows = iter(bq.rest.list_rows(name, selected_fields=schema, page_size=3))
        first = next(rows)
        server.advance(30)
        # Other listings push out the scan that the server keeps between pages.
        for size in range(1, 6):
            next(
                iter(bq.rest.list_rows(bq.table_id(table), selected_fields=schema, page_size=size))
            )
        assert [row["id"] for row in [first, *rows]] == list(listed)


def test_a_read_session_needs_a_filter_where_the_table_requires_one(bq):
    table = bq.table(timePartitioning=DAILY, requirePartitionFilter=True)
    bq.write(f"{table}/_default", numbered(1))
    with pytest.raises(InvalidArgument, match="partition elimination"):
        bq.session(table)
    assert len(bq.read(table, row_restriction="_PARTITIONTIME IS NULL")) == 1
