"""Uploads wait on disk, so their size and number are limited."""

import urllib.parse

import pytest

from harness.pressure import connect, gzip_of_zeros, head, open_files, read_to_end

GIB = 1 << 30


@pytest.fixture
def begin(server, bq):
    """Starts a resumable upload and returns its path."""

    def started():
        table = {"projectId": bq.project, "datasetId": bq.dataset, "tableId": "t"}
        job = {"configuration": {"load": {"destinationTable": table, "autodetect": True}}}
        path = f"/upload/bigquery/v2/projects/{bq.project}/jobs?uploadType=resumable"
        url = urllib.parse.urlsplit(server.request("POST", path, job).headers["Location"])
        return f"{url.path}?{url.query}"

    return started


def send_first_byte(server, upload, total="*"):
    return server.request("PUT", upload, b"1", {"Content-Range": f"bytes 0-0/{total}"})


def test_an_upload_has_16_gibibytes(server, begin):
    limit = str(16 * GIB).encode()
    assert send_first_byte(server, begin(), 16 * GIB).status == 308
    assert limit in send_first_byte(server, begin(), 16 * GIB + 1).body
    with connect(server, head("PUT", begin(), f"Content-Length: {16 * GIB + 1}")) as client:
        assert limit in read_to_end(client)


@pytest.mark.slow
def test_a_compressed_request_inflates_to_one_gibibyte(server, begin):
    response = server.request("PUT", begin(), gzip_of_zeros(2048), {"Content-Encoding": "gzip"})
    assert b"larger than 1 GiB" in response.body


def test_abandoned_uploads_give_way_to_new_ones(server, begin):
    oldest, tended = begin(), begin()
    before = open_files(server)
    for _ in range(300):
        assert send_first_byte(server, begin()).status == 308
        assert send_first_byte(server, tended).status == 308
    assert open_files(server) - before < 280
    assert b"256 newer ones" in send_first_byte(server, oldest).body


def test_a_reset_ends_the_projects_uploads_alone(server, begin, mine, other):
    upload = begin()
    other.reset()
    assert send_first_byte(server, upload).status == 308
    assert send_first_byte(server, upload.replace(mine.name, other.name)).status == 404
    mine.reset()
    assert send_first_byte(server, upload).status == 404


def test_a_get_does_not_finish_an_upload(server, begin, bq):
    assert server.request("GET", begin()).status == 400
    assert list(bq.rest.list_jobs()) == []
