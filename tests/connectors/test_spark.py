import io
import os
import random
from collections import Counter
from datetime import UTC, datetime
from decimal import Decimal
from unittest import mock

import pyarrow
import pyarrow.parquet
import pytest
from google.cloud import bigquery

from spark_session import session

TPC_DS_3 = """
    SELECT dt.d_year, item.i_brand_id brand_id, item.i_brand brand, SUM(ss_ext_sales_price) sum_agg
    FROM date_dim dt, store_sales, item
    WHERE dt.d_date_sk = store_sales.ss_sold_date_sk AND store_sales.ss_item_sk = item.i_item_sk
      AND item.i_manufact_id = 128 AND dt.d_moy = 11
    GROUP BY dt.d_year, item.i_brand, item.i_brand_id
    ORDER BY dt.d_year, sum_agg DESC, brand_id
    LIMIT 100"""

EVERY_TYPE = """
    SELECT 1 AS id, TRUE AS flag, 1.5 AS ratio, 'it\\'s é' AS text, b'\\x00\\xff' AS raw,
      NUMERIC '-12345678901234567890.123456789' AS price, DATE '2025-06-01' AS day,
      TIMESTAMP '2025-06-01 12:00:00.000123+00' AS moment, [1, 2] AS numbers,
      STRUCT('Oslo' AS city, STRUCT(NUMERIC '0.5' AS share) AS inner_part) AS place,
      [STRUCT('tea' AS sku, ['a', 'b'] AS tags), ('jam', [])] AS lines
    UNION ALL SELECT 2, NULL, NULL, NULL, NULL, NULL, NULL, NULL, [], NULL, []"""


@pytest.fixture(scope="module")
def storage_flags(folder):
    (folder / "buckets/staging").mkdir(parents=True)
    return ["--bucket-dir", folder / "buckets"]


@pytest.fixture(scope="module")
def spark(server, java_options, folder):
    settings = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.warehouse.dir": folder / "warehouse",
        "spark.hadoop.fs.gs.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        "spark.hadoop.fs.viewfs.mounttable.staging.linkFallback": f"file://{folder}/buckets/staging",
    }
    arguments = " ".join(f"--conf {name}={value}" for name, value in settings.items())
    environment = {
        "PYSPARK_SUBMIT_ARGS": f"{arguments} pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
    }
    with mock.patch.dict(os.environ, environment):
        started = session(server.address, " ".join(java_options))
    started.conf.set("viewsEnabled", "true")
    started.conf.set("preferredMinParallelism", "2")
    started.conf.set("maxParallelism", "2")
    yield started
    started.stop()


@pytest.fixture
def name(bq):
    return lambda table: f"{bq.project}.{bq.dataset}.{table}"


@pytest.fixture
def read(spark, name):
    return lambda table, **options: spark.read.load(name(table), "bigquery", **options)


@pytest.fixture
def write(name):
    def save(frame, table, mode="append", **options):
        frame.write.save(name(table), "bigquery", mode, **options)

    return save


def ids(frame):
    return sorted(row.id for row in frame.select("id").collect())


