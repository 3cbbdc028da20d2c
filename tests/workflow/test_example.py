"""examples/daily, run as its README says."""

import shutil
from datetime import datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from support.karez import ROOT


@pytest.fixture
def example(project, karez, mysql):
    shutil.copytree(
        ROOT / "examples/daily",
        project.folder,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".karez", "warehouse"),
    )
    mysql.run(*filter(str.strip, (project.folder / "source.sql").read_text().split(";")))
    karez.env["HR_URL"] = mysql.url


def test_a_daily_partition_can_be_run_twice_but_not_for_a_past_date(example, karez, mysql):
    yesterday = f"{datetime.now(ZoneInfo('Asia/Shanghai')) - timedelta(1):%Y%m%d}"
    karez("run", "snapshot")
    karez("run", "snapshot")
    assert karez.rows("ods.emp_snapshot") == [(*row, yesterday) for row in mysql.run("SELECT * FROM emp ORDER BY id")]
    past = ["backfill", "snapshot", "--from", "2017-08-25", "--to", "2017-08-25"]
    assert "would file today's rows under 2017-08-25" in karez.fails(*past)
    assert "--from-current-source" in karez.fails("run", "snapshot", "--bizdate", "2017-08-25")
    karez(*past, "--from-current-source")
    assert len(karez.rows("ods.emp_snapshot")) == 10


def test_a_backfill_with_a_date_filter_and_its_export(example, karez, mysql):
    backfill = ["backfill", "by_day", "--from", "2017-08-25", "--to", "2017-08-28"]
    preview = karez(*backfill, "--dry-run").stdout
    assert "ods.hires/ds=20170827" in preview and "12 instances on 4 business dates" in preview
    assert not karez.path("ods.hires").exists()
    for options in [[], ["--parallel", 3]]:
        karez(*backfill, *options)
        assert karez.rows("ods.hires") == mysql.run("SELECT *, replace(date_time, '-', '') FROM emp ORDER BY id")
        assert mysql.run("SELECT * FROM daily_payroll ORDER BY day") == [
            ("2017-08-25", 2, Decimal("18500.75")),
            ("2017-08-26", 1, Decimal("15200.00")),
            ("2017-08-27", 0, Decimal("0.00")),
            ("2017-08-28", 2, Decimal("11000.10")),
        ]


def test_three_steps_partition_by_a_column(example, karez, mysql):
    karez("run", "history")
    assert set(karez.rows("ods.emp_history")) == set(mysql.run("SELECT date_time, name, age, sal, date_time FROM emp"))
    assert len(list(karez.path("ods.emp_history").glob("hired=*"))) == 3
    assert not karez.path("tmp.emp").exists()
