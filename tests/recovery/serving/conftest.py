from contextlib import ExitStack

import pytest

from tests.labs.haproxy import ServingLab


@pytest.fixture
def new_lab(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(ServingLab(tmp_path, **settings))


@pytest.fixture
def lab(new_lab):
    """Its cluster file and empty stores. Nothing is started."""
    return new_lab().describe()


@pytest.fixture
def weights(cli, lab):
    return lambda command, *arguments: cli(
        "weights", command, "chat", *arguments, "--cluster", lab.cluster_file
    )
