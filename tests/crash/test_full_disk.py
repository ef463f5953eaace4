"""The server on a small file system of its own, which really fills up."""

import contextlib
import subprocess
from pathlib import Path

import pytest
from google.api_core.exceptions import Forbidden, ResourceExhausted

from harness.bigquery import numbered
from harness.pubsub import texts
from harness.server import eventually

FULL = "disk that holds Sluice's data folder is full"


@pytest.fixture
def filler(server):
    """Restarts the server on the small disk, and gives the path of a file there."""
    mount = 'mount -t tmpfs -o size=16m tmpfs sluice-data && exec "$@"'
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "sh"]
    if subprocess.run(["env", *launcher, "true"], cwd=server.folder).returncode != 0:
        pytest.skip("This system lets no user mount a private file system")
    server.launcher = launcher
    server.restart()
    return Path(f"/proc/{server.process.pid}/cwd/sluice-data/filler")


def fill(filler, pubsub, topic):
    with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))
    # It is larger than what is left of the log's last page.
    with pytest.raises(ResourceExhausted, match=FULL):
        pubsub.publisher.publish(topic=topic, messages=[{"data": bytes(100_000)}], retry=None)


def test_pubsub_is_read_while_the_disk_is_full_and_written_afterwards(server, filler, pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a", "b")
    for new in ["cd", "ef"]:
        fill(filler, pubsub, topic)
        refusal = server.request("PUT", f"/v1/{pubsub.name('topics')}")
        assert (refusal.status, FULL in refusal.json["error"]["message"]) == (429, True)
        assert [t.name for t in pubsub.publisher.list_topics(project=pubsub.project)] == [topic]
        held, acked = pubsub.pull(subscription)
        with pytest.raises(ResourceExhausted, match=FULL):
            pubsub.ack(subscription, [acked])
        assert pubsub.pull(subscription) == []

        filler.unlink()
        messages = [{"data": text.encode()} for text in new]
        pubsub.publisher.publish(topic=topic, messages=messages, retry=None)
        pubsub.ack(subscription, [held])
    server.advance(600)
    assert texts(pubsub.drain(subscription)) == ["e", "f"]
    assert server.log.count("ERROR: The disk") == server.log.count("takes writes again") == 2


def test_bigquery_is_read_while_the_disk_is_full_and_written_afterwards(server, filler, pubsub, bq):
    topic, _ = pubsub.pair()
    table = bq.table()
    stream = bq.stream(table, "COMMITTED")
    bq.write(stream, numbered(1), offset=0)
    fill(filler, pubsub, topic)

    with pytest.raises(ResourceExhausted, match="is full"):
        bq.write(stream, numbered(2), offset=1)
    for change in [
        bq.table,
        lambda: bq.rest.delete_table(bq.table_id(table)),
        lambda: bq.rest.delete_dataset(bq.dataset, delete_contents=True),
        lambda: bq.rest.insert_rows_json(bq.table_id(table), [{"id": 3}], row_ids=["three"]),
        lambda: bq.sql(f"DELETE `{bq.table_id(table)}` WHERE TRUE"),
    ]:
        with pytest.raises(Forbidden, match=FULL):
            change()
    assert server.request("POST", "/reset").status != 200
    assert bq.ids(table) == [1]
    assert len(list(bq.rest.list_tables(bq.dataset))) == 1

    filler.unlink()
    bq.write(stream, numbered(2), offset=1)
    bq.rest.insert_rows_json(bq.table_id(table), [{"id": 3}], row_ids=["three"])
    server.advance(60)
    assert bq.get(table).streaming_buffer is None
    assert bq.sql(f"SELECT id FROM `{bq.table_id(table)}` ORDER BY id") == [(1,), (2,), (3,)]


def test_a_job_that_fills_the_disk_ends_with_the_cause(filler, bq):
    job = bq.rest.query(
        "CREATE TABLE big AS SELECT REPEAT(GENERATE_UUID(), 300) AS text "
        "FROM UNNEST(GENERATE_ARRAY(1, 100)) a, UNNEST(GENERATE_ARRAY(1, 30)) b",
        bq.settings(),
        job_retry=None,
    )
    eventually(lambda: bq.rest.get_job(job.job_id).state == "DONE")
    assert FULL in bq.rest.get_job(job.job_id).error_result["message"]
    assert list(bq.rest.list_tables(bq.dataset)) == []
