"""Pub/Sub's workloads. Each message has a number of its own."""

import json
import threading
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

from google.pubsub_v1 import ReceivedMessage

from harness.endpoint import Endpoint
from harness.pubsub import javascript
from harness.server import PATIENCE
from mixed.workload import LEASE_SECONDS, Workload

type Numbers = tuple[int, ...]


def payload(number: int) -> str:
    """Now and then a large one, so that the store has files to write and to compact."""
    return json.dumps({"id": number, "name": str(number) * (5000 if number % 16 == 0 else 50)})


def number_of(text: str | bytes) -> int:
    number = int(json.loads(text)["id"])
    assert json.loads(text) == json.loads(payload(number)), f"Message {number} is damaged"
    return number


def numbers(messages: Iterable[ReceivedMessage]) -> Numbers:
    return tuple(number_of(received.message.data) for received in messages)


class Backlog(NamedTuple):
    unacked: Numbers = ()
    snapshot: Numbers | None = None


class Acks(Workload[Backlog]):
    """Publishes, acks, nacks and seeks. Each pull must bring just what is unacked."""

    lasts = True
    settings: ClassVar[dict[str, Any]] = {}

    def set_up(self) -> Backlog:
        self.source = self.create_topic()
        self.name = self.subscription(self.source, **self.settings)
        self.snapshot = f"{self.project}/snapshots/saved"
        return Backlog()

    def create_topic(self) -> str:
        return self.topic()

    def step(self) -> None:
        unacked, saved = self.state
        subscriber, roll = self.pubsub.subscriber, self.chance.random()
        if saved is not None and (roll < 0.05 or len(saved) > 40):
            with self.change(Backlog(unacked)):
                subscriber.delete_snapshot(snapshot=self.snapshot)
        elif saved is not None and roll < 0.2:
            with self.change(Backlog(saved, saved)):
                self.pubsub.seek(self.name, snapshot=self.snapshot)
        elif roll < 0.1:
            with self.change(Backlog(unacked, unacked)):
                subscriber.create_snapshot(name=self.snapshot, subscription=self.name)
        elif not unacked or (roll < 0.6 and len(unacked) < 20):
            new = self.fresh(self.chance.randint(1, 6))
            with self.change(Backlog(unacked + new, None if saved is None else saved + new)):
                self.publish(new)
        else:
            self.settle()

    def publish(self, new: Numbers) -> None:
        self.pubsub.publish(self.source, *map(payload, new))

    def in_order(self, messages: Sequence[ReceivedMessage]) -> Numbers:
        return tuple(sorted(numbers(messages)))

    def split(self, leased: Sequence[ReceivedMessage]) -> tuple[list[Any], list[Any]]:
        """Those to ack, and those to nack."""
        assert self.in_order(leased) == self.state.unacked, (self.id, numbers(leased), self.state)
        shuffled = self.chance.sample(leased, len(leased))
        count = self.chance.randint(1, len(leased))
        return shuffled[:count], shuffled[count:]

    def settle(self) -> None:
        done, left = self.split(self.pubsub.pull(self.name))
        with self.change(self.state._replace(unacked=self.in_order(left))):
            self.ack(done)
        self.nack(self.name, left)

    def ack(self, messages: list[ReceivedMessage]) -> None:
        self.pubsub.ack(self.name, messages)

    def nack(self, subscription: str, messages: list[ReceivedMessage]) -> None:
        if messages:
            self.pubsub.nack(subscription, messages)

    def observe(self) -> Backlog:
        leased = self.pubsub.pull(self.name)
        self.nack(self.name, leased)
        if not self.listed("snapshots"):
            return Backlog(self.in_order(leased))
        reader = self.subscription(self.source, "reader", **self.settings)
        self.pubsub.seek(reader, snapshot=self.snapshot)
        saved = self.in_order(self.pubsub.pull(reader))
        self.pubsub.subscriber.delete_subscription(subscription=reader)
        return Backlog(self.in_order(leased), saved)


class OrderedAcks(Acks):
    """The messages of each key must come in the order of their numbers."""

    settings: ClassVar = {"enable_message_ordering": True}

    def publish(self, new: Numbers) -> None:
        self.pubsub.publish(self.source, *map(payload, new), key=self.chance.choice("abc"))

    def in_order(self, messages: Sequence[ReceivedMessage]) -> Numbers:
        for key in "abc":
            of_key = numbers(m for m in messages if m.message.ordering_key == key)
            assert list(of_key) == sorted(of_key), f"{self.id} got {of_key} for the key {key}"
        return super().in_order(messages)

    def split(self, leased: Sequence[ReceivedMessage]) -> tuple[list[Any], list[Any]]:
        """An ack counts only once the key's earlier messages have theirs."""
        count = len(super().split(leased)[0])
        return list(leased[:count]), list(leased[count:])


class ProcessedAcks(Acks):
    """Through a schema, a transform on each side, and a filter."""

    lasts = False
    settings: ClassVar = {
        "filter": 'attributes.stamp = "yes" AND NOT attributes:noise',
        "message_transforms": [javascript("return message;")],
    }

    def create_topic(self) -> str:
        fields = [{"name": "id", "type": "long"}, {"name": "name", "type": "string"}]
        definition = json.dumps({"type": "record", "name": "Event", "fields": fields})
        path = f"/v1/{self.project}/schemas?schemaId=event"
        schema = self.server.call("POST", path, {"type": "AVRO", "definition": definition})
        stamp = "message.attributes = {...message.attributes, stamp: 'yes'}; return message;"
        return self.topic(
            schema_settings={"schema": schema["name"], "encoding": "JSON"},
            message_transforms=[javascript(stamp)],
        )

    def step(self) -> None:
        self.pubsub.publish(self.source, payload(-1), noise="yes")
        super().step()


