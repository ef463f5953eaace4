"""Where gs:// names lead, and where they cannot."""

import socket
import subprocess

import pytest

from harness.server import BINARY


def export(uri):
    return f"EXPORT DATA OPTIONS (uri = '{uri}', format = 'CSV', overwrite = TRUE) AS SELECT 1"


@pytest.fixture
def root(server):
    (server.data_dir / "buckets/files").mkdir(parents=True)
    return server.data_dir / "buckets"


@pytest.mark.flags("--in-memory", "--bucket-dir", "elsewhere")
def test_objects_are_files_that_outlast_the_servers_state(server, bq):
    assert "make the folder" in bq.failure(export("gs://files/*"))["message"]
    (server.folder / "elsewhere/files").mkdir(parents=True)
    bq.sql(export("gs://files/a/b*"))
    assert server.request("POST", "/reset").status == 200
    assert (server.folder / "elsewhere/files/a/b000000000000").read_bytes() == b"1\n"
    assert not server.data_dir.exists()


@pytest.mark.parametrize(
    "uri",
    [
        "gs://files/../../x*",
        "gs://files/a/../x*",
        "gs://files/./x*",
        "gs://files//../x*",
        "gs://../x*",
        "gs:///x*",
        "gs://files/a\\x00b*",
        "file:///x*",
    ],
)
def test_a_name_cannot_leave_its_bucket(server, bq, root, uri):
    assert "Invalid" in bq.failure(export(uri))["message"]
    assert not list(server.folder.rglob("x0*"))


def test_a_leading_slash_does_not_make_a_path_absolute(bq, root, tmp_path):
    bq.sql(export(f"gs://files/{tmp_path}/x*"))
    written = root / "files" / tmp_path.relative_to("/") / "x000000000000"
    assert list(tmp_path.rglob("x0*")) == [written]


@pytest.mark.parametrize(
    ("link", "uri"),
    [
        ("linked", "gs://linked/*"),
        ("files/linked", "gs://files/linked/*"),
        ("files/000000000000", "gs://files/*"),
    ],
)
def test_a_symbolic_link_is_not_followed(bq, root, tmp_path, link, uri):
    outside = tmp_path / "outside"
    outside.mkdir()
    (root / link).symlink_to(outside)
    assert "symbolic link" in bq.failure(export(uri))["message"]
    assert list(outside.iterdir()) == []


def test_an_object_cannot_be_where_a_file_is_in_the_way(bq, root):
    (root / "files/a").write_text("kept")
    assert "gs://files/a/" in bq.failure(export("gs://files/a/*"))["message"]
    assert [(p.name, p.read_text()) for p in (root / "files").iterdir()] == [("a", "kept")]


def test_an_emulator_that_is_down_fails_the_job(server, bq):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        server.flags += ["--storage-endpoint", f"127.0.0.1:{unlistening.getsockname()[1]}"]
        server.restart()
        assert "Cannot access gs://files" in bq.failure(export("gs://files/*"))["message"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--storage-endpoint", "gs://files"],
        ["--storage-endpoint", "http://127.0.0.1:1", "--bucket-dir", "b"],
    ],
)
def test_a_bad_storage_flag_is_refused(tmp_path, flags):
    run = subprocess.run([BINARY, *flags], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert run.returncode == 2
    assert "--storage-endpoint" in run.stderr


@pytest.mark.parametrize("blocked", ["folder", "old/below"])
def test_an_extract_that_fails_midway_changes_no_object(bq, bucket, blocked):
    bq.sql("CREATE TABLE t AS SELECT 1 AS id")
    bucket.put("folder/inner", b"a")
    bucket.put("old", b"b")
    uris = [f"gs://files/{name}" for name in ("new", "old", blocked)]
    job = bq.rest.extract_table(f"{bq.dataset}.t", uris)
    assert f"Cannot write gs://files/{blocked}" in str(job.exception())
    assert bucket.objects() == {"folder/inner": b"a", "old": b"b"}
