"""Extract jobs and EXPORT DATA."""

import csv
import gzip
import io
import json
import zlib
from datetime import UTC, date, datetime, time
from decimal import Decimal

import fastavro
import pyarrow.parquet
import pytest
from google.api_core.exceptions import BadRequest, NotFound
from google.cloud import bigquery

SCALARS = """
  SELECT 1 AS i, 1.5 AS f, TRUE AS b, 'a<b' AS s, b'\\x00\\xff' AS y, NUMERIC '-12.5' AS n,
    BIGNUMERIC '1e-38' AS bn, DATE '2024-02-29' AS d, TIME '01:02:03.5' AS t,
    DATETIME '2024-02-29 01:02:03' AS dt, TIMESTAMP '2024-02-29 01:02:30.25' AS ts
"""
NESTED = """
  SELECT 1 AS id, [1, 2] AS list, STRUCT('x' AS name, [STRUCT(2.0 AS w)] AS parts) AS record
  UNION ALL SELECT 2, [], NULL ORDER BY id
"""
NESTED_ROWS = [
    {"id": 1, "list": [1, 2], "record": {"name": "x", "parts": [{"w": 2.0}]}},
    {"id": 2, "list": [], "record": None},
]


def numbers(count):
    return f"SELECT id FROM UNNEST(GENERATE_ARRAY(1, {count})) id ORDER BY id"


def avro_rows(data):
    return list(fastavro.reader(io.BytesIO(data)))


def parquet_file(data):
    return pyarrow.parquet.ParquetFile(io.BytesIO(data))


@pytest.fixture
def extract(bq, bucket):
    """Runs an extract job on the table `t`, and returns the job."""

    def run(uris="gs://files/out", table="t", **settings):
        source = f"{bq.project}.{bq.dataset}.{table}"
        config = bigquery.ExtractJobConfig(**settings)
        return bq.rest.extract_table(source, uris, job_config=config).result()

    return run


@pytest.fixture
def exported(bq, bucket, extract):
    """The file that a table of a query's rows is extracted to."""

    def run(query, destination_format="CSV", columns="", **settings):
        bq.sql(f"CREATE OR REPLACE TABLE t {columns} AS {query}")
        extract(destination_format=destination_format, **settings)
        return bucket.objects()["out"]

    return run


def test_csv_spells_values_as_bigquery_does(exported):
    assert exported(SCALARS).decode() == (
        "i,f,b,s,y,n,bn,d,t,dt,ts\n"
        f"1,1.5,true,a<b,AP8=,-12.5,0.{'0' * 37}1,2024-02-29,01:02:03.500000,"
        "2024-02-29T01:02:03,2024-02-29 01:02:30.25 UTC\n"
    )
    whole = "SELECT TIMESTAMP '2020-10-10 00:00:00' a, 2.0 b, JSON '{\"k\":1}' c"
    assert exported(whole, print_header=False) == b'2020-10-10 00:00:00 UTC,2,"{""k"":1}"\n'


def test_csv_quotes_what_needs_it_and_tells_empty_from_null(exported):
    query = r"""SELECT '' a, CAST(NULL AS STRING) b, 'x,y' c, 'x"y' d, 'x\ny' e, 'x|y' f"""
    assert exported(query, print_header=False) == b'"",,"x,y","x""y","x\ny",x|y\n'
    piped = exported(query, field_delimiter="|")
    assert piped == b'a|b|c|d|e|f\n""||x,y|"x""y"|"x\ny"|"x|y"\n'
    assert exported("SELECT 1 a, 2 b", field_delimiter="\\t") == b"a\tb\n1\t2\n"


def test_json_spells_values_as_bigquery_does(exported):
    assert exported(SCALARS, "NEWLINE_DELIMITED_JSON").decode() == (
        '{"i":"1","f":1.5,"b":true,"s":"a\\u003cb","y":"AP8=","n":"-12.5",'
        f'"bn":"0.{"0" * 37}1","d":"2024-02-29","t":"01:02:03.500000",'
        '"dt":"2024-02-29T01:02:03","ts":"2024-02-29 01:02:30.25 UTC"}\n'
    )
    assert exported(NESTED, "NEWLINE_DELIMITED_JSON").splitlines() == [
        b'{"id":"1","list":["1","2"],"record":{"name":"x","parts":[{"w":2}]}}',
        b'{"id":"2","list":[]}',
    ]
    odd = "SELECT CAST('nan' AS FLOAT64) f, JSON '{\"k\":[1]}' j"
    assert json.loads(exported(odd, "NEWLINE_DELIMITED_JSON")) == {"f": "NaN", "j": {"k": [1]}}


