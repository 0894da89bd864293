from __future__ import annotations

from collections.abc import Iterator

import pytest

from tests.lab.guest import session
from tests.lab.guest_ssh import Guest


@pytest.fixture(scope="session")
def guest() -> Iterator[Guest]:
    with session() as running:
        yield running
