"""The AppendRows connection: pipelining, multiplexing, errors and schema changes."""

import pytest
from google.api_core.exceptions import InvalidArgument
from google.cloud.bigquery_storage_v1 import types
from google.rpc import code_pb2
from grpc_status import rpc_status

from harness.bigquery import COLUMNS, ROW, RowType, column, numbered, storage_error

Interpretation = types.AppendRowsRequest.MissingValueInterpretation


def refusal(call):
    """The code and message of a refusal, which may come in the stream or end it."""
    try:
        error = call().error
    except InvalidArgument as raised:
        return code_pb2.INVALID_ARGUMENT, raised.message
    return error.code, error.message


def test_pipelined_requests_are_answered_in_order_before_the_call_ends(bq):
    table = bq.table()
    stream, connection = bq.stream(table, "COMMITTED"), bq.connect()
    for i in range(300):
        connection.submit(stream, numbered(i), offset=i)
    connection.half_close()
    responses = list(iter(connection.receive, None))
    assert [(r.write_stream, r.append_result.offset) for r in responses] == [
        (stream, i) for i in range(300)
    ]
    assert bq.ids(table) == list(range(300))


def test_many_connections_share_the_default_stream(bq):
    table = bq.table()
    connections = [bq.connect() for _ in range(5)]
    for i in range(100):
        connections[i % 5].submit(f"{table}/_default", numbered(i))
    assert all("append_result" in connections[i % 5].receive() for i in range(100))
    assert sorted(bq.ids(table)) == list(range(100))


def test_one_connection_serves_several_default_streams(bq):
    numbers, words = bq.table(), bq.table([column("word", "STRING")])
    word = RowType(word="string")
    connection = bq.connect()
    for table, rows, row_type in [
        (numbers, numbered(1), ROW),
        (words, [{"word": "a"}], word),
        (words, [{"word": "b"}], word),
        (numbers, numbered(2), ROW),
        (numbers, numbered(3), RowType(name="string", id="int32")),
    ]:
        response = connection.append(f"{table}/_default", rows, row_type)
        assert response.write_stream == f"{table}/_default"
    assert bq.ids(numbers) == [1, 2, 3]
    assert bq.rows(words) == [{"word": "a"}, {"word": "b"}]


def test_a_created_stream_cannot_share_its_connection(bq):
    table = bq.table()
    connection = bq.connect()
    connection.append(bq.stream(table, "COMMITTED"), numbered(1))
    code, _ = refusal(lambda: connection.append(bq.stream(table, "COMMITTED"), numbered(2)))
    assert (code, bq.ids(table)) == (code_pb2.INVALID_ARGUMENT, [1])


def test_bad_rows_are_listed_and_no_row_of_their_request_is_stored(bq):
    table = bq.table([column("id", "INTEGER", "REQUIRED"), column("name", "STRING", maxLength="3")])
    stream, connection = bq.stream(table, "COMMITTED"), bq.connect()
    rows = [{"id": 1, "name": "äöü"}, {"name": "a"}, {"id": 2}, {"id": 3, "name": "long"}, b"\xff"]
    response = connection.append(stream, rows, offset=0)
    assert (response.error.code, len(response.error.details)) == (code_pb2.INVALID_ARGUMENT, 0)
    assert [(e.index, e.code.name) for e in response.row_errors] == [
        (index, "FIELDS_ERROR") for index in [1, 3, 4]
    ]
    assert "STRING(3) has maximum length 3" in response.row_errors[1].message
    connection.append(stream, numbered(9), offset=0)
    assert bq.ids(table) == [9]


def test_an_extra_field_ends_the_call_even_if_no_row_sets_it(bq):
    stream = f"{bq.table()}/_default"
    with pytest.raises(
        InvalidArgument, match=r"more fields than BigQuery schema.*'extra'"
    ) as caught:
        bq.append(stream, numbered(1), RowType(id="int64", extra="string"))
    status = rpc_status.from_call(caught.value.response)
    assert storage_error(status).code.name == "SCHEMA_MISMATCH_EXTRA_FIELDS"


@pytest.mark.parametrize(
    "fields",
    [
        {"id": "string"},
        {"id": "uint64"},
        {"id": ["int64"]},
        {"id": {"a": "int64"}},
        {"name": "string"},
    ],
    ids=str,
)
def test_a_descriptor_that_does_not_fit_ends_the_call(bq, fields):
    table = bq.table([column("id", "INTEGER", "REQUIRED"), column("name", "STRING")])
    with pytest.raises(InvalidArgument, match="id"):
        bq.append(f"{table}/_default", [{}], RowType(**fields))


def test_incomplete_requests_are_refused(bq, subtests):
    table = bq.table()
    stream, rows = f"{table}/_default", ROW.encode(numbered(1))
    whole = {"write_stream": stream, "proto_rows": {"writer_schema": ROW.schema, "rows": rows}}
    for why, change in {
        "no stream": {"write_stream": ""},
        "no schema": {"proto_rows": {"rows": rows}},
        "no rows": {"proto_rows": {"writer_schema": ROW.schema}},
        "offset on the default stream": {"offset": 0},
    }.items():
        with subtests.test(why):
            connection = bq.connect()
            connection.send(types.AppendRowsRequest(whole | change))
            assert refusal(connection.receive)[0] == code_pb2.INVALID_ARGUMENT
    assert bq.ids(table) == []


