"""Writes the tarball: what `cmake --install` gives, and all that it needs from the toolchain."""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

LIBRARIES = "lib/sluice"
LICENCES = "share/licenses"
# Time zones and certificate authorities, where the server looks for them.
DATA = ["share/zoneinfo", "ssl/cacert.pem"]
# Stands in for the toolchain's folder in the paths that libraries hold. The image unpacks here.
NEUTRAL_PREFIX = b"/opt/sluice"


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


@dataclass(frozen=True)
class Package:
    """A conda package of the toolchain."""

    name: str
    version: str
    build: str
    licence: str
    licence_folder: Path
    files: frozenset[Path]

    @classmethod
    def read(cls, record: Path, toolchain: Path) -> "Package":
        fields = json.loads(record.read_bytes())
        return cls(
            fields["name"],
            fields["version"],
            fields["build"],
            fields.get("license", ""),
            Path(fields["extracted_package_dir"], "info/licenses"),
            frozenset(toolchain / file for file in fields["files"]),
        )

    def copy_licence(self, folder: Path) -> None:
        """The text is in conda's cache of the package, or among the installed files."""
        if self.licence_folder.is_dir():
            shutil.copytree(self.licence_folder, folder)
            return
        texts = [file for file in self.files if LICENCES in str(file)]
        if not texts:
            sys.exit(
                f"The licence of {self.name} is not at {self.licence_folder}. "
                "If conda's cache was cleaned, delete .toolchain/ and try again."
            )
        folder.mkdir()
        for text in texts:
            shutil.copy(text, folder)


def binaries_in(folder: Path) -> list[Path]:
    return [*folder.glob("bin/*"), *folder.glob(f"{LIBRARIES}/*.so*")]


def needed_libraries(binaries: Iterable[Path], toolchain: Path) -> dict[str, Path]:
    """What the loader takes from the toolchain for `binaries`, by the name that it asks for."""
    found = re.findall(r"^\s(\S+) => (.+?)(?: \(0x\w+\))?$", run("ldd", *binaries), re.MULTILINE)
    if missing := {name for name, place in found if place == "not found"}:
        sys.exit(f"Cannot find {', '.join(sorted(missing))}")
    places = ((name, Path(place).resolve()) for name, place in found)
    return {name: place for name, place in places if place.is_relative_to(toolchain)}


def compiled_headers(build: Path, toolchain: Path) -> set[Path]:
    """Header-only and static libraries leave no file to copy, so their headers reveal them."""
    headers: set[str] = set()
    for record in run("ninja", "-C", build, "-t", "deps").split("\n\n"):
        if not record.startswith("tests/"):
            headers.update(line.strip() for line in record.splitlines()[1:])
    places = {(build / header).resolve() for header in headers}
    return {place for place in places if place.is_relative_to(toolchain / "include")}


def make_relocatable(top: Path, toolchain: Path) -> None:
    strip = run("c++", "-print-prog-name=strip").strip()
    prefix = bytes(toolchain)
    # Extra slashes keep every string's length, which compiled code may rely on.
    neutral = NEUTRAL_PREFIX.ljust(len(prefix), b"/")[: len(prefix)]
    for binary in binaries_in(top):
        run(strip, "--strip-unneeded", binary)
        search_path = f"$ORIGIN/../{LIBRARIES}" if binary.parent.name == "bin" else "$ORIGIN"
        if run("patchelf", "--print-rpath", binary).strip():
            run("patchelf", "--force-rpath", "--set-rpath", search_path, binary)
        binary.write_bytes(binary.read_bytes().replace(prefix, neutral))


def add_licences(top: Path, toolchain: Path, used: set[Path]) -> None:
    lines = ["Sluice is distributed with parts of these conda-forge packages.", ""]
    for record in sorted(toolchain.glob("conda-meta/*.json")):
        package = Package.read(record, toolchain)
        if package.files & used:
            package.copy_licence(top / LICENCES / package.name)
            lines.append(f"{package.name} {package.version} {package.build}: {package.licence}")
    (top / LICENCES / "THIRD-PARTY").write_text("\n".join(lines) + "\n")


def assemble(top: Path, build: Path, toolchain: Path) -> None:
    run("cmake", "--install", build, "--prefix", top)
    libraries = needed_libraries(binaries_in(top), toolchain)
    for name, place in libraries.items():
        shutil.copy(place, top / LIBRARIES / name)
    make_relocatable(top, toolchain)

    data = [toolchain / name for name in DATA]
    files = {file for place in data for file in [place, *place.rglob("*")] if file.is_file()}
    for file in files:
        copy = top / file.relative_to(toolchain)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    add_licences(top, toolchain, {*libraries.values(), *files, *compiled_headers(build, toolchain)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("build", "toolchain", "output"):
        parser.add_argument(folder, type=lambda text: Path(text).resolve())
    folders = parser.parse_args()
    version = run(folders.build / "sluice", "--version").split()[1]
    name = f"sluice-{version}-linux-{platform.machine()}"

    folders.output.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folders.output) as staging:
        assemble(Path(staging, name), folders.build, folders.toolchain)
        archive = Path(staging, f"{name}.tar.gz")
        neutral = ["--sort=name", "--owner=0", "--group=0", "--numeric-owner", "--mode=a+rX,go-w"]
        run("tar", "--create", "--gzip", "--file", archive, *neutral, "--directory", staging, name)
        # The image and the manual count on the pattern matching one file.
        for older in folders.output.glob("sluice-*.tar.gz"):
            older.unlink()
        print(archive.rename(folders.output / archive.name))


if __name__ == "__main__":
    main()
