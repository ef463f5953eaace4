"""What the commands that run the mix share."""

import argparse
import contextlib
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness.server import BINARY, Server
from mixed.mix import FLAGS, Mix


def parser_for(program: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(program, description=description)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: any")
    parser.add_argument("--server", type=Path, default=BINARY, help="default: build/sluice")
    return parser


@contextlib.contextmanager
def mix_for(options: argparse.Namespace) -> Iterator[Mix]:
    """On a server of its own, whose folder is kept if the run fails."""
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    os.environ["no_proxy"] = "127.0.0.1"
    folder = Path(tempfile.mkdtemp(prefix="sluice-mix-"))
    print(f"Seed {options.seed}; the data and the log are in {folder}", flush=True)
    server = Server(folder, FLAGS)
    server.binary = options.server.resolve()
    with server, Mix(server, options.seed) as mix:
        yield mix
    shutil.rmtree(folder)
