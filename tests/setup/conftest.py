"""The files share one boot, in the order of their names: those that need a bare machine come first."""

import pytest

from tests.lab.guest import session

from .bench import Bench


@pytest.fixture(scope="session")
def guest():
    with session(bare=True) as running:
        yield running


@pytest.fixture(scope="session")
def site(guest, tmp_path_factory):
    return Bench(guest, tmp_path_factory.mktemp("setup"))
