"""Files of many runs, which are read in pieces or by columns, load as they would row by row."""

import gzip
import json
from datetime import date, timedelta

import pyarrow as pa
import pytest

from harness.bigquery import column
from harness.loads import parquet

# Unused columns count towards a run, so with these it has about a thousand rows.
PADDING = [column(f"unused{i}", "INTEGER") for i in range(500)]
SCHEMA = [column("id", "INTEGER"), column("name", "STRING"), *PADDING]
CSV = {"schema": SCHEMA, "allowJaggedRows": True}
JSON = {"schema": SCHEMA, "sourceFormat": "NEWLINE_DELIMITED_JSON"}
PARQUET = {"sourceFormat": "PARQUET"}
COUNT = 12_000


def loaded(loads, data, columns=2, **settings):
    job = loads.start(data, writeDisposition="WRITE_TRUNCATE", **settings).result()
    table = loads.bq.get(loads.path())
    listed = loads.bq.rest.list_rows(table, selected_fields=table.schema[:columns])
    rows = [tuple(row.values()) for row in listed]
    assert job.output_rows == len(rows)
    return rows, [error["message"] for error in job.errors or []]


def csv_lines(rows):
    return [f'{number},"{name}"\r\n' for number, name in rows]


def json_lines(rows):
    return [json.dumps({"id": number, "name": name}) + "\n" for number, name in rows]


def test_rows_keep_their_order_whatever_their_lengths(loads):
    # The later rows are shorter, so that a piece has more of them than a run may.
    rows = [(i, "é" * (40 if i < COUNT // 2 else 1)) for i in range(COUNT)]
    text = "".join(csv_lines(rows)).rstrip()
    assert loaded(loads, text.encode(), **CSV) == (rows, [])
    assert loaded(loads, text.encode("utf-16-le"), encoding="UTF-16LE", **CSV) == (rows, [])
    assert loaded(loads, gzip.compress("".join(json_lines(rows)).encode()), **JSON) == (rows, [])


def test_a_quoted_value_may_span_pieces_and_look_like_records(loads):
    rows = [(i, "a\n-1,b\n-2,c\n" if i > 3000 else "abcdefghijkl") for i in range(COUNT)]
    data = "".join(csv_lines(rows)).encode()
    assert loaded(loads, data, allowQuotedNewlines=True, **CSV) == (rows, [])


@pytest.mark.parametrize(("spell", "settings"), [(csv_lines, CSV), (json_lines, JSON)])
def test_bad_records_keep_their_places(loads, spell, settings):
    bad = [5000, 5001, 11_000]
    rows = [("x" if i in bad else i, f"n{i}") for i in range(COUNT)]
    lines = ["\n", *spell(rows)]
    data = "".join(lines).encode()
    places = [
        f"line_number: {i + 2} byte_offset_to_start_of_line: {sum(map(len, lines[: i + 1]))} "
        for i in bad
    ]
    good, errors = loaded(loads, data, maxBadRecords=3, **settings)
    assert good == [row for row in rows if row[0] != "x"]
    assert all(place in error for place, error in zip(places, errors, strict=True))
    failure = loads.failure(data, "other", maxBadRecords=2, **settings)
    assert "Rows: 11001; errors: 3" in failure
    assert places[2] in failure
    assert 'column_name: "id"' in failure


def test_every_piece_has_its_files_header_and_partition_keys(bq, loads):
    for part, header in [(1, "id,name\n"), (2, "name,id\n")]:
        cells = [f"{i},n\n" if part == 1 else f"n,{i}\n" for i in range(4000)]
        loads.put(f"t/part={part}/f.csv", "".join([header, *cells]).encode())
    loads.start(
        "gs://files/t/*",
        schema=SCHEMA,
        skipLeadingRows=1,
        sourceColumnMatch="NAME",
        hivePartitioningOptions={"mode": "AUTO", "sourceUriPrefix": "gs://files/t"},
    ).result()
    sql = f"SELECT part, COUNT(name), SUM(id) FROM {bq.dataset}.t GROUP BY 1 ORDER BY 1"
    found = [tuple(row.values()) for row in bq.rest.query(sql).result()]
    assert found == [(part, 4000, sum(range(4000))) for part in (1, 2)]


@pytest.mark.parametrize("partitioned", [False, True])
def test_parquet_columns_keep_their_nulls_in_any_slice(loads, partitioned):
    def values(period, value):
        return [None if i % period == 0 else value(i) for i in range(COUNT)]

    table = pa.table(
        {
            "id": range(COUNT),
            "name": values(3, lambda i: "é" * (i % 4)),
            "day": values(5, lambda i: date(2025, 1, 1) + timedelta(i % 7)),
            "paid": values(7, lambda i: i % 3 == 0),
            "small": pa.array(values(11, lambda i: i % 100), pa.int8()),
            "place": values(13, lambda i: {"tags": ["t"] * (i % 3), "floor": i % 4 or None}),
        }
    )
    settings = PARQUET | {"parquetOptions": {"enableListInference": True}}
    if partitioned:
        settings |= {"timePartitioning": {"field": "day"}, "clustering": {"fields": ["name"]}}
    rows, _ = loaded(loads, parquet(table, row_group_size=5003), 6, **settings)
    assert sorted(rows) == [tuple(row.values()) for row in table.to_pylist()]


def test_a_bad_parquet_value_is_placed_by_row_and_column(loads):
    def with_one(good, bad, kind):
        return pa.array([good] * 9000 + bad + [good] * 10, kind)

    # The halves of a character are valid side by side.
    halves = with_one(b"a", [b"\xc3", b"\xa9"], pa.binary())
    for values, field, cause in [
        (halves, column("v", "STRING"), "not valid UTF-8"),
        (with_one(0, [3_000_000], pa.date32()), column("v", "DATE"), "out of range"),
        (with_one(0, [2**62], pa.timestamp("us")), column("v", "TIMESTAMP"), "out of range"),
        (with_one(1, [None], pa.int64()), column("v", "INTEGER") | {"mode": "REQUIRED"}, "Missing"),
        (with_one("a", ["ab"], pa.string()), column("v", "STRING") | {"maxLength": "1"}, "length"),
    ]:
        failure = loads.failure(parquet(pa.table({"v": values})), schema=[field], **PARQUET)
        assert cause in failure
        assert 'row_number: 9001 column_name: "v"' in failure