def star_schema():
    draw = random.Random(3)
    return {
        "date_dim": [
            {"d_date_sk": i, "d_year": 1998 + i // 360, "d_moy": 1 + i // 30 % 12}
            for i in range(1800)
        ],
        "item": [
            {
                "i_item_sk": i,
                "i_brand_id": i % 41,
                "i_brand": f"brand {i % 41}",
                "i_manufact_id": 120 + i % 10,
            }
            for i in range(2000)
        ],
        "store_sales": [
            {
                "ss_sold_date_sk": draw.randrange(1800) if i % 25 else None,
                "ss_item_sk": draw.randrange(2000),
                "ss_quantity": draw.randrange(100),
                "ss_ext_sales_price": Decimal(draw.randrange(2_000_000)).scaleb(-2),
            }
            for i in range(100_000)
        ],
    }


def answer_of_query_3(date_dim, item, store_sales):
    years = {day["d_date_sk"]: day["d_year"] for day in date_dim if day["d_moy"] == 11}
    items = {row["i_item_sk"]: row for row in item if row["i_manufact_id"] == 128}
    totals = Counter()
    for sale in store_sales:
        year, sold = years.get(sale["ss_sold_date_sk"]), items.get(sale["ss_item_sk"])
        if year and sold:
            totals[year, sold["i_brand_id"], sold["i_brand"]] += sale["ss_ext_sales_price"]
    rows = [(*group, total) for group, total in totals.items()]
    return sorted(rows, key=lambda row: (row[0], -row[3], row[1]))[:100]


def test_tpc_ds_query_3_over_tables_loaded_from_parquet(spark, bq, name, read, write):
    tables = star_schema()
    for table, rows in tables.items():
        file = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file)
        settings = bigquery.LoadJobConfig(source_format="PARQUET")
        bq.rest.load_table_from_file(file, name(table), rewind=True, job_config=settings).result()
        read(table).createOrReplaceTempView(table)

    write(spark.sql(TPC_DS_3), "answer")

    expected = answer_of_query_3(**tables)
    assert len(expected) == 100
    assert bq.sql("SELECT * FROM answer ORDER BY d_year, sum_agg DESC, brand_id") == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"arrowCompressionCodec": "ZSTD"},
        {"arrowCompressionCodec": "LZ4_FRAME"},
        {"responseCompressionCodec": "RESPONSE_COMPRESSION_CODEC_LZ4"},
        {"readDataFormat": "AVRO"},
        {"readDataFormat": "AVRO", "responseCompressionCodec": "RESPONSE_COMPRESSION_CODEC_LZ4"},
    ],
    ids=lambda options: "-".join(options.values()),
)
def test_nested_and_decimal_types_come_back_as_they_were(bq, read, write, options):
    bq.sql(f"CREATE TABLE original AS {EVERY_TYPE}")
    write(read("original", **options), "copy")
    assert bq.sql("SELECT * FROM copy ORDER BY id") == bq.sql(f"{EVERY_TYPE} ORDER BY id")


def test_types_that_spark_lacks_are_appended_to_their_own_table(bq, read, write):
    bq.sql("""
        CREATE TABLE t (big BIGNUMERIC(38, 20), money NUMERIC(7, 2), local DATETIME, doc JSON) AS
        SELECT BIGNUMERIC '1.00000000000000000001', NUMERIC '-0.05',
          DATETIME '2025-06-01 12:00:00.5', JSON '{"a": [1]}'""")
    [row] = bq.sql("SELECT * FROM t")
    write(read("t"), "t")
    assert bq.sql("SELECT * FROM t") == [row, row]


def test_filters_and_columns_are_pushed_down(bq, read):
    bq.sql(f"CREATE TABLE t AS {EVERY_TYPE}")
    first_row_only = [
        "flag",
        "ratio > 1e0 AND ratio < 1e30D",
        "text = 'it\\'s é'",
        "text LIKE 'it%' AND text LIKE '%é' AND text LIKE '%s %'",
        "text IN ('\"', 'it\\'s é')",
        "price = -12345678901234567890.123456789",
        "day >= DATE '2025-06-01' AND day IN (DATE '2025-06-01', DATE '1999-01-01')",
        "moment = TIMESTAMP '2025-06-01 12:00:00.000123'",
        "id <=> 1 OR NOT id IN (1, 2)",
        "place.city = 'Oslo'",
        "place IS NOT NULL",
    ]
    for condition in first_row_only:
        assert ids(read("t").where(condition)) == [1], condition
    assert ids(read("t").where("text IS NULL")) == [2]
    assert ids(read("t").where("id > 5")) == []
    assert ids(read("t", filter="ARRAY_LENGTH(numbers) = 2")) == [1]
    assert read("t").where("id = 1").select("place.inner_part.share").first() == (Decimal("0.5"),)


def test_rows_are_counted_while_they_are_still_buffered(bq, read):
    table = bq.table()
    bq.write(f"{table}/streams/_default", [{"id": i} for i in range(10)])
    frame = read(table.rpartition("/")[2])
    assert (frame.count(), frame.where("id < 3").count()) == (10, 3)


