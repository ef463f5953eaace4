"""A server short of memory or file descriptors, and clients that misbehave on a raw socket."""

import contextlib
import os
import re
import resource
import socket
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path

from harness.server import PATIENCE, Server

MIB = 1 << 20


def memory(server: Server, figure: str = "VmRSS") -> int:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{figure}:\s*(\d+) kB", status)[0]) << 10


def open_files(server: Server) -> int:
    return len(list(Path(f"/proc/{server.process.pid}/fd").iterdir()))


@contextlib.contextmanager
def memory_cap(server: Server, mebibytes: int) -> Iterator[None]:
    """Fails if the server's resident memory grows by more than this, at any moment.

    The system refuses it any more a little further on, so that a failure spares the machine.
    """
    if "TEST_SANITIZER" in os.environ:  # Its own memory would be most of the figure.
        yield
        return
    pid = server.process.pid
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    ceiling = memory(server, "VmData") + (mebibytes + 3072) * MIB
    resource.prlimit(pid, resource.RLIMIT_DATA, (ceiling, before[1]))
    # The peak cannot be reset everywhere, so an earlier one counts as the start.
    start = memory(server, "VmHWM")
    yield
    growth = (memory(server, "VmHWM") - start) // MIB
    resource.prlimit(pid, resource.RLIMIT_DATA, before)
    if growth > mebibytes:
        raise AssertionError(f"The server grew by {growth} MiB, which is more than {mebibytes}")


def gzip_of_zeros(mebibytes: int) -> bytes:
    """About a kilobyte for each, and no more work than one takes."""
    packer = zlib.compressobj(wbits=31)
    return (packer.compress(bytes(MIB)) + packer.flush()) * mebibytes


def connect(server: Server, first: bytes = b"") -> socket.socket:
    """Its receive buffer is small, so that what it leaves unread stays with the server."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(PATIENCE)
    client.connect(("127.0.0.1", server.port))
    client.sendall(first)
    return client


def head(method: str, path: str, *headers: str) -> bytes:
    return "\r\n".join([f"{method} {path} HTTP/1.1", "Host: localhost", *headers, "\r\n"]).encode()


def read_to_end(client: socket.socket) -> bytes:
    received = b""
    with contextlib.suppress(ConnectionResetError):
        while piece := client.recv(1 << 16):
            received += piece
    return received


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return struct.pack(">I", len(payload))[1:] + struct.pack(">BBI", kind, flags, stream) + payload


def grpc_call(method: str, message: bytes, encoding: str = "identity") -> bytes:
    """The start of a connection with one call, whose client never grants more than 64 KiB."""
    headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "localhost"}
    headers |= {"content-type": "application/grpc", "te": "trailers", "grpc-encoding": encoding}
    block = b"".join(
        bytes([0, len(name), *name.encode(), len(value), *value.encode()])
        for name, value in headers.items()
    )
    data = struct.pack(">?I", encoding != "identity", len(message)) + message
    frames = [frame(0, 0, 1, data[at : at + 16384]) for at in range(0, len(data), 16384)]
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    return preface + frame(4, 0, 0) + frame(1, 4, 1, block) + b"".join(frames)


def send_within_window(client: socket.socket, call: bytes) -> None:
    """Sends what `grpc_call` gives, as fast as the server's flow control lets it."""

    def take(size: int) -> bytes:
        received = b""
        while len(received) < size:
            if not (piece := client.recv(size - len(received))):
                raise AssertionError("The server hung up")
            received += piece
        return received

    client.sendall(call[:24])
    initial_window = 65_535
    room = {0: initial_window, 1: initial_window}
    at = 24
    while at < len(call):
        size = int.from_bytes(call[at : at + 3])
        cost = size if call[at + 3] == 0 else 0
        while min(room.values()) < cost:
            header = take(9)
            payload = take(int.from_bytes(header[:3]))
            if header[3] == 8:
                room[int.from_bytes(header[5:])] += int.from_bytes(payload)
            elif header[3:5] == b"\4\0":
                settings = dict(struct.iter_unpack(">HI", payload))
                room[1] += settings.get(4, initial_window) - initial_window
                initial_window = settings.get(4, initial_window)
                client.sendall(frame(4, 1, 0))
        room = {stream: left - cost for stream, left in room.items()}
        client.sendall(call[at : at + 9 + size])
        at += 9 + size


def read_until(client: socket.socket, wanted: bytes) -> None:
    received = b""
    while wanted not in received:
        if not (piece := client.recv(1 << 16)):
            raise AssertionError(f"The connection ended after {received[-500:]!r}")
        received += piece
