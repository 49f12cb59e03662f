from contextlib import closing
from functools import partial

import httpx2
import pytest

from hitch.bridge.oauth.authority import Authority
from support.oauth import OFFER, Caller, Clock, application, serving


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def policy():
    return None


@pytest.fixture
def authority(tmp_path, clock, policy):
    with closing(Authority(tmp_path, clock, policy=policy)) as authority:
        yield authority


@pytest.fixture
def offer():
    return OFFER


@pytest.fixture
def url(authority, offer):
    with serving(partial(application, authority, offer=offer)) as url:
        yield url


@pytest.fixture
def http(url):
    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as http:
        yield http


@pytest.fixture
def caller(http, authority):
    return Caller(http, authority)