@pytest.mark.parametrize("destination_format", ["CSV", "NEWLINE_DELIMITED_JSON"])
def test_text_is_compressed_with_gzip(exported, destination_format):
    plain = exported(numbers(50_000), destination_format)
    assert (
        gzip.decompress(exported(numbers(50_000), destination_format, compression="GZIP")) == plain
    )


def test_avro_has_logical_types_only_when_asked(exported):
    common = {
        "i": 1,
        "f": 1.5,
        "b": True,
        "s": "a<b",
        "y": b"\x00\xff",
        "n": Decimal("-12.5"),
        "bn": Decimal("1e-38"),
        "dt": "2024-02-29T01:02:03",
        "ts": datetime(2024, 2, 29, 1, 2, 30, 250000, UTC),
    }
    assert avro_rows(exported(SCALARS, "AVRO")) == [
        common | {"d": "2024-02-29", "t": "01:02:03.500000"}
    ]
    assert avro_rows(exported(SCALARS, "AVRO", use_avro_logical_types=True)) == [
        common | {"d": date(2024, 2, 29), "t": time(1, 2, 3, 500000)}
    ]


def test_avro_holds_nested_rows_and_is_compressed(exported):
    reader = fastavro.reader(io.BytesIO(exported(NESTED, "AVRO", compression="DEFLATE")))
    assert (reader.codec, list(reader)) == ("deflate", NESTED_ROWS)


def test_a_snappy_block_is_the_rows_and_their_checksum(exported):
    file = io.BytesIO(exported("SELECT 'abc' AS s", "AVRO", compression="SNAPPY"))
    header = fastavro.schemaless_reader(file, fastavro.read.HEADER_SCHEMA)
    count, block = (fastavro.schemaless_reader(file, kind) for kind in ("long", "bytes"))
    datum = b"\x02\x06abc"
    assert (header["meta"]["avro.codec"], count, file.read()) == (b"snappy", 1, header["sync"])
    assert pyarrow.decompress(block[:-4], len(datum), "snappy", asbytes=True) == datum
    assert block[-4:] == zlib.crc32(datum).to_bytes(4)


def test_parquet_has_bigquerys_types(exported):
    assert parquet_file(exported(SCALARS, "PARQUET")).read().to_pylist() == [
        {
            "i": 1,
            "f": 1.5,
            "b": True,
            "s": "a<b",
            "y": b"\x00\xff",
            "n": Decimal("-12.5"),
            "bn": Decimal("1e-38"),
            "d": date(2024, 2, 29),
            "t": time(1, 2, 3, 500000),
            "dt": datetime(2024, 2, 29, 1, 2, 3),
            "ts": datetime(2024, 2, 29, 1, 2, 30, 250000),
        }
    ]


@pytest.mark.parametrize("compression", ["SNAPPY", "GZIP", "ZSTD"])
def test_parquet_holds_nested_rows_and_is_compressed(exported, compression):
    columns = "(id INT64 NOT NULL, list ARRAY<INT64>, record STRUCT<name STRING NOT NULL, "
    columns += "parts ARRAY<STRUCT<w FLOAT64>>>)"
    file = parquet_file(exported(NESTED, "PARQUET", columns, compression=compression))
    assert file.read().to_pylist() == NESTED_ROWS
    assert file.metadata.row_group(0).column(0).compression == compression
    assert [field.nullable for field in file.schema_arrow] == [False, False, True]


def test_a_decimal_keeps_its_columns_precision(exported):
    columns = "(n NUMERIC(5, 2), bn ARRAY<BIGNUMERIC(39, 1)>)"
    query = "SELECT NUMERIC '-1.25' n, [BIGNUMERIC '2.5'] bn"
    for rows in (
        avro_rows(exported(query, "AVRO", columns)),
        parquet_file(exported(query, "PARQUET", columns)).read().to_pylist(),
    ):
        assert [(str(row["n"]), str(row["bn"][0])) for row in rows] == [("-1.25", "2.5")]


