import json

import jsonschema
import pytest
import yaml

from support.karez import ROOT

SYNC = "sync: {from: db, tables: [t], to: ods.t"

# Each task stands on line 8.
FAULTS = {
    "t: {shel: x}": 'unknown key "shel"',
    "t: {shell: x, shell: y}": "duplicate",
    "t: {shell: x, sql: select 1}": "exactly one of",
    "t: {shell: x, timeout: soon}": '"soon" is not a duration',
    "t: {shell: x, after_previous: no}": "boolean",
    "t: {shell: x, deadline: '25:00'}": "not a time of day",
    "t: {shell: x, after: [u]}": 'no workflow or task "w.u"',
    "t: {shell: x, after: [{tusk: u}]}": 'unknown key "tusk"',
    "t: {shell: x, after: t}": "a cycle",
    "t: {shell: x, checks: [{min_rows: 1}]}": "only sync and sql",
    "t: {shell: 'echo $[yyyymmdd-N]'}": "column 17",
    "t: {sql: 'selec 1'}": "selec",
    "t: {sql: 'select ${bizdat}'}": "bizdat",
    "t: {sql: missing.sql}": "missing.sql",
    "a.b: {shell: x}": "can't be a name",
    "t: {sync: {from: dc, tables: [t], to: ods.t}}": 'no source "dc"',
    "t: {sync: {from: db, tables: [a, b], to: ods.t}}": "both be written",
    "t: {sync: {from: db, tables: [a], to: 'ods.{tabel}'}}": "only {table}",
    "t: {sync: {from: db, to: ods.t}}": "either tables or query",
    f"t: {{{SYNC}, partition: '20270101'}}}}": "without =",
    f"t: {{{SYNC}, lookback: 5m}}}}": "needs a cursor",
    f"t: {{{SYNC}, overrides: {{u: {{cursor: id}}}}}}}}": "none of the tables",
    f"t: {{{SYNC}}}, checks: [{{max_row_change: 50}}]}}": "percentage",
    "t: {export: {from: a.b, partition: ds=1, to: db.t, mode: replace}}": "would replace the whole target",
}


@pytest.mark.parametrize("task", FAULTS)
def test_a_fault_is_named_with_its_line(project, karez, task):
    project.write(
        f"sources: {{db: {{url_env: X}}}}\nworkflows:\n  w:\n    tasks:\n      ok: {{shell: x}}\n      {task}\n"
    )
    message = karez.fails("check")
    assert "karez.yaml:8: " in message and FAULTS[task] in message, message


def test_all_faults_are_listed_with_the_lines_of_sql_files(project, karez):
    (project.folder / "a.sql").write_text("select 1;\n\nselect from where;\n")
    (project.folder / "b.sql").write_text("-- 昨天\nselect '$[yyyymmdd-]';\n")
    project.tasks("a: {sql: a.sql}\nb: {sql: b.sql}", workflow="schedule: '0 0 30 2 *'")
    messages = [error["message"] for error in project.answer("check")["errors"]]
    assert [message.split(":")[:2] for message in messages] == [["karez.yaml", "5"], ["a.sql", "3"], ["b.sql", "2"]]
    assert "never comes" in messages[0]


def test_a_cycle_through_tables_is_spelled_out(project, karez):
    tasks = "a: {sql: 'insert into x.a select * from x.b'%s}\nb: {sql: 'insert into x.b select * from x.a'}"
    project.tasks(tasks % "")
    assert "w.b (which writes x.b), which waits for w.a (which writes x.a)" in karez.fails("check")
    project.tasks(tasks % ", ignore_inputs: x.b")
    assert [task["after"] for task in karez.json("check")["tasks"][:2]] == [[], ["w.a (x.a)"]]


def test_a_password_in_the_file_is_refused_and_not_shown(project, karez):
    for source in ["url: 'mysql://u:hunter2@h/d'", "url_env: 'mysql://u:hunter2@h/d'", "uri: 'mysql://u:hunter2@h/d'"]:
        project.write(f"sources:\n  db: {{{source}}}")
        message = karez.fails("check")
        assert "karez.yaml:4" in message and "hunter2" not in message


