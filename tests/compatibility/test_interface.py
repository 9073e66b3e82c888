import pytest

from tests.compatibility import interface


@pytest.fixture(scope="module")
def current():
    return interface.current()


def test_nothing_that_was_promised_is_gone(current):
    assert sorted(interface.promised() - current) == []


def test_all_that_is_public_is_recorded(current):
    unrecorded = sorted(current - interface.promised())
    assert unrecorded == [], "If these are to be kept for ever, run: python -m tests.compatibility.interface"


def test_the_result_of_every_command_that_prints_json_is_known():
    printing = {name for name, it in interface.commands() if any("--json" in each.opts for each in it.params)}
    assert printing - {"schema"} == set(interface.RESULTS)
