"""What every workload shares: its clients, and its record of what was acknowledged."""

import contextlib
import itertools
import random
import shutil
from collections.abc import Iterator
from typing import Any, ClassVar

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from harness.bigquery import COLUMNS, BigQuery
from harness.pubsub import PubSub
from harness.server import PATIENCE, Server, eventually

# A lease never lapses by itself, however slow the machine. Each check begins by passing this time.
LEASE_SECONDS = 600


class Clients:
    """Google's generated clients, less their retries, which would repeat a change in doubt."""

    def __init__(self, server: Server) -> None:
        options = {
            "grpc.max_receive_message_length": -1,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 100,
        }
        self.server = server
        self.channel = grpc.insecure_channel(server.address, list(options.items()))
        self.pubsub = PubSub(self.channel, "unused")
        self.bq = BigQuery(self.channel, server.url, "readers")
        for client in self.pubsub.publisher, self.pubsub.subscriber, self.bq.writer, self.bq.reader:
            for method in client.transport._wrapped_methods.values():
                vars(method)["_retry"] = None

    def reconnect(self) -> None:
        def serving() -> bool:
            with contextlib.suppress(grpc.RpcError):
                health = HealthStub(self.channel)
                return bool(health.Check(HealthCheckRequest(), PATIENCE, wait_for_ready=True))
            return False

        eventually(serving)


class Workload[State]:
    """Makes one change at a time in a project of its own, and knows the state that it must leave.

    A failure leaves at most one change in doubt. The server must then show the state before that
    change or the one after it: anything else has lost, doubled or half made something.
    """

    # One that lasts is never replaced, so what it stores must not grow.
    lasts: ClassVar[bool] = False

    def __init__(self, clients: Clients, project: str, chance: random.Random) -> None:
        self.server, self.pubsub, self.bq = clients.server, clients.pubsub, clients.bq
        self.id, self.project, self.chance = project, f"projects/{project}", chance
        self.dataset = f"{self.project}/datasets/data"
        self.bucket = self.server.data_dir / "buckets" / project
        self.acknowledged = 0
        self._numbers = itertools.count()
        self.state = self.set_up()
        self.in_doubt = self.state
        self.since_check = [self.state]

    def set_up(self) -> State:
        raise NotImplementedError

    def step(self) -> None:
        """Goes on from `state`, whatever that is."""
        raise NotImplementedError

    def observe(self) -> State:
        raise NotImplementedError

    def after_observing(self, seen: State) -> State:
        """The state that `observe` leaves, where looking consumes something."""
        return seen

    def check_retries(self) -> None:
        """Repeats the call in doubt, where that is promised to work, before the clock moves on."""

    @contextlib.contextmanager
    def change(self, after: State) -> Iterator[None]:
        """Wraps one call that must be atomic."""
        self.in_doubt = after
        self.since_check.append(after)
        yield
        self.state = after
        self.acknowledged += 1

    def check(self, after_power_cut: bool) -> None:
        self.possible = self.since_check if after_power_cut else [self.state, self.in_doubt]
        seen = self.observe()
        assert seen in self.possible, f"{self.id} holds {seen}, and not one of {self.possible}"
        self.state = self.in_doubt = self.after_observing(seen)
        self.since_check = [self.state]

    def tear_down(self) -> None:
        """By a reset or by a call for each resource, since each has its own code to free things."""
        shutil.rmtree(self.bucket, ignore_errors=True)
        if self.chance.random() < 0.5:
            self.control(f"{self.project}:reset")
            return
        for collection in "subscriptions", "snapshots", "topics", "schemas":
            for resource in self.listed(collection):
                self.server.call("DELETE", f"/v1/{resource['name']}")
        self.server.request("DELETE", f"/bigquery/v2/{self.dataset}?deleteContents=true")

    def fresh(self, count: int) -> tuple[int, ...]:
        """Numbers that rise and are never given again, so a stray one cannot pass for another."""
        return tuple(itertools.islice(self._numbers, count))

    def control(self, path: str, body: object = None) -> Any:
        return self.server.call("POST", f"/sluice/v1/{path}", body)

    def listed(self, collection: str) -> list[dict[str, Any]]:
        return list(self.server.call("GET", f"/v1/{self.project}/{collection}").get(collection, []))

    def topic(self, name: str = "events", **settings: Any) -> str:
        return self.pubsub.topic(name=f"{self.project}/topics/{name}", **settings)

    def subscription(self, topic: str, name: str = "events", **settings: Any) -> str:
        path = f"{self.project}/subscriptions/{name}"
        return self.pubsub.subscription(
            topic, name=path, ack_deadline_seconds=LEASE_SECONDS, **settings
        )

    def create_dataset(self) -> None:
        resource = {"datasetReference": {"datasetId": "data"}}
        self.server.call("POST", f"/bigquery/v2/{self.project}/datasets", resource)

    def reference(self, table: str) -> dict[str, str]:
        return {"projectId": self.id, "datasetId": "data", "tableId": table}

    def create_table(self, name: str = "events", **settings: Any) -> str:
        resource = {"tableReference": self.reference(name), "schema": {"fields": COLUMNS}}
        self.server.call("POST", f"/bigquery/v2/{self.dataset}/tables", resource | settings)
        return f"{self.dataset}/tables/{name}"

    def rows(self, table: str) -> list[tuple[int, str]]:
        return cells(self.server.call("GET", f"/bigquery/v2/{table}/data"))

    def sql(self, query: str) -> Any:
        request = {
            "query": query,
            "useLegacySql": False,
            "defaultDataset": {"datasetId": "data"},
            "timeoutMs": int(PATIENCE * 1000),
        }
        result = self.server.call("POST", f"/bigquery/v2/{self.project}/queries", request)
        assert result["jobComplete"]
        return result

    def run_job(self, name: str, **configuration: Any) -> None:
        job = {"jobReference": {"jobId": name}, "configuration": configuration}
        self.server.call("POST", f"/bigquery/v2/{self.project}/jobs", job)
        if error := self.job_status(name).get("errorResult"):
            raise RuntimeError(error)

    def job_status(self, name: str) -> dict[str, Any]:
        """Waits for the job to end. One that was never stored has an error too."""

        def ended() -> dict[str, Any] | None:
            response = self.server.request("GET", f"/bigquery/v2/{self.project}/jobs/{name}")
            if response.status != 200:
                return {"errorResult": response.json}
            return response.json["status"] if response.json["status"]["state"] == "DONE" else None

        return eventually(ended)


def cells(page: Any) -> list[tuple[int, str]]:
    """The rows of a REST page whose columns are a number and a text."""
    return [(int(row["f"][0]["v"]), row["f"][1]["v"]) for row in page.get("rows", [])]
