"""A sync from a real PostgreSQL standby."""

import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from support import servers
from support.project import until


@pytest.fixture
def pair():
    """A primary and its standby, each as (process, connection, URL)."""
    root, running = Path(tempfile.mkdtemp(prefix="karez-standby-")), []
    if servers.ACCOUNT:
        shutil.chown(root, servers.ACCOUNT)
    binaries = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: int(path.parent.name))
    as_account = {"user": servers.ACCOUNT, "cwd": root, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

    def connect(url):
        try:
            return psycopg.connect(url, autocommit=True)
        except psycopg.OperationalError:
            return None

    def start(name):
        port = servers.free_port()
        options = ["-D", name, "-p", str(port), "-h", "127.0.0.1", "-k", "", "-F"]
        running.append(subprocess.Popen([binaries / "postgres", *options], **as_account))
        url = f"postgresql://karez@127.0.0.1:{port}/postgres"
        return running[-1], until(lambda: connect(url)), url

    try:
        subprocess.run(
            [binaries / "initdb", *"-D primary -U karez -A trust -E UTF8 -N".split()], check=True, **as_account
        )
        primary = start("primary")
        primary[1].execute("CREATE TABLE t AS SELECT 1 AS id")
        copy = [binaries / "pg_basebackup", "-d", primary[2], *"-D standby -R -N -c fast".split()]
        subprocess.run(copy, check=True, **as_account)
        yield primary, start("standby")
    finally:
        for process in running:
            process.send_signal(signal.SIGQUIT)
            process.wait()
        shutil.rmtree(root)


def test_a_sync_waits_for_a_standby_that_is_behind_or_cut_off(project, karez, pair):
    (primary_process, primary, _), (_, standby, url) = pair
    head = f"sources: {{db: {{url: '{url}', max_replica_lag: 1s}}}}"
    project.tasks("s: {sync: {from: db, tables: t, to: ods.t}}", head=head)

    def replayed(rows):
        return standby.execute("SELECT count(*) FROM t").fetchone() == (rows,)

    def ask_standby(condition):
        return standby.execute(f"SELECT {condition}").fetchone()[0]

    primary.execute("INSERT INTO t VALUES (2)")
    until(lambda: replayed(2))
    standby.execute("SELECT pg_wal_replay_pause()")
    until(lambda: ask_standby("pg_get_wal_replay_pause_state() = 'paused'"))
    primary.execute("INSERT INTO t VALUES (3)")
    until(lambda: ask_standby("now() - pg_last_xact_replay_timestamp() > '2s'"))
    command = karez.start("run", "w")
    until(lambda: "waits for the replica db" in karez.run("why", "w.s").stdout)
    assert not karez.path("ods.t").exists()
    standby.execute("SELECT pg_wal_replay_resume()")
    assert command.wait(30) == 0 and karez.rows("ods.t") == [(1,), (2,), (3,)]

    primary_process.send_signal(signal.SIGINT)
    until(lambda: ask_standby("NOT EXISTS (SELECT FROM pg_stat_wal_receiver)"))
    karez.start("rerun", "w")
    until(lambda: "waits for the replica db" in karez.run("why", "w.s").stdout)
