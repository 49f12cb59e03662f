"""What a build is given of the owner's settings: addresses for installers, logins for the proxy."""

import os

import pytest

from hitch.common.errors import HitchError
from hitch.common.locations import BUNDLE
from hitch.environments.proxy import basic_login
from hitch_cli.admin.environments.indexes import IndexAccess
from hitch_cli.admin.environments.steps import PINS
from support.trees import SECRET, write


@pytest.fixture
def access(tmp_path):
    def of(files=None, indexes=(), **variables):
        home = write(tmp_path, files or {})
        own = {"HOME": str(home), "PIP_CONFIG_FILE": os.devnull}
        return IndexAccess.of_host(indexes, own | variables)

    return of


def logins(access):
    return {f"{each.host}{each.path}": each.login for each in access.proxy.routes}


def test_installers_get_no_login(access):
    files = {
        ".npmrc": f"registry=https://me:{SECRET}@npm.test/",
        ".m2/settings.xml": f"<settings><mirrors><mirror><url>https://me:{SECRET}@m.test/</url>"
        "</mirror></mirrors></settings>",
    }
    given = access(
        files,
        PIP_INDEX_URL=f"https://me:{SECRET}@pip.test/simple",
        PIP_PROXY=f"http://me:{SECRET}@proxy.test",
        HTTPS_PROXY=f"http://me:{SECRET}@proxy.test",
        UV_INDEX="a-b=https://uv.test/simple",
        UV_INDEX_A_B_PASSWORD=SECRET,
        CARGO_REGISTRIES_A_INDEX="sparse+https://cargo.test/",
        CARGO_REGISTRIES_A_TOKEN=SECRET,
        CONDA_CHANNEL_ALIAS=f"https://me:{SECRET}@conda.test",
    )
    assert SECRET not in f"{given.variables} {given.npm_registries}"
    assert given.variables["UV_INDEX_URL"] == "https://pip.test/simple"
    assert logins(given) == {
        **{f"{name}.test/": basic_login("me", SECRET) for name in ("npm", "m", "pip", "conda")},
        "uv.test/": basic_login("", SECRET),
        "cargo.test/": SECRET,
    }


@pytest.mark.parametrize(
    ("address", "token"),
    [
        ("https://a.test/aB3dE5fG7hJ9kL1m/team/repo/python/simple/", "aB3dE5fG7hJ9kL1m"),
        ("https://a.test/t/ab-0f1e2d3c-4b5a-6978/x", "ab-0f1e2d3c-4b5a-6978"),
        ("https://a.test/wheels?a=1&key=QUJDREVGR0hJSg==", "QUJDREVGR0hJSg=="),
    ],
)
def test_installers_get_no_token_that_is_part_of_an_address(access, address, token):
    given = access({".npmrc": f"registry={address}"}, PIP_INDEX_URL=address)
    assert token not in f"{given.variables} {given.npm_registries}"
    (masked,) = given.proxy.routes[-1].tokens
    assert given.variables["PIP_INDEX_URL"].replace(masked.placeholder, masked.secret) == address


def test_an_address_is_kept_if_it_is_only_words_or_the_project_has_it():
    address = "https://a.test/python-packages-virtual/Team42Packages/simple"
    variables = {"HOME": os.devnull, "PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": address}
    given = IndexAccess.of_host((), variables, [b'registry = "/Team42Packages/simple"'])
    assert given.variables["PIP_INDEX_URL"] == address


def test_logins_for_anything_but_a_configured_index_stay_behind(access):
    files = {
        ".netrc": f"machine go.test login me password ours\nmachine b login a password {SECRET}",
        ".npmrc": f"//npm.test/:_authToken={SECRET}\n@a:registry=https://a.test/x/y\n"
        "//a.test/x/:_authToken=ours",
        ".cargo/config.toml": f"[registries.a]\nindex='sparse+https://c.test/'\ntoken='{SECRET}'",
    }
    # A manifest could give the name `named` to any address.
    variables = {"UV_PUBLISH_TOKEN": SECRET, "POETRY_HTTP_BASIC_NAMED_PASSWORD": SECRET}
    given = access(files, GOPROXY="https://go.test,direct", **variables)
    assert logins(given) == {
        "a.test/x/": "Bearer ours",
        "go.test/": basic_login("me", "ours"),
        "c.test/": None,
    }
    assert 'index = "sparse+https://c.test/"' in given.variables["CARGO_SOURCES"]
    named = access(files, ["named=https://own.test/simple"], **variables)
    assert logins(named)["own.test/"] == basic_login("", SECRET)


def test_malformed_settings_are_not_quoted(access):
    with pytest.raises(HitchError, match="malformed") as caught:
        access(UV_INDEX=f"https://me:{SECRET}@[index.test")
    assert SECRET not in caught.value.message + caught.value.hint


def test_an_image_without_uv_gets_the_one_that_the_default_has():
    assert PINS["UV_PIN"] in (BUNDLE / "images/sandbox/requirements.txt").read_text()