def test_hourly_partitions_that_would_collide_in_autumn_are_refused(project, karez):
    text = "sources: {db: {url_env: X}}\nworkflows: {w: {schedule: '0 * * * *', tasks: {t: {%s, partition: '%s'}}}}}"
    project.write(text % (SYNC, "ds=$[yyyymmdd]/hh=$[hh24]"), zone="Europe/Berlin")
    assert "clocks go back" in karez.fails("check")
    for zone, partition in [("Asia/Shanghai", "ds=$[yyyymmdd]/hh=$[hh24]"), ("Europe/Berlin", "ds=$[yyyymmdd]")]:
        project.write(text % (SYNC, partition), zone=zone)
        karez("check")


def test_files_as_windows_saves_them(project, karez):
    (project.folder / "a.sql").write_bytes("\ufeffselect '昨天 ${bizdate}';\r\n".encode())
    (project.folder / "karez.yaml").write_bytes(
        "\ufeffworkflows:\r\n  w:\r\n    tasks:\r\n      a: {sql: a.sql}\r\n".encode()
    )
    assert "select '昨天 20260301'" in karez("render", "w.a", "--bizdate", "2026-03-01").stdout
    (project.folder / "a.sql").write_bytes("select '昨天'".encode("gbk"))
    assert "not UTF-8" in karez.fails("check")


def test_render_fills_in_parameters_overrides_and_keeps_text_as_text(project, karez, sqlite):
    project.tasks(
        """
        s:
          sync: {from: db, tables: "*", to: "ods.{table}", overrides: {ev*: {where: "d >= '${since}'"}}}
        q:
          sql: "set hivevar:n=3; select '${at}', '${answer}', '${code}', '$cyctime', ${n}"
          params: {at: 00:30, answer: no, code: 007}
        """,
        sqlite,
        head="params: {since: '${yyyy-mm-dd-6}'}",
        workflow="schedule: '30 2 * * *'",
    )
    text = karez("render", "w.s.events", "--bizdate", "2026-03-10").stdout
    assert "to: ods.events" in text and "where: d >= '2026-03-04'" in text
    assert "where" not in karez("render", "w.s.users").stdout
    assert "'00:30', 'no', '007', '20260311023000', ${n}" in karez("render", "w.q", "--bizdate", "20260310").stdout
    assert "'yes'" in karez("render", "w.q", "--param", "answer=yes").stdout
    assert "may hold only" in karez.fails("render", "w.q", "--param", "answer=it's")
    assert "did you mean w.q?" in karez.fails("render", "q")


def test_the_shipped_editor_schema_is_current_and_judges_files(karez):
    schema = karez.json("check", "--schema")
    assert schema == json.loads((ROOT / "docs/karez.schema.json").read_text())
    example = yaml.safe_load((ROOT / "examples/daily/karez.yaml").read_text())
    jsonschema.validate(example, schema)
    example["workflows"]["history"]["tasks"]["copy"]["sync"]["curser"] = "id"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(example, schema)


def test_discover_proposes_syncs_that_run(project, karez, any_server):
    time = "TIMESTAMP" if any_server.kind == "postgres" else "DATETIME"
    any_server.run(
        f"CREATE TABLE orders (id INT PRIMARY KEY, updated_at {time})",
        "CREATE TABLE logs (id INT PRIMARY KEY, total DECIMAL(50, 2))",
        f"CREATE TABLE heap (note TEXT, modified {time})",
        "INSERT INTO orders VALUES (1, '2020-01-01 00:00:00')",
    )
    karez.env["DB_URL"] = any_server.url
    project.write("sources: {db: {url_env: DB_URL}}")
    found = {table["table"]: table for table in karez.json("discover", "db")["tables"]}
    assert {name: (it["key"], it["cursor"], it["mode"]) for name, it in found.items()} == {
        "orders": (["id"], "updated_at", "merge"),
        "logs": (["id"], None, "replace"),
        "heap": ([], None, "replace"),
    }
    assert "no index" in found["orders"]["notes"][0] and "kept as text" in found["logs"]["notes"][1]
    project.write("sources: {db: {url_env: DB_URL}}\n" + karez("discover", "db", "--yaml").stdout)
    karez("run", "db_daily")
    assert len(karez.rows("ods.orders")) == 1
