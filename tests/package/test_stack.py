"""The compose stack, and the manual's workflows."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from harness.server import ROOT, eventually


@pytest.fixture(scope="module")
def services():
    command = ["docker-compose", "--file", ROOT / "docker/compose.yaml", "config", "--format=json"]
    done = subprocess.run(command, check=True, capture_output=True)
    assert done.stderr == b""
    return json.loads(done.stdout)["services"]


def test_the_compose_file_names_files_that_exist(services):
    assert set(services) == {"sluice", "publisher", "consumer"}
    for service in services.values():
        assert Path(service["build"]["context"], service["build"]["dockerfile"]).is_file()


def test_orders_reach_the_consumer_and_the_table(services, docker_run, tmp_path):
    # The services share one loopback network here, where every name means this host.
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.1 localhost " + " ".join(services))
    volumes = services["sluice"]["volumes"]
    mounts = {each["target"]: Path(each["source"]) for each in volumes if each["type"] == "bind"}
    sluice = docker_run(*services["sluice"]["command"], mounts=mounts | {"/etc/hosts": hosts})
    assert sluice.ready().healthy()

    def start(name, **options):
        service = services[name]
        with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
        return subprocess.Popen(
            [*sluice.in_network, *with_hosts, hosts, sys.executable, *service["command"][1:]],
            cwd=service["build"]["context"],
            env={"PATH": os.environ["PATH"], **service.get("environment", {})},
            text=True,
            **options,
        )

    with start("consumer", stdout=subprocess.PIPE) as consumer:
        try:
            assert start("publisher").wait() == 0
            received = {consumer.stdout.readline().strip() for _ in range(6)}
        finally:
            consumer.kill()
    items = ["seeded kettle", "teapot", "cup", "saucer", "spoon", "tray"]
    assert received == {f"Received order {number}: {item}" for number, item in enumerate(items)}
    table = "localhost:8085/bigquery/v2/projects/shop/datasets/sales/tables/orders/data"
    eventually(lambda: json.loads(sluice.curl(table))["totalRows"] == "6")


def test_the_manuals_workflows_pass_actionlint():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/install.md").read_text(), re.DOTALL)
    assert blocks
    for workflow in blocks:
        subprocess.run(["actionlint", "-"], input=workflow, text=True, check=True)
