"""What read sessions and page tokens keep on disk, and what they go on showing."""

import random

import pytest

from harness.bigquery import numbered
from harness.server import eventually

MIB = 1 << 20
BY_TEN = {"field": "id", "range": {"start": 0, "end": 1000, "interval": 10}}


def fill(bq, table, mebibytes):
    for _ in range(mebibytes):
        bq.write(f"{table}/_default", [{"id": 1, "name": "x" * MIB}])


def ids_of(bq, session):
    return sorted(row["id"] for stream in session.streams for row in bq.read_stream(stream.name))


@pytest.mark.parametrize("reader", ["session", "partition session", "partition listing"])
def test_a_reader_holds_back_no_other_rows(server, mine, bq, reader):
    table, unrelated = bq.table(rangePartitioning=BY_TEN), bq.table()
    fill(bq, unrelated, 20)
    bq.write(f"{table}/_default", numbered(1, 2, 3))
    mine.extract()
    if reader == "partition listing":
        listing = iter(bq.rest.list_rows(bq.table_id(f"{table}$0"), page_size=1))
        first = next(listing)
    else:
        session = bq.session(table if reader == "session" else f"{table}$0")
    fill(bq, table, 20)
    if reader == "session":
        bq.sql("DELETE table_1 WHERE id = 2")
    mine.extract()
    bq.sql("TRUNCATE TABLE table_1")
    bq.rest.delete_table(bq.table_id(unrelated))
    # The session's epoch lasted until the DELETE, by when the table had its 20 MiB.
    eventually(lambda: server.disk_usage() < (25 if reader == "session" else 5) * MIB)
    if reader == "partition listing":
        assert [row["id"] for row in [first, *listing]] == [1, 2, 3]
    else:
        assert ids_of(bq, session) == [1, 2, 3]


@pytest.mark.parametrize("release", ["expiry", "crash", "restore"])
def test_erased_rows_stay_only_as_long_as_their_reader(server, mine, bq, release):
    table = bq.table()
    fill(bq, table, 6)
    mine.extract()
    fill(bq, table, 6)
    session = bq.session(table)
    bq.sql("TRUNCATE TABLE table_1")
    server.advance(3600)
    assert ids_of(bq, session) == [1] * 12
    if release == "restore":
        mine.save()
        mine.restore()
        server.call("DELETE", mine.checkpoint())
    elif release == "crash":
        server.restart()
    else:
        server.advance(5 * 3600)
    eventually(lambda: server.disk_usage() < 3 * MIB)
    assert bq.ids(table) == []


@pytest.mark.parametrize("seed", range(3))
def test_sessions_show_their_moment_whatever_follows(server, mine, bq, seed):
    rng = random.Random(seed)
    table = bq.table(rangePartitioning=BY_TEN)
    sessions = []

    def some_ids():
        return [rng.randrange(30) for _ in range(rng.randint(1, 5))]

    def commit_pending():
        stream = bq.stream(table, "PENDING")
        bq.write(stream, numbered(*some_ids()))
        bq.finalize(stream)
        bq.commit(table, stream)

    def open_session():
        name = table + rng.choice(["", "$0", "$10", "$__UNPARTITIONED__"])
        sessions.append((server.now(), bq.session(name), sorted(bq.ids(name))))

    steps = {
        lambda: bq.write(f"{table}/_default", numbered(*some_ids())): 4,
        commit_pending: 2,
        lambda: bq.sql(f"INSERT table_1 (id) SELECT * FROM UNNEST({some_ids()})"): 2,
        lambda: bq.sql(f"DELETE table_1 WHERE id IN UNNEST({some_ids()})"): 2,
        lambda: bq.sql("TRUNCATE TABLE table_1"): 0.3,
        lambda: bq.rest.delete_table(bq.table_id(f"{table}$10")): 0.5,
        lambda: server.advance(rng.choice([11, 31, 3 * 3600])): 2,
        mine.extract: 1,
        open_session: 4,
    }
    for step in rng.choices(list(steps), list(steps.values()), k=80):
        step()
        now = server.now()
        sessions = [entry for entry in sessions if (now - entry[0]).total_seconds() < 6 * 3600]
        for _, session, expected in rng.sample(sessions, min(2, len(sessions))):
            assert ids_of(bq, session) == expected
