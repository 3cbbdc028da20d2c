import pytest

from support.sql import Sql


@pytest.fixture
def sql(karez):
    return Sql(karez, "--timezone", "Asia/Shanghai")


@pytest.fixture
def maxcompute(karez):
    return Sql(karez, "--timezone", "Asia/Shanghai", "--dialect", "maxcompute")
