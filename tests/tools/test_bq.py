"""bq."""

ROWS = [
    {"id": "1", "name": "Zoë", "seen": "2025-06-01 10:00:00"},
    {"id": "2", "name": None, "seen": "2025-06-02 10:00:00"},
]


def test_tables_are_made_loaded_read_and_removed(tools):
    (tools.folder / "people.csv").write_text(
        "id,name,seen\n1,Zoë,2025-06-01 10:00:00\n2,,2025-06-02 10:00:00\n"
    )
    tools.run("bq mk --dataset --description Sales --label team:shop sales")
    tools.run(
        "bq mk --table --time_partitioning_field seen sales.people id:INT64,name,seen:TIMESTAMP"
    )
    tools.run("bq load --skip_leading_rows 1 sales.people people.csv")
    assert tools.bq("head sales.people") == ROWS
    assert tools.bq("show sales.people")["numRows"] == "2"
    assert "DAY (field: seen)" in tools.run("bq show sales.people")
    tools.run(
        "bq mk --nouse_legacy_sql --view 'SELECT * FROM sales.people WHERE id = 2' sales.last"
    )
    assert tools.query("SELECT * FROM sales.last") == ROWS[1:]
    assert [table["type"] for table in tools.bq("ls sales")] == ["VIEW", "TABLE"]
    assert "sales" in tools.run("bq ls")
    assert "SUCCESS" in tools.run("bq ls --jobs")

    tools.run("bq update --description People --set_label a:b sales.people")
    assert len(tools.bq("show --schema sales.people")) == 3
    tools.run("bq rm -f 'sales.people$20250601'")
    assert tools.bq("head sales.people") == ROWS[1:]
    assert "Unrecognized name" in tools.run("bq query --nouse_legacy_sql 'SELECT x'", status=1)
    tools.run("bq rm -r -f sales")
    assert "Not found" in tools.run("bq show sales", status=2)


def test_rows_are_inserted_copied_extracted_and_granted(server, tools):
    (server.data_dir / "buckets/out").mkdir(parents=True)
    tools.run("bq mk sales")
    (tools.folder / "rows.json").write_text('{"id": 1}\n')
    tools.run("bq load --autodetect --source_format NEWLINE_DELIMITED_JSON sales.ids rows.json")
    tools.run("bq cp sales.ids sales.copy")
    tools.run("bq insert sales.copy", stdin='{"id": 2}\n')
    tools.run(
        "bq query --nouse_legacy_sql --parameter by:INT64:10 --destination_table sales.tens "
        "'SELECT id * @by AS id FROM sales.copy ORDER BY id'"
    )
    tools.run("bq extract sales.tens gs://out/tens.csv")
    assert (server.data_dir / "buckets/out/tens.csv").read_text() == "id\n10\n20\n"
    tools.run("bq load --replace --skip_leading_rows 1 sales.ids gs://out/*.csv id:INTEGER")
    assert tools.bq("head sales.ids") == [{"id": "10"}, {"id": "20"}]

    tools.run("bq add-iam-policy-binding --member user:a@example.com --role roles/viewer sales.ids")
    assert tools.bq("get-iam-policy sales.ids")["bindings"][0]["role"] == "roles/viewer"
    assert "does not support" in tools.run("bq ls --models sales", status=1)


def test_a_script_prints_each_statements_result_in_order(tools):
    script = "; ".join(f"SELECT {n} AS n" for n in range(12))
    assert tools.query(script) == [[{"n": str(n)}] for n in range(12)]
    assert "SELECT 2; -- at [1:11]" in tools.run("bq query --nouse_legacy_sql 'SELECT 1; SELECT 2'")
