"""The scheduler and the waiting commands as real processes, with real kills."""

import os
import signal
import sqlite3
from datetime import UTC, datetime

import pytest

from support.project import until

EVERY_SECOND = "schedule: '* * * * * *'"
# Notes its start, then waits for the test to let it go.
GATED = "echo $bizdate >> starts; while [ ! -e go ]; do sleep 0.05; done; echo $bizdate >> ends"
RANGE = ["--from", "2026-01-01", "--to", "2026-01-03"]


def forget_reports(project):
    """What a power cut does to files that were never synced."""
    for report in (project.folder / ".karez/run").glob("*.report"):
        report.unlink()


def has_reported(project):
    return any("outcome" in report.read_text() for report in (project.folder / ".karez/run").glob("*.report"))


def test_every_second_runs_once_across_kills_of_the_scheduler(project):
    project.tasks("t: {shell: 'echo $cyctime >> runs', repeatable: true}", workflow=EVERY_SECOND)
    served = project.serve()
    for count in [2, 4, 6]:
        until(lambda count=count: len(project.lines("runs")) >= count)
        served.restart()
    until(lambda: len(project.lines("runs")) >= 8)
    seconds = [
        datetime.strptime(line, "%Y%m%d%H%M%S").replace(tzinfo=UTC).timestamp() for line in project.lines("runs")
    ]
    assert seconds == [seconds[0] + step for step in range(len(seconds))]


def test_an_edit_takes_effect_and_a_broken_one_leaves_the_old_running(project, karez):
    project.tasks("t: {shell: 'echo old >> runs'}", workflow=EVERY_SECOND)
    project.serve()
    until(lambda: project.lines("runs"))
    project.tasks("t: {shel: 'echo new >> runs'}", workflow=EVERY_SECOND)
    until(lambda: "keeps running" in project.answer("status")["project_problem"])
    count = len(project.lines("runs"))
    until(lambda: len(project.lines("runs")) > count)
    project.tasks("t: {shell: 'echo new >> runs'}", workflow=EVERY_SECOND)
    until(lambda: "new" in project.lines("runs"))
    assert karez.json("status")["healthy"]


def test_a_second_scheduler_is_refused_and_a_stopped_one_is_noticed(project, karez):
    project.tasks("t: {shell: 'true'}", workflow=EVERY_SECOND)
    served = project.serve()
    assert "another scheduler" in karez.fails("serve", "--listen", "127.0.0.1:0")
    project.reaches("w.t", "succeeded")
    served.process.terminate()
    assert served.process.wait() == 0
    until(lambda: "Overdue" in karez.run("status").stdout)


def test_an_attempt_outlives_the_scheduler_and_the_next_takes_it_over(project, karez):
    project.tasks(f"a: {{shell: '{GATED}'}}\nb: {{shell: 'touch b', after: a}}")
    served = project.serve()
    karez("run", "w", "--detach")
    until(lambda: project.lines("starts"))
    served.restart()
    assert project.instance("w.a")["state"] == "running"
    assert "is running" in karez.fails("run", "w.a")
    (project.folder / "go").touch()
    project.reaches("w.b", "succeeded")
    assert len(project.lines("starts")) == 1


def test_an_append_that_committed_before_a_power_cut_is_not_repeated(project, karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)", "BEGIN EXCLUSIVE")
    project.tasks("s: {sync: {from: db, tables: t, to: ods.t, mode: append}}", sqlite)
    command = karez.start("run", "w")
    until(project.attempt_processes)
    command.kill()
    sqlite.run("COMMIT")
    until(lambda: has_reported(project))
    forget_reports(project)
    project.serve()
    assert "already committed 1 row" in project.reaches("w.s", "succeeded")["message"]
    assert karez.rows("ods.t") == [(1,)]


def test_a_script_goes_on_after_its_last_commit(project, karez):
    karez("sql", "-e", "create table a (n int)")
    script = "set hivevar:n=2; insert into a values (1); insert into b values (${n}); insert into a values (3)"
    project.tasks(f"q: {{sql: '{script}'}}")
    backfill = ["backfill", "w", "--from", "20260101", "--to", "20260101"]
    assert project.answer(*backfill)["counts"] == {"failed": 1}
    # Without the journal, the commit's label still tells.
    next((project.folder / ".karez/run").glob("*.steps")).unlink()
    karez("sql", "-e", "create table b (n int)")
    karez(*backfill)
    assert (karez.rows("default.a"), karez.rows("default.b")) == ([(1,), (3,)], [(2,)])


