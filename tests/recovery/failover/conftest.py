import pytest

from tests.labs.s3 import s3_keys  # noqa: F401
from tests.recovery.failover.two_sites import TwoSites, end_all


@pytest.fixture
def make_sites(tmp_path):
    yield lambda **options: TwoSites(tmp_path, **options)
    end_all(tmp_path)


@pytest.fixture
def sites(make_sites):
    return make_sites()
