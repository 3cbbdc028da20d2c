"""Where karez leaves Hive on purpose, and MaxCompute, whose expected values follow its manual, not a server."""

import random
from decimal import ROUND_HALF_UP, Decimal, localcontext

import pytest

MAXCOMPUTE = {
    "dateadd(datetime '2024-01-31 10:00:00', 1, 'mm')": "2024-02-29 10:00:00",
    "dateadd('2024-02-29 00:00:00', 1, 'mm')": "2024-03-29 00:00:00",
    "dateadd(date '2024-03-01', -1, 'dd')": "2024-02-29",
    "datediff('2024-01-01 00:00:00', '2023-12-31 23:59:59', 'yyyy')": 1,
    "datediff('2024-01-01 00:00:00', '2023-12-31 23:59:59', 'hh')": 1,
    "datetrunc('2024-05-17 16:28:46', 'month')": "2024-05-01 00:00:00",
    "datetrunc('2024-05-17 16:28:46', 'hh')": "2024-05-17 16:00:00",
    "datepart('2024-05-17 16:28:46', 'mi')": 28,
    "datepart('2024-05-17 16:28:46', 'mm')": 5,
    "to_char(to_date('20240301', 'yyyymmdd'), 'yyyy年mm月dd日 hh:mi')": "2024年03月01日 00:00",
    "to_char(datetime '2024-03-01 15:04:05', 'yyyymmddhhmiss')": "20240301150405",
    "to_char(12)": "12",
    "isdate('20240230', 'yyyymmdd')": False,
    "lastday('2024-02-10 08:00:00')": "2024-02-29 00:00:00",
    "weekday('2024-03-04 00:00:00')": 0,
    "from_unixtime(0)": "1970-01-01 08:00:00",
    "datediff(getdate(), current_timestamp, 'ss')": 0,
    "substr('abc', 0, 2)": None,
    "concat_ws(',', 'a', null)": None,
    "keyvalue('a:1;b:2', 'b')": "2",
    r"regexp_replace('ab', '(a)(b)', '\\2\\1')": "ba",
    "0.1 + 0.2": Decimal("0.30000000000000004"),
    "cast('1.5' as decimal)": Decimal("1.5"),
    "wm_concat('|', s) within group (order by s desc) from values ('a'), (null), ('b') t(s)": "b|a",
    "wm_concat(distinct ',', s) from values ('a'), ('a') t(s)": "a",
    "median(n) from values (1), (2), (4), (9) t(n)": 3,
    "arg_max(n, s) from values (1, 'a'), (2, 'b') t(n, s)": "b",
}


def test_maxcompute_functions(maxcompute):
    assert {expression: maxcompute.value(expression) for expression in MAXCOMPUTE} == MAXCOMPUTE


def test_maxcompute_is_strict_unless_told(maxcompute):
    for expression in ["cast('abc' as bigint)", "to_date('2024-03-01', 'yyyymmdd')"]:
        assert "strict.mode" in maxcompute.fails(f"select {expression}")
        for setting in ["odps.sql.udf.strict.mode=false", "odps.sql.hive.compatible=true"]:
            assert maxcompute(f"set {setting}; select {expression}") == [(None,)]
    assert maxcompute("set odps.sql.hive.compatible=true; select substr('abc', 0, 2)") == [("ab",)]


def test_maxcompute_partitions(sql, maxcompute):
    maxcompute("""create table t (n bigint) partitioned by (ds string) lifecycle 30;
        insert into t partition (ds) values (1, '20270101'), (2, '20270102');
        alter table t add partition (ds='20270103');
        create view v as select substr('abc', 0, 1) s""")
    assert "NULL or empty" in maxcompute.fails("insert into t partition (ds) values (3, null)")
    assert "allow.fullscan" in maxcompute.fails("select * from t")
    assert maxcompute("set odps.sql.allow.fullscan=true; select count(*) from t") == [(2,)]
    assert maxcompute("select n from t where ds = max_pt('default.t')") == [(2,)]
    assert "backfill" in maxcompute.notices("select max_pt('t')")
    assert "holds data" in maxcompute.fails("truncate table t; select max_pt('t')")
    assert sql("select * from v") == [(None,)], "a view keeps its dialect"


def test_a_transactional_table_upserts(maxcompute):
    maxcompute('create table t (k bigint not null, v string, primary key (k)) tblproperties ("transactional"="true")')
    assert maxcompute(
        "insert into t values (1, 'a'), (2, 'b'); insert into t values (1, 'c'); select v from t order by k"
    ) == [("c",), ("b",)]


def test_exactness_wins_over_hive(sql):
    assert sql.value("2147483647 + 1") == 2147483648
    assert sql.value("'9007199254740993' = 9007199254740992") is False
    ids = "values (9007199254740992), (9007199254740993) a(id) join values ('9007199254740993'), ('1e30'), ('x') b(id)"
    assert sql(f"select a.id from {ids} on a.id = b.id") == [(9007199254740993,)]
    assert sql.value(f"sum(d) from (select explode(array({', '.join(['9' * 38] * 4)})) d) t") is None


@pytest.mark.parametrize(
    ("left", "right"), [((10, 2), (10, 4)), ((38, 18), (38, 18)), ((30, 0), (20, 10)), ((18, 6), (38, 2))]
)
def test_decimal_arithmetic_agrees_with_python(karez, sql, left, right):
    draw = random.Random(3)

    def number(digits, places):
        return Decimal(draw.choice([1, -1]) * draw.randrange(1, 10 ** draw.randint(1, digits))).scaleb(-places)

    with localcontext(prec=120, rounding=ROUND_HALF_UP):
        pairs = [(number(*left), number(*right)) for _ in range(200)]
        values = ", ".join(f"({n}, '{a:f}', '{b:f}')" for n, (a, b) in enumerate(pairs))
        sql(f"""create table t (n int, a decimal{left}, b decimal{right}); insert into t values {values};
            create table r as select n, a + b x, a - b y, a * b z, a / b q, a % b m, a < b less from t""")
        shapes = [tuple(map(int, kind[8:-1].split(","))) for _, kind, _ in sql("describe r")[1:6]]

        def fitted(exact, shape):
            rounded = exact.quantize(Decimal(1).scaleb(-shape[1]))
            return rounded if abs(rounded) < 10 ** (shape[0] - shape[1]) else None

        assert karez.rows("default.r") == [
            (n, *map(fitted, [a + b, a - b, a * b, a / b, a % b], shapes), a < b) for n, (a, b) in enumerate(pairs)
        ]
