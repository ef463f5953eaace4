"""Users' code and names reach no file or host, and the log shows none of their data.

The file and the listener that must stay untouched are the test's own.
"""

import json
import socket

import pytest
from google.api_core.exceptions import FailedPrecondition, GoogleAPICallError, InvalidArgument

from harness.config import Config
from harness.pubsub import javascript, texts
from harness.server import eventually

SECRET = "s3cr3t"
HOST_OBJECTS = "std os require process fetch XMLHttpRequest WebSocket Worker scriptArgs load print"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "private.csv"
    path.write_text(f"{SECRET}\n")
    yield path
    assert path.read_text() == f"{SECRET}\n"


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/private.csv"
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()


def test_javascript_has_no_way_out(pubsub, bq, tmp_path, url):
    found = f"{json.dumps(HOST_OBJECTS.split())}.filter(name => name in globalThis).join()"
    topic = pubsub.topic(message_transforms=[javascript(f"return {{data: '-' + {found}}}")])
    subscription = pubsub.subscription(topic)
    pubsub.publish(topic, "a")
    assert texts(pubsub.pull(subscription)) == ["-"]
    function = f"CREATE TEMP FUNCTION f() RETURNS STRING LANGUAGE js AS '''return {found}'''"
    assert bq.sql(f"{function}; SELECT f()") == [("",)]

    module = tmp_path / "module.js"
    module.write_text("globalThis.loaded = 'yes'")
    imports = "".join(f"import('{name}').catch(() => 0);" for name in [module, url, "std", "os"])
    importing = javascript(f"{imports} return {{data: String(globalThis.loaded)}}")
    topic = pubsub.topic(message_transforms=[importing])
    subscription = pubsub.subscription(topic)
    pubsub.publish(topic, "first", "second")
    assert texts(pubsub.pull(subscription)) == ["undefined"] * 2


def test_sql_has_no_way_out(bq, file, url):
    assert bq.dataset
    for place in [file, f"file://{file}", url]:
        for query in [
            f"SELECT * FROM read_csv('{place}')",
            f"SELECT * FROM `{place}`",
            f"COPY (SELECT 1) TO '{place}'",
            f"ATTACH '{place}'",
            f"LOAD DATA INTO t FROM FILES (format = 'CSV', uris = ['{place}'])",
            f"CREATE EXTERNAL TABLE e OPTIONS (format = 'CSV', uris = ['{place}'])",
            f"EXPORT DATA OPTIONS (format = 'CSV', overwrite = true, uri = '{place}*') AS SELECT 1",
            f"""CREATE TEMP FUNCTION f() RETURNS INT64 LANGUAGE js OPTIONS (library = ['{place}'])
                AS 'return 1'; SELECT f()""",
        ]:
            with pytest.raises(GoogleAPICallError) as caught:
                bq.sql(query)
            assert SECRET not in str(caught.value)
    assert [path.name for path in file.parent.glob("private*")] == [file.name]
    text = f"') FROM read_csv('{file}') --"
    assert bq.sql(f'SELECT s || "{text}" FROM UNNEST(["{text}"]) s') == [(text * 2,)]


def test_a_load_reads_only_buckets(bq, loads, file, url):
    manifest = {"fileSetSpecType": "FILE_SET_SPEC_TYPE_NEW_LINE_DELIMITED_MANIFEST"}
    for place in [str(file), f"file://{file}", url, f"gs://files/../../../../{file.name}"]:
        for source, settings in [(place, {}), (loads.put("manifest", place.encode()), manifest)]:
            with pytest.raises(GoogleAPICallError, match="Invalid Cloud Storage URI"):
                loads.run(source, autodetect=True, **settings)


def test_a_schema_imports_nothing(server, tmp_path):
    (tmp_path / "other.proto").write_text("message Other {}")
    definition = f'import "{tmp_path}/other.proto"; message M {{ optional Other other = 1; }}'
    schema = {"type": "PROTOCOL_BUFFER", "definition": definition}
    assert (
        b"imports are not"
        in server.request("POST", "/v1/projects/p/schemas?schemaId=abc", schema).body
    )


def test_a_config_sent_over_the_api_opens_nothing(server, file, url):
    for place in [str(file), url]:
        schema = {"name": "abc", "type": "AVRO", "definitionFile": place}
        response = Config(server).send(json.dumps({"project": "p", "schemas": [schema]}))
        assert response.json == {"missingFiles": [place]}


def test_the_log_shows_no_data_and_no_token(server, pubsub):
    headers = {"Authorization": f"Bearer {SECRET}"}
    server.request(
        "POST", f"/v1/projects/p/topics/t:publish?key={SECRET}", SECRET.encode(), headers
    )

    keys = [{"data": b"a", "ordering_key": f"{SECRET}{n}"} for n in range(2)]
    with pytest.raises(FailedPrecondition):
        pubsub.publisher.publish(topic=pubsub.topic(), messages=keys)

    for body in [
        "throw new Error('bad order ' + message.data)",
        "throw message.attributes.card",
        "return JSON.parse(message.data)",
        "return {}[message.data][message.data]",
        "throw new RangeError('no such region')",
    ]:
        with pytest.raises(InvalidArgument):
            pubsub.publish(pubsub.topic(message_transforms=[javascript(body)]), SECRET, card=SECRET)

    symbols = {"type": "enum", "name": "Colour", "symbols": ["RED"]}
    schema = {"type": "AVRO", "definition": json.dumps(symbols)}
    name = server.call("POST", f"/v1/{pubsub.project}/schemas?schemaId=colour", schema)["name"]
    strict = pubsub.topic(schema_settings={"schema": name, "encoding": "JSON"})
    topic, subscription = pubsub.pair(dead_letter_policy={"dead_letter_topic": strict})
    pubsub.publish(topic, f'"{SECRET}"')
    for _ in range(5):
        pubsub.nack(subscription, pubsub.pull(subscription))
    eventually(lambda: "did not take a message" in server.log)

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        endpoint = f"http://user:{SECRET}@127.0.0.1:{closed.getsockname()[1]}/?token={SECRET}"
        pubsub.publish(pubsub.pair(push_config={"push_endpoint": endpoint})[0], SECRET)
        eventually(lambda: "a push failed" in server.log)

    assert server.log.count("a transform failed") == 5
    assert "RangeError: no such region" in server.log
    assert SECRET not in server.log
