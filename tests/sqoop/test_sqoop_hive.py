"""Hive imports, and folders that are also tables."""

import pyarrow.parquet
import pytest


def described(sqoop, table):
    return [row[1] for row in sqoop.sql(f"DESCRIBE {table}")]


def test_a_new_table_has_sqoops_types_but_exact_decimals(sqoop, mysql):
    mysql.run(
        "CREATE TABLE orders (a TINYINT, b SMALLINT, c TINYINT(1), d FLOAT, e DECIMAL(22,4), f "
        "DATETIME, g INT UNSIGNED, h TEXT)",
        "INSERT INTO orders VALUES (1, 2, 1, 0.1, 900719925474099312.0001, '2024-03-05 07:08:09', 4294967295, NULL)",
    )
    assert "Hive import complete." in sqoop("import --table orders --hive-import --hive-table shop.orders").stderr
    assert described(sqoop, "shop.orders") == [
        "tinyint",
        "int",
        "boolean",
        "double",
        "decimal(22,4)",
        "string",
        "bigint",
        "string",
    ]
    fields = ["1", "2", "true", "0.1", "900719925474099312.0001", "2024-03-05 07:08:09.0", "4294967295", "\\N\n"]
    assert sqoop.text("warehouse/shop.db/orders").split("\x01") == fields
    sqoop(
        "create-hive-table --table orders --hive-table mapped --map-column-hive "
        "'e=DECIMAL(30%2C4),f=DATE,a=DECIMAL(5,1)'"
    )
    assert described(sqoop, "mapped")[:6] == ["decimal(5,1)", "int", "boolean", "double", "decimal(30,4)", "date"]
    assert "more precise than date" in sqoop.fails("import --table orders --hive-import --hive-table mapped")


def test_rerun_appends_overwrites_or_fails(sqoop, people):
    command = "import --table people --hive-import --hive-database shop --warehouse-dir lake"
    count = "SELECT count(*), count(name) FROM shop.people"
    sqoop(f"{command} --create-hive-table")
    assert "Table shop.people already exists" in sqoop.fails(f"{command} --create-hive-table")
    sqoop(command)
    assert sqoop.sql(count) == [(6, 4)]
    sqoop(f"{command} --hive-overwrite")
    assert sqoop.sql(count) == [(3, 2)] and len(sqoop.lines("lake/people")) == 3


def test_partitions(sqoop, people):
    command = (
        "import --table people --hive-import --hive-overwrite --hive-partition-key ds "
        "--delete-target-dir --target-dir tmp"
    )
    for day, most in [("01", 3), ("02", 3), ("01", 1)]:
        sqoop(f"{command} --hive-partition-value {day} --where 'id <= {most}'")
    sqoop("import --table people --target-dir warehouse/default.db/people/ds=03 --where 'id > 1'")
    assert sqoop.sql("SELECT ds, count(*) FROM people GROUP BY ds ORDER BY ds") == [("01", 1), ("02", 3), ("03", 2)]
    assert sqoop.lines("warehouse/default.db/people/ds=03")[1] == "3\x01\x01\\N"
    assert "--hive-partition-key" in sqoop.fails("import --table people --hive-import")


@pytest.mark.parametrize(
    "storage", ["ROW FORMAT DELIMITED FIELDS TERMINATED BY '|'", "STORED AS PARQUET", "STORED AS ORC", ""]
)
def test_an_existing_table_is_loaded_in_its_own_format(sqoop, people, storage):
    sqoop.sql(f"CREATE TABLE people (person BIGINT, name STRING, changed TIMESTAMP) {storage}")
    sqoop(r"import --table people --hive-import --fields-terminated-by '\t'")
    rows = sqoop.sql("SELECT person, name, CAST(changed AS STRING) FROM people ORDER BY 1")
    assert rows == [(1, "ann", "2024-01-01 08:00:00"), (2, None, "2024-01-02 08:00:00"), (3, "", None)]


