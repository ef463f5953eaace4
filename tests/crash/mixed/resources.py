"""The workloads that create, change, delete, save, restore and reset resources."""

from collections.abc import Callable
from typing import NamedTuple

from harness.bigquery import numbered
from harness.pubsub import texts
from mixed.workload import Workload


class Churn(Workload[dict[str, str]]):
    """The state is each resource's label, by its REST path."""

    lasts = True

    def set_up(self) -> dict[str, str]:
        self.source = self.topic()
        self.create_dataset()
        return {}

    def step(self) -> None:
        kind = self.chance.choice(["topics", "subscriptions", "tables"])
        name = f"{kind}{self.chance.randrange(3)}"
        parent = f"/bigquery/v2/{self.dataset}" if kind == "tables" else f"/v1/{self.project}"
        path, mark = f"{parent}/{kind}/{name}", f"v{self.fresh(1)[0]}"
        labels = {"labels": {"mark": mark}}
        if path in self.state and self.chance.random() < 0.6:
            with self.change({k: v for k, v in self.state.items() if k != path}):
                if (reply := self.server.request("DELETE", path)).status >= 300:
                    raise RuntimeError(reply.body)
            return
        with self.change(self.state | {path: mark}):
            if path in self.state:
                update = {kind[:-1]: labels, "updateMask": "labels"}
                self.server.call("PATCH", path, labels if kind == "tables" else update)
            elif kind == "tables":
                self.create_table(name, **labels)
            elif kind == "topics":
                self.topic(name, **labels)
            else:
                self.subscription(self.source, name, **labels)

    def observe(self) -> dict[str, str]:
        found = {
            f"/v1/{r['name']}": r for r in self.listed("topics") + self.listed("subscriptions")
        }
        tables = f"/bigquery/v2/{self.dataset}/tables"
        for table in self.server.call("GET", tables).get("tables", []):
            found[f"{tables}/{table['tableReference']['tableId']}"] = table
        return {path: r["labels"]["mark"] for path, r in found.items() if r.get("labels")}


class Saved(NamedTuple):
    """What the project and its checkpoint hold: resources by kind, and numbered contents."""

    live: frozenset[str]
    checkpoint: frozenset[str]


class Checkpoints(Workload[Saved]):
    """A save, a restore and a reset are each atomic across both services."""

    lasts = True

    def set_up(self) -> Saved:
        self.checkpoint = f"{self.project}/checkpoints/saved"
        self.source = f"{self.project}/topics/events"
        self.table = f"{self.dataset}/tables/events"
        self.control(f"{self.checkpoint}:save")
        return Saved(frozenset(), frozenset())

    def step(self) -> None:
        live, saved = self.state
        [number], roll = self.fresh(1), self.chance.random()
        additions: dict[str, Callable[[], object]] = {
            "topic": self.topic,
            "subscription": lambda: self.subscription(self.source),
            "dataset": self.create_dataset,
            "table": self.create_table,
            f"message {number}": lambda: self.pubsub.publish(self.source, str(number)),
            f"row {number}": lambda: self.bq.write(f"{self.table}/_default", numbered(number)),
        }
        missing = [fact for fact in additions if fact not in live]
        if len(missing) > 2 or roll < 0.4:
            fact = missing[0] if len(missing) > 2 else self.chance.choice(missing)
            with self.change(Saved(live | {fact}, saved)):
                additions[fact]()
        elif roll < 0.5 or len(live) > 30:
            with self.change(Saved(frozenset(), saved)):
                self.control(f"{self.project}:reset")
        elif roll < 0.75:
            with self.change(Saved(live, live)):
                self.control(f"{self.checkpoint}:save")
        else:
            with self.change(Saved(saved, saved)):
                self.control(f"{self.checkpoint}:restore")

    def contents(self) -> frozenset[str]:
        facts = {"topic" for _ in self.listed("topics")}
        for subscription in self.listed("subscriptions"):
            leased = self.pubsub.pull(subscription["name"])
            assert len(set(texts(leased))) == len(leased), f"{self.id} doubled a message"
            facts |= {"subscription", *(f"message {text}" for text in texts(leased))}
        for kind, path in ("dataset", self.dataset), ("table", self.table):
            if self.server.request("GET", f"/bigquery/v2/{path}").status == 200:
                facts.add(kind)
        rows = self.rows(self.table) if "table" in facts else []
        assert len(set(rows)) == len(rows), f"{self.id} doubled a row"
        return frozenset(facts | {f"row {number}" for number, _ in rows})

    def observe(self) -> Saved:
        live = self.contents()
        self.control(f"{self.checkpoint}:restore")
        return Saved(live, self.contents())

    def after_observing(self, seen: Saved) -> Saved:
        """Now and then it starts afresh, before its messages reach the end of their retention."""
        if self.chance.random() < 0.95:
            return Saved(seen.checkpoint, seen.checkpoint)
        self.control(f"{self.project}:reset")
        return self.set_up()
