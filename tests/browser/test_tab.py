"""Loading a page that navigates by itself at the same moment."""

import asyncio
from types import SimpleNamespace

import pytest
from playwright.async_api import Error

from hitch.browser import tab
from hitch.common.errors import HitchError

INTERRUPTED = 'Navigation to "a" is interrupted by another navigation to "b"'


class FailingPage:
    def __init__(self, *failures):
        self.failures, self.loads = failures, 0

    async def goto(self, url, **_):
        self.loads += 1
        if self.loads <= len(self.failures):
            raise Error(self.failures[self.loads - 1])
        return SimpleNamespace(status=200)

    def is_closed(self):
        return False


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    monkeypatch.setattr(tab, "_RETRY_PAUSES", (0, 0))


def test_an_interrupted_load_is_tried_again():
    page = FailingPage(INTERRUPTED, "net::ERR_ABORTED at a")
    assert asyncio.run(tab.load_page(page, "a")) == 200


@pytest.mark.parametrize("failures", [["net::ERR_CONNECTION_REFUSED"], [INTERRUPTED] * 3])
def test_another_failure_or_endless_interruption_is_reported(failures):
    page = FailingPage(*failures)
    with pytest.raises(HitchError, match="did not load"):
        asyncio.run(tab.load_page(page, "a"))
    assert page.loads == len(failures)
