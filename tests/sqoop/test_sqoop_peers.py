"""Apache Sqoop 1.4.7, with the JDK and Connector/J, is the judge of the bytes; Spark reads every format."""

import json
import random
import shlex
import struct
import subprocess
import sys

import polars
import pytest

from support.karez import ROOT

APACHE_SQOOP = ROOT / "tests" / "support" / "apache_sqoop" / "sqoop"
COLUMNS = """(id INT PRIMARY KEY, flag TINYINT(1), one_bit BIT(1), y YEAR, tiny TINYINT, big BIGINT, f FLOAT, d DOUBLE,
  m DECIMAL(22,10), wide DECIMAL(50,2), s VARCHAR(20), at DATETIME(6), ts TIMESTAMP(3) NULL, day DATE, clock TIME,
  b VARBINARY(8), `class` INT, `unit price` INT, `_x` INT, `1a` INT, `a-b` INT)"""
NAMES = "id,flag,one_bit,y,tiny,big,f,d,m,wide,s,at,ts,day,clock,b,class,unit price,_x,1a,a-b"


def fill(mysql, strings):
    dice = random.Random(5)
    doubles = [0.0, 1.0, 0.001, 0.00015, 1e7, 9999999.5, -1.25e10, 1e300, 1 / 3]

    def row(n):
        at = f"20{dice.randrange(10, 30)}-03-05 07:08:09.{dice.choice(['0', '12', '001', '999'])}"
        single = struct.unpack("f", struct.pack("f", dice.choice([0.1, 1e7, 0.00025, -3.5])))[0]
        numbers = [
            n % 2,
            n % 2,
            2024,
            dice.randint(-128, 127),
            dice.getrandbits(63),
            single,
            doubles[n % 9] * dice.choice([1, -7]),
        ]
        values = [
            *numbers,
            dice.choice(["0", "0.0000000001", "-12.5"]),
            "1.5",
            strings[n % len(strings)],
            at,
            at,
            at[:10],
            at[11:19],
        ]
        values += [dice.randbytes(n % 4), 1, 2, 3, 4, 5]
        return [n, *(None if dice.random() < 0.1 else value for value in values)]

    mysql.run(f"CREATE TABLE t {COLUMNS}")
    mysql.insert("t", map(row, range(200)))


def both(sqoop, flags):
    """Imports into the folders `theirs` and `ours`."""
    # Sqoop lists columns without ORDER BY, and a fresh MySQL 8 then gives them by name.
    words = ["import", *sqoop.login(), "--table", "t", "--columns", NAMES, "-m", "1", *shlex.split(flags)]
    env = {"TZ": "Asia/Shanghai"}
    theirs = subprocess.run(
        ["env", "TZ=Asia/Shanghai", APACHE_SQOOP, *words, "--target-dir", "theirs"],
        cwd=sqoop.folder,
        capture_output=True,
        text=True,
    )
    assert theirs.returncode == 0, theirs.stderr
    sqoop.karez("sqoop", *words, "--target-dir", "ours", env=env)


@pytest.mark.parametrize(
    ("flags", "strings"),
    [
        ("--hive-delims-replacement _ --null-string S --null-non-string N", ["", "表🦀", "a\nb\r\x01", "\\ \"'\t"]),
        (r"--escaped-by '\\' --fields-terminated-by ' '", ["a b", "a\nb\rc", "\\", '"']),
        ("--mysql-delimiters", ["a,b", "a\nb", "it's", "'", "\\"]),
        (r"""--enclosed-by '\"' --escaped-by '\\' --lines-terminated-by '\0x1e'""", ["a,b", 'a"b', "\x1e"]),
    ],
)
def test_text_is_sqoops_byte_for_byte(sqoop, mysql, flags, strings):
    fill(mysql, strings)
    both(sqoop, flags)
    assert sqoop.text("ours") == sqoop.text("theirs")
    mysql.run("CREATE TABLE back LIKE t", "UPDATE t SET s = 'a_b__' WHERE s = BINARY 'a\\nb\\r\x01'")
    sqoop(f"export --table back --export-dir theirs {flags.removeprefix('--hive-delims-replacement _')}")
    assert mysql.run("SELECT * FROM back") == mysql.run("SELECT * FROM t")


def test_avro_has_sqoops_names_types_and_values(sqoop, mysql):
    fill(mysql, ["a,b\n", ""])
    both(sqoop, "--as-avrodatafile")
    theirs, ours = (polars.read_avro(sqoop.parts(folder)[0]) for folder in ("theirs", "ours"))
    assert ours.schema == theirs.schema and ours.to_dicts() == theirs.to_dicts()


SPARK = """
import json, sys
from pyspark.sql import SparkSession
loopback = {"spark.driver.host": "127.0.0.1", "spark.driver.bindAddress": "127.0.0.1", "spark.ui.enabled": "false"}
spark = SparkSession.builder.master("local[1]").config(map=loopback).getOrCreate()
for folder in sys.argv[1:]:
    frame = spark.read.format(folder.split("-")[0]).option("nullValue", "null").load(folder)
    print(json.dumps([list(row) for row in frame.selectExpr(*(f"string({name})" for name in frame.columns)).collect()]))
"""


def test_spark_reads_each_format(sqoop, mysql):
    mysql.run(
        "CREATE TABLE t (id INT, s TEXT, m DECIMAL(22,4), at DATETIME(6), day DATE, ts TIMESTAMP(1) NULL)",
        "SET time_zone = '+00:00'",
    )
    row = ["1", "表", "-900719925474099312.0001", "1960-02-03 04:05:06.700089", "1900-01-01", "2024-03-05 07:08:09.5"]
    mysql.insert("t", [row, ["2"] + [None] * 5])
    folders = [
        "csv-snappy",
        "csv-gzip",
        "csv-bzip2",
        "csv-deflate",
        "parquet-snappy",
        "orc-none",
        "orc-gzip",
        "orc-snappy",
        "orc-zstd",
    ]
    for folder in folders:
        layout, codec = folder.replace("csv", "text").split("-")
        sqoop(
            f"import -D karez.native.types=true -D user.timezone=UTC --table t --as-{layout}file "
            f"--compression-codec {codec} --target-dir {folder}"
        )
    command = ["env", "SPARK_LOCAL_IP=127.0.0.1", "TZ=UTC", sys.executable, "-c", SPARK, *folders]
    result = subprocess.run(command, cwd=sqoop.folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    assert list(map(json.loads, result.stdout.splitlines())) == [[row, ["2"] + [None] * 5]] * len(folders)
