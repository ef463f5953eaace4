"""Writes the rows of the load workloads: sample_files.py FORMAT COUNT PATH.

It needs pyarrow and fastavro, so it runs in the tests' virtual environment.
"""

import json
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Any

import fastavro
import pyarrow
import pyarrow.csv
import pyarrow.orc
import pyarrow.parquet

START = datetime(2025, 1, 1, tzinfo=UTC)
AVRO_TYPES = {
    "id": "long",
    "customer": "long",
    "name": "string",
    "country": "string",
    "note": ["null", "string"],
    "amount": "double",
    "paid": "boolean",
    "day": {"type": "int", "logicalType": "date"},
    "created": {"type": "long", "logicalType": "timestamp-micros"},
}


def row(i: int) -> dict[str, Any]:
    return {
        "id": i,
        "customer": i * 7919 % 100_000,
        "name": f"customer {i * 7919 % 100_000:05}",
        "country": ["NZ", "DE", "BR", "JP"][i % 4],
        "note": None if i % 10 == 0 else f"order {i:09}, by post",
        "amount": i % 1000 / 4,
        "paid": i % 2 == 0,
        "day": date(2025, 1, 1) + timedelta(i % 100),
        "created": START + timedelta(seconds=i),
    }


def write(kind: str, count: int, path: Path) -> None:
    rows = (row(i) for i in range(count))
    if kind == "ORC":  # bqemulator reads no ORC timestamp that has a zone.
        rows = (each | {"created": each["created"].replace(tzinfo=None)} for each in rows)
    if kind == "NEWLINE_DELIMITED_JSON":
        with path.open("w") as lines:
            lines.writelines(json.dumps(each, default=str) + "\n" for each in rows)
    elif kind == "AVRO":
        fields = [{"name": name, "type": value} for name, value in AVRO_TYPES.items()]
        with path.open("wb") as file:
            fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows)
    else:
        writers = {
            "CSV": pyarrow.csv.write_csv,
            "PARQUET": pyarrow.parquet.write_table,
            "ORC": pyarrow.orc.write_table,
        }
        writers[kind](pyarrow.Table.from_pylist(list(rows)), str(path))


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
