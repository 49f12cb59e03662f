"""What the owner is shown before a build."""

from datetime import date

import pytest

from hitch.environments.builds import PreparedBuild
from hitch.environments.choices import BuildChoices
from hitch.environments.parts import PackageManager, ProjectPart
from hitch_cli.admin.environments.display import format_plan
from hitch_cli.admin.environments.packages import NamedPackages
from hitch_cli.admin.environments.stubs import Manifests


@pytest.mark.parametrize(
    ("manager", "files", "is_dated"),
    [
        (PackageManager.UV, {}, True),
        (PackageManager.UV, {"uv.lock": b""}, False),
        (PackageManager.UV, {"uv.toml": b"exclude-newer = '2020-01-01'"}, False),
        (PackageManager.PNPM, {}, False),
    ],
)
def test_a_date_is_shown_only_if_the_build_keeps_to_it(manager, files, is_dated):
    prepared = PreparedBuild(
        name="0" * 16,
        parts=(ProjectPart(folder="", manager=manager),),
        manifests=(),
        differences=None,
        siblings={},
        as_of=date(2024, 5, 6),
    )
    lines = format_plan(prepared, Manifests(files), BuildChoices(), NamedPackages())
    assert any("2024-05-06" in line for line in lines) == is_dated
