from contextlib import closing

import pytest

from support.project import Project, Webhook


@pytest.fixture
def project(karez):
    with closing(Project(karez)) as folder:
        yield folder


@pytest.fixture
def webhook(karez):
    with closing(Webhook()) as hook:
        karez.env["HOOK"] = f"{hook.url}/alert?token=hook-token"
        yield hook
