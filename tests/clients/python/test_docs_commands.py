"""Runs the manual's commands and examples, as they stand on its pages, against a real server."""

import os
import re
import shlex
import shutil
import subprocess

import pyarrow
import pytest
from google.cloud import bigquery

from harness.config import Config
from harness.loads import avro, parquet
from harness.pubsub import PubSub, texts
from harness.server import BINARY, PATIENCE, ROOT, Server

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for pattern in ("*.md", "docs/*.md", "examples/*/README.md")
    for path in sorted(ROOT.glob(pattern))
}

RUN = (
    r"curl .*(localhost:8085|\$api)|(build/)?sluice(ctl)? |eval .*sluicectl|\w+=\S+$|mkdir|openssl"
)
# A command that matches neither RUN nor one of these fails the test.
NOT_RUN = {
    r"docker ": "needs a Docker engine; the `package` suite replays the image and the stack",
    r"sudo |micromamba |/opt/|\S*cmake ": "installs, or needs an install; see the `package` suite",
    r"gcloud |bq |terraform ": "needs Google's tools; see the `tools` suite",
    r"fake-gcs-server |curl localhost:4443": "needs that emulator; see the `storage` suite",
    r"perf |build/bench_": "measures, which needs an idle machine",
    r"keytool ": "needs Java; see the `connectors` suite",
    r"(\w+=\S+ )*(scripts|examples|build/tests|\.venv|\.toolchain)/": "builds, or runs tests",
}
PYTHON_NOT_RUN = {
    "CONTRIBUTING.md": "tests a call that the reader adds",
    "docs/clients.md": "is the tests' own source, as test_docs.py checks",
    "docs/connectors.md": "needs Spark; see the `connectors` suite",
    "docs/push.md": "needs the token of a push; see test_pubsub_push.py",
}


def blocks(page, *languages):
    found = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", PAGES[page], re.MULTILINE | re.DOTALL)
    return [(language, text) for language, text in found if language in languages]


def commands(page):
    """The commands of each shell block. Those of a `console` block follow a prompt."""
    for language, text in blocks(page, "sh", "console"):
        lines = [line.strip() for line in text.replace("\\\n", " ").splitlines()]
        if language == "console":
            lines = [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        yield [line for line in lines if line and not line.startswith("#")]


def runnable(page):
    chosen = ([line for line in block if re.match(RUN, line)] for block in commands(page))
    return [block for block in chosen if block]


@pytest.mark.parametrize("page", [page for page in PAGES if runnable(page)])
def test_the_commands_succeed(page, server, tmp_path):
    [(_, seed), *_] = blocks("docs/config.md", "yaml")
    (tmp_path / "seed.yaml").write_text(seed)
    (tmp_path / "build").symlink_to(BINARY.parent)
    (tmp_path / ".curlrc").write_text('silent\nshow-error\nfail-with-body\nnoproxy = "*"\n')
    path = os.pathsep.join([str(BINARY.parent), str(ROOT / ".toolchain/bin"), os.environ["PATH"]])
    if shutil.which("curl", path=path) is None:
        pytest.skip("curl is not installed")
    env = {"PATH": path, "HOME": str(tmp_path), "PUBSUB_EMULATOR_HOST": server.address}

    for block in runnable(page):
        server.request("POST", "/reset")
        Config(server).apply(seed)
        starts = [line for line in block if re.match("(build/)?sluice ", line)]
        script = "\n".join(line for line in block if line not in starts)
        done = subprocess.run(
            ["bash", "-euxo", "pipefail", "-c", script.replace("localhost:8085", server.address)],
            cwd=tmp_path,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, done.stderr + done.stdout
        for line in starts:
            with Server(tmp_path, shlex.split(line, comments=True)[1:]) as started:
                assert started.request("GET", "/").body == b"Ok\n"


def test_every_other_command_has_a_reason_and_names_what_exists():
    suites = re.findall(r"^test_(\w+)\(\)", (ROOT / "scripts/test").read_text(), re.MULTILINE)
    for page, text in PAGES.items():
        for line in (line for block in commands(page) for line in block):
            assert any(re.match(start, line) for start in (RUN, *NOT_RUN)), f"{page}: {line}"
            for path in line.split():
                if re.fullmatch(r"(scripts|examples|tests|docker)/[\w./-]+", path):
                    assert (ROOT / path).exists(), f"{page}: {line}"
        for named in re.findall(r"`scripts/test ([a-z ]+)`", text):
            assert set(named.split()) <= set(suites), page


def test_links_lead_somewhere():
    def anchors(text):
        headings = re.findall("^#+ (.*)", text, re.MULTILINE)
        return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

    for page, text in PAGES.items():
        prose = re.sub("```.*?```", "", text, flags=re.DOTALL)
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.exists(), f"{page}: {file}"
            assert not anchor or anchor in anchors(target.read_text()), f"{page}: {file}#{anchor}"


@pytest.fixture
def shop(bq, loads, channel, tmp_path, monkeypatch):
    """The tables, files and topic that the examples in Python and SQL speak of."""
    bq.sql("""
        CREATE SCHEMA shop;
        CREATE TABLE shop.orders (id INT64) PARTITION BY _PARTITIONDATE;
        CREATE TABLE shop.customers AS SELECT 'a' AS name, 1 AS total;
        CREATE TABLE shop.order_events AS SELECT 1 AS order_id, 1 AS version""")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "orders.csv").write_text("id\n1\n")
    loads.put("../lake/orders/1.parquet", parquet(pyarrow.table({"id": [1]})))
    loads.put("../lake/orders/2.avro", avro({"id": ["null", "long"]}, [{"id": 2}]))
    loads.put("../lake/events/1.json", b'{"id": 1}')
    (loads.bucket.parent / "reports").mkdir()
    PubSub(channel, "demo").publisher.create_topic(name="projects/demo/topics/events")


@pytest.mark.usefixtures("shop")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "sql") and page not in PYTHON_NOT_RUN]
)
@pytest.mark.flags("--lenient")  # As the example of a test asks.
def test_the_python_and_sql_examples_run(page, server, bq, pubsub):
    for language, text in blocks(page, "python", "sql"):
        if language == "sql":
            bq.rest.query_and_wait(text)
            continue
        names = {"client": bq.rest, "bigquery": bigquery, "subscriber": pubsub.subscriber}
        names |= {"pytest": pytest, "texts": texts}
        exec(text, names)
        for name, test in names.items():
            if name.startswith("test_"):
                test(server, pubsub)
