"""Finding the owner's time zone."""

import base64
from pathlib import Path

import pytest

from hitch.policy.settings import TimeZone
from hitch_cli.deploy.time_zone import find_time_zone

FILE = Path("/usr/share/zoneinfo/Europe/Berlin")
BERLIN = TimeZone(name="Europe/Berlin", tzif=base64.b64encode(FILE.read_bytes()).decode())


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, BERLIN),
        ("Europe/Berlin", BERLIN),
        (f":{FILE}", BERLIN),
        ("<+03>-3", TimeZone(name="<+03>-3")),
        # With no file, the launcher mounts nothing at this name.
        ("../zoneinfo/Europe/Berlin", TimeZone(name="../zoneinfo/Europe/Berlin")),
        ("UTC", None),
        ("", None),
        (__file__, None),
    ],
)
def test_the_variable_comes_before_the_machines_zone(tmp_path, variable, expected):
    (tmp_path / "localtime").symlink_to(FILE)
    assert find_time_zone(variable, tmp_path) == expected


def test_a_copied_zone_file_gives_its_rule_and_a_missing_one_gives_utc(tmp_path):
    assert find_time_zone(None, tmp_path) is None
    (tmp_path / "localtime").write_bytes(FILE.read_bytes())
    assert find_time_zone(None, tmp_path) == TimeZone(name="CET-1CEST,M3.5.0,M10.5.0/3")
