"""A few of the histories that benchmarks/site_histories.py plays by the hundred."""

import pytest

from tests.recovery.failover.histories import BUSY_MACHINE_S, play


@pytest.mark.parametrize("seed", [1, 3, 74])
def test_a_history_of_two_sites_keeps_the_invariants(seed, forks, monkeypatch):
    monkeypatch.setattr("tests.recovery.failover.histories.ALLOWED_ERROR_S", BUSY_MACHINE_S)
    outcome = play(seed, forks)
    assert not outcome.violation, "\n".join([*outcome.log, outcome.violation])
    assert outcome.counts["starts checked"] + outcome.counts["accepted losses"]
