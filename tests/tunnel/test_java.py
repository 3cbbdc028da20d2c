"""The unmodified Java SDK against the service; the checks on its side are in java/Client.java."""

import subprocess
from datetime import UTC, datetime
from pathlib import Path

from support.serve import ACCESS

FOLDER = Path(__file__).with_name("java")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_java_sdk_moves_every_type(server, karez):
    jars = karez.folder / "classpath.txt"
    run("mvn", "-q", "-B", "-f", FOLDER, f"-Dmdep.outputFile={jars}", "dependency:build-classpath")
    flags = ["-Duser.timezone=America/Chicago", "-Dfile.encoding=UTF-8", "--add-opens=java.base/java.nio=ALL-UNNAMED"]
    run(
        "java",
        *flags,
        "-XX:TieredStopAtLevel=1",
        "-cp",
        jars.read_text(),
        FOLDER / "Client.java",
        f"{server.url}/api",
        *ACCESS.values(),
    )
    assert karez.duckdb("shop.t", "SELECT DISTINCT c9, c15, c16 FROM t WHERE c1") == [
        ("数据,\n🦀", datetime(2027, 1, 13, 22, 30, 0, 123000), datetime(2027, 1, 13, 14, 30, 0, 123456, UTC))
    ]
    assert karez.rows("shop.k") == [(1, "streamed"), (2, "changed")]
