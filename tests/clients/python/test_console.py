"""How the console is served. tests/console drives it in a browser."""

import pytest

from harness.server import ROOT

PAGE = ROOT / "server/console/page"


def test_the_log_gives_its_address(server):
    assert f"The console is at http://localhost:{server.port}/console\n" in server.log


def test_every_file_is_embedded_under_a_strict_policy(server):
    paths = {f"/console/{file.name}": file for file in PAGE.iterdir() if file.suffix != ".html"}
    paths["/console"] = paths["/console/"] = PAGE / "index.html"
    for path, file in paths.items():
        response = server.request("GET", path)
        assert response.body == file.read_bytes()
        policy = response.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none';")
        assert "unsafe" not in policy


@pytest.mark.parametrize("path", ["/console/missing.js", "/console/../CMakeLists.txt"])
def test_nothing_else_is_served(server, path):
    assert server.request("GET", path).status == 404
