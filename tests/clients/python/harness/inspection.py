"""A short vocabulary over the REST form of sluice.v1.Inspection."""

import base64
from typing import Any
from urllib.parse import urlencode

from harness.server import Server


def text(message: dict[str, Any]) -> str:
    return base64.b64decode(message.get("data", "")).decode()


class Inspection:
    def __init__(self, server: Server) -> None:
        self._server = server

    def get(self, path: str, **query: object) -> Any:
        return self._server.call("GET", f"/sluice/v1/{path}?{urlencode(query)}")

    def refusal(self, path: str, **query: object) -> tuple[int, str]:
        response = self._server.request("GET", f"/sluice/v1/{path}?{urlencode(query)}")
        return response.status, response.json["error"]["message"]

    def subscription(self, name: str) -> dict[str, Any]:
        """Its entry in the server's status."""
        [found] = (s for s in self.get("status")["subscriptions"] if s["settings"]["name"] == name)
        return dict(found)

    def counts(self, subscription: str) -> dict[str, int]:
        """The numbers of its status that are not zero."""
        status = self.subscription(subscription)
        names = ("backlog", "leased", "delivered", "acked", "deadLettered", "consumers")
        return {name: int(status[name]) for name in names if name in status}

    def peek(self, subscription: str, **query: object) -> list[tuple[str, str]]:
        """Each message's text and state."""
        entries = self.get(f"{subscription}:peek", **query).get("messages", [])
        return [(text(entry["message"]), entry["outcome"]["state"]) for entry in entries]

    def tail(self, topic: str, **query: object) -> tuple[list[str], str]:
        """The messages' texts, and the cursor."""
        response = self.get(f"{topic}:tail", **query)
        return [text(message) for message in response.get("messages", [])], response["cursor"]

    def traces(self, topic: str, **query: object) -> list[dict[str, Any]]:
        return list(self.get(f"{topic}:trace", **query).get("traces", []))

    def outcome(self, topic: str, message_id: str, subscription: str) -> dict[str, Any]:
        [trace] = self.traces(topic, messageId=message_id)
        [found] = (each for each in trace["outcomes"] if each["subscription"] == subscription)
        return dict(found)
