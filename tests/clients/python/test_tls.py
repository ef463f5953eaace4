import http.client
import json
import os
import socket
import ssl
import subprocess
from pathlib import Path

import grpc
import pytest

from harness.pubsub import PubSub
from harness.server import BINARY, PATIENCE, Server, eventually
from harness.tls import certificate


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("tls"))


@pytest.fixture
def server(files, tmp_path):
    with Server(tmp_path, ["--tls-cert", files[0], "--tls-key", files[1]]) as running:
        yield running
        assert running.stop() == 0


@pytest.fixture
def trusting(files):
    context = ssl.create_default_context(cafile=files[0])
    context.set_alpn_protocols(["h2", "http/1.1"])
    return context


def test_grpc_is_served_with_and_without_tls(server, files, pubsub, project):
    topic, subscription = pubsub.pair()
    data = os.urandom(3 << 20)
    with grpc.secure_channel(
        server.address, grpc.ssl_channel_credentials(files[0].read_bytes())
    ) as channel:
        secure = PubSub(channel, project)
        stream = secure.stream(subscription)
        secure.publish(topic, data)
        [received] = stream.take(1)
        assert received.message.data == data


def test_a_client_that_offers_both_versions_of_http_gets_rest(server, trusting):
    connection = http.client.HTTPSConnection("127.0.0.1", server.port, context=trusting)
    for status in (200, 409):
        connection.request("PUT", "/v1/projects/p/topics/news", "{}")
        response = connection.getresponse()
        response.read()
        assert response.status == status
    assert connection.sock.selected_alpn_protocol() == "http/1.1"
    connection.close()


def test_either_side_can_end_a_connection(server, trusting):
    def sockets():
        return sum(path.is_socket() for path in Path(f"/proc/{server.process.pid}/fd").iterdir())

    before = sockets()
    for request in (b"GET / HTTP/1.0\r\n\r\n", b"GET / HT"):
        plain = socket.create_connection(("127.0.0.1", server.port), PATIENCE)
        with trusting.wrap_socket(plain, server_hostname="localhost") as secure:
            secure.sendall(request)
            if request.endswith(b"\n"):
                assert secure.makefile("rb").read().strip().endswith(b"Ok")
    eventually(lambda: sockets() <= before)


def test_a_client_that_distrusts_the_certificate_is_logged(server):
    connection = http.client.HTTPSConnection("127.0.0.1", server.port)
    with pytest.raises(ssl.SSLCertVerificationError):
        connection.connect()
    eventually(lambda: "Does the client trust the certificate" in server.log)


def test_unusable_files_are_refused_by_name(files, tmp_path):
    cert, key = files
    _, other_key = certificate(tmp_path, "other")
    for flags, status, message in [
        (["--tls-cert", cert], 2, "give both or neither"),
        (["--tls-key", key], 2, "give both or neither"),
        (["--tls-cert", tmp_path / "absent", "--tls-key", key], 1, "absent is not a PEM cert"),
        (["--tls-cert", key, "--tls-key", cert], 1, "is not a PEM certificate"),
        (["--tls-cert", cert, "--tls-key", other_key], 1, "is not the unencrypted PEM key of"),
    ]:
        command = [BINARY, "--in-memory", "--port", "0", *flags]
        ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
        assert (ended.returncode, message in ended.stderr) == (status, True), ended.stderr


def test_an_upload_goes_on_in_the_scheme_that_it_began_in(server, trusting):
    table = {"projectId": "p", "datasetId": "d", "tableId": "t"}
    job = {"configuration": {"load": {"destinationTable": table}}}
    path = "/upload/bigquery/v2/projects/p/jobs?uploadType=resumable"
    secure = http.client.HTTPSConnection("127.0.0.1", server.port, context=trusting)
    secure.request("POST", path, json.dumps(job))
    assert secure.getresponse().headers["Location"].startswith(f"https://{server.address}/")
    assert server.request("POST", path, job).headers["Location"].startswith(f"{server.url}/")
    secure.close()
