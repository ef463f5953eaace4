"""The tests of a connector share one JVM, and one server, as the JVM keeps its connections."""

import itertools
import socket
import subprocess

import pytest

from harness.server import Server
from harness.tls import certificate

SERIAL = itertools.count(1)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("connectors")


@pytest.fixture(scope="module")
def tls_files(folder):
    return certificate(folder)


@pytest.fixture(scope="module")
def server(folder, tls_files, storage_flags):
    """Its clock runs, as Beam's watermarks follow the time of publishing."""
    flags = ["--tls-cert", tls_files[0], "--tls-key", tls_files[1], "--log-level", "debug"]
    with Server(folder / "server", flags + storage_flags) as running:
        yield running
        assert running.stop() == 0, "The server crashed, or did not stop cleanly"


@pytest.fixture
def project():
    return f"project-{next(SERIAL)}"


@pytest.fixture(scope="module")
def java_options(folder, tls_files):
    trusted = folder / "trust.p12"
    keytool = ["keytool", "-importcert", "-noprompt", "-storepass", "sluice"]
    subprocess.run([*keytool, "-file", tls_files[0], "-keystore", trusted], check=True)
    # Both connectors look for Google's metadata server. With this file, no other name resolves.
    hosts = folder / "hosts"
    hosts.write_text(f"127.0.0.1 localhost {socket.gethostname()}\n")
    return [
        f"-Djavax.net.ssl.trustStore={trusted}",
        "-Djavax.net.ssl.trustStorePassword=sluice",
        f"-Djdk.net.hosts.file={hosts}",
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
    ]
