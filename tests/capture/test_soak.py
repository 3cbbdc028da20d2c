"""Writers, schema changes, and kills of karez and of the server. Each version must be a state that the source had."""

import os
import random
import threading
import time
from contextlib import closing, suppress

import psycopg
import pymysql
import pytest

from support import servers

SECONDS = float(os.environ.get("KAREZ_SOAK_SECONDS", 12))
ACCOUNTS = 30_000


def write(source, seed, stop):
    r = random.Random(seed)
    while not stop.is_set():
        # The server comes and goes, and writers deadlock.
        with suppress(psycopg.Error, pymysql.Error), closing(source.connect()) as connection:
            cursor = connection.cursor()
            while not stop.is_set():
                giver, taker, note = r.randint(1, ACCOUNTS), r.randint(1, ACCOUNTS), r.randint(1, 300)
                cursor.execute("BEGIN")
                cursor.execute(f"UPDATE accounts SET balance = balance - 1 WHERE id = {giver}")
                cursor.execute(f"DELETE FROM notes WHERE id = {note}")
                time.sleep(r.choice([0.002] * 50 + [0.3]))
                cursor.execute(
                    f"INSERT INTO notes (id, body) VALUES ({note}, '{r.randbytes(r.choice([4, 3000])).hex()}')"
                )
                cursor.execute(f"UPDATE notes SET id = -id WHERE id = {r.randint(-300, 300)}")
                cursor.execute(f"INSERT INTO events VALUES ({giver})")
                cursor.execute(f"UPDATE accounts SET balance = balance + 1 WHERE id = {taker}")
                cursor.execute(r.choice(["COMMIT"] * 9 + ["ROLLBACK"]))
        time.sleep(0.02)


@pytest.mark.sources("mysql", "mariadb", "mysql57", "postgres")
def test_soak(karez, source):
    r = random.Random(int(os.environ.get("KAREZ_SOAK_SEED", 1)))
    durable = "SET GLOBAL innodb_flush_log_at_trx_commit = {0}, GLOBAL sync_binlog = {0}"
    # A server that loses commits in a crash disagrees with its own log.
    settle = "ALTER TABLE events REPLICA IDENTITY FULL" if source.kind == "postgres" else durable.format(1)
    source.run(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int)",
        f"INSERT INTO accounts SELECT n, 10 FROM {source.series(ACCOUNTS)}",
        "CREATE TABLE notes (id int PRIMARY KEY, body text)",
        "CREATE TABLE events (account int)",
        settle,
        "CHECKPOINT" if source.kind == "postgres" else "FLUSH LOGS",
    )
    copy = (source.url, "accounts", "notes", "events", "--to", "ods.{table}")
    stop = threading.Event()
    writers = [threading.Thread(target=write, args=(source, r.random(), stop)) for _ in range(3)]
    for writer in writers:
        writer.start()

    def crash():
        servers.crash(source.server)
        servers.restart(source.server)
        source.connection = source.connect()
        source.run(settle)

    try:
        # The throttle makes the first snapshot last until karez, and then the server, is killed.
        for kills_server in (False, True):
            first = karez.start("import", *copy, "--log", "--max-rows-per-second", 8000)
            time.sleep(1.2)
            if kills_server:
                crash()
            first.kill()
        deadline, step = time.monotonic() + SECONDS, 0
        while time.monotonic() < deadline or step < 8:
            step += 1
            options = r.choice([[], ["--follow", "--interval", "100ms"]])
            runs = [karez.start("import", *copy, "--log", *options) for _ in range(r.choice([1, 1, 2]))]
            time.sleep(r.uniform(0.1, 1.5))
            if step % 8 == 4:
                crash()
                time.sleep(r.uniform(0, 1))
            elif step % 2:
                with suppress(psycopg.errors.DeadlockDetected, pymysql.OperationalError):
                    source.run(
                        f"ALTER TABLE {r.choice(['accounts', 'notes'])} ADD c{step} int {r.choice(['', 'DEFAULT 3'])}"
                    )
            for run in runs:
                run.kill()
                log = run.communicate()[1]
                assert "--mode replace" not in log and "panicked" not in log, log
            if list(karez.path("ods.accounts").glob("_delta_log/*.json")):
                assert karez.duckdb("ods.accounts", "SELECT count(*), sum(balance) FROM t") == [
                    (ACCOUNTS, 10 * ACCOUNTS)
                ]
    finally:
        stop.set()
        for writer in writers:
            writer.join()
    karez("import", *copy, "--log")
    karez("verify", *copy)
    for table, columns in (("accounts", "id, balance"), ("notes", "id, body"), ("events", "account")):
        assert sorted(karez.duckdb(f"ods.{table}", f"SELECT {columns} FROM t")) == sorted(
            source.run(f"SELECT {columns} FROM {table}")
        )
    assert len(karez.rows("ods.events")) > 50
    if source.kind != "postgres":
        source.run(durable.format(0))
