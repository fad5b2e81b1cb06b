"""One browser for all the tests of this folder."""

import pytest

from tests.view.browser import chromium


@pytest.fixture(scope="session")
def driver():
    with chromium() as driver:
        yield driver
