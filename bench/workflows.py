"""The scheduler's cost: a chain against a shell loop, and `status` and the grid against the length of the history.

Arguments choose among `chain`, `status` and `grid`.
"""

import json
import os
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from datetime import date, timedelta
from pathlib import Path

from playwright.sync_api import sync_playwright

from bench.harness import KAREZ, compare, remove, scratch, server
from support.database import Database

SYNCS, TASKS, PASSWORD = 200, 500, "a benchmark's password"


def karez(folder: Path, *arguments: str, stdin: str = "") -> str:
    command = [KAREZ, *arguments]
    return subprocess.run(command, cwd=folder, input=stdin, capture_output=True, text=True, check=True).stdout


def chain() -> None:
    with server("mysql") as mysql, closing(Database(mysql)) as source, scratch() as folder:
        source.run(f"CREATE TABLE t0 (PRIMARY KEY (n)) SELECT n, md5(n) AS name FROM {source.series(100)}")
        tasks = []
        for n in range(1, SYNCS + 1):
            source.run(f"CREATE TABLE t{n} (PRIMARY KEY (n)) SELECT * FROM t0")
            after = f", after: t{n - 1}" if n > 1 else ""
            tasks.append(
                f"      t{n}: {{sync: {{from: db, tables: t{n}, to: ods.t{n}, partition: ds=$bizdate}}{after}}}"
            )
        head = "sources: {db: {url_env: DB_URL}}\nworkflows:\n  w:\n    tasks:\n"
        (folder / "karez.yaml").write_text(head + "\n".join(tasks))
        os.environ.update(DB_URL=source.url, KAREZ_WAREHOUSE=str(folder / "warehouse"))
        one = f"{KAREZ} import env:DB_URL t$n --to ods.t$n --partition 'ds=$bizdate' --timezone UTC"

        def reset(_: str) -> None:
            remove(folder / "warehouse")
            remove(folder / ".karez")

        def check(_: str) -> None:
            assert len(list((folder / "warehouse").glob("ods.db/*/ds=*/*.parquet"))) == SYNCS

        loop = f"for n in $(seq {SYNCS}); do {one}; done"
        contenders = {"shell loop": ["sh", "-ec", loop], "karez run": [KAREZ, "run", "w", "--project", str(folder)]}
        times = compare(contenders, reset, check, repeats=3)
        del os.environ["KAREZ_WAREHOUSE"]
    for name, timing in times.items():
        print(f"chain of {SYNCS} syncs, {name}: {timing}")
    print(f"  ratio {times['karez run'].wall / times['shell loop'].wall:.2f}")


def project_with_history(folder: Path, days: int) -> Path:
    """Runs one night for real, and copies its records to the days before."""
    folder.mkdir()
    tasks = "".join(f"      t{n}: {{shell: 'true'}}\n" for n in range(TASKS))
    (folder / "karez.yaml").write_text(f"timezone: UTC\nworkflows:\n  w:\n    schedule: 0 0 * * *\n    tasks:\n{tasks}")
    karez(folder, "run", "w")
    with closing(sqlite3.connect(folder / ".karez/history.db")) as history, history:
        history.row_factory = sqlite3.Row
        night = {table: history.execute(f"SELECT * FROM {table}").fetchall() for table in ["instances", "attempts"]}
        for back in range(1, days):
            shift = back * TASKS
            for real in night["instances"]:
                bizdate = date.fromisoformat(real["bizdate"]) - timedelta(back)
                moved = {"id": real["id"] + shift, "bizdate": str(bizdate)}
                body = json.loads(real["body"]) | moved | {"scheduled": f"{bizdate + timedelta(1)}T00:00:00Z"}
                row = (
                    dict(real) | moved | {"scheduled": real["scheduled"] - back * 86_400_000, "body": json.dumps(body)}
                )
                history.execute(f"INSERT INTO instances VALUES ({','.join('?' * len(row))})", list(row.values()))
            attempts = [(it["id"] + shift, it["instance"] + shift, it["body"]) for it in night["attempts"]]
            history.executemany("INSERT INTO attempts VALUES (?, ?, ?)", attempts)
    return folder


def status() -> None:
    with scratch() as folder:
        projects = {days: project_with_history(folder / str(days), days) for days in [1, 365]}
        commands = {f"{days} days": [KAREZ, "status", "--project", str(path)] for days, path in projects.items()}
        for name, timing in compare(commands, repeats=21).items():
            print(f"status of {TASKS} tasks with {name} of history: {timing}")


def grid() -> None:
    with scratch() as root, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path="/usr/bin/chromium")
        for days in [30, 365]:
            folder = project_with_history(root / str(days), days)
            karez(folder, "user", "add", "bench", stdin=PASSWORD)
            command = [KAREZ, "--json", "serve", "--listen", "127.0.0.1:0"]
            serve = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
            try:
                assert serve.stdout
                url = json.loads(serve.stdout.readline())["url"]
                page = browser.new_page(viewport={"width": 1440, "height": 900})
                page.request.post(f"{url}/login", form={"name": "bench", "password": PASSWORD})
                opened, answered = [], []
                for _ in range(7):
                    page.goto("about:blank")
                    start = time.perf_counter()
                    page.goto(f"{url}/ui/grid")
                    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
                    opened.append(time.perf_counter() - start)
                    answered.append(page.evaluate("performance.getEntriesByType('navigation')[0].responseStart") / 1000)
                    assert page.locator(".grid a.succeeded").count() == TASKS * 30
                print(f"grid of {TASKS} x 30 with {days} days of history: ", end="")
                print(
                    f"{statistics.median(opened):.3f} s to open, {statistics.median(answered):.3f} s to the first byte"
                )
            finally:
                serve.terminate()
                serve.wait()


if __name__ == "__main__":
    for part in [chain, status, grid]:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