def test_a_request_may_hold_up_to_twenty_megabytes(bq):
    table = bq.table()
    stream, connection = bq.stream(table, "COMMITTED"), bq.connect()
    row = {"name": "x" * 1_000_000}
    error = connection.append(stream, [row] * 22).error
    assert (error.code, "too large" in error.message) == (code_pb2.INVALID_ARGUMENT, True)
    assert "append_result" in connection.append(stream, [row] * 15)
    assert bq.finalize(stream) == 15


def test_fields_bind_by_name_whatever_their_case_or_order(bq):
    table = bq.table()
    row_type = RowType(NAME="string", Id="int64")
    bq.write(f"{table}/_default", [{"NAME": "", "Id": 0}, {}], row_type)
    assert bq.rows(table) == [{"id": 0, "name": ""}, {"id": None, "name": None}]


def test_an_added_column_is_announced_once_and_old_writers_go_on(bq):
    table = bq.table()
    stream, connection = f"{table}/_default", bq.connect()
    assert "updated_schema" not in connection.append(stream, numbered(1))
    bq.set_columns(table, [*COLUMNS, column("added", "STRING")])
    fields = connection.append(stream, numbered(2)).updated_schema.fields
    assert [(f.name, f.mode.name) for f in fields] == [
        (n, "NULLABLE") for n in ["id", "name", "added"]
    ]
    assert "updated_schema" not in connection.append(stream, numbered(3))
    connection.append(stream, [{"id": 4, "added": "a"}], RowType(id="int64", added="string"))
    assert [row["added"] for row in bq.rows(table)] == [None, None, None, "a"]


def test_defaults_fill_absent_columns_and_unset_ones_on_request(server, bq):
    table = bq.table(
        [
            column("id", "INTEGER", defaultValueExpression="7"),
            column("name", "STRING", defaultValueExpression="'none'"),
            column("at", "TIMESTAMP", "REQUIRED", defaultValueExpression="CURRENT_TIMESTAMP()"),
        ]
    )
    connection = bq.connect()
    for options in [
        {},
        {"missing_value_interpretations": {"name": Interpretation.DEFAULT_VALUE}},
        {"default_missing_value_interpretation": Interpretation.DEFAULT_VALUE},
        {"missing_value_interpretations": {"name": Interpretation.NULL_VALUE}},
    ]:
        connection.append(f"{table}/_default", [{}], **options)
    rows = bq.rows(table)
    assert [(r["id"], r["name"]) for r in rows] == [
        (None, None),
        (None, "none"),
        (7, "none"),
        (7, None),
    ]
    assert {row["at"] for row in rows} == {server.now()}


def test_a_writer_between_connections_learns_of_a_new_column(bq):
    table = bq.table()
    streams = [f"{table}/_default", bq.stream(table, "COMMITTED")]
    for stream in streams:
        assert "updated_schema" not in bq.append(stream, numbered(1), RowType(id="int64"))
    bq.set_columns(table, [*COLUMNS, column("added", "STRING")])
    for stream in streams:
        connection = bq.connect()
        assert connection.append(stream, numbered(2)).updated_schema.fields[-1].name == "added"
        assert "updated_schema" not in connection.append(stream, numbered(3))
        up_to_date = RowType(id="int64", added="string")
        assert "updated_schema" not in bq.append(stream, numbered(4), up_to_date)


def test_a_writer_between_connections_learns_of_a_relaxed_column(bq):
    table = bq.table([column("id", "INTEGER", "REQUIRED")])
    stream = f"{table}/_default"
    strict, lenient = RowType(id="int64"), RowType(id="int64")
    [field] = strict.descriptor.field
    field.label = field.LABEL_REQUIRED
    assert "updated_schema" not in bq.append(stream, numbered(1), strict)
    bq.set_columns(table, [column("id", "INTEGER")])
    [relaxed] = bq.append(stream, numbered(2), strict).updated_schema.fields
    assert relaxed.mode.name == "NULLABLE"
    assert "updated_schema" not in bq.append(stream, numbered(3), lenient)


def test_the_offset_is_judged_before_the_rows(bq):
    stream = bq.stream(bq.table([column("id", "INTEGER", "REQUIRED")]), "COMMITTED")
    row_type = RowType(id="int64")
    bq.write(stream, numbered(1), row_type, offset=0)

    def outcome(offset):
        response = bq.append(stream, [{}], row_type, offset=offset)
        return code_pb2.Code.Name(response.error.code), len(response.row_errors)

    assert outcome(0) == ("ALREADY_EXISTS", 0)
    assert outcome(1) == ("INVALID_ARGUMENT", 1)
    assert outcome(2) == ("OUT_OF_RANGE", 0)
