"""Rewrites the expected rows of the case files with the answers of Hive 2.3.10 and Spark.

    pip install -r bench/requirements.txt
    PYTHONPATH=tests python tests/sql/oracle/regenerate.py [--missing] [FILE...]

Needs Java 17 and Maven. With --missing, only queries that have no rows yet are asked.
"""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pyspark

from support import sql_cases
from support.servers import CACHE

OPENED = ["lang", "net", "util", "io", "nio", "util.concurrent", "util.concurrent.atomic", "util.regex", "math"]


# pyspark carries Hive without the parts that only its own engine needs.
MISSING_JARS = ["org.apache.hive:hive-exec:2.3.10", "commons-collections:commons-collections:3.2.2"]


def class_path():
    folder = CACHE / "hive-jars"
    if len(list(folder.glob("*.jar"))) < len(MISSING_JARS):
        for jar in MISSING_JARS:
            subprocess.run(
                ["mvn", "-q", "dependency:copy", f"-Dartifact={jar}", f"-DoutputDirectory={folder}"], check=True
            )
    return f"{folder}/*:{Path(pyspark.__file__).parent}/jars/*"


class Hive:
    def __init__(self, folder):
        settings = {
            "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
            "datanucleus.schema.autoCreateAll": "true",
            "hive.metastore.schema.verification": "false",
            "hive.metastore.warehouse.dir": f"{folder}/hive",
            "hive.exec.scratchdir": f"{folder}/scratch",
            "hadoop.tmp.dir": f"{folder}/hadoop",
            "mapreduce.framework.name": "local",
            "hive.exec.submit.local.task.via.child": "false",
            "hive.exec.counters.pull.interval": "20",
            "hive.auto.convert.join": "false",
            "hive.cbo.enable": "false",
            "hive.stats.autogather": "false",
            "hive.strict.checks.type.safety": "false",
            "hive.strict.checks.cartesian.product": "false",
            "hive.exec.dynamic.partition.mode": "nonstrict",
            "hive.support.quoted.identifiers": "column",
        }
        command = ["java", "-XX:TieredStopAtLevel=1", "-Dfile.encoding=UTF-8", f"-Duser.timezone={sql_cases.ZONE}"]
        command += [f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED]
        command += ["--add-opens=java.sql/java.sql=ALL-UNNAMED", "-cp", class_path()]
        command += [Path(__file__).resolve().with_name("HiveOracle.java"), *map("=".join, settings.items())]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": open(folder / "hive.log", "w")}
        self.process = subprocess.Popen(command, cwd=folder, text=True, **pipes)

    def __call__(self, sql):
        print(sql.replace("\n", " "), file=self.process.stdin, flush=True)
        rows = []
        while (line := self.process.stdout.readline()[:-1]).startswith("row "):
            rows.append(line[4:])
        if line != "done":
            raise RuntimeError(line or "Hive has ended")
        return rows


class Spark:
    def __init__(self, folder):
        settings = {
            "spark.sql.warehouse.dir": f"{folder}/spark",
            "spark.sql.ansi.enabled": "false",
            "spark.sql.storeAssignmentPolicy": "legacy",
            "spark.sql.session.timeZone": sql_cases.ZONE,
            "spark.sql.shuffle.partitions": "1",
            "spark.ui.enabled": "false",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
        }
        self.session = pyspark.sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()

    def __call__(self, sql):
        frame = self.session.sql(sql)
        frame = frame.toDF(*(f"c{n}" for n in range(len(frame.columns))))
        rows = frame.selectExpr(*(f"string({column})" for column in frame.columns)).collect() if frame.columns else []
        return ["\t".join("NULL" if value is None else value for value in row) for row in rows]


def main(folder):
    @cache
    def engine(kind):
        run = kind(folder)
        for record in sql_cases.read(sql_cases.FOLDER / "setup.slt"):
            run(record.sql)
        return run

    failures = 0
    for path in [Path(name) for name in sys.argv[1:] if name != "--missing"] or sql_cases.files():
        records = sql_cases.read(path)
        for record in records:
            if not (record.rows and "--missing" in sys.argv):
                run = engine(Spark if "spark" in record.words else Hive)
                try:
                    record.rows = record.spell(run(record.sql))
                except Exception as error:
                    failures += 1
                    print(f"{path.name}: {record.sql}\n    {str(error)[:200]}", flush=True)
        path.write_text("\n\n".join(map(str, records)) + "\n")
    return failures


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(min(main(Path(scratch)), 1))
