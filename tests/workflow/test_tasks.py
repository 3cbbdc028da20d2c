"""Each kind of task, through `karez run`."""

import os
import time

from support.project import days_ago


def test_a_pattern_gives_each_table_an_instance_that_fails_and_reruns_alone(project, karez, any_database):
    any_database.run(
        *[f"CREATE TABLE {name} (id INT PRIMARY KEY, secret VARCHAR(9))" for name in ["orders", "users", "tmp_x"]],
        "INSERT INTO users VALUES (1, 'hush')",
    )
    tasks = """
        sync:
          sync:
            from: db
            tables: ["*", "!tmp_*"]
            to: "ods.{table}"
            partition: ds=${bizdate}
            overrides: {users: {exclude_columns: [secret]}}
          checks: [{min_rows: 1}]
        people: {sql: "create table people as select id from ods.users"}
        sales: {sql: "create table sales as select id from ods.orders"}
        """
    project.tasks(tasks, any_database)
    states = {(it["task"], it.get("part")): it["state"] for it in project.answer("run", "w")["instances"]}
    assert states == {
        ("w.sync", None): "succeeded",
        ("w.sync", "users"): "succeeded",
        ("w.sync", "orders"): "failed",
        ("w.people", None): "succeeded",
        ("w.sales", None): "waiting",
    }
    assert karez.rows("ods.users") == [(1, f"{days_ago(1):%Y%m%d}")]
    assert "waits for w.sync.orders" in karez("why", "w.sales").stdout
    assert "blocking 1" in karez.run("status").stdout and karez.run("status").returncode == 1
    assert "error: " in karez("logs", "w.sync.orders").stdout

    any_database.run("INSERT INTO orders VALUES (7, 'x')")
    assert karez.json("rerun", "w.sync.orders", "--downstream")["counts"] == {"succeeded": 2}
    assert karez.rows("default.sales") == [(7,)]
    karez("status")


def test_tables_of_a_pattern_may_not_share_a_target(project, karez, postgres):
    postgres.run("CREATE SCHEMA a", "CREATE TABLE a.t (x INT)", "CREATE TABLE public.t (x INT)")
    project.tasks("s: {sync: {from: db, tables: ['a.*', 'public.*'], to: 'ods.{table}'}}", postgres)
    assert "would both be written to ods.t" in karez.run("run", "w").stdout
    project.tasks("s: {sync: {from: db, tables: ['a.*', 'public.*'], to: 'ods.{schema}_{table}'}}", postgres)
    karez("run", "w")
    assert karez.path("ods.a_t").exists() and karez.path("ods.public_t").exists()


def test_a_failed_check_publishes_nothing(project, karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER, day TEXT)")
    sqlite.insert(
        "t", [(n, "20260101") for n in range(10)] + [(1, "20260102")] + [(n % 9, "20260103") for n in range(10)]
    )
    karez("sql", "-e", "create table ids (id bigint) partitioned by (ds string)")
    tasks = """
        s:
          sync: {from: db, tables: t, to: ods.t, partition: "ds=${bizdate}", where: "day = '${bizdate}'"}
          checks: [{max_row_change: 50%}]
        q:
          sql: insert overwrite table ids partition (ds='${bizdate}') select id from ods.t where ds = '${bizdate}'
          checks: [{unique: [id]}]
        """
    project.tasks(tasks, sqlite)
    result = project.answer("backfill", "w", "--from", "20260101", "--to", "20260103")
    assert [it["state"] for it in result["instances"]] == [
        "succeeded",
        "succeeded",
        "failed",
        "waiting",
        "succeeded",
        "failed",
    ]
    assert karez.duckdb("ods.t", "SELECT DISTINCT ds FROM t ORDER BY 1") == [("20260101",), ("20260103",)]
    assert karez.duckdb("default.ids", "SELECT DISTINCT ds FROM t") == [("20260101",)]


def test_deletes_are_reconciled_once_a_day(project, karez, mysql):
    mysql.run(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME)", "INSERT INTO t VALUES (1, NOW()), (2, NOW()), (3, NOW())"
    )
    sync = "s: {sync: {from: db, tables: t, to: live.t, cursor: at, reconcile_deletes: daily}}"
    project.tasks(sync, mysql, workflow="schedule: '0 * * * *'")
    karez("run", "w", "--at", "2026-01-01 22:00")
    mysql.run("DELETE FROM t WHERE id = 2")
    karez("run", "w", "--at", "2026-01-01 23:00")
    assert len(karez.rows("live.t")) == 3
    karez("run", "w", "--at", "2026-01-02 00:00")
    assert [row[0] for row in karez.rows("live.t")] == [1, 3]