@pytest.mark.parametrize(
    ("file_format", "compression"),
    [
        ("CSV", "GZIP"),
        ("NEWLINE_DELIMITED_JSON", "GZIP"),
        ("AVRO", "NONE"),
        ("AVRO", "DEFLATE"),
        ("AVRO", "SNAPPY"),
        ("PARQUET", "ZSTD"),
    ],
)
def test_an_extract_loads_back_to_the_same_rows(bq, extract, file_format, compression):
    nested = "" if file_format == "CSV" else ", [id, 0] list, STRUCT([STRUCT(0.1 AS w)] AS p) r"
    bq.sql(rf"""
      CREATE TABLE t AS SELECT id, '"é,\n' quoted, '' blank, one.* {nested}
      FROM UNNEST(GENERATE_ARRAY(1, 2000)) id LEFT JOIN ({SCALARS}) one ON MOD(id, 2) = one.i
    """)
    common = {"use_avro_logical_types": True} if file_format == "AVRO" else {}
    uris = ["gs://files/out/a*", "gs://files/out/b/*"]
    extract(uris, destination_format=file_format, compression=compression, **common)
    schema = bq.rest.get_table(f"{bq.dataset}.t").schema
    config = bigquery.LoadJobConfig(source_format=file_format, schema=schema, **common)
    if file_format == "CSV":
        config.skip_leading_rows, config.allow_quoted_newlines = 1, True
    if file_format == "PARQUET":
        config.parquet_options = bigquery.ParquetOptions.from_api_repr(
            {"enableListInference": True}
        )
    bq.rest.load_table_from_uri("gs://files/out/*", f"{bq.dataset}.u", job_config=config).result()
    assert bq.sql("SELECT * FROM u ORDER BY id") == bq.sql("SELECT * FROM t ORDER BY id")


def test_an_empty_table_gives_a_file_with_no_rows(exported):
    empty = "SELECT 1 AS id LIMIT 0"
    assert exported(empty) == b"id\n"
    assert exported(empty, "NEWLINE_DELIMITED_JSON") == b""
    assert avro_rows(exported(empty, "AVRO")) == []
    assert parquet_file(exported(empty, "PARQUET")).read().column_names == ["id"]


def test_streamed_rows_and_added_columns_are_exported(bq, bucket, extract):
    bq.sql("CREATE TABLE t AS SELECT 1 AS id")
    bq.sql("ALTER TABLE t ADD COLUMN tags ARRAY<STRING>, ADD COLUMN r STRUCT<n NUMERIC(3)>")
    bq.rest.insert_rows_json(f"{bq.dataset}.t", [{"id": 2, "tags": ["a"], "r": {"n": 7}}])
    expected = [{"id": 1, "tags": [], "r": None}, {"id": 2, "tags": ["a"], "r": {"n": 7}}]
    extract(destination_format="PARQUET")
    assert parquet_file(bucket.objects()["out"]).read().to_pylist() == expected
    extract(destination_format="AVRO")
    assert avro_rows(bucket.objects()["out"]) == expected


def test_rows_are_shared_among_the_uris(bq, bucket, extract):
    bq.sql(f"CREATE TABLE t AS {numbers(200_001)}")
    job = extract(["gs://files/a/part-*.csv", "gs://files/b/*"])
    assert (job.destination_uri_file_counts, job.job_type) == ([1, 1], "extract")
    files = bucket.objects()
    assert list(files) == ["a/part-000000000000.csv", "b/000000000000"]
    parts = [
        [int(r["id"]) for r in csv.DictReader(io.StringIO(f.decode()))] for f in files.values()
    ]
    assert [len(part) for part in parts] == [100_001, 100_000]
    assert parts[0] + parts[1] == list(range(1, 200_002))


def test_a_decorator_chooses_one_partition(bq, bucket, extract):
    bq.sql(
        "CREATE TABLE t PARTITION BY d OPTIONS (require_partition_filter = TRUE) AS "
        "SELECT d FROM UNNEST([DATE '2024-01-01', '2024-01-02']) d"
    )
    extract(table="t$20240102")
    assert bucket.objects() == {"out": b"d\n2024-01-02\n"}


@pytest.mark.parametrize(
    ("definition", "settings", "message"),
    [
        (f"TABLE t AS {NESTED}", {}, "nested schema. Field: list"),
        ("VIEW t AS SELECT 1 a", {}, "currently a VIEW"),
        ("TABLE t (j JSON)", {"destination_format": "PARQUET"}, "JSON is not supported"),
        ("TABLE t (r RANGE<DATE>)", {"destination_format": "AVRO"}, "RANGE is not supported"),
        ("TABLE t (a INT64)", {"destination_format": "ORC"}, "destination format"),
        ("TABLE t (a INT64)", {"destination_format": "AVRO", "compression": "GZIP"}, "GZIP"),
        ("TABLE t (a INT64)", {"compression": "SNAPPY"}, "SNAPPY"),
        ("TABLE t (a INT64)", {"field_delimiter": "||"}, "one character"),
        ("TABLE t (a INT64)", {"uris": "gs://files/*/*"}, "only one wildcard"),
        ("TABLE t (a INT64)", {"uris": ["gs://files/*"] * 2}, "Duplicate"),
        ("TABLE t (a INT64)", {"uris": "/tmp/out.csv"}, "gs://BUCKET/OBJECT"),
    ],
)
def test_a_refused_extract_writes_nothing(bq, bucket, extract, definition, settings, message):
    bq.sql(f"CREATE {definition}")
    with pytest.raises(BadRequest, match=message):
        extract(**settings)
    assert bucket.objects() == {}


