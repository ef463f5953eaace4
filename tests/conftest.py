"""Fixtures for every Python test. Each test gets its own server, to restart or move in time."""

import os
import re

import grpc
import pytest

from harness.bigquery import BigQuery
from harness.buckets import bucket_of
from harness.inspection import Inspection
from harness.loads import Loads
from harness.projects import Project
from harness.pubsub import PubSub
from harness.server import Server

# The tests fork only to exec a server, which gRPC's fork handlers would needlessly hold up.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")


@pytest.fixture
def server(request, tmp_path):
    """A running server with a frozen clock, so that a slow machine lapses no lease."""
    flags = [flag for mark in request.node.iter_markers("flags") for flag in mark.args]
    with Server(tmp_path / "server", flags) as running:
        running.freeze()
        yield running
        status = running.stop()
        print(running.log[-10_000:])
        assert status == 0, "The server crashed, or did not stop cleanly"


@pytest.fixture
def project(request):
    return re.sub("[^a-z0-9]+", "-", request.node.originalname)[:30].strip("-")


@pytest.fixture
def channel(server):
    options = {
        "grpc.max_receive_message_length": -1,
        "grpc.initial_reconnect_backoff_ms": 100,
        "grpc.max_reconnect_backoff_ms": 200,
    }
    with grpc.insecure_channel(server.address, list(options.items())) as opened:
        yield opened


@pytest.fixture
def pubsub(server, channel, project, monkeypatch):
    """Also points any `pubsub_v1.PublisherClient()` or `SubscriberClient()` at the server."""
    monkeypatch.setenv("PUBSUB_EMULATOR_HOST", server.address)
    return PubSub(channel, project)


@pytest.fixture
def inspection(server):
    return Inspection(server)


@pytest.fixture
def bq(server, channel, project):
    clients = BigQuery(channel, server.url, project)
    yield clients
    clients.rest.close()


@pytest.fixture
def mine(server, pubsub, bq):
    """The test's own project, to reset, save and restore."""
    return Project(server, pubsub, bq)


@pytest.fixture
def other(server, channel, project):
    """A second project, whose id starts with that of the first."""
    clients = BigQuery(channel, server.url, f"{project}2")
    yield Project(server, PubSub(channel, clients.project), clients)
    clients.rest.close()


@pytest.fixture
def bucket(server):
    """gs://files: a folder, or a bucket on fake-gcs-server in the `storage` suite."""
    with bucket_of(server) as created:
        yield created


@pytest.fixture
def loads(server, bq):
    return Loads(server, bq)
