"""Changes beneath open streams, waiting pulls, pushes and exports."""

import contextlib
import itertools
import threading
from functools import partial

import grpc
import pytest
from google.api_core import exceptions
from google.pubsub_v1 import types

from harness.bigquery import column
from harness.endpoint import Endpoint
from harness.pubsub import javascript, texts
from harness.server import eventually

pytestmark = pytest.mark.flags("--pull-wait", "50ms")

UNCHANGED = [javascript("return message;")]


class Pipeline:
    """One topic, and a subscription for each way of delivery. It notes what went in and out."""

    def __init__(self, race, mine, channel, endpoint):
        self.race, self.mine, self.pubsub, self.endpoint = race, mine, mine.pubsub, endpoint
        self.table = mine.bq.table([column("data", "STRING")])
        self.topic = self.pubsub.name("topics")
        settings = {
            "streamed": {"enable_message_ordering": True},
            "exact": {"enable_exactly_once_delivery": True},
            "pulled": {"message_transforms": UNCHANGED, "filter": "attributes:kept"},
            "pushed": {"push_config": {"push_endpoint": endpoint.url}},
            "table": {"bigquery_config": {"table": mine.bq.table_id(self.table)}},
            "bucket": {"cloud_storage_config": {"bucket": "files", "max_duration": "60s"}},
        }
        self.names = {kind: self.pubsub.name("subscriptions", kind) for kind in settings}
        self.requests = [
            {"name": self.names[kind], "topic": self.topic, "retain_acked_messages": True, **more}
            for kind, more in settings.items()
        ]
        self.published = set()
        self.received = {kind: set() for kind in ("streamed", "exact", "pulled", "pushed")}
        self._serial = itertools.count()
        self._streaming_pull = channel.stream_stream(
            "/google.pubsub.v1.Subscriber/StreamingPull",
            types.StreamingPullRequest.serialize,
            types.StreamingPullResponse.deserialize,
        )
        self.repair()
        self.start = mine.server.now()
        mine.save()

    def repair(self):
        with contextlib.suppress(exceptions.AlreadyExists):
            self.pubsub.publisher.create_topic(name=self.topic)
        listed = self.pubsub.subscriber.list_subscriptions(project=self.pubsub.project)
        sound = {s.name for s in listed if s.topic == self.topic and not s.detached}
        for request in self.requests:
            if request["name"] not in sound:
                with contextlib.suppress(exceptions.NotFound):
                    self.pubsub.subscriber.delete_subscription(subscription=request["name"])
                with contextlib.suppress(exceptions.AlreadyExists, exceptions.NotFound):
                    self.pubsub.subscriber.create_subscription(request)

    def publish(self):
        step = next(self._serial)
        data = [f"{step}.{i}" for i in range(3)]
        messages = [
            {"data": text.encode(), "ordering_key": f"k{step % 5}", "attributes": {"kept": text}}
            for text in data
        ]
        self.pubsub.publisher.publish(topic=self.topic, messages=messages, retry=None)
        self.published.update(data)

    def note(self, kind, messages):
        assert texts(messages) == [m.message.attributes["kept"] for m in messages]
        self.received[kind].update(texts(messages))

    def stream(self, kind):
        """Opens a stream, and lets the deadline cut it off with leases still out."""
        name = self.names[kind]
        over = threading.Event()

        def requests():
            yield types.StreamingPullRequest(subscription=name, stream_ack_deadline_seconds=10)
            over.wait()

        try:
            for response in self._streaming_pull(requests(), timeout=0.2):
                self.note(kind, response.received_messages)
                if response.received_messages:
                    self.pubsub.ack(name, response.received_messages)
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED):
                raise
        finally:
            over.set()

    def pull(self):
        name = self.names["pulled"]
        response = self.pubsub.subscriber.pull(subscription=name, max_messages=200, retry=None)
        self.note("pulled", response.received_messages)
        if response.received_messages:
            self.pubsub.ack(name, response.received_messages)

    def answer_pushes(self):
        threading.Event().wait(0.005)
        while push := self.endpoint.poll():
            self.received["pushed"].add(push.reply().text)

    def inspect(self):
        self.race.rest("GET", "/sluice/v1/status")
        self.race.rest("GET", f"/sluice/v1/{self.names['streamed']}:peek")
        self.race.rest("GET", f"/sluice/v1/{self.topic}:trace?attribute=kept%3D1.1")

    def consumers(self):
        streams = [partial(self.stream, kind) for kind in ("streamed", "streamed", "exact")]
        return [*streams, self.pull, self.answer_pushes]

    def clients(self):
        return [self.publish, self.inspect, *self.consumers()]

    def each(self, change):
        return [partial(change, name) for name in self.names.values()]

    def harmless_changes(self):
        pubsub = self.pubsub

        def seek_to_snapshot(name):
            snapshot = pubsub.snapshot(name)
            pubsub.seek(name, snapshot=snapshot)
            pubsub.subscriber.delete_snapshot(snapshot=snapshot)

        def redirect():
            pubsub.update(self.names["pushed"], push_config=None)
            pubsub.update(self.names["pushed"], push_config={"push_endpoint": self.endpoint.url})

        return [
            *self.each(seek_to_snapshot),
            *self.each(lambda name: pubsub.update(name, ack_deadline_seconds=600)),
            partial(pubsub.seek, self.names["streamed"], time=self.start),
            partial(pubsub.update, self.names["exact"], message_transforms=UNCHANGED),
            partial(pubsub.update, self.names["exact"], message_transforms=None),
            partial(self.mine.server.advance, 11),
            partial(self.mine.server.advance, 700),
            partial(self.race.rest, "POST", f"{self.mine.checkpoint('spare')}:save"),
            redirect,
        ]

    def destructive_changes(self):
        publisher, subscriber = self.pubsub.publisher, self.pubsub.subscriber
        return [
            *self.each(lambda name: subscriber.delete_subscription(subscription=name)),
            *self.each(lambda name: publisher.detach_subscription({"subscription": name})),
            *self.each(lambda name: self.pubsub.seek(name, time=self.mine.server.now())),
            partial(publisher.delete_topic, topic=self.topic),
            partial(self.race.rest, "DELETE", f"/bigquery/v2/{self.table}"),
            partial(self.mine.server.advance, 40 * 86400),
            self.mine.restore,
            lambda: (self.mine.reset(), self.mine.restore()),
        ]

    def await_delivery(self):
        """Lapses every lease and takes what comes, until all that was published has."""

        def delivered():
            self.mine.server.advance(601)
            for consume in self.consumers():
                consume()
            exported = {row["data"] for row in self.mine.bq.rows(self.table)}
            return all(self.published <= got for got in [exported, *self.received.values()])

        eventually(delivered)


@pytest.fixture
def pipeline(race, mine, channel, bucket):
    with Endpoint() as endpoint:
        yield Pipeline(race, mine, channel, endpoint)


def test_seeks_updates_and_advances_lose_no_message(race, pipeline):
    race.run(pipeline.clients(), pipeline.harmless_changes())
    pipeline.await_delivery()


def test_deletions_and_resets_leave_a_working_server(race, server, mine, pipeline):
    race.run(pipeline.clients(), pipeline.destructive_changes(), pipeline.repair)
    mine.restore()
    pipeline.published.clear()
    pipeline.publish()
    pipeline.await_delivery()
    before = mine.contents()
    server.restart()
    assert mine.contents() == before
