"""The load workloads: a resumable upload and its job, from the first byte until the job is done."""

import functools
import json
import subprocess
import time
from collections.abc import Callable, Iterable
from typing import Any
from urllib.parse import urlsplit

from .report import Figures
from .servers import BUILD, HERE, PYTHON, BenchError, Server
from .sql import Client, expect

FORMATS = {
    "load-csv": "CSV",
    "load-json": "NEWLINE_DELIMITED_JSON",
    "load-parquet": "PARQUET",
    "load-orc": "ORC",
    "load-avro": "AVRO",
}
COLUMNS = {
    "id": "INTEGER",
    "customer": "INTEGER",
    "name": "STRING",
    "country": "STRING",
    "note": "STRING",
    "amount": "FLOAT",
    "paid": "BOOLEAN",
    "day": "DATE",
    "created": "TIMESTAMP",
}
# Counts the rows, their distinct ids, and the rows whose every value is what its id says.
CHECK = """
    SELECT COUNT(*), COUNT(DISTINCT id), COUNTIF(
      customer = MOD(id * 7919, 100000) AND SUBSTR(name, 1, 9) = 'customer '
      AND CAST(SUBSTR(name, 10) AS INT64) = customer
      AND country = SUBSTR('NZDEBRJP', 1 + MOD(2 * id, 8), 2)
      AND IF(MOD(id, 10) = 0, note IS NULL, CAST(SUBSTR(note, 7, 9) AS INT64) = id)
      AND amount = MOD(id, 1000) / 4 AND paid = (MOD(id, 2) = 0)
      AND UNIX_DATE(day) = 20089 + MOD(id, 100) AND UNIX_SECONDS(created) = 1735689600 + id)
    FROM {dataset}.t"""
ROWS_PER_CHUNK = 500_000


@functools.cache
def sample(kind: str, count: int) -> bytes:
    path = BUILD / "bench-sample"
    try:
        subprocess.run([PYTHON, HERE / "sample_files.py", kind, str(count), path], check=True)
        return path.read_bytes()
    finally:
        path.unlink(missing_ok=True)


class Loader(Client):
    def call(self, method: str, url: str, body: bytes = b"", **headers: str) -> tuple[Any, str]:
        """The JSON and the Location of the response."""
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        self.connection.request(method, url, body, named)
        response = self.connection.getresponse()
        text = response.read()
        if response.status >= 400:
            raise BenchError(text.decode()[:500])
        return json.loads(text or "null"), response.headers.get("Location", "")

    def load(self, kind: str, chunks: Iterable[bytes], size: int) -> float:
        """Loads the file into the new table `t`, and returns the seconds that it took."""
        table = self.dataset | {"tableId": "t"}
        schema = {"fields": [{"name": name, "type": value} for name, value in COLUMNS.items()]}
        self.post(f"datasets/{self.name}/tables", {"tableReference": table, "schema": schema})
        settings = {"destinationTable": table, "sourceFormat": kind}
        options: dict[str, dict[str, Any]]
        options = {"CSV": {"skipLeadingRows": 1}, "AVRO": {"useAvroLogicalTypes": True}}
        request = json.dumps({"configuration": {"load": settings | options.get(kind, {})}}).encode()
        jobs = "/bigquery/v2/projects/bench/jobs"

        started, sent = time.perf_counter(), 0
        url = f"/upload{jobs}?uploadType=resumable"
        session = urlsplit(self.call("POST", url, request, Content_Type="application/json")[1])
        for chunk in chunks:
            span = f"bytes {sent}-{(sent := sent + len(chunk)) - 1}/{size}"
            job, _ = self.call("PUT", f"{session.path}?{session.query}", chunk, Content_Range=span)
        while job["status"]["state"] != "DONE":
            time.sleep(0.002)
            job, _ = self.call("GET", f"{jobs}/{job['jobReference']['jobId']}")
        if job["status"].get("errorResult"):
            raise BenchError(json.dumps(job["status"]["errorResult"])[:500])
        return time.perf_counter() - started

    def check(self, rows: int) -> None:
        expect(self.query(CHECK.format(dataset=self.name)), [[str(rows)] * 3])
        self.call("DELETE", f"/bigquery/v2/projects/bench/datasets/{self.name}/tables/t")


def load_file(kind: str, server: Server, count: int, _seconds: float) -> Figures:
    data = sample(kind, count)
    loader = Loader(server)
    seconds = loader.load(kind, [data], len(data))
    loader.check(count)
    return {"rate": count / seconds}


def load_large_file(server: Server, count: int, _seconds: float) -> Figures:
    """Loads a CSV file that repeats one chunk of rows, after one a quarter as long."""
    header, newline, rows = sample("CSV", ROWS_PER_CHUNK).partition(b"\n")
    small, large = Loader(server), Loader(server)
    before = server.mebibytes("VmRSS")

    def load(loader: Loader, chunks: int) -> float:
        size = len(header + newline) + chunks * len(rows)
        return loader.load("CSV", [header + newline + rows, *[rows] * (chunks - 1)], size)

    chunks = max(4, count // ROWS_PER_CHUNK)
    load(small, chunks // 4)
    small_peak = server.mebibytes("VmHWM")
    seconds = load(large, chunks)
    peak = server.mebibytes("VmHWM")
    total = chunks * ROWS_PER_CHUNK
    expect(
        large.query("SELECT COUNT(*), COUNT(note), MAX(id) FROM t"),
        [[str(total), str(total * 9 // 10), str(ROWS_PER_CHUNK - 1)]],
    )
    return {"rate": total / seconds, "mebibytes": peak - before, "growth": peak / small_peak}


RUNNERS: dict[str, Callable[[Server, int, float], Figures]] = {
    "load-large": load_large_file,
    **{name: functools.partial(load_file, kind) for name, kind in FORMATS.items()},
}
