import os

import pytest

from tests.checkpoints.fencing.sites import Site


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def primary(tmp_path, near, far, machine):
    return Site("primary", tmp_path, [near.address, far.address], machine)


@pytest.fixture
def standby(tmp_path, far, machine):
    return Site("standby", tmp_path, [far.address], machine)
