"""karez gives the answers that Hive and Spark gave. tests/sql/oracle/regenerate.py asks them again."""

import json

import pytest

from support import sql_cases

END = "-- end of record --"


def script(records):
    return "".join(f"{record.sql};\nselect '{END}';\n" for record in records)


def trimmed(row, types):
    """Hive drops the trailing zeros of a constant decimal, but not of a column's."""
    values = zip(row[1:-1].split("\t"), types, strict=True)
    return (
        "|"
        + "\t".join(v.rstrip("0").rstrip(".") if "." in v and t.startswith("decimal") else v for v, t in values)
        + "|"
    )


@pytest.mark.parametrize("path", sql_cases.files(), ids=lambda path: path.stem)
def test_answers_match(karez, path):
    records = sql_cases.read(path)
    sql = ["sql", "--timezone", sql_cases.ZONE]
    if any(" from " in record.sql for record in records):
        karez(*sql, input=script(sql_cases.read(sql_cases.FOLDER / "setup.slt")))
    answers = karez(*sql, "--output", "tsv", input=script(records)).stdout.split(f"{END}\n")[:-1]

    constants = [record for record in records if record.words[0] == "query" and " from " not in record.sql]
    results = karez(*sql, "--json", input=";".join(record.sql for record in constants)).stdout.splitlines()
    types = {
        r.sql: [c["type"] for c in json.loads(line)["columns"]] for r, line in zip(constants, results, strict=True)
    }

    wrong = []
    for record, answer in zip(records, answers, strict=True):
        rows = record.spell(answer.split("\n")[:-1])
        if record.sql in types:
            rows = [trimmed(row, types[record.sql]) for row in rows]
        if rows != record.rows:
            wrong.append(f"{record.sql}\n  expected {record.rows}\n  found    {rows}")
    assert not wrong, "\n".join(wrong)