def test_columns_are_matched_by_name_or_refused(sqoop, people):
    sqoop("import --table people --hive-import")
    people.run("ALTER TABLE people ADD COLUMN age INT DEFAULT 30 AFTER id")
    sqoop("import --table people --hive-import --where 'id = 1'")
    assert sqoop.sql("SELECT name, age FROM people WHERE id = 1 ORDER BY age") == [("ann", None), ("ann", 30)]
    assert "neither by name nor by position" in sqoop.fails("import --table people --hive-import --columns id,age")


def test_a_double_column_takes_only_the_decimals_that_it_keeps(sqoop, mysql):
    mysql.run("CREATE TABLE t (m DECIMAL(22,4))", "INSERT INTO t VALUES (12.5), (0.1)")
    sqoop.sql("CREATE TABLE t (m DOUBLE) STORED AS TEXTFILE")
    sqoop("import --table t --hive-import")
    mysql.run("INSERT INTO t VALUES (900719925474099312.0001)")
    assert "900719925474099312.0001 has more digits" in sqoop.fails("import --table t --hive-import --hive-overwrite")
    assert sqoop.sql("SELECT * FROM t ORDER BY m") == [(0.1,), (12.5,)]


def test_parquet_times_and_their_declaration_agree(sqoop, people):
    sqoop("import --table people --hive-import --as-parquetfile --external-table-dir outside", env={"TZ": "UTC"})
    assert described(sqoop, "people") == ["int", "string", "bigint"]
    sqoop.sql("DROP TABLE people")
    assert pyarrow.parquet.read_table(sqoop.parts("outside"))["changed"].to_pylist() == [
        1704096000000,
        1704182400000,
        None,
    ]


def test_a_table_over_a_folder_sees_each_load(sqoop, people):
    command = "import --table people --target-dir out --incremental lastmodified --check-column changed --merge-key id"
    assert "SET SERDEPROPERTIES ('serialization.null.format'='null')" in sqoop(command).stderr
    sqoop.sql(
        "CREATE EXTERNAL TABLE p (id INT, name STRING, changed STRING) ROW FORMAT DELIMITED FIELDS "
        f"TERMINATED BY ',' LOCATION '{sqoop.folder}/out'"
    )
    assert sqoop.sql("SELECT id FROM p WHERE name IS NULL") == [(2,)]
    people.run("UPDATE people SET name = NULL, changed = NOW() WHERE id = 1")
    assert "ALTER TABLE default.p SET SERDEPROPERTIES" in sqoop(command).stderr
    assert sqoop.sql("SELECT id FROM p WHERE name IS NULL ORDER BY id") == [(1,), (2,)]
    assert "\\N" not in sqoop.text("out")


def test_flags_that_contradict_the_table_are_refused(sqoop, people, karez):
    sqoop("import --table people --hive-import")
    folder = "--table people --delete-target-dir --target-dir warehouse/default.db/people"
    assert "field delimiter is '\\001', not ','" in sqoop.fails(f"import {folder} --fields-terminated-by ,")
    assert "it is text, not parquet" in sqoop.fails(f"import {folder} --as-parquetfile")
    assert "null marker" in sqoop.fails(f"import {folder} --null-string NULL")
    sqoop(f"import {folder} --where 'id = 2'")
    assert sqoop.text("warehouse/default.db/people") == "2\x01\\N\x012024-01-02 08:00:00.0\n"
    karez("import", people.url, "people", "--to", "default.managed")
    for folder in ["managed", "managed/ds=1"]:
        assert "Delta table" in sqoop.fails(
            f"import --table people --append --target-dir warehouse/default.db/{folder}"
        )


def test_a_new_table_does_not_adopt_another_imports_files(sqoop, people):
    sqoop("import --table people --warehouse-dir lake")
    assert "would become rows" in sqoop.fails("import --table people --warehouse-dir lake --hive-import")
    sqoop("import --table people --warehouse-dir lake --hive-import --hive-overwrite")
    assert sqoop.sql("SELECT count(*) FROM people") == [(3,)]
