"""The image's entry point, health check and stand-ins, with the commands that users send."""

import json
import shlex

import pytest

START = "gcloud beta emulators pubsub start"
TOPIC = "localhost:8085/v1/projects/demo/topics/orders"
GOCCY_DATA = """
projects:
  - id: test
    datasets:
      - id: seeded
        tables:
          - id: numbers
            columns: [{name: n, type: INTEGER}]
            data: [{n: 7}]
"""


def listening(container):
    sockets = container.exec("ss", "--listening", "--tcp", "--numeric", "--no-header", "--ipv4")
    return {line.split()[3] for line in sockets.stdout.splitlines()}


def test_it_serves_its_exposed_port_as_a_plain_user(docker_run, image):
    container = docker_run().ready()
    assert listening(container) == {f"0.0.0.0:{image.exposed}"} == {"0.0.0.0:8085"}
    assert container.exec("stat", "--format=%U", "/proc/1").stdout == "sluice\n"
    assert container.healthy()
    assert container.exec("sluicectl", "status").returncode == 0
    assert container.stop() == 0


@pytest.mark.parametrize("user", [None, "1234:1234"])
def test_the_volume_keeps_state_for_the_next_container(docker_run, user):
    first = docker_run(user=user).ready()
    first.curl("-X", "PUT", TOPIC)
    assert first.stop() == 0
    assert "topics/orders" in docker_run(user=user).ready().curl(TOPIC)


def test_it_is_unhealthy_without_a_server(docker_run):
    container = docker_run("sh", "-c", "echo INFO: Server started, listening on 1; sleep 100")
    assert container.ready().exec(*container.image.health_check).returncode == 1


@pytest.mark.parametrize(
    ("command", "port"),
    [
        pytest.param(f"/bin/sh -c '{START} --host-port 0.0.0.0:8085'", 8085, id="java"),
        pytest.param(f"/bin/sh -c '{START} --host-port 0.0.0.0:8085 --project=t'", 8085, id="go"),
        pytest.param(f"/bin/sh -c '{START} --host-port=0.0.0.0:8085 --project=t'", 8085, id="node"),
        pytest.param(f"{START} --project=test-project --host-port=0.0.0.0:8432", 8432, id="python"),
        (f"{START} --project test --quiet --log-http --verbosity debug", 8085),
        ("gcloud --project test -q beta emulators pubsub start --host-port [::]:8538", 8538),
        (f"{START} --user-output-enabled --verbosity=none --data-dir /tmp/pubsub --lenient", 8085),
        (
            "bash -c 'gcloud components install beta pubsub-emulator --quiet"
            f" && gcloud components update && gcloud config set project test && {START}'",
            8085,
        ),
    ],
)
def test_it_starts_as_googles_image(docker_run, command, port):
    container = docker_run(*shlex.split(command)).ready()
    assert f"Server started, listening on {port}" in container.log
    assert container.curl(f"localhost:{port}").strip() == "Ok"
    assert container.healthy()
    variables = container.exec("gcloud", "beta", "emulators", "pubsub", "env-init").stdout
    assert variables == f"export PUBSUB_EMULATOR_HOST=localhost:{port}\n"
    assert container.stop() == 0


def test_gcloud_can_be_the_entry_point_as_dotnet_makes_it(docker_run):
    command = ["beta", "emulators", "pubsub", "start", "--host-port", "0.0.0.0:8085"]
    container = docker_run(*command, entrypoint=["gcloud"]).ready()
    assert listening(container) == {"0.0.0.0:8085"}


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("gcloud beta emulators firestore start", "emulators firestore start"),
        ("gcloud pubsub topics create orders", "pubsub topics create"),
        ("gcloud components install beta bigtable", "no component bigtable"),
        (f"{START} --no-such-flag", "--no-such-flag"),
        (f"{START} --project", "--project needs a value"),
        (f"{START} --data-dir /opt/data", "/opt/data"),
        ("--project test --log-format json", "--log-format"),
        ("--project test --database", "--database needs a value"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(docker_run, command, cause):
    container = docker_run(*command.split())
    assert container.wait() != 0
    assert cause in container.log
    assert "started" not in container.log


@pytest.mark.parametrize(
    ("command", "env", "ports"),
    [
        ("--project test", {}, [9050, 9060]),
        ("", {"BIGQUERY_EMULATOR_PROJECT": "test"}, [9050, 9060]),
        ("--project=test --port=9000 --grpc-port=9001 --log-level=warn", {}, [9000, 9001]),
        ("/bin/bigquery-emulator --project=test --log-format console", {}, [9050, 9060]),
    ],
)
def test_it_starts_as_goccys_image(docker_run, command, env, ports):
    container = docker_run(*command.split(), "--dataset=sales", env=env).ready()
    assert listening(container) == {f"0.0.0.0:{port}" for port in ports}
    assert container.healthy()
    url = f"localhost:{ports[0]}"
    assert "test:sales" in container.curl(f"{url}/bigquery/v2/projects/test/datasets")
    # Testcontainers for Go waits for this.
    assert "resources" in json.loads(container.curl(f"{url}/discovery/v1/apis/bigquery/v2/rest"))


def test_goccys_data_file_is_found_in_its_working_folder(docker_run, tmp_path):
    (tmp_path / "data.yaml").write_text(GOCCY_DATA)
    command = ["--data-from-yaml", "data.yaml", "--database", "/var/lib/sluice/my db"]
    container = docker_run(*command, mounts={"work/data.yaml": tmp_path / "data.yaml"}).ready()
    rows = container.curl("localhost:9050/projects/test/datasets/seeded/tables/numbers/data")
    assert json.loads(rows)["rows"] == [{"f": [{"v": "7"}]}]
    assert (tmp_path / "volume/my db/FORMAT").exists()


def test_a_config_file_with_a_project_keeps_the_usual_port(docker_run, tmp_path):
    (tmp_path / "seed.yaml").write_text("topics: [orders]")
    mounts = {"/seed.yaml": tmp_path / "seed.yaml"}
    container = docker_run("--project=demo", "--config=/seed.yaml", mounts=mounts).ready()
    assert "topics/orders" in container.curl(TOPIC)