def test_a_missing_table_or_bucket_is_not_found(bq, bucket, extract):
    with pytest.raises(NotFound, match="Table"):
        extract()
    bq.sql("CREATE TABLE t (a INT64)")
    with pytest.raises(NotFound, match="gs://absent"):
        extract(["gs://files/*", "gs://absent/*"])
    assert bucket.objects() == {}


def test_export_data_writes_a_querys_rows_in_order(bq, bucket):
    job = bq.rest.query(
        "EXPORT DATA OPTIONS (uri = 'gs://files/x-*.csv', format = 'csv', header = TRUE, "
        "field_delimiter = ';') AS SELECT id, id * 2 FROM UNNEST([1, 2]) id ORDER BY id DESC"
    )
    assert list(job.result()) == []
    assert bucket.objects() == {"x-000000000000.csv": b"id;f0_\n2;4\n1;2\n"}
    statistics = bq.rest.get_job(job.job_id)._properties["statistics"]["query"]
    assert statistics["statementType"] == "EXPORT_DATA"
    assert statistics["exportDataStatistics"] == {"fileCount": "1", "rowCount": "2"}


def test_export_data_has_its_own_defaults_and_takes_variables(bq, bucket):
    bq.sql("""
      DECLARE folder DEFAULT 'gs://files/';
      EXPORT DATA OPTIONS (uri = folder || 'a*', format = 'AVRO') AS SELECT DATE '2024-01-01' d;
      EXPORT DATA OPTIONS (uri = folder || 'c*', format = 'CSV') AS (SELECT 1 a);
      EXPORT DATA OPTIONS (uri = folder || 'j*', format = 'JSON', compression = 'GZIP')
        AS SELECT 1 a
    """)
    avro, text, lines = bucket.objects().values()
    assert avro_rows(avro) == [{"d": date(2024, 1, 1)}]
    assert (text, gzip.decompress(lines)) == (b"1\n", b'{"a":"1"}\n')


def test_export_data_replaces_files_only_with_overwrite(bq, bucket):
    bucket.put("d/000000000000.csv", b"old")
    bucket.put("d/deep/other.csv", b"kept")
    bucket.put("e/notes.txt", b"kept")
    statement = "EXPORT DATA OPTIONS (uri = 'gs://files/{}*.csv', format = 'CSV'{}) AS SELECT 1"
    for taken in ("d/", "d/de", "d/deep/other"):
        assert "overwrite" in bq.failure(statement.format(taken, ""))["message"]
    bq.sql(statement.format("e/", ""))
    bq.sql(statement.format("d/", ", overwrite = TRUE"))
    assert bucket.objects() == {
        "d/000000000000.csv": b"1\n",
        "d/deep/other.csv": b"kept",
        "e/000000000000.csv": b"1\n",
        "e/notes.txt": b"kept",
    }


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("OPTIONS (uri = 'gs://files/one', format = 'CSV') AS SELECT 1", "exactly one wildcard"),
        ("OPTIONS (uri = 'gs://files/*') AS SELECT 1", "uri and format"),
        ("OPTIONS (uri = 'gs://files/*', format = 'CSV', truncate = TRUE) AS SELECT 1", "truncate"),
        ("WITH CONNECTION c OPTIONS (uri = 's3://b/*') AS SELECT 1", "WITH CONNECTION"),
        (
            "OPTIONS (uri = 'gs://files/*', format = 'CSV') AS SELECT 1 / x FROM UNNEST([1, 0]) x",
            "division by zero",
        ),
    ],
)
def test_a_failed_export_data_writes_nothing(bq, bucket, rest, message):
    assert message in bq.failure(f"EXPORT DATA {rest}")["message"]
    assert bucket.objects() == {}


def test_a_dry_run_of_export_data_writes_nothing(bq, bucket):
    query = "EXPORT DATA OPTIONS (uri = 'gs://files/*', format = 'CSV') AS SELECT 1"
    assert bq.rest.query(query, bq.settings(dry_run=True)).statement_type == "EXPORT_DATA"
    assert bucket.objects() == {}


def test_a_run_of_slashes_counts_as_one(bq, bucket, extract):
    bq.sql("CREATE TABLE t AS SELECT 1 AS id")
    extract("gs://files//folder///*.csv")
    assert list(bucket.objects()) == ["folder/000000000000.csv"]