class ExactlyOnceAcks(Acks):
    """A lease outlives a restart: its message does not come again, and its ack id works."""

    settings: ClassVar = {"enable_exactly_once_delivery": True}
    acking: list[ReceivedMessage] | None = None

    def ack(self, messages: list[ReceivedMessage]) -> None:
        self.acking = messages
        super().ack(messages)
        self.acking = None

    def check_retries(self) -> None:
        if self.acking:
            assert not self.pubsub.pull(self.name), f"{self.id} delivered a leased message again"
            with self.change(self.in_doubt):
                self.ack(self.acking)

    def observe(self) -> Backlog:
        self.acking = None
        return super().observe()


class StreamedAcks(ExactlyOnceAcks):
    """On a stream, an ack counts as acknowledged once it is confirmed."""

    def settle(self) -> None:
        stream = self.pubsub.stream(self.name, stream_ack_deadline_seconds=LEASE_SECONDS)
        try:
            done, left = self.split(stream.take(len(self.state.unacked)))
            ack_ids = sorted(message.ack_id for message in done)
            with self.change(self.state._replace(unacked=self.in_order(left))):
                self.acking = done
                stream.request(ack_ids=ack_ids)
                assert sorted(stream.receive().acknowledge_confirmation.ack_ids) == ack_ids
                self.acking = None
        finally:
            stream.half_close()
        assert stream.receive() is None
        self.nack(self.name, left)


class Outflow(Workload[Numbers]):
    """Publishes messages that end up somewhere else. A check takes away what has arrived."""

    source: str
    name: str

    def step(self) -> None:
        new = self.fresh(self.chance.randint(1, 4))
        with self.change(self.state + new):
            self.pubsub.publish(self.source, *map(payload, new), key="k")

    def await_delivery(self) -> None:
        self.control(f"{self.name}:wait", {"timeout": f"{PATIENCE / 2}s"})

    def after_observing(self, seen: Numbers) -> Numbers:
        return ()


class DeadLetters(Outflow):
    """A message is in its subscription or among the dead letters: never both, never neither."""

    lasts = True

    def set_up(self) -> Numbers:
        self.source, dead = self.topic(), self.topic("dead")
        self.name = self.subscription(self.source, dead_letter_policy={"dead_letter_topic": dead})
        self.dead = self.subscription(dead, "dead")
        return ()

    def step(self) -> None:
        super().step()
        for _ in range(3):
            if leased := self.pubsub.pull(self.name):
                self.pubsub.nack(self.name, leased)

    def observe(self) -> Numbers:
        alive, dead = self.pubsub.drain(self.name), self.pubsub.drain(self.dead)
        for letter in dead:
            assert int(letter.message.attributes["CloudPubSubDeadLetterSourceDeliveryCount"]) >= 5
        return tuple(sorted(numbers(alive + dead)))


class Pushes(Outflow):
    """At least once, and for the first time in order."""

    lasts = True

    def set_up(self) -> Numbers:
        self.endpoint = Endpoint()
        self.arrived: list[int] = []
        self.checked = -1
        threading.Thread(target=self.answer, daemon=True).start()
        self.source = self.topic()
        config = {"push_endpoint": self.endpoint.url}
        self.name = self.subscription(self.source, push_config=config, enable_message_ordering=True)
        return ()

    def answer(self) -> None:
        while push := self.endpoint.pushes.get():
            # A server that dies may have sent only a part.
            if len(push.body) == int(push.headers["Content-Length"]):
                self.arrived.append(number_of(push.text))
            push.reply()

    def observe(self) -> Numbers:
        self.await_delivery()
        arrived, self.arrived = self.arrived, []
        first_times = tuple(dict.fromkeys(n for n in arrived if n > self.checked))
        self.checked = max((self.checked, *first_times))
        return first_times


class BucketFiles(Outflow):
    """At least once, in files that are whole."""

    lasts = True

    def set_up(self) -> Numbers:
        self.bucket.mkdir(parents=True)
        self.source = self.topic()
        config = {"bucket": self.id, "max_bytes": 1000, "max_duration": {"seconds": 60}}
        self.name = self.subscription(self.source, cloud_storage_config=config)
        return ()

    def observe(self) -> Numbers:
        self.await_delivery()
        found: set[int] = set()
        for file in list(self.bucket.iterdir()):
            found.update(map(number_of, file.read_bytes().split(b"\n")))
            file.unlink()
        return tuple(sorted(found))


class ExportedRows(Outflow):
    """A BigQuery subscription writes each message once, and in order."""

    def set_up(self) -> Numbers:
        self.create_dataset()
        self.table = self.create_table()
        self.source = self.topic()
        config = {"table": self.bq.table_id(self.table), "use_table_schema": True}
        self.name = self.subscription(
            self.source, bigquery_config=config, enable_message_ordering=True
        )
        return ()

    def observe(self) -> Numbers:
        self.await_delivery()
        return tuple(number for number, _ in self.rows(self.table))

    def after_observing(self, seen: Numbers) -> Numbers:
        return seen
