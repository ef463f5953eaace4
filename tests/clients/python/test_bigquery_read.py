"""The Storage Read API."""

from datetime import UTC, date, datetime

import pytest
from google.api_core.exceptions import ClientError, InvalidArgument

import connect
from harness.bigquery import COLUMNS, RowType, column, numbered


def ids(rows):
    return [row["id"] for row in rows]


@pytest.fixture
def table(server, bq):
    """A thousand rows, some extracted and some still in the buffer."""
    table = bq.table()
    for start in range(0, 1000, 250):
        server.advance(30)
        bq.write(f"{table}/_default", numbered(*range(start, start + 250)))
    return table


@pytest.mark.parametrize("data_format", ["ARROW", "AVRO"])
def test_the_streams_of_a_session_hold_each_row_once(bq, table, data_format):
    session = bq.session(table, data_format, max_streams=3)
    assert 1 <= len(session.streams) <= 3
    assert session.estimated_row_count == 1000
    rows = [row for stream in session.streams for row in bq.read_stream(stream.name)]
    assert sorted(ids(rows)) == list(range(1000))


@pytest.mark.parametrize("data_format", ["ARROW", "AVRO"])
def test_an_empty_table_has_a_schema_and_no_streams(bq, data_format):
    session = bq.session(bq.table(), data_format)
    assert session.streams == []
    assert session.arrow_schema.serialized_schema or session.avro_schema.schema


def test_a_session_is_a_snapshot_with_stable_offsets(server, bq, table):
    [stream] = bq.session(table).streams
    before = bq.read_stream(stream.name)
    bq.write(f"{table}/_default", numbered(-1))
    server.advance(3600)
    assert bq.read_stream(stream.name) == before
    assert bq.read_stream(stream.name, offset=777) == before[777:]


def test_a_session_expires_after_six_hours(server, bq, table):
    [stream] = bq.session(table).streams
    server.advance(6 * 3600 + 1)
    with pytest.raises(ClientError):
        bq.read_stream(stream.name)


def test_a_split_divides_a_stream_in_order(bq, table):
    [stream] = bq.session(table).streams
    split = bq.reader.split_read_stream({"name": stream.name, "fraction": 0.5})
    first, second = (bq.read_stream(s.name) for s in [split.primary_stream, split.remainder_stream])
    assert first
    assert second
    assert first + second == bq.read_stream(stream.name)


@pytest.mark.parametrize("data_format", ["ARROW", "AVRO"])
def test_selected_fields_come_in_table_order(bq, data_format):
    place = column("place", "RECORD", fields=[column("city", "STRING"), column("zip", "STRING")])
    table = bq.table([*COLUMNS, place])
    row_type = RowType(id="int64", place={"city": "string", "zip": "string"})
    bq.write(f"{table}/_default", [{"id": 1, "place": {"city": "a", "zip": "b"}}], row_type)
    [row] = bq.read(table, data_format, selected_fields=["place.zip", "id"])
    assert list(row.items()) == [("id", 1), ("place", {"zip": "b"})]
    with pytest.raises(InvalidArgument, match="colour"):
        bq.read(table, data_format, selected_fields=["colour"])


def test_rows_that_are_not_visible_are_not_read(bq):
    table = bq.table()
    bq.write(bq.stream(table, "PENDING"), numbered(9))
    buffered = bq.stream(table, "BUFFERED")
    bq.write(buffered, numbered(0, 1))
    bq.flush(buffered, 0)
    assert ids(bq.read(table)) == [0]


def test_to_arrow_downloads_through_a_read_client(server, bq, table):
    _, reader = connect.bigquery_storage(server.address)
    rows = connect.bigquery_rest(server.address, bq.project).list_rows(bq.table_id(table))
    assert sorted(rows.to_arrow(bqstorage_client=reader)["id"].to_pylist()) == list(range(1000))


@pytest.mark.parametrize("data_format", ["ARROW", "AVRO"])
def test_pseudocolumns_can_be_selected(server, bq, data_format):
    table = bq.table(timePartitioning={"type": "DAY"})
    bq.sql(f"INSERT `{bq.table_id(table)}` (_PARTITIONTIME, id) VALUES ('2025-06-01', 1)")
    bq.write(f"{table}/_default", numbered(2))
    assert list(bq.read(table, data_format)[0]) == ["id", "name"]

    fields = ["_PARTITIONDATE", "id", "_partitiontime"]
    [stream] = bq.session(table, data_format, selected_fields=fields).streams
    server.restart()
    assert bq.read_stream(stream.name) == [
        {
            "id": 1,
            "_PARTITIONTIME": datetime(2025, 6, 1, tzinfo=UTC),
            "_PARTITIONDATE": date(2025, 6, 1),
        },
        {"id": 2, "_PARTITIONTIME": None, "_PARTITIONDATE": None},
    ]
    alone = bq.read(table, data_format, selected_fields=fields[:1], row_restriction="id = 1")
    assert alone == [{"_PARTITIONDATE": date(2025, 6, 1)}]


@pytest.mark.parametrize(
    ("resource", "name"),
    [({}, "_PARTITIONTIME"), ({"timePartitioning": {"type": "HOUR"}}, "_PARTITIONDATE")],
)
def test_a_pseudocolumn_that_the_table_lacks_is_refused(bq, resource, name):
    with pytest.raises(InvalidArgument, match=f"field {name} does not exist"):
        bq.session(bq.table(**resource), selected_fields=[name])


def test_a_restriction_applies_to_an_earlier_state(server, bq):
    table = bq.table()
    bq.write(f"{table}/_default", numbered(1, 2))
    server.advance(1)
    then = server.now()
    server.advance(1)
    bq.write(f"{table}/_default", numbered(3))
    session = {
        "table": table,
        "data_format": "ARROW",
        "table_modifiers": {"snapshot_time": then},
        "read_options": {"row_restriction": "id > 1"},
    }
    created = bq.reader.create_read_session(parent=f"projects/{bq.project}", read_session=session)
    assert ids(bq.read_stream(created.streams[0].name)) == [2]


def test_a_restriction_reads_only_the_columns_that_it_needs(bq):
    """SQL refuses the last column, so it would fail if it read that."""
    place = column("place", "RECORD", fields=[column("city", "STRING"), column("zip", "STRING")])
    table = bq.table([*COLUMNS, place, column("exact", "TIMESTAMP", timestampPrecision="12")])
    row_type = RowType(id="int64", place={"city": "string", "zip": "string"})
    rows = [{"id": i, "place": {"city": "a", "zip": str(i)}} for i in (1, 2)]
    bq.write(f"{table}/_default", rows, row_type)
    read = bq.read(table, selected_fields=["place.zip"], row_restriction="id = 2")
    assert read == [{"place": {"zip": "2"}}]
