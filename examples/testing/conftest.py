"""Gives each test a server of its own, and Google's clients pointed at it."""

import http.client
import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import grpc
import pytest
from google.auth.credentials import AnonymousCredentials
from google.cloud import bigquery
from google.cloud.bigquery_storage_v1 import BigQueryWriteClient
from google.cloud.bigquery_storage_v1.services.big_query_write.transports import (
    BigQueryWriteGrpcTransport,
)
from google.pubsub_v1 import PublisherClient, SubscriberClient
from google.pubsub_v1.services.publisher.transports import PublisherGrpcTransport
from google.pubsub_v1.services.subscriber.transports import SubscriberGrpcTransport

HERE = Path(__file__).resolve().parent
BINARY = HERE.parents[1] / "build" / "sluice"

# The tests fork only to start a server, which gRPC's fork handlers would hold up.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")


class Sluice:
    """The control calls."""

    def __init__(self, address: str) -> None:
        self.address = address

    def post(self, path: str, **body: Any) -> Any:
        with closing(http.client.HTTPConnection(self.address)) as connection:
            connection.request("POST", f"/sluice/v1/{path}", json.dumps(body))
            reply = json.load(connection.getresponse())
        if "error" in reply:
            raise RuntimeError(reply["error"]["message"])
        return reply

    def advance(self, seconds: int) -> None:
        self.post("clock:advance", duration=f"{seconds}s")

    def fault(self, **rule: Any) -> None:
        self.post("faults", **rule)


@pytest.fixture
def sluice() -> Iterator[Sluice]:
    """A server with a frozen clock, so that time passes only when the test says so."""
    flags = ["--port=0", "--in-memory", "--pull-wait=0s", f"--config={HERE / 'sluice.yaml'}"]
    process = subprocess.Popen([BINARY, *flags], stderr=subprocess.PIPE, text=True)
    log = ""
    try:
        for line in process.stderr or []:
            log += line
            if "Server started, listening on" in line:
                break
        else:
            pytest.fail("The server did not start")
        server = Sluice(f"127.0.0.1:{line.split()[-1]}")
        server.post("clock:freeze")
        yield server
    finally:
        process.kill()
        print(log + process.communicate()[1])


@pytest.fixture
def channel(sluice: Sluice) -> Iterator[grpc.Channel]:
    with grpc.insecure_channel(sluice.address) as opened:
        yield opened


@pytest.fixture
def publisher(channel: grpc.Channel) -> PublisherClient:
    return PublisherClient(transport=PublisherGrpcTransport(channel=channel))


@pytest.fixture
def subscriber(channel: grpc.Channel) -> SubscriberClient:
    return SubscriberClient(transport=SubscriberGrpcTransport(channel=channel))


@pytest.fixture
def writer(channel: grpc.Channel) -> BigQueryWriteClient:
    return BigQueryWriteClient(transport=BigQueryWriteGrpcTransport(channel=channel))


@pytest.fixture
def client(sluice: Sluice) -> Iterator[bigquery.Client]:
    options = {"api_endpoint": f"http://{sluice.address}"}
    with closing(bigquery.Client("plant", AnonymousCredentials(), client_options=options)) as made:
        yield made