def test_a_new_column_is_a_notice_or_stops_the_table(project, karez, sqlite, webhook):
    sqlite.run("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    sync = "s: {sync: {from: db, tables: t, to: ods.t, partition: 'ds=${bizdate}', schema_change: %s}}"
    project.tasks(sync % "stop", sqlite)
    karez("run", "w")
    sqlite.run("ALTER TABLE t ADD note TEXT")
    assert "columns have changed" in karez.run("run", "w").stdout
    project.tasks(sync % "add_columns", sqlite, head="alerts: {webhook_env: HOOK}")
    karez("run", "w")
    assert [body["event"] for body in webhook.bodies] == ["notice", "recovered"] and "note" in webhook.bodies[0]["text"]


def test_a_filtered_sync_by_columns_keeps_the_other_partitions(project, karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER, day TEXT)", "INSERT INTO t VALUES (1, '20260101'), (2, '20260102')")
    project.tasks(
        """s: {sync: {from: db, tables: t, to: ods.t, partition_by: day, where: "day = '$bizdate'"}}""", sqlite
    )
    karez("backfill", "w", "--from", "20260101", "--to", "20260102")
    assert karez.rows("ods.t") == [(1, "20260101"), (2, "20260102")]


def test_upload_and_verify(project, karez, sqlite):
    sqlite.run("CREATE TABLE prices (id INTEGER PRIMARY KEY, name TEXT)", "INSERT INTO prices VALUES (1, '茶')")
    karez("sql", "-e", "create table prices (id bigint, name string) partitioned by (ds string)")
    tasks = """
        load:
          upload: {file: "in/${yyyy-mm-dd}.txt", to: prices, partition: "ds=${bizdate}",
                   encoding: gbk, delimiter: "||", header: true}
        same: {verify: {from: db, table: prices, to: prices, partition: "ds=${bizdate}"}}
        """
    project.tasks(tasks, sqlite)
    assert "in/2026-01-01.txt" in karez.run("run", "w", "--bizdate", "20260101").stdout
    (project.folder / "in").mkdir()
    (project.folder / "in/2026-01-01.txt").write_bytes("id||name\n1||茶\n".encode("gbk"))
    for _ in range(2):
        assert karez.json("run", "w", "--bizdate", "20260101")["instances"][0]["rows"] == 1
    assert karez.rows("default.prices") == [(1, "茶", "20260101")]
    assert "w.load 2026-01-01" in karez("--json", "table", "history", "prices").stdout
    sqlite.run("UPDATE prices SET name = 'tea'")
    assert project.answer("rerun", "w.same")["counts"] == {"failed": 1}
    (project.folder / "in/2026-01-01.txt").write_text("id||name\none||tea\n")
    assert project.answer("rerun", "w.load")["instances"][0]["error"]["kind"] == "data"


def test_a_shell_task_gets_parameters_and_this_karez_and_stops_at_an_error(project, karez):
    project.tasks(
        """
        t:
          shell: |
            word=hello
            echo "${word} ${bizdate} $(karez param '$${yyyy}' --bizdate ${bizdate})" > out
            false
            echo never > out
        """
    )
    result = karez.run("run", "w", "--bizdate", "20260101", "--project", project.folder, cwd="/")
    assert result.returncode == 1 and project.lines("out") == ["hello 20260101 2026"]


def test_secrets_stay_out_of_logs_history_and_alerts(project, karez, webhook):
    karez.env |= {"DB_URL": "mysql://app:s3cret%21pw@127.0.0.1:1/db", "TOKEN": "t0ken-value"}
    head = "secrets: [TOKEN]\nalerts: {webhook_env: HOOK}\nsources: {db: {url_env: DB_URL}}"
    long_line = "head -c 65530 /dev/zero | tr '\\0' x; echo $TOKEN$TOKEN$TOKEN$TOKEN$TOKEN$TOKEN$TOKEN$TOKEN"
    (project.folder / "leak.sh").write_text(f"env; {long_line}; echo 's3cret!pw' $TOKEN; exit 3")
    project.tasks("t: {shell: sh leak.sh}", head=head)
    result = karez.run("run", "w")
    assert "TOKEN=***" in karez("logs", "w.t").stdout and len(webhook.bodies) == 1
    stored = b"".join(path.read_bytes() for path in (project.folder / ".karez").rglob("*") if path.is_file())
    everything = stored.decode(errors="replace") + result.stdout + result.stderr + str(webhook.bodies)
    assert [secret for secret in ["s3cret", "t0ken", "hook-token"] if secret in everything] == []


def test_a_password_file_and_a_missing_variable(project, karez, mysql):
    mysql.run("CREATE TABLE t (id INT)")
    url = mysql.url_with_rights().replace(":pw@", "@")
    (project.folder / "pw").write_text("pw\n")
    tasks = "s: {sync: {from: db, tables: t, to: ods.t}}"
    project.tasks(tasks, head=f"sources: {{db: {{url: '{url}', password_file: pw}}}}")
    karez("run", "w")
    project.tasks(tasks, head=f"sources: {{db: {{url: '{url}', password_env: DB_PW}}}}")
    assert "DB_PW is not set" in karez.run("run", "w").stdout
    karez("run", "w", env={"DB_PW": "pw"})


def test_tasks_together_keep_to_a_sources_connection_limit(project, karez, postgres):
    postgres.run(*[f"CREATE VIEW v{n} AS SELECT {n} AS n FROM pg_sleep(0.3)" for n in range(6)])
    head = "max_running: 6\nsources: {db: {url_env: DB_URL, max_connections: 4}}"
    project.tasks("s: {sync: {from: db, tables: 'v*', to: 'ods.{table}'}}", postgres, head=head)
    run, counts = karez.start("run", "w"), []
    while run.poll() is None:
        others = "datname = current_database() AND pid != pg_backend_pid() AND backend_type = 'client backend'"
        counts += postgres.run(f"SELECT count(*) FROM pg_stat_activity WHERE {others}")[0]
        time.sleep(0.01)
    assert run.returncode == 0 and 2 <= max(counts) <= 4


def test_upkeep_vacuums_every_table(project, karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    project.tasks("s: {sync: {from: db, tables: t, to: ods.t, partition: 'ds=${bizdate}', lifecycle: 3d}}", sqlite)
    karez("run", "w")
    assert karez.json("table", "show", "ods.t")["lifecycle_days"] == 3
    abandoned = next(karez.path("ods.t").glob("ds=*")) / "part-abandoned.parquet"
    abandoned.write_text("left by a crash")
    os.utime(abandoned, (0, 0))
    karez("run", "upkeep")
    assert not abandoned.exists() and len(karez.rows("ods.t")) == 1
