import pytest
from google.api_core.exceptions import BadRequest, NotFound

from harness.bigquery import numbered

MIXED = [{"id": 1}, {"id": "one"}, {"id": 3, "colour": "red"}, {"id": "4"}]


def insert(bq, table, rows, **options):
    """Returns the reason for each refused row, by index."""
    errors = bq.rest.insert_rows_json(bq.table_id(table), rows, **options)
    return {error["index"]: error["errors"][0]["reason"] for error in errors}


@pytest.mark.parametrize(
    ("options", "reasons", "stored"),
    [
        ({}, {0: "stopped", 1: "invalid", 2: "invalid", 3: "stopped"}, []),
        ({"skip_invalid_rows": True}, {1: "invalid", 2: "invalid"}, [1, 4]),
        ({"skip_invalid_rows": True, "ignore_unknown_values": True}, {1: "invalid"}, [1, 3, 4]),
    ],
    ids=["strict", "skip", "skip and ignore"],
)
def test_bad_rows_are_reported_by_index(bq, options, reasons, stored):
    table = bq.table()
    assert insert(bq, table, MIXED, **options) == reasons
    assert bq.ids(table) == stored


def test_a_row_with_two_values_for_a_column_is_refused(bq):
    table = bq.table()
    rows = [{"id": 1, "ID": 2}, {"id": 3}]
    assert insert(bq, table, rows, skip_invalid_rows=True) == {0: "invalid"}
    assert bq.ids(table) == [3]


def test_an_insert_id_is_remembered_for_a_minute(server, bq):
    table, other = bq.table(), bq.table()
    insert(bq, table, numbered(1, 2), row_ids=["a", "a"])
    insert(bq, other, numbered(3), row_ids=["a"])
    server.advance(1)
    server.restart()
    insert(bq, table, numbered(4, 5, 6), row_ids=["a", None, None])
    server.advance(61)
    insert(bq, table, numbered(7), row_ids=["a"])
    assert (bq.ids(table), bq.ids(other)) == ([1, 5, 6, 7], [3])


def test_a_refused_row_does_not_use_up_its_insert_id(bq):
    table = bq.table()
    insert(bq, table, MIXED[:2], row_ids=["a", "b"])
    insert(bq, table, numbered(1, 2), row_ids=["a", "b"])
    assert bq.ids(table) == [1, 2]


def test_a_template_suffix_creates_a_table(bq):
    table = bq.table()
    for i in range(2):
        insert(bq, table, numbered(i), template_suffix="_eu")
    assert (bq.ids(table), bq.ids(f"{table}_eu")) == ([], [0, 1])
    assert bq.get(f"{table}_eu").schema == bq.get(table).schema


def test_inserted_and_appended_rows_share_the_buffer(bq):
    table = bq.table()
    insert(bq, table, numbered(1))
    bq.write(f"{table}/_default", numbered(2))
    assert (bq.ids(table), bq.get(table).streaming_buffer.estimated_rows) == ([1, 2], 2)


def test_whole_requests_are_refused(bq):
    table = bq.table()
    with pytest.raises(NotFound):
        insert(bq, f"{table}_gone", numbered(1))
    with pytest.raises(BadRequest):
        insert(bq, table, [{}] * 50_001, row_ids=[None] * 50_001)
    assert bq.ids(table) == []
