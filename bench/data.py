"""The benchmarks' data: files in the cache, and tables in each server's database `bench`. Both are made once."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from bench import articles
from bench.harness import DATA

ROWS = {"lineitem": 2_999_671, "articles": 1_000_000, "wide": 300_000}
SMALL_TABLES, SMALL_ROWS = 300, 100

LINEITEM = """(l_orderkey bigint NOT NULL, l_partkey int NOT NULL, l_suppkey int NOT NULL, l_linenumber int NOT NULL,
  l_quantity decimal(15,2) NOT NULL, l_extendedprice decimal(15,2) NOT NULL,
  l_discount decimal(15,2) NOT NULL, l_tax decimal(15,2) NOT NULL,
  l_returnflag char(1) NOT NULL, l_linestatus char(1) NOT NULL,
  l_shipdate date NOT NULL, l_commitdate date NOT NULL, l_receiptdate date NOT NULL,
  l_shipinstruct varchar(25) NOT NULL, l_shipmode varchar(10) NOT NULL, l_comment varchar(44) NOT NULL,
  PRIMARY KEY (l_orderkey, l_linenumber))"""


def articles_columns(postgres: bool) -> str:
    flag, moment = ("smallint", "timestamp") if postgres else ("tinyint(1)", "datetime")
    return f"""(id bigint PRIMARY KEY, user_id bigint NOT NULL, channel_id int NOT NULL, title varchar(128) NOT NULL,
      status {flag} NOT NULL, reward decimal(10,2) NOT NULL, cover varchar(128), reviewer_id int,
      review_time {moment}, create_time {moment} NOT NULL, update_time {moment} NOT NULL, content text NOT NULL)"""


def lineitem_csv() -> Path:
    """TPC-H at scale 0.5, with a header."""
    path = DATA / "lineitem.csv"
    if not path.exists():
        generator = Path(sys.executable).with_name("tpchgen-cli")
        options = ["csv", "--scale-factor", "0.5", "--tables", "lineitem", "--output-dir", str(DATA)]
        subprocess.run([str(generator), *options], check=True)
    return path


def articles_tsv() -> Path:
    path = DATA / "articles.tsv"
    if not path.exists():
        DATA.mkdir(parents=True, exist_ok=True)
        with open(path.with_suffix(".part"), "w", encoding="utf-8") as out:
            out.writelines(articles.rows(ROWS["articles"]))
        path.with_suffix(".part").rename(path)
    return path


def wide_columns(postgres: bool) -> list[tuple[str, str]]:
    """The type and expression of 99 columns, drawn from `articles`."""
    moment, double = ("timestamp", "float8") if postgres else ("datetime", "double")
    kinds = [
        ("int", "(id * {n}) % 100003"),
        ("bigint", "user_id * {n}"),
        ("decimal(12,2)", "reward + {n}"),
        ("varchar(40)", "substr(cover, 8, 4 + {n} % 12)"),
        (moment, "update_time + INTERVAL '{n}' MINUTE"),
        ("int", "reviewer_id + {n}"),
        ("varchar(40)", "concat('state-', (channel_id + {n}) % 7)"),
        (double, "sqrt(id + {n})"),
        ("date", "cast(create_time + INTERVAL '{n}' DAY AS date)"),
    ]
    return [(kinds[n % 9][0], kinds[n % 9][1].format(n=n + 1)) for n in range(99)]


def load_file(cursor: Any, postgres: bool, table: str, path: Path) -> None:
    is_csv = path.suffix == ".csv"
    if postgres:
        options = "(FORMAT csv, HEADER)" if is_csv else ""
        with cursor.copy(f"COPY {table} FROM STDIN {options}") as copy, open(path, "rb") as file:
            while block := file.read(1 << 20):
                copy.write(block)
    else:
        options = """FIELDS TERMINATED BY ',' OPTIONALLY ENCLOSED BY '"' IGNORE 1 LINES""" if is_csv else ""
        cursor.execute(f"LOAD DATA LOCAL INFILE '{path}' INTO TABLE {table} CHARACTER SET utf8mb4 {options}")


def load(server: Any) -> None:
    """Fills `bench` with lineitem, articles, wide (100 columns) and small_000 to small_299, unless it is there."""
    done = Path(server.folder) / "bench-loaded"
    if done.exists():
        return
    postgres = server.is_postgres
    with closing(server.connect()) as connection:
        connection.cursor().execute("DROP DATABASE IF EXISTS bench")
        connection.cursor().execute("CREATE DATABASE bench")
    with closing(server.connect("bench")) as connection:
        cursor = connection.cursor()
        if not postgres:
            cursor.execute("SET sql_log_bin = 0, unique_checks = 0, foreign_key_checks = 0")
        cursor.execute(f"CREATE TABLE lineitem {LINEITEM}")
        load_file(cursor, postgres, "lineitem", lineitem_csv())
        cursor.execute(f"CREATE TABLE articles {articles_columns(postgres)}")
        load_file(cursor, postgres, "articles", articles_tsv())
        columns = wide_columns(postgres)
        declared = ", ".join(f"c{n} {kind}" for n, (kind, _) in enumerate(columns))
        cursor.execute(f"CREATE TABLE wide (id bigint PRIMARY KEY, {declared})")
        values = ", ".join(value for _, value in columns)
        cursor.execute(f"INSERT INTO wide SELECT id, {values} FROM articles WHERE id <= {ROWS['wide']}")
        for n in range(SMALL_TABLES):
            cursor.execute(f"CREATE TABLE small_{n:03} {articles_columns(postgres)}")
            rows = f"id > {n * SMALL_ROWS} AND id <= {(n + 1) * SMALL_ROWS}"
            cursor.execute(f"INSERT INTO small_{n:03} SELECT * FROM articles WHERE {rows}")
        cursor.execute("VACUUM (FREEZE, ANALYZE)" if postgres else "ANALYZE TABLE lineitem, articles, wide")
    done.touch()
