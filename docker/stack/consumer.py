"""A push endpoint that prints each order and acks it."""

import base64
import json
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer


class OrderHandler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        push = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        order = json.loads(base64.b64decode(push["message"]["data"]))
        print(f"Received order {order['id']}: {order['item']}", flush=True)
        self.send_response(HTTPStatus.NO_CONTENT)
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("", 8080), OrderHandler).serve_forever()
