"""Fixtures for the `package` suite, which runs scripts/package first."""

import contextlib
import os
import shutil
import subprocess
import tarfile

import pytest

from harness.image import Container, Image
from harness.server import ROOT


@pytest.fixture(scope="session")
def tarball():
    [path] = ROOT.glob("dist/sluice-*.tar.gz")
    return path


@pytest.fixture(scope="session")
def unpacked(tarball, tmp_path_factory):
    """The tarball's top folder, outside the checkout."""
    folder = tmp_path_factory.mktemp("a folder")
    with tarfile.open(tarball) as archive:
        archive.extractall(folder, filter="data")
    [top] = folder.iterdir()
    return top


@pytest.fixture(scope="session")
def debian():
    """A minimal Debian, kept from run to run. Tests work on copies."""
    if os.geteuid() != 0:
        pytest.skip("A Debian root and its namespaces need root")
    if not shutil.which("debootstrap") or not shutil.which("ip"):
        if not shutil.which("apt-get"):
            pytest.skip("A Debian root needs debootstrap and iproute2")
        subprocess.run(["apt-get", "update"], check=True)
        subprocess.run(["apt-get", "install", "--yes", "debootstrap", "iproute2"], check=True)
    root = ROOT / "build" / "debian"
    if not root.exists():
        unfinished = root.with_suffix(".part")
        shutil.rmtree(unfinished, ignore_errors=True)
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", unfinished], check=True)
        unfinished.rename(root)
    return root


@pytest.fixture(scope="session")
def image(debian, tmp_path_factory):
    return Image.build(debian, tmp_path_factory.mktemp("image"))


@pytest.fixture
def docker_run(image, tmp_path):
    """Starts a container. Those of one test share a volume."""
    with contextlib.ExitStack() as cleanup:

        def start(*command, **options):
            container = Container(image, tmp_path, command, **options)
            cleanup.callback(container.kill)
            return container

        yield start
