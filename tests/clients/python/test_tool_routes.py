"""The routes that only gcloud, bq and Terraform need. The `tools` suite runs the tools."""

import re

import pytest

GRANT = {"role": "roles/viewer", "members": ["user:a@example.com"]}


def test_every_method_of_the_discovery_document_has_a_route(server):
    document = server.call("GET", "/$discovery/rest?version=v2")
    assert document["rootUrl"] == f"{server.url}/"
    methods = [m for r in document["resources"].values() for m in r["methods"].values()]
    assert {"bigquery.jobs.insert", "bigquery.tabledata.list"} <= {m["id"] for m in methods}
    for method in methods:
        path = method["path"].replace("{+resource}", "projects/p/datasets/d/tables/t")
        path = document["basePath"] + re.sub(r"\{.*?\}", "x", path)
        assert b"Nothing answers" not in server.request(method["httpMethod"], path).body, path
    assert server.request("GET", "/$discovery/rest?version=v1").status == 404


def test_a_project_has_one_number_in_every_api(server, bq, project):
    number = server.call("GET", f"/v1/projects/{project}")["projectNumber"]
    assert re.fullmatch(r"\d{12}", number)
    assert number != server.call("GET", "/v1/projects/other")["projectNumber"]
    assert server.call("GET", f"/v3/projects/{project}")["name"] == f"projects/{number}"
    assert server.call("GET", f"/v1/projects/{project}/billingInfo")["projectId"] == project
    assert number in bq.rest.get_service_account_email()
    bq.table()
    assert [(p.project_id, p.numeric_id) for p in bq.rest.list_projects()] == [(project, number)]


def test_a_projects_policy_takes_conditions_and_goes_with_a_reset(server):
    conditional = GRANT | {"condition": {"title": "never", "expression": "false"}}
    audit = [{"service": "allServices", "auditLogConfigs": [{"logType": "DATA_READ"}]}]
    policy = {"version": 3, "bindings": [GRANT, conditional], "auditConfigs": audit}
    for project in ("one", "one2"):
        request = {"policy": policy, "updateMask": "bindings,etag,auditConfigs"}
        server.call("POST", f"/v1/projects/{project}:setIamPolicy", request)
    server.restart()
    server.call("POST", "/sluice/v1/projects/one:reset", {})
    assert "bindings" not in server.call("POST", "/v1/projects/one:getIamPolicy")
    assert server.call("POST", "/v3/projects/one2:getIamPolicy").items() >= policy.items()


def test_a_checkpoint_holds_the_projects_policy(server):
    checkpoints = "/sluice/v1/projects/one/checkpoints"
    server.call("POST", f"{checkpoints}/bare:save")
    server.call("POST", "/v1/projects/one:setIamPolicy", {"policy": {"bindings": [GRANT]}})
    server.call("POST", f"{checkpoints}/granted:save")
    for name, bindings in ("bare", None), ("granted", [GRANT]):
        server.call("POST", f"{checkpoints}/{name}:restore")
        assert server.call("POST", "/v1/projects/one:getIamPolicy").get("bindings") == bindings


def test_a_tables_policy_is_kept_until_the_table_goes(server, bq):
    path = f"/bigquery/v2/{bq.table()}"
    stale = server.call("POST", f"{path}:getIamPolicy")
    server.call("POST", f"{path}:setIamPolicy", {"policy": stale | {"bindings": [GRANT]}})
    assert server.request("POST", f"{path}:setIamPolicy", {"policy": stale}).status == 409
    server.restart()
    assert server.call("POST", f"{path}:getIamPolicy")["bindings"] == [GRANT]
    asked = {"permissions": ["bigquery.tables.get"]}
    assert server.call("POST", f"{path}:testIamPermissions", asked) == asked

    table = server.call("GET", path)
    server.request("DELETE", path)
    assert server.request("POST", f"{path}:getIamPolicy").status == 404
    server.call("POST", path.rsplit("/", 1)[0], table)
    assert "bindings" not in server.call("POST", f"{path}:getIamPolicy")


@pytest.mark.parametrize("body", [b"{", b"{}", b'{"policy": {"bindings": [{"role": "x"}]}}'])
def test_a_bad_policy_is_refused(server, body):
    assert server.request("POST", "/v1/projects/p:setIamPolicy", body).status == 400
