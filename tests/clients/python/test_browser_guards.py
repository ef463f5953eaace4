"""There is no authentication, so a web page must not be able to drive or read the server.

Every request here goes to the test's own server; only its headers name other hosts.
"""

import pytest

from harness.pressure import connect, head, read_to_end

TOPIC = "/v1/projects/p/topics/orders"


def status_with(server, **headers):
    return server.request("GET", "/v1/projects/p/topics", headers=headers).status


def test_hosts_that_no_outsider_controls_pass(server):
    hosts = ["localhost", "LOCALHOST:8085", "127.0.0.1:1", "[::1]:8085", "192.0.2.7", "sluice:8085"]
    hosts += ["host.docker.internal:8085", "laptop.local", "bigquery.googleapis.com"]
    assert {host: status_with(server, Host=host) for host in hosts} == dict.fromkeys(hosts, 200)


def test_other_hosts_are_refused(server):
    hosts = ["example.com", "example.com:8085", "localhost.example.com", "127.0.0.1.example.com"]
    hosts += ["googleapis.com.example.com", "notgoogleapis.com", "a.internal.example.com"]
    assert {host: status_with(server, Host=host) for host in hosts} == dict.fromkeys(hosts, 403)


def test_the_refusal_names_the_flag(server):
    assert b"--allow-host" in server.request("GET", "/", headers={"Host": "example.com"}).body


@pytest.mark.flags("--allow-host", "sluice.example.com")
def test_an_allowed_host_passes_and_no_other(server):
    assert status_with(server, Host="sluice.example.com:8085") == 200
    assert status_with(server, Host="other.example.com") == 403


def test_the_servers_own_origin_passes(server):
    assert status_with(server, Origin=server.url) == 200


@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://127.0.0.1:1"])
def test_a_foreign_origin_can_neither_read_nor_change_anything(server, origin):
    server.call("PUT", TOPIC)
    calls = [("GET", TOPIC), ("DELETE", TOPIC), ("POST", "/reset"), ("POST", "/shutdown")]
    calls += [("OPTIONS", TOPIC), ("GET", "/bigquery/v2/projects/p/datasets")]
    for method, path in calls:
        response = server.request(method, path, headers={"Origin": origin})
        assert response.status == 403, (method, path)
        assert "Access-Control-Allow-Origin" not in response.headers
    assert server.request("GET", TOPIC).status == 200


def test_a_form_is_refused_before_its_body_is_read(server):
    form = ["Origin: https://example.com", "Content-Type: text/plain", "Content-Length: 999"]
    for path in ["/reset", "/upload/bigquery/v2/projects/p/jobs"]:
        with connect(server, head("POST", path, *form)) as page:
            assert read_to_end(page).startswith(b"HTTP/1.1 403")


@pytest.mark.parametrize("site", ["cross-site", "same-site"])
def test_a_foreign_page_may_link_to_the_server_but_not_embed_it(server, site):
    def status(destination):
        return status_with(server, **{"Sec-Fetch-Site": site, "Sec-Fetch-Dest": destination})

    assert {status(kind) for kind in ["script", "image", "iframe", "style", "empty"]} == {403}
    assert status("document") == 200


@pytest.mark.parametrize("path", ["/console", "/metrics", TOPIC, "/bigquery/v2/projects"])
def test_every_response_tells_browsers_not_to_embed_it(server, path):
    headers = server.request("GET", path).headers
    assert headers["X-Frame-Options"] == "DENY"
    assert headers["Cross-Origin-Resource-Policy"] == "same-origin"
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_a_get_changes_nothing(server):
    server.call("PUT", TOPIC)
    override = {"X-HTTP-Method-Override": "POST"}
    for path in ["/reset", "/shutdown", "/sluice/v1/projects/p:reset", "/sluice/v1/clock:advance"]:
        assert server.request("GET", path, headers=override).status == 404
    assert server.request("GET", TOPIC).status == 200
