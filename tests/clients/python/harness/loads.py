"""Load jobs, through Google's client, of files that are given as bytes."""

import io
from collections.abc import Mapping, Sequence
from typing import Any, cast

import fastavro
import pyarrow
import pyarrow.orc
import pyarrow.parquet
from google.cloud import bigquery

from harness.bigquery import BigQuery
from harness.server import Server


def parquet(table: pyarrow.Table, **options: Any) -> bytes:
    file = io.BytesIO()
    pyarrow.parquet.write_table(table, file, **options)
    return file.getvalue()


def orc(table: pyarrow.Table, **options: Any) -> bytes:
    file = io.BytesIO()
    pyarrow.orc.write_table(table, file, **options)
    return file.getvalue()


def avro(types: Mapping[str, Any], rows: Sequence[Mapping[str, Any]], codec: str = "null") -> bytes:
    """A type may be a pair of the type and its default."""
    fields = [
        {"name": name, "type": kind[0], "default": kind[1]}
        if isinstance(kind, tuple)
        else {"name": name, "type": kind}
        for name, kind in types.items()
    ]
    file = io.BytesIO()
    fastavro.writer(file, {"type": "record", "name": "Row", "fields": fields}, rows, codec=codec)
    return file.getvalue()


def spelled(field: bigquery.SchemaField) -> str:
    """Such as `tags STRING[]`, `id INTEGER!` or `place<city STRING>`."""
    inner = ", ".join(map(spelled, field.fields))
    mode = {"REPEATED": "[]", "REQUIRED": "!"}.get(field.mode, "")
    return f"{field.name}<{inner}>{mode}" if inner else f"{field.name} {field.field_type}{mode}"


class Loads:
    """Settings are members of configuration.load, but a schema is just its list of columns."""

    def __init__(self, server: Server, bq: BigQuery) -> None:
        self.bq = bq
        self.bucket = server.data_dir / "buckets" / "files"

    def put(self, name: str, data: bytes) -> str:
        """Stores an object and returns its URI."""
        path = self.bucket / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return f"gs://files/{name}"

    def path(self, table: str = "t") -> str:
        return f"projects/{self.bq.project}/datasets/{self.bq.dataset}/tables/{table}"

    def start(self, source: bytes | str, table: str = "t", **settings: Any) -> bigquery.LoadJob:
        """Uploads bytes, or loads what a URI matches."""
        if "schema" in settings:
            settings["schema"] = {"fields": list(settings["schema"])}
        config = cast("Any", bigquery.LoadJobConfig.from_api_repr({"load": settings}))
        name = self.bq.table_id(self.path(table))
        if isinstance(source, str):
            return self.bq.rest.load_table_from_uri(source, name, job_config=config)
        return self.bq.rest.load_table_from_file(io.BytesIO(source), name, job_config=config)

    def run(self, source: bytes | str, table: str = "t", **settings: Any) -> list[tuple[Any, ...]]:
        """Returns the table's rows after the load."""
        self.start(source, table, **settings).result()
        return self.rows(table.partition("$")[0])

    def failure(self, source: bytes | str, table: str = "t", **settings: Any) -> str:
        job = self.start(source, table, **settings)
        if job.exception() is None:
            raise AssertionError(f"The load succeeded: {self.rows(table)}")
        return str(job.error_result["message"])

    def rows(self, table: str = "t") -> list[tuple[Any, ...]]:
        return [tuple(row.values()) for row in self.bq.rows(self.path(table))]

    def schema(self, table: str = "t") -> str:
        return ", ".join(map(spelled, self.bq.get(self.path(table)).schema))
