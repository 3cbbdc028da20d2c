"""Seeded random queries, in the SQL on which Hive and DuckDB agree, over tables full of NULLs and ties."""

import json
import os
import random

import duckdb
import pytest

SEED, COUNT = int(os.environ.get("SEED", "1")), 250


class Queries:
    """Every relation has the integer columns a, b and c."""

    def __init__(self, seed):
        self.draw, self.names = random.Random(seed), 0

    def pick(self, *choices):
        choice = self.draw.choice(choices)
        return choice() if callable(choice) else str(choice)

    def alias(self):
        self.names += 1
        return f"r{self.names}"

    def column(self, tables):
        return f"{self.pick(*tables)}.{self.pick(*'abc')}"

    def number(self, tables, depth=2):
        if depth == 0 or self.draw.random() < 0.5:
            return self.column(tables) if self.draw.random() < 0.8 else self.pick(0, 1, 2, 3, "cast(null as int)")
        x, y = self.number(tables, depth - 1), self.number(tables, depth - 1)
        return self.pick(
            f"({x} {self.pick('+', '-', '*')} {y})",
            f"coalesce({x}, {y})",
            f"nullif({x}, {y})",
            f"abs({x})",
            lambda: f"case when {self.test(tables, depth - 1)} then {x} {self.pick('', f'else {y}')} end",
        )

    def test(self, tables, depth=2):
        if depth and self.draw.random() < 0.5:
            p, q = self.test(tables, depth - 1), self.test(tables, depth - 1)
            return self.pick(f"({p} and {q})", f"({p} or {q})", f"(not {p})")
        x, y, negation = self.number(tables, depth), self.number(tables, depth), self.pick("", "not")
        items = ", ".join(self.pick(0, 1, 2, 3, 4, "null") for _ in range(self.draw.randint(1, 5)))
        comparison = self.pick("=", "<>", "<", ">=", "is not distinct from")
        return self.pick(
            f"({x} {comparison} {y})",
            f"({x} {comparison} {self.pick(0, 1, 2)})",
            f"({x} is {negation} null)",
            f"({x} {negation} in ({items}))",
            f"({x} {negation} between 1 and {y})",
        )

    def subquery_test(self, outer):
        inner, negation = self.alias(), self.pick("", "not")
        source = f"from {self.pick('t', 'u', 'p')} {inner} where {self.test([inner], 0)}"
        tied = f"{source} and {self.column([inner])} = {self.column([outer])}"
        total = f"{self.pick('count', 'max')}({self.column([inner])})"
        test = self.pick(
            f"{negation} exists (select 1 {tied})",
            f"{self.column([outer])} {negation} in (select {self.column([inner])} {self.pick(source, tied)})",
            f"{self.column([outer])} >= (select {total} {self.pick(source, tied)})",
        )
        return self.pick(test, f"{test} or {self.test([outer], 0)}")

    def source(self, depth):
        return f"({self.query(depth - 1)})" if depth and self.draw.random() < 0.6 else self.pick("t", "u", "p")

    def query(self, depth=2):
        x, y = self.alias(), self.alias()
        source = f"{self.source(depth)} {x}"

        def columns(*tables):
            return ", ".join(f"{self.number(tables)} as {name}" for name in "abc")

        def where(*tables):
            return self.pick("", f"where {self.test(tables)}")

        def total():
            function = self.pick("sum(", "count(", "min(", "max(", "count(distinct ", "sum(distinct ")
            return f"{function}{self.number([x], 1)})"

        def join():
            equal = f"{self.column([x])} = {self.column([y])}"
            on = self.pick(equal, f"{equal} and {self.test([x, y], 1)}", self.test([x, y], 1))
            kind = self.pick("", "left", "right", "full")
            return f"select {columns(x, y)} from {source} {kind} join {self.source(depth)} {y} on {on} {where(x, y)}"

        def window():
            order = f"order by {x}.b {self.pick('asc nulls first', 'desc nulls last')}"
            function = self.pick("rank()", "dense_rank()", f"sum({x}.c)", f"count({x}.c)", f"min({x}.c)")
            frame = "" if "rank" in function else self.pick("", "range between 1 preceding and 1 following")
            partition = self.pick("", f"partition by {x}.a")
            return f"select {x}.a, {x}.b, {function} over ({partition} {order} {frame}) as c from {source}"

        having = self.pick("", f"having {x}.a is null", "having count(*) > 1")
        keys = self.pick(f"{x}.a, {x}.b", f"grouping sets (({x}.a, {x}.b), ({x}.a), ({x}.b))")
        operator = self.pick("union all", "union", "intersect", "except")
        return self.pick(
            lambda: f"select {self.pick('', 'distinct')} {columns(x)} from {source} {where(x)}",
            lambda: f"select {columns(x)} from {source} where {self.subquery_test(x)}",
            lambda: f"select {x}.a, {x}.b, {total()} as c from {source} {where(x)} group by {keys} {having}",
            lambda: f"select {total()} as a, {total()} as b, count(*) as c from {source} {where(x)}",
            lambda: f"select {columns(x)} from {source} {operator} select {columns(y)} from {self.source(depth)} {y}",
            lambda: (
                f"select * from {source} {where(x)} order by a nulls first, b desc nulls last, c nulls last limit 4"
            ),
            join,
            join,
            window,
        )


def setup(draw):
    def rows():
        return ", ".join(f"({', '.join(draw.choice(['null', '0', '1', '2', '3']) for _ in 'abc')})" for _ in range(6))

    ours = ["create table t (a int, b int, c int)", "create table u like t stored as textfile"]
    ours.append("create table p (a int, b int) partitioned by (c int)")
    inserts = [f"insert into {table} values {rows()}" for table in "ttuupp"]
    theirs = [f"create table {table} (a int, b int, c int)" for table in "tup"]
    return ours + [insert.replace("into p", "into p partition (c)") for insert in inserts], theirs + inserts


@pytest.mark.parametrize("merge_joins", [False, True])
def test_answers_agree_with_duckdb(karez, merge_joins):
    queries = Queries(SEED)
    ours, theirs = setup(queries.draw)
    # DataFusion refuses to plan some merge joins on constant keys, which only nested queries have.
    texts = [queries.query(0 if merge_joins else 2) for _ in range(COUNT)]
    judge = duckdb.connect()
    judge.execute(";".join([*theirs, "PRAGMA disable_optimizer"]))
    karez("sql", input=";".join(ours))
    lines = karez(
        "sql", "--json", input=";\n".join([f"set karez.join.merge={merge_joins}", *texts])
    ).stdout.splitlines()
    for text, line in zip(texts, lines, strict=True):
        assert sorted(map(tuple, json.loads(line)["rows"]), key=str) == sorted(
            judge.execute(text).fetchall(), key=str
        ), text
