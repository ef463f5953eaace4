"""Sluice outside the checkout: the tarball, `cmake --install` and the recipe."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness.image import Container, Image, copy
from harness.server import ROOT

TOOLCHAIN = (ROOT / ".toolchain").resolve()
GLIBC = re.compile(r"ld-linux.*|lib(c|dl|m|pthread|resolv|rt|util)\.so\.\d+")


def output(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("installed")
    output("cmake", "--install", ROOT / "build", "--prefix", prefix)
    return prefix


@pytest.fixture(params=["unpacked", "installed"])
def prefix(request):
    return request.getfixturevalue(request.param)


def test_it_runs_the_example_pipeline(prefix):
    assert "holds 4551 late flights" in output(
        ROOT / "examples/pipeline/run", prefix / "bin/sluice"
    )


def run_consumer(folder, *options):
    output("cmake", "-S", Path(__file__).parent / "consumer", "-B", folder, "-GNinja", *options)
    output("cmake", "--build", folder)
    return output(folder / "consumer_test")


def test_find_package_gives_the_client_library(prefix, tmp_path):
    assert "[  PASSED  ] 1" in run_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={prefix};{TOOLCHAIN}")


@pytest.mark.skipif(not Path("/usr/include/gtest").exists(), reason="The system has no GoogleTest")
def test_the_tarballs_library_suits_the_systems_compiler(unpacked, tmp_path):
    system = ["-DCMAKE_CXX_COMPILER=/usr/bin/c++", f"-DCMAKE_IGNORE_PREFIX_PATH={TOOLCHAIN}"]
    assert "[  PASSED  ] 1" in run_consumer(tmp_path, f"-DCMAKE_PREFIX_PATH={unpacked}", *system)


def test_the_tarball_holds_the_libraries_that_it_needs_and_no_others(unpacked):
    libraries = {path.name: path for path in unpacked.glob("lib/sluice/*")}
    own = [name for name in libraries if name.startswith("libsluice_")]
    pending = [*unpacked.glob("bin/*"), *(libraries[name] for name in own)]
    needed = set(own)
    while pending:
        for name in output("patchelf", "--print-needed", pending.pop()).split():
            if name not in needed and not GLIBC.fullmatch(name):
                needed.add(name)
                pending.append(libraries[name])
    assert needed == set(libraries)


def test_the_tarball_names_no_folder_of_the_machine_that_built_it(unpacked):
    places = [bytes(TOOLCHAIN), bytes(ROOT / "build"), bytes(ROOT / "server"), bytes(ROOT / "dist")]
    files = (path for path in unpacked.rglob("*") if path.is_file())
    assert [path for path in files if any(map(path.read_bytes().__contains__, places))] == []


@pytest.mark.parametrize("name", ["sluice", "libarrow", "libstdcxx", "rocksdb", "nlohmann_json"])
def test_the_tarball_has_licences_of_shared_static_and_header_only_code(unpacked, name):
    assert any((unpacked / "share/licenses" / name).iterdir())


def test_the_recipe_agrees_with_the_toolchain_and_the_project():
    recipe = (ROOT / "packaging/recipe.yaml").read_text()
    libraries = (ROOT / "environment.yml").read_text().partition("dependencies:")[2]
    pins = re.findall(r"- ([\w-]+)(?:=(\S+))?", libraries.partition("# Build")[0])
    wanted = {f"- {name} {version}.*" if version else f"- {name}" for name, version in pins}
    assert wanted - {line.strip() for line in recipe.splitlines()} == set()
    assert f"version: {output(ROOT / 'build/sluice', '--version').split()[1]}\n" in recipe


@pytest.fixture
def on_bare_debian(debian, unpacked, tmp_path):
    """The tarball's server, on a system without even time zones or certificate authorities."""
    bare = Image(tmp_path / "root", user="65534:65534", volume="/tmp")
    copy([debian], bare.root)
    shutil.rmtree(bare.root / "usr/share/zoneinfo")
    copy([unpacked], bare.root / "srv/moved")
    (bare.root / "usr/local/bin/sluice").symlink_to("/srv/moved/bin/sluice")
    container = Container(bare, tmp_path, ["sluice", "--data-dir=/tmp/data"])
    try:
        yield container.ready()
    finally:
        container.kill()


def test_the_tarball_runs_the_pipeline_and_sql_on_a_bare_debian(on_bare_debian):
    pipeline = ["python", ROOT / "examples/pipeline/pipeline.py", "localhost:8085"]
    env = {"PATH": os.environ["PATH"]}
    assert "holds 4551 late flights" in output(*on_bare_debian.in_network, *pipeline, env=env)

    query = """SELECT CAST(DATETIME(TIMESTAMP '2025-07-01 12:00:00', 'Asia/Kathmandu') AS STRING) t,
                      NORMALIZE_AND_CASEFOLD('Straße') word, COUNT(*) n FROM travel.late_flights"""
    answer = on_bare_debian.exec(
        "/srv/moved/bin/sluicectl", "--json", "--project=example", "query", query
    )
    assert answer.returncode == 0, answer.stderr
    assert json.loads(answer.stdout) == [{"t": "2025-07-01 17:45:00", "word": "strasse", "n": 4551}]
    assert on_bare_debian.stop() == 0
