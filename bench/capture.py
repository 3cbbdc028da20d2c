"""Applies a backlog of a million changes, beside the server's own tool printing it; then measures lag under writes.

Arguments: the servers (default mariadb and postgres).
"""

import shutil
import signal
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path
from subprocess import DEVNULL
from typing import Any

import deltalake

from bench import harness
from bench.harness import KAREZ, Command
from support import servers
from support.database import Database
from support.traffic import repeating

ROWS, PER_TRANSACTION = 1_000_000, 100
INTERVAL, LAG_SECONDS = 1.0, 15


def insert(database: Any, table: str, ids: str) -> str:
    seconds = "'1' SECOND * n" if database.kind == "postgres" else "n SECOND"
    moment = f"TIMESTAMP '2027-01-01 00:00:00' + INTERVAL {seconds}"
    return (
        f"INSERT INTO {table} SELECT n, n % 9973, n % 100000 / 100.0, 'new', concat('order ', md5(concat(n))), {moment}"
        f" FROM {ids}"
    )


def make_backlog(database: Any) -> None:
    """40% inserts, 40% updates and 20% deletes, in transactions of 100 rows that lie all over the table."""
    rounds = ROWS // PER_TRANSACTION
    for step in range(rounds):
        first = step * 7919 % rounds * PER_TRANSACTION
        rows = f"id > {first} AND id <= {first + PER_TRANSACTION}"
        new = f"(SELECT id + {ROWS + step * PER_TRANSACTION} AS n FROM hundred) AS new"
        update = f"UPDATE orders SET status = 'paid', amount = amount + 1 WHERE {rows}"
        database.run([insert(database, "orders", new), update, f"DELETE FROM orders WHERE {rows}"][step % 5 // 2])


def backlog(database: Any, folder: Path) -> None:
    server, postgres = database.server, database.kind == "postgres"
    database.run(
        "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, amount decimal(12,2), status varchar(9),"
        f" note varchar(64), placed {'timestamp' if postgres else 'datetime'})",
        f"CREATE TABLE hundred AS SELECT n AS id FROM {database.series(PER_TRANSACTION)}",
        insert(database, "orders", database.series(ROWS) if postgres else f"(SELECT seq AS n FROM seq_1_to_{ROWS}) q"),
    )
    warehouse, copy = folder / "warehouse", [database.url, "orders", "--to", "b.orders"]
    apply: Command = [KAREZ, "--warehouse", warehouse, "import", *copy, "--log", *(["--slot=bench"] * postgres)]
    if not postgres:
        database.run("FLUSH BINARY LOGS")
    harness.measure(apply)
    shutil.copytree(warehouse, folder / "before")
    if postgres:
        database.run("SELECT pg_copy_logical_replication_slot('bench', 'kept')")
    make_backlog(database)
    if postgres:
        end = database.run("SELECT pg_current_wal_flush_lsn()::text")[0][0]
        tool = max(Path("/usr/lib/postgresql").glob("*/bin/pg_recvlogical"))
        peer: Command = [tool, "-d", database.url, "-S", "bench", "--start", "-E", end, "-F0", "-f", "/dev/null"]
    else:
        login = f"--no-defaults -R -h127.0.0.1 -P{server.port} -u{servers.USER} -p{servers.PASSWORD} --ssl"
        file = database.run("SHOW MASTER STATUS")[0][0]
        peer = ["mariadb-binlog", *login.split(), "-v", "--result-file=/dev/null", file]

    def reset(name: str) -> None:
        harness.remove(warehouse)
        shutil.copytree(folder / "before", warehouse)
        if postgres:
            time.sleep(0.2)  # The last reader's process lets go of the slot.
            plugin = "pgoutput" if name == "karez" else "test_decoding"
            database.run("SELECT pg_drop_replication_slot('bench')")
            database.run(f"SELECT pg_copy_logical_replication_slot('kept', 'bench', false, '{plugin}')")

    def check(name: str) -> None:
        if name == "karez":
            harness.measure([KAREZ, "--warehouse", warehouse, "verify", *copy])

    timings = harness.compare({Path(peer[0]).name: peer, "karez": apply}, reset, check)
    for name, timing in timings.items():
        print(f"{database.kind} {name}: {timing} ({timing.wall / timings['karez'].wall:.2f}x karez)", flush=True)


def lag(database: Any, folder: Path) -> None:
    """A row's lag runs from just before its insert until an outside reader finds it."""
    database.run("CREATE TABLE ticks (at bigint PRIMARY KEY)")
    options = ["ticks", "--to", "b.ticks", "--log"]
    command = [KAREZ, "--warehouse", str(folder / "warehouse"), "import", database.url, *options]
    harness.measure(command)
    follower = subprocess.Popen([*command, "--follow", f"--interval={INTERVAL}s"], stdout=DEVNULL, stderr=DEVNULL)
    table = deltalake.DeltaTable(folder / "warehouse" / "b.db" / "ticks")
    written, lags, version = [], [], table.version()

    def tick(cursor: Any) -> None:
        written.append(time.time_ns())
        cursor.execute(f"INSERT INTO ticks VALUES ({written[-1]})")
        time.sleep(0.001)

    with repeating(database, tick):
        deadline, seen = time.monotonic() + LAG_SECONDS, 0
        while time.monotonic() < deadline:
            time.sleep(0.02)
            table.update_incremental()
            if table.version() > version:
                now, version = time.time_ns(), table.version()
                count = sum(table.get_add_actions().column("num_records").to_pylist())
                lags += [(now - at) / 1e9 for at in written[seen:count]]
                seen = count
    follower.send_signal(signal.SIGTERM)
    assert follower.wait() == 0
    rate = len(written) / LAG_SECONDS
    print(
        f"{database.kind} lag at {rate:.0f} commits/s: median {statistics.median(lags):.2f} s, most {max(lags):.2f} s"
    )


if __name__ == "__main__":
    for kind in sys.argv[1:] or ["mariadb", "postgres"]:
        settings = ["wal_level=logical"] if kind == "postgres" else []
        with servers.own(kind, *settings) as server, closing(Database(server)) as source, harness.scratch() as scratch:
            backlog(source, scratch)
            lag(source, scratch)
