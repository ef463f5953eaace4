"""A data folder that is damaged or too new is refused as it is. What a crash leaves is not."""

import random
import shutil
import subprocess

import pytest

from harness.server import BINARY, PATIENCE, Server, eventually

TOPICS = "/v1/projects/p/topics"


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    """A folder with tables, and with three logs that each hold five topics."""
    with Server(tmp_path_factory.mktemp("sound")) as server:
        server.call("PUT", f"{TOPICS}/kept", {"messageRetentionDuration": "86400s"})
        [log] = server.data_dir.glob("rocksdb/*.log")
        data = {"messages": [{"data": "abcd" * 500_000}]}
        server.call("POST", f"{TOPICS}/kept:publish", data)
        server.restart()
        eventually(lambda: not log.exists())
        for start in range(3):
            if start:
                server.restart()
            for number in range(5):
                server.call("PUT", f"{TOPICS}/topic-{start}-{number}")
    return server.data_dir


@pytest.fixture
def folder(sound, tmp_path):
    return shutil.copytree(sound, tmp_path / "sluice-data")


def contents(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")


def flip_a_byte(path, share=0.5):
    data = bytearray(path.read_bytes())
    data[int((len(data) - 1) * share)] ^= 0x40
    path.write_bytes(data)


def flip_the_last_byte(path):
    flip_a_byte(path, 1)


def overwrite(path):
    path.write_bytes(random.Random(1).randbytes(path.stat().st_size))


def delete(path):
    path.unlink()


def refusal(folder):
    before = contents(folder)
    command = [BINARY, "--port", "0", "--data-dir", folder]
    run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert run.returncode == 1
    assert contents(folder) == before
    assert "choose another --data-dir" in run.stderr
    return run.stderr


@pytest.mark.parametrize("harm", [halve, empty, flip_a_byte, overwrite, delete])
@pytest.mark.parametrize(
    ("pattern", "index"),
    [("*.sst", 0), ("*.sst", -1), ("MANIFEST-*", -1), ("CURRENT", 0), ("*.log", -2)],
)
def test_damage_is_refused_untouched(folder, pattern, index, harm):
    harm(sorted(folder.glob(f"rocksdb/{pattern}"))[index])
    assert "data folder is damaged" in refusal(folder)


@pytest.mark.parametrize("harm", [flip_a_byte, flip_the_last_byte, overwrite])
def test_damage_to_the_newest_log_is_not_taken_for_its_end(folder, harm):
    log = max(folder.glob("rocksdb/*.log"))
    harm(log)
    assert log.name in refusal(folder)


def test_a_folder_without_its_logs_is_refused(folder):
    for log in folder.glob("rocksdb/*.log"):
        log.unlink()
    assert "(*.log) are missing" in refusal(folder)


@pytest.mark.parametrize(
    ("marker", "cause"), [("sluice 999\n", "format 999, newer"), ("", "missing or damaged")]
)
def test_an_unknown_format_is_refused_untouched(folder, marker, cause):
    (folder / "FORMAT").write_text(marker)
    assert cause in refusal(folder)


@pytest.mark.parametrize("padding", [b"", bytes(50_000)], ids=["cut", "padded"])
def test_an_unfinished_write_costs_only_itself(folder, padding):
    log = max(folder.glob("rocksdb/*.log"))
    log.write_bytes(log.read_bytes()[:-3] + padding)
    (folder / "rocksdb/000900.sst").write_bytes(b"The start of a table")
    with Server(folder.parent) as server:
        assert len(server.call("GET", TOPICS)["topics"]) == 15
        server.call("PUT", f"{TOPICS}/later")
        server.restart()
        assert len(server.call("GET", TOPICS)["topics"]) == 16
