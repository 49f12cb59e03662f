"""Which version of a toolchain a project gets."""

from datetime import date

import pytest

from hitch.common.errors import HitchError
from hitch.environments.choices import BuildChoices
from hitch.environments.parts import PackageManager, ProjectPart, Toolchain
from hitch_cli.admin.environments import toolchains
from hitch_cli.admin.environments.toolchains import ToolchainNeed, choose_version, is_in_range

AVAILABLE = {
    "node": "18.20.5 20.20.2 22.9.0 22.22.3 24.16.0 25.8.2 26.10.0",
    "python": "3.9.23 3.12.4 3.12.15 3.13.16 3.14.8 3.15.0rc2 3.15.1",
    "go": "1.20.14 1.22.12 1.26.3",
    "rust": "1.80.1 1.96.0",
    "java": "11.0.30 17.0.18 21.0.10 25.0.2",
}
IN_IMAGE = {"node": "20.19.2", "python": "3.13.5"}


@pytest.fixture(autouse=True)
def lts(monkeypatch):
    ends = {20: date.min, 22: date.max, 24: date.max, 26: date.max}
    monkeypatch.setattr(toolchains, "_NODE_LTS_ENDS", ends)


def choose(name, preferred="", *required, is_exact=False, available=AVAILABLE):
    need = ToolchainNeed(Toolchain(name), "", preferred, required, is_exact)
    return choose_version(need, IN_IMAGE.get(name, ""), available.get(name, "").split, False)


@pytest.mark.parametrize(
    ("need", "expected"),
    [
        (["node"], "22.22.3"),
        (["node", "24"], "24.16.0"),
        (["node", "", ">=22"], "22.22.3"),
        (["node", "", ">= 18"], "22.22.3"),
        (["node", "", "^18 || ^20"], "20.20.2"),
        (["node", "", ">=18", ">=24.1"], "24.16.0"),
        (["python", "", ">=3.9"], ""),
        (["python", "3.13"], ""),
        (["python", "3.12.4"], "3.12.4"),
        (["python", "", ">=3.14"], "3.14.8"),
        (["python", "", ">=3.9,<3.13"], "3.12.15"),
        (["go", "", ">=1.22.1"], "1.22.12"),
        (["go", "", ">=1.13"], "1.26.3"),
        (["go", "", ">=1.99"], "1.26.3"),
        (["rust", "1.80"], "1.80.1"),
        (["rust", "", ">=1.70"], "1.96.0"),
        (["java", "", ">=11"], "21.0.10"),
        (["java", "17"], "17.0.18"),
    ],
    ids=str,
)
def test_the_choice(need, expected):
    assert choose(*need) == (expected, None)


@pytest.mark.parametrize(
    ("manager", "stated", "day", "expected"),
    [
        ("pip", {}, "2024-10-25", "3.12.15"),
        ("pip", {}, "2025-04-01", ""),
        ("pip", {}, "2018-01-01", "3.9.23"),
        ("pip", {"required": ">=3.13"}, "2024-10-25", ""),
        ("pip", {"preferred": "3.14"}, "2024-10-25", "3.14.8"),
        ("npm", {}, "2023-08-31", "18.20.5"),
        ("npm", {}, "2025-08-31", "22.22.3"),
    ],
)
def test_an_old_checkout_gets_the_toolchain_of_its_day(monkeypatch, manager, stated, day, expected):
    monkeypatch.setattr(toolchains, "_NODE_LTS_ENDS", {22: date.max})
    part = ProjectPart(folder="", manager=manager, **stated)
    (need,) = toolchains.list_needs([part], BuildChoices(), date.fromisoformat(day))
    found = choose_version(need, IN_IMAGE[need.name], AVAILABLE[need.name].split, False)
    assert found == (expected, None)


def test_a_preferred_version_that_cannot_be_had_is_noted():
    assert choose("node", "22.1.0") == (
        "22.22.3",
        "It prefers Node 22.1.0. 22.22.3 is used instead.",
    )
    assert choose("python", "3.5") == ("", "It prefers Python 3.5. 3.13.5 is used instead.")


def test_without_conda_forge_the_images_is_used_if_it_fits():
    assert choose("node", "", ">=18", available={}) == ("", None)
    with pytest.raises(HitchError, match="could not be used"):
        choose("node", "", ">=22", available={})


def test_the_owners_version_outranks_the_projects_and_is_never_replaced():
    part = ProjectPart(folder="a", manager=PackageManager.NPM, preferred="22", required=">=22")
    needs = toolchains.list_needs([part], BuildChoices(toolchains=("node=18", "maven")))
    found = [(each.name, each.preferred, each.required) for each in needs]
    assert found == [("node", "18", ()), ("java", "", ()), ("maven", "", ())]
    with pytest.raises(HitchError, match=r"It needs Node 22\.1\."):
        choose("node", "22.1", is_exact=True)


@pytest.mark.parametrize(
    ("name", "allowed", "inside", "outside"),
    [
        ("node", "^22.13", "22.13.0 22.20.1", "22.12.9 23.0.0"),
        ("node", "~20.1.2 || 22.x", "20.1.3 22.0.0", "20.2.0 20.1.1 21.0.0"),
        ("node", ">20 <=24", "21.0.0 24.9.0", "20.9.0 25.0.0"),
        ("node", "18 - 20", "18.0.0 20.9.0", "17.0.0 21.0.0"),
        ("node", "*", "1.0.0", ""),
        ("python", "~=3.10", "3.10.0 3.14.1", "3.9.9 4.0.0"),
        ("python", ">3.8,!=3.9.*,<=3.11", "3.8.1 3.11.0", "3.8.0 3.9.2 3.11.1"),
        ("python", "==3.12.*", "3.12.7", "3.13.0"),
    ],
)
def test_ranges(name, allowed, inside, outside):
    versions = f"{inside} {outside}".split()
    assert [v for v in versions if is_in_range(v, allowed, Toolchain(name))] == inside.split()
