"""Slow, stalled and vanished clients cost bounded memory and hold up nobody else."""

import contextlib
import json
import os
import socket

import pytest
from google.cloud.bigquery_storage_v1 import types
from google.pubsub_v1 import PublishRequest, StreamingPullRequest

from harness.bigquery import numbered
from harness.pressure import (
    MIB,
    connect,
    grpc_call,
    head,
    memory_cap,
    open_files,
    read_to_end,
    read_until,
)
from harness.pubsub import javascript, texts
from harness.server import PATIENCE, Server, eventually

TOPIC = "/v1/projects/p/topics/orders"
HALF_SENT = [
    b"",
    b"GET / HTTP/1.1\r\nHo",
    head("PUT", TOPIC, f"Content-Length: {60 * MIB}") + b"{",
    head("POST", "/upload/bigquery/v2/projects/p/jobs", "Content-Length: 99") + b"{",
]


@pytest.fixture
def clients():
    """Closes the sockets that are entered into it."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def cramped(tmp_path):
    """A server that takes 128 connections."""
    server = Server(tmp_path)
    server.launcher = ["sh", "-c", 'ulimit -n 256 && exec "$@"', "sh"]
    with server:
        yield server
        assert server.stop() == 0


def post(path, body):
    text = json.dumps(body).encode()
    return head("POST", path, f"Content-Length: {len(text)}") + text


def round_trip(pubsub):
    topic, subscription = pubsub.pair()
    pubsub.publish(topic, "a")
    assert texts(pubsub.drain(subscription)) == ["a"]


def test_half_sent_requests_cost_little_and_leave_nothing_behind(server, pubsub, clients):
    round_trip(pubsub)
    before = open_files(server)
    half_a_call = grpc_call("/google.pubsub.v1.Publisher/Publish", bytes(1000))[:-500]
    with memory_cap(server, 100):
        for first in [*HALF_SENT, half_a_call] * 40:
            clients.enter_context(connect(server, first))
        round_trip(pubsub)
    clients.close()
    eventually(lambda: open_files(server) <= before)


def test_idle_connections_make_room_for_those_with_work(cramped, clients):
    cramped.call("PUT", TOPIC)
    idle = [clients.enter_context(connect(cramped, first)) for first in HALF_SENT[:3] * 150]
    cramped.call("POST", f"{TOPIC}:publish", {"messages": [{"data": "YQ=="}]})
    assert read_to_end(idle[0]) == b""
    assert cramped.log.count("limit of 128 connections") >= 1


def test_when_every_connection_is_busy_the_next_is_told_so(cramped, clients):
    call = grpc_call("/google.pubsub.v1.Publisher/Sing", b"")
    for _ in range(128):
        read_until(clients.enter_context(connect(cramped, call)), b"Sing")
    # A connection counts as busy a moment after its first call has been read.
    refused = eventually(lambda: (r := cramped.request("GET", "/")).status == 503 and r)
    assert b"limit of 128 connections" in refused.body
    with connect(cramped, call) as client:
        read_until(client, b"limit of 128 connections")
    clients.close()
    eventually(lambda: cramped.request("GET", "/").status == 200)


def test_stalled_requests_that_hold_much_are_closed(server, clients):
    for _ in range(6):
        clients.enter_context(connect(server, HALF_SENT[2])).sendall(bytes(50 * MIB))
    eventually(lambda: "stalled connection" in server.log)
    assert server.request("GET", "/").status == 200


@pytest.mark.slow
def test_a_minutes_silence_ends_only_a_connection_that_has_asked_nothing(server, clients):
    idle = clients.enter_context(connect(server, head("GET", "/")))
    read_until(idle, b"Ok\n")
    paused = clients.enter_context(connect(server, head("PUT", TOPIC, "Content-Length: 2") + b"{"))
    for client in [clients.enter_context(connect(server, first)) for first in HALF_SENT[:2]]:
        client.settimeout(2 * PATIENCE)
        assert read_to_end(client) == b""
    paused.sendall(b"}")
    read_until(paused, b"topics/orders")
    idle.sendall(head("GET", "/"))
    read_until(idle, b"Ok\n")


def test_what_is_never_read_is_not_produced(server, pubsub, bq, clients):
    topic, subscription = pubsub.pair()
    table = bq.table()
    for _ in range(8):
        pubsub.publish(topic, *[bytes(MIB)] * 8)
        bq.write(f"{table}/_default", [{"id": 1, "name": "a" * MIB}] * 8)
    pull = StreamingPullRequest(subscription=subscription, stream_ack_deadline_seconds=600)
    read = types.ReadRowsRequest(read_stream=bq.session(table).streams[0].name)
    calls = [
        grpc_call("/google.pubsub.v1.Subscriber/StreamingPull", type(pull).serialize(pull)),
        grpc_call(
            "/google.cloud.bigquery.storage.v1.BigQueryRead/ReadRows", type(read).serialize(read)
        ),
        head("GET", f"/bigquery/v2/{table}/data?maxResults=4") * 200,
    ]
    with memory_cap(server, 200):
        for call in calls * 4:
            client = clients.enter_context(connect(server, call))
            eventually(lambda: len(client.recv(2000, socket.MSG_PEEK)) > 1000)  # noqa: B023
        assert len(pubsub.drain(subscription)) >= 32
        bq.write(f"{table}/_default", numbered(2))


def test_abandoned_waits_leave_nothing_behind(server, pubsub, bq, clients):
    topic, subscription = pubsub.pair()
    table = bq.table()
    cursor = server.call("GET", f"/sluice/v1/{topic}:tail")["cursor"]
    before = open_files(server)
    waits = [
        post(f"/v1/{subscription}:pull", {"maxMessages": 1}),
        post(f"/sluice/v1/{table}:wait", {"rows": 1, "timeout": "600s"}),
        head("GET", f"/sluice/v1/{topic}:tail?cursor={cursor}&wait=60s"),
    ]
    waiting = [clients.enter_context(connect(server, wait)) for wait in waits * 50]
    assert bq.sql("SELECT 1") == [(1,)]
    for client in waiting:
        client.setblocking(False)
        with pytest.raises(BlockingIOError):
            client.recv(1000)
    clients.close()
    eventually(lambda: open_files(server) <= before + 5)
    round_trip(pubsub)


def test_a_push_endpoint_that_answers_endlessly_is_cut_off(server, pubsub):
    with socket.create_server(("127.0.0.1", 0)) as listener, memory_cap(server, 100):
        listener.settimeout(PATIENCE)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        for start, more in [
            (b"HTTP/1.1 200 OK\r\n\r\n", bytes(MIB)),
            (b"HTTP/1.1 200 OK\r\n", b"More: headers\r\n" * 1000),
        ]:
            topic, _ = pubsub.pair(push_config={"push_endpoint": url})
            pubsub.publish(topic, "a")
            with listener.accept()[0] as push, pytest.raises(ConnectionError):  # noqa: PT012
                push.sendall(start)
                while True:
                    push.sendall(more)


def test_slow_transforms_take_turns_with_other_work(server, channel, pubsub):
    slow = javascript("for (const end = Date.now() + 20; Date.now() < end; ); return message")
    topic = pubsub.topic(message_transforms=[slow])
    subscription = pubsub.subscription(topic)
    pubsub.publish(topic, *map(str, range(10)))
    assert texts(pubsub.pull(subscription)) == list(map(str, range(10)))

    request = PublishRequest(topic=topic, messages=[{"data": b"a"}] * 1000)
    publish = channel.unary_unary("/google.pubsub.v1.Publisher/Publish")
    workers = max(4, os.cpu_count())
    calls = [publish.future(PublishRequest.serialize(request)) for _ in range(workers)]
    pubsub.publish(topic, "quick")
    assert not any(call.done() for call in calls)
