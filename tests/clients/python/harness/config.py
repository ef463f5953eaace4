"""Config files on a running server, through sluice.v1.Config."""

import base64
from collections.abc import Mapping
from typing import Any

from harness.server import Response, Server


def encode(content: str | bytes) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()


class Config:
    def __init__(self, server: Server) -> None:
        self.server = server

    def send(
        self,
        content: str | bytes,
        files: Mapping[str, str | bytes] | None = None,
        name: str = "seed.yaml",
    ) -> Response:
        named = {file: encode(text) for file, text in (files or {}).items()}
        body = {"content": encode(content), "fileName": name, "files": named}
        return self.server.request("POST", "/sluice/v1/config:apply", body)

    def apply(self, content: str | bytes, *more: Any) -> dict[str, list[str]]:
        """What happened to each resource, by its id."""
        response = self.send(content, *more)
        assert response.status == 200, response.json
        return {k: [name.split("/")[-1] for name in v] for k, v in response.json.items()}

    def refusal(self, content: str | bytes, *more: Any) -> str:
        """The message with which a config is refused, which must leave everything as it was."""
        before = self.export()
        response = self.send(content, *more)
        assert response.status == 400, response.json
        assert self.export() == before
        return str(response.json["error"]["message"])

    def export(self, query: str = "") -> str:
        return str(self.server.call("GET", f"/sluice/v1/config:export?{query}")["content"])

    def get(self, name: str, project: str = "shop") -> Any:
        api = "/bigquery/v2" if name.startswith("datasets") else "/v1"
        return self.server.call("GET", f"{api}/projects/{project}/{name}")

    def pull(self, subscription: str) -> list[dict[str, Any]]:
        """The waiting messages, with their data as bytes."""
        path = f"/v1/projects/shop/subscriptions/{subscription}:pull"
        reply = self.server.call("POST", path, {"maxMessages": 1000, "returnImmediately": True})
        messages = [received["message"] for received in reply.get("receivedMessages", [])]
        return [m | {"data": base64.b64decode(m.get("data", ""))} for m in messages]

    def data(self, subscription: str) -> list[bytes]:
        return [message["data"] for message in self.pull(subscription)]

    def sql(self, query: str, project: str = "shop") -> list[list[Any]]:
        body = {"query": query, "useLegacySql": False, "timeoutMs": 60_000}
        reply = self.server.call("POST", f"/bigquery/v2/projects/{project}/queries", body)
        return [[cell["v"] for cell in row["f"]] for row in reply.get("rows", [])]
