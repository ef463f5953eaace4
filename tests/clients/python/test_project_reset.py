"""Resetting one project, and emptying its streaming buffers."""

import pytest
from google.api_core.exceptions import NotFound
from google.protobuf.wrappers_pb2 import StringValue

from harness.bigquery import column, numbered
from harness.projects import has_loaded_bigquery
from harness.pubsub import texts
from harness.server import eventually

ENDLESS = (
    "SELECT COUNT(*) FROM UNNEST(GENERATE_ARRAY(1, 1000000)) a, "
    "UNNEST(GENERATE_ARRAY(1, 1000000)) b WHERE MOD(a * b, 7) = 1"
)


@pytest.mark.parametrize("crash", [False, True])
def test_one_project_is_wiped(server, mine, other, crash):
    mine.fill()
    other.fill()
    kept, jobs = other.contents(), [job.job_id for job in other.bq.rest.list_jobs()]
    assert len(list(mine.bq.rest.list_jobs())) == len(jobs) == 2
    session, other_session = mine.bq.session(mine.table), other.bq.session(other.table)
    mine.reset()
    if crash:
        server.restart()
    assert mine.contents() == {}
    assert list(mine.bq.rest.list_datasets(include_all=True)) == []
    assert list(mine.bq.rest.list_jobs()) == []
    with pytest.raises(Exception, match="read session has expired or does not exist"):
        mine.bq.read_stream(session.streams[0].name)

    assert other.contents() == kept
    assert [job.job_id for job in other.bq.rest.list_jobs()] == jobs
    assert len(other.bq.read_stream(other_session.streams[0].name)) == 3
    server.advance(10)
    assert texts(other.pubsub.pull(other.subscription)) == ["2", "3"]


def test_namesakes_inherit_nothing(server, mine, pubsub, bq):
    mine.fill()
    mine.reset()
    pubsub.topic(name=mine.topic)
    pubsub.subscription(mine.topic, name=mine.subscription)
    assert pubsub.pull(mine.subscription) == []
    assert "bindings" not in server.call("GET", f"/v1/{mine.topic}:getIamPolicy")
    bq.rest.create_dataset(bq.dataset)
    bq.sql(f"CREATE TABLE `{bq.table_id(mine.table)}` (id INT64, name STRING)")
    bq.rest.insert_rows_json(bq.table_id(mine.table), [{"id": 9}], row_ids=["three"])
    assert bq.ids(mine.table) == [9]
    assert "twice" in bq.failure("SELECT twice(1)")["message"]
    with pytest.raises(NotFound):
        bq.write(mine.committed, numbered(5))


def test_only_its_own_open_streams_end(mine, other):
    def open_streams(project):
        topic, subscription = project.pubsub.pair()
        pulling, appending = project.pubsub.stream(subscription), project.bq.connect()
        default = f"{project.bq.table()}/_default"
        pulling.sync()
        appending.append(default, numbered(1))
        return topic, default, pulling, appending

    _, my_default, *ended = open_streams(mine)
    topic, default, pulling, appending = open_streams(other)
    shared = mine.bq.connect()
    for stream in default, my_default:
        shared.append(stream, numbered(2))
    mine.reset()
    for stream in ended:
        with pytest.raises(NotFound):
            stream.receive()
    other.pubsub.publish(topic, "a")
    assert texts(pulling.take(1)) == ["a"]
    for connection in appending, shared:
        assert "append_result" in connection.append(default, numbered(3))


def test_only_its_own_running_jobs_end(mine, other):
    mine.bq.rest.query(ENDLESS)
    running = other.bq.rest.query(ENDLESS)
    mine.reset()
    assert list(mine.bq.rest.list_jobs()) == []
    assert other.bq.rest.get_job(running.job_id).state == "RUNNING"


@pytest.mark.parametrize("crash", [False, True])
def test_subscriptions_across_projects(server, mine, other, crash):
    my_topic, their_topic = mine.pubsub.topic(), other.pubsub.topic()
    theirs = other.pubsub.subscription(my_topic)
    mine.pubsub.subscription(their_topic)
    mine.pubsub.publish(my_topic, "kept")
    mine.reset()
    if crash:
        server.restart()
    assert list(other.pubsub.publisher.list_topic_subscriptions(topic=their_topic)) == []
    assert other.pubsub.get(theirs).topic == "_deleted-topic_"
    assert texts(other.pubsub.pull(theirs)) == ["kept"]
    other.reset()
    server.restart()
    assert other.contents() == {}


def test_messages_bound_for_a_wiped_project_are_kept(server, mine, other):
    table = mine.bq.table([column("data", "STRING")])
    topic, exporting = other.pubsub.pair(bigquery_config={"table": mine.bq.table_id(table)})
    policy = {"dead_letter_topic": mine.pubsub.topic(), "max_delivery_attempts": 5}
    failing = other.pubsub.subscription(topic, dead_letter_policy=policy)
    mine.reset()
    other.pubsub.publish(topic, "a")
    for _ in range(7):
        other.pubsub.nack(failing, eventually(lambda: other.pubsub.pull(failing)))
    eventually(lambda: other.pubsub.get(exporting).bigquery_config.state.name == "NOT_FOUND")
    mine.bq.rest.create_dataset(mine.bq.dataset)
    mine.bq.sql(f"CREATE TABLE `{mine.bq.table_id(table)}` (data STRING)")
    assert mine.wait(table, rows=1).json == {"rows": "1"}


def test_bigquery_stays_unloaded(server, mine, pubsub):
    pubsub.pair()
    mine.save()
    mine.extract()
    mine.reset()
    mine.restore()
    assert not has_loaded_bigquery(server)
    mine.contents()
    assert has_loaded_bigquery(server)


def test_disk_comes_back(server, mine, pubsub):
    topic, _ = pubsub.pair()
    for _ in range(30):
        pubsub.publish(topic, bytes(1 << 20))
    assert server.disk_usage() > 30 << 20
    mine.reset()
    eventually(lambda: server.disk_usage() < 5 << 20)


def test_over_grpc(channel, mine, pubsub):
    reset = channel.unary_unary("/sluice.v1.Projects/ResetProject")
    pubsub.pair()
    for name in "", "projects/", "p", f"{mine.name}/topics":
        with pytest.raises(Exception, match="expected projects/PROJECT"):
            reset(StringValue(value=name).SerializeToString())
    assert len(mine.contents()) == 2
    reset(StringValue(value=mine.name).SerializeToString())
    assert mine.contents() == {}


def test_extraction_empties_the_buffers_of_one_project(server, mine, other):
    mine.fill()
    other.fill()
    mine.extract()
    assert mine.bq.get(mine.table).streaming_buffer is None
    assert mine.bq.ids(f"{mine.table}${server.now():%Y%m%d}") == [1, 2, 3]
    assert mine.bq.ids(f"{mine.table}$__UNPARTITIONED__") == []
    assert other.bq.ids(f"{other.table}$__UNPARTITIONED__") == [2, 3]
