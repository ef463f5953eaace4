"""Google's tools and Terraform, pointed at a test's server by `sluicectl env` alone."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from harness.server import BINARY, ROOT


class Tools:
    def __init__(self, server, folder):
        self.folder = folder
        command = [BINARY.with_name("sluicectl"), "env", "--json", "--project", "shop"]
        printed = subprocess.check_output(command, env={"PUBSUB_EMULATOR_HOST": server.address})
        self.env = json.loads(printed) | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "CHECKPOINT_DISABLE": "1",
            "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
            # No such port exists, so a call to Google fails before it leaves the process.
            "HTTPS_PROXY": "http://127.0.0.1:99999",
            "NO_PROXY": "127.0.0.1",
        }

    def run(self, command, status=0, stdin=""):
        """The standard output of a command line, or all its output if it is to fail."""
        result = subprocess.run(
            shlex.split(command),
            cwd=self.folder,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr if status else result.stdout

    def gcloud(self, command):
        return json.loads(self.run(f"gcloud --format=json {command}") or "null")

    def bq(self, command):
        return json.loads(self.run(f"bq --format=json --quiet {command}") or "null")

    def query(self, sql):
        return self.bq(f"query --nouse_legacy_sql {shlex.quote(sql)}")

    def start_terraform(self, module):
        shutil.copy(ROOT / module, self.folder)
        self.run(f"terraform init -plugin-dir={shlex.quote(str(ROOT))}/.toolchain-tools/plugins")


@pytest.fixture
def tools(server, tmp_path):
    return Tools(server, tmp_path)