def test_a_resumed_script_fills_its_temporary_tables_again_and_takes_a_mended_end(project, karez):
    karez("sql", "-e", "create table a (n int)")
    script = """create temporary table s (n int);
        insert into s values (2);
        insert into a values (%s);
        insert into %s select n from s;"""
    (project.folder / "q.sql").write_text(script % (1, "typo"))
    project.tasks("q: {sql: q.sql}")
    karez.fails("run", "w")
    (project.folder / "q.sql").write_text(script % (9, "a"))
    assert "--add-again" in karez.run("rerun", "w").stdout
    (project.folder / "q.sql").write_text(script % (1, "a"))
    karez("rerun", "w")
    assert karez.rows("default.a") == [(1,), (2,)]


@pytest.mark.parametrize(
    ("task", "adds"),
    [
        ("sync: {from: db, tables: t, to: t, mode: append}", True),
        ("upload: {file: in.txt, to: t, append: true}", True),
        ("export: {from: t, to: db.t, mode: insert}", True),
        ("sql: 'insert into t values (1)'", True),
        ("sql: 'truncate table t; insert into t values (1)'", False),
    ],
)
def test_a_second_run_never_adds_rows_twice_unasked(project, karez, sqlite, task, adds):
    sqlite.run("CREATE TABLE t (id INTEGER)", "INSERT INTO t VALUES (1)")
    (project.folder / "in.txt").write_text("1\n")
    karez("import", sqlite.url, "t", "--to", "t")
    project.tasks(f"t: {{{task}}}", sqlite)
    karez("run", "w")
    for command in ["run", "rerun"]:
        assert ("add its rows twice" in karez.run(command, "w").stderr) == adds
    karez("rerun", "w", "--add-again")
    assert len(karez.rows("default.t")) + len(sqlite.run("SELECT * FROM t")) == (4 if adds else 2)


def test_dates_that_share_a_staging_table_run_one_at_a_time(project, karez):
    project.tasks("q: {sql: 'drop table if exists staged; create table staged as select ${bizdate} as day'}")
    assert "one date runs at a time" in karez("backfill", "w", *RANGE, "--parallel", 3).stderr
    assert karez.rows("default.staged") == [(20260103,)]


def test_a_task_that_is_killed_is_retried_and_the_scheduler_lives(project, karez):
    project.tasks(f"t: {{shell: '{GATED}', retries: 1, retry_delay: 1s}}")
    served = project.serve()
    karez("run", "w", "--detach")
    until(lambda: project.lines("starts"))
    os.kill(project.attempt_processes()[0], signal.SIGKILL)
    until(lambda: len(project.lines("starts")) == 2)
    (project.folder / "go").touch()
    project.reaches("w.t", "succeeded")
    assert len(project.lines("ends")) == 1 and served.process.poll() is None


def test_status_tells_the_truth_after_everything_was_killed(project, karez):
    project.tasks(f"t: {{shell: '{GATED}'}}")
    command = karez.start("run", "w")
    until(lambda: project.lines("starts"))
    command.kill()
    command.wait()
    project.kill_attempts()
    assert "may or may not" in project.reaches("w.t", "failed")["message"]


@pytest.mark.parametrize("way", ["timeout", "kill"])
def test_a_stop_ends_the_query_at_the_source(project, karez, postgres, way):
    timeout = "2s" if way == "timeout" else "1h"
    project.tasks(
        f"s: {{sync: {{from: db, query: 'SELECT 1 AS n FROM pg_sleep(300)', to: ods.t}}, timeout: {timeout}}}", postgres
    )
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
    command = karez.start("run", "w")
    if way == "kill":
        until(lambda: postgres.run(sleeping))
        karez("kill", "w")
        assert project.instance("w.s")["state"] == "killed"
    assert ("timed out after 2s" if way == "timeout" else "killed by") in command.communicate(timeout=30)[0]
    until(lambda: not postgres.run(sleeping), 10)
    assert command.returncode == 1 and not karez.path("ods.t").joinpath("_delta_log").exists()