def test_views_and_queries_are_read(spark, bq, name, read):
    bq.sql("CREATE TABLE t AS SELECT id FROM UNNEST([1, 2, 3]) AS id")
    bq.sql(f"CREATE VIEW doubled AS SELECT 2 * id AS id FROM `{name('t')}`")
    assert ids(read("doubled").where("id > 2")) == [4, 6]
    assert read("doubled").count() == 3
    query = f"SELECT SUM(id) AS id FROM `{name('t')}`"
    assert ids(spark.read.load(query, "bigquery")) == [6]


def test_an_earlier_state_is_read_with_a_filter(server, bq, read):
    bq.sql("CREATE TABLE t AS SELECT id FROM UNNEST([1, 2]) AS id")
    server.advance(0.002)
    then = int(server.now().timestamp() * 1000)
    bq.sql("INSERT t VALUES (3)")
    assert ids(read("t", snapshotTimeMillis=then).where("id > 1")) == [2]


def test_ingestion_time_partitions_are_filtered(bq, read):
    bq.sql("CREATE TABLE t (id INT64) PARTITION BY _PARTITIONDATE")
    bq.sql("INSERT t (_PARTITIONTIME, id) VALUES ('2025-05-31', 1), ('2025-06-01', 2)")
    assert ids(read("t", filter="_PARTITIONDATE = '2025-06-01'")) == [2]


@pytest.mark.parametrize("at_least_once", [False, True])
def test_append_and_overwrite(spark, bq, write, at_least_once):
    for first, mode, expected in [
        (0, "append", [0, 1]),
        (2, "append", [0, 1, 2, 3]),
        (4, "overwrite", [4, 5]),
    ]:
        write(spark.range(first, first + 2), "t", mode, writeAtLeastOnce=at_least_once)
        assert [row[0] for row in bq.sql("SELECT id FROM t ORDER BY id")] == expected
    assert [table.table_id for table in bq.rest.list_tables(bq.dataset)] == ["t"]


@pytest.mark.parametrize("mode", ["append", "overwrite"])
def test_the_indirect_method_loads_files_from_a_bucket(bq, read, write, mode):
    bq.sql(f"CREATE TABLE original AS {EVERY_TYPE}")
    options = {"writeMethod": "indirect", "temporaryGcsBucket": "staging"}
    for _ in range(2):
        write(read("original"), "copy", mode, enableListInference=True, **options)
    expected = bq.sql(f"{EVERY_TYPE} ORDER BY id")
    copies = 2 if mode == "append" else 1
    assert bq.sql("SELECT * FROM copy ORDER BY id") == [r for r in expected for _ in range(copies)]


def test_a_failed_job_leaves_no_rows(spark, bq, write):
    bq.sql("CREATE TABLE t (text STRING(1))")
    with pytest.raises(Exception, match="text"):
        write(spark.range(0, 11, 1, 2).selectExpr("CAST(id AS STRING) AS text"), "t")
    assert bq.sql("SELECT COUNT(*) FROM t") == [(0,)]


@pytest.mark.parametrize(
    "partitioning",
    ["day", "TIMESTAMP_TRUNC(moment, DAY)", "RANGE_BUCKET(part, GENERATE_ARRAY(0, 10, 1))"],
)
def test_a_dynamic_overwrite_replaces_only_its_partitions(spark, bq, write, partitioning):
    def row(label, part):
        day = datetime.now(UTC).date().replace(day=part)
        return (
            f"SELECT '{label}' AS label, {part} AS part, DATE '{day}' AS day, "
            f"TIMESTAMP '{day} 10:00:00' AS moment"
        )

    old = f"{row('old', 1)} UNION ALL {row('old', 2)}"
    bq.sql(f"CREATE TABLE t PARTITION BY {partitioning} AS {old}")
    mode = {"spark.sql.sources.partitionOverwriteMode": "DYNAMIC"}
    write(spark.sql(row("new", 2)), "t", "overwrite", **mode)
    assert bq.sql("SELECT label, part FROM t ORDER BY part") == [("old", 1), ("new", 2)]
