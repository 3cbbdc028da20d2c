import csv
import re
from pathlib import Path

import pytest

with open(Path(__file__).with_name("date-params.tsv"), newline="") as vectors:
    VECTORS = list(csv.DictReader(vectors, delimiter="\t", quoting=csv.QUOTE_NONE))


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: f"{vector['scheduled_time']} {vector['expression']}")
def test_vector(karez, vector):
    arguments = ["param", vector["expression"], "--at", vector["scheduled_time"], "--timezone", vector["zone"]]
    if vector["expected"] == "ERROR":
        assert re.search(r"column \d+", karez.fails(*arguments))
    else:
        assert karez(*arguments).stdout == vector["expected"] + "\n"


def test_the_business_date_is_the_day_before_the_scheduled_time(karez):
    assert karez("param", "$bizdate $[yyyymmdd]", "--bizdate", "2027/2/28").stdout == "20270228 20270301\n"


def test_parameters_work_in_filters_partitions_and_sql_on_the_command_line(karez, sqlite):
    sqlite.run("CREATE TABLE t (id INTEGER, day TEXT)", "INSERT INTO t VALUES (1, '2026-03-01'), (2, '2026-03-02')")
    dated = ["--where", "day = '${yyyy-mm-dd}'", "--partition", "ds=${bizdate}", "--bizdate", "20260302"]
    karez("import", sqlite.url, "t", "--to", "ods.t", *dated)
    assert karez.rows("ods.t") == [(2, "2026-03-02", "20260302")]
    query = "select id * 111 from ods.t where ds = '${yyyymmdd-1}'"
    assert "222" in karez("sql", "-e", query, "--bizdate", "20260303").stdout