def test_logs_follow_an_instance_through_its_retry(project, karez):
    script = "echo try; while [ ! -e go ]; do sleep 0.05; done; [ -e once ] || { touch once; exit 1; }; echo fine"
    project.tasks(f"t: {{shell: '{script}', retries: 1, retry_delay: 1s}}")
    karez.start("run", "w")
    project.reaches("w.t", "running")
    logs = karez.start("logs", "w.t", "--follow")
    until(lambda: "try" in logs.stdout.readline())
    (project.folder / "go").touch()
    rest = logs.stdout.read()
    assert "exit status: 1" in rest and "succeeded: fine" in rest
    assert "fine" not in karez("logs", "w.t", "--attempt", 1).stdout


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_backfill_goes_on_where_it_stopped(project, karez, blow):
    project.tasks(
        f"t: {{shell: 'case $bizdate in *01) echo $bizdate >> ends; exit;; esac; {GATED}', repeatable: true}}"
    )
    command = karez.start("backfill", "w", *RANGE)
    until(lambda: project.lines("starts"))
    assert "still running" in karez.fails("backfill", "w", *RANGE)
    command.send_signal(blow)
    assert command.wait(30) == (130 if blow == signal.SIGINT else -9)
    assert "1 of 3 done" in karez.run("status").stdout
    (project.folder / "go").touch()
    assert "goes on with backfill 1" in karez("backfill", "w", *RANGE).stderr
    assert project.lines("ends") == ["20260101", "20260102", "20260103"]


def test_a_parallel_backfill_runs_so_many_dates_at_once(project, karez):
    project.tasks(f"t: {{shell: '{GATED}'}}")
    command = karez.start("backfill", "w", *RANGE, "--parallel", 2, "--descending")
    until(lambda: len(project.lines("starts")) == 2)
    assert sorted(project.lines("starts")) == ["20260102", "20260103"]
    assert "reach this date" in karez("why", "w.t", "--bizdate", "2026-01-01").stdout
    (project.folder / "go").touch()
    assert command.wait(30) == 0 and len(project.lines("ends")) == 3


def test_commands_that_start_together_share_the_limit(project, karez):
    project.tasks("t: {shell: 'mkdir alone; sleep 0.1; rmdir alone'}", head="max_running: 1")
    commands = [karez.start("run", "w", "--bizdate", f"2026-01-0{day}") for day in range(1, 6)]
    assert [command.wait(60) for command in commands] == [0] * 5


def test_freeze_and_mark_success(project, karez):
    project.tasks("a: {shell: 'false'}\nb: {shell: 'touch b', after: a}")
    karez("freeze", "w.a", "--reason", "upgrade", "--until", "2h")
    assert "frozen: upgrade" in karez.run("run", "w").stdout and "upgrade" in karez("status").stdout
    karez("unfreeze", "w.a")
    assert project.answer("run", "w")["counts"] == {"failed": 1, "waiting": 1}
    karez("freeze", "upkeep")
    assert project.answer("status")["failures"][0]["blocked"] == 1
    assert "holds back" in karez.fails("run", "w.b")
    karez("mark-success", "w.a", "--reason", "unused today", "--dry-run")
    assert project.instance("w.a")["state"] == "failed"
    karez("mark-success", "w.a", "--reason", "unused today")
    assert karez.json("run", "w", "--failed")["counts"] == {"succeeded": 1}
    assert project.instance("w.a")["marked"] and (project.folder / "b").exists()


def test_a_run_does_not_wait_for_what_nobody_will_run(project, karez):
    project.tasks("a: {shell: 'true'}\nb: {shell: 'true', after: a}")
    assert "no scheduler is running" in karez("run", "w.a", "--detach").stderr
    assert "waits for w.a" in karez.run("run", "w.b", timeout=30).stdout
    karez("run", "w.b", "--ignore-upstream")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["backfill", "w", "--from", "20260102", "--to", "20260101"], "is after"),
        (["backfill", "w", "--from", "20260101", "--to", "29990101"], "has not ended"),
        (["backfill", "w", "--from", "19900101", "--to", "20260101"], "at most 3660"),
        (["backfill", "w", *RANGE, "--parallel", 0], "from 1 to 100"),
        (["backfill", "--pause", 1, "--downstream"], "doesn't take --downstream"),
        (["rerun", "w.t"], "has no instance"),
        (["run", "w.t.orders"], "has no table"),
        (["kill", "x"], "no workflow"),
    ],
)
def test_bad_requests(project, karez, arguments, message):
    project.tasks("t: {shell: 'true'}")
    assert message in karez.fails(*arguments)


def test_a_newer_history_is_refused(project, karez):
    project.tasks("t: {shell: 'true'}")
    karez("run", "w")
    sqlite3.connect(project.folder / ".karez/history.db").execute("PRAGMA user_version = 2").connection.close()
    assert "newer karez" in karez.fails("status")
