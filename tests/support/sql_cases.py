"""The case files in tests/sql/cases, shaped after sqllogictest.

Blank lines divide records. A record is `statement` or `query`, then SQL; a query goes on with `----` and its rows,
each between bars with tabs between its values. `rowsort` sorts the rows first. `spark` takes the answer from Spark
instead of Hive. `setup.slt` runs before every other file.
"""

from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[1] / "sql" / "cases"
ZONE = "Asia/Shanghai"


@dataclass
class Record:
    words: list[str]
    sql: str
    rows: list[str]

    def spell(self, lines):
        return [f"|{line}|" for line in (sorted(lines) if "rowsort" in self.words else lines)]

    def __str__(self):
        answer = ["----", *self.rows] if self.words[0] == "query" else []
        return "\n".join([" ".join(self.words), self.sql, *answer])


def read(path):
    records = []
    for block in path.read_text().strip().split("\n\n"):
        head, _, rest = block.partition("\n")
        sql, _, rows = rest.partition("\n----")
        records.append(Record(head.split(), sql, rows.split("\n")[1:]))
    return records


def files():
    return sorted(path for path in FOLDER.glob("*.slt") if path.stem != "setup")
