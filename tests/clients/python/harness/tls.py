import subprocess
from pathlib import Path

from harness.server import ROOT


def certificate(folder: Path, name: str = "localhost") -> tuple[Path, Path]:
    """Makes a self-signed certificate for this machine; returns its file and that of its key."""
    files = folder / f"{name}-cert.pem", folder / f"{name}-key.pem"
    command = (
        "req -x509 -newkey rsa:2048 -noenc -subj /CN=localhost "
        "-addext subjectAltName=DNS:localhost,IP:127.0.0.1"
    )
    subprocess.run(
        [ROOT / ".toolchain/bin/openssl", *command.split(), "-out", files[0], "-keyout", files[1]],
        check=True,
        capture_output=True,
    )
    return files
