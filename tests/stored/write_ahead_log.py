"""Reads and writes RocksDB's log, to stage what a crash at just the right moment would leave."""

import struct
from collections.abc import Iterable, Iterator

import google_crc32c

BLOCK = 32768
HEADER = struct.Struct("<IHB")  # Checksum, size, type.
WHOLE, FIRST, MIDDLE, LAST = 1, 2, 3, 4
BATCH = struct.Struct("<QI")  # The first sequence number, and how many changes follow.
PUT = 1
# For each type of change: whether a family's number comes first, and how many strings follow.
LAYOUTS = {0: (0, 1), PUT: (0, 2), 4: (1, 1), 5: (1, 2), 14: (1, 2), 15: (0, 2)}
DELETIONS = {0, 4, 14, 15}


def read(log: bytes) -> list[bytes]:
    """The batches of a log."""
    batches, at = [], 0
    while at < len(log):
        if -at % BLOCK < HEADER.size:
            at += -at % BLOCK
        _, size, kind = HEADER.unpack_from(log, at)
        at += HEADER.size + size
        if kind in (WHOLE, FIRST):
            batches.append(b"")
        batches[-1] += log[at - size : at]
    return batches


def write(batches: list[bytes]) -> bytes:
    """A log of these batches, numbered on from the first."""
    log = bytearray()
    sequence, _ = BATCH.unpack_from(batches[0])
    for batch in batches:
        _, count = BATCH.unpack_from(batch)
        rest, first = BATCH.pack(sequence, count) + batch[BATCH.size :], True
        sequence += count
        while rest:
            if -len(log) % BLOCK < HEADER.size:
                log += bytes(-len(log) % BLOCK)
            room = BLOCK - len(log) % BLOCK - HEADER.size
            part, rest = rest[:room], rest[room:]
            kind = (FIRST if rest else WHOLE) if first else (MIDDLE if rest else LAST)
            crc = google_crc32c.value(bytes([kind]) + part)
            masked = ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32
            log += HEADER.pack(masked, len(part), kind) + part
            first = False
    return bytes(log)


def put(key: bytes, value: bytes) -> bytes:
    """A batch of one small record."""
    return BATCH.pack(0, 1) + bytes([PUT, len(key)]) + key + bytes([len(value)]) + value


def deleted_keys(batch: bytes) -> Iterator[bytes]:
    rest = iter(batch[BATCH.size :])
    for kind in rest:
        families, strings = LAYOUTS[kind]
        for _ in range(families):
            varint(rest)
        key, *_ = [bytes(next(rest) for _ in range(varint(rest))) for _ in range(strings)]
        if kind in DELETIONS:
            yield key


def varint(rest: Iterable[int]) -> int:
    number = 0
    for index, byte in enumerate(rest):
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return number
