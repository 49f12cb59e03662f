"""The owner's policy file."""

import re
from pathlib import Path

import pytest

from hitch.common.errors import Code, HitchError
from hitch.policy.load import BUILTIN, builtin_policy, load_owner_policy
from hitch.policy.patterns import compile_patterns
from hitch.policy.schema import Tier
from support.trees import write

SAMPLE = "extends: write\npaths:\n  deny:\n    - données/\nsandbox:\n  cpus: 1.5\n"


@pytest.fixture
def load(tmp_path):
    def load(text, mode=None):
        write(tmp_path, {"team.yaml": text})
        return load_owner_policy(str(tmp_path / "team.yaml"), mode, tmp_path)

    return load


def test_the_tiers_of_the_built_in_policies():
    modes = [builtin_policy(name).mode for name in BUILTIN]
    assert modes == ["readonly", "write", "write-exec", "write-exec"]
    assert builtin_policy() == builtin_policy("write-exec")


def test_lists_grow_and_values_replace(load):
    policy, base = load(SAMPLE), builtin_policy("write")
    assert policy.mode is Tier.WRITE
    assert policy.paths.deny == (*base.paths.deny, "données/")
    assert policy.sandbox == base.sandbox.model_copy(update={"cpus": 1.5})


@pytest.mark.parametrize("text", ["version: 1", "paths:", "paths:\n  deny:", "paths: {deny: []}"])
def test_an_empty_section_keeps_the_default(load, text):
    assert load(text) == builtin_policy()


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "  \n\n"),
        SAMPLE.replace("\n", " # why\n"),
        "---\n" + SAMPLE.rstrip(),
    ],
)
def test_files_as_people_save_them(load, saved):
    assert load(saved) == load(SAMPLE)


@pytest.mark.parametrize("pattern", ["./config/prod.yml", '" config/prod.yml "'])
def test_patterns_as_people_type_them(load, pattern):
    assert compile_patterns(load(f"paths:\n  deny:\n    - {pattern}").paths.deny).covers(
        "config/prod.yml"
    )


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("mode: write\npath:\n  deny: [a]", 2, "unknown key 'path'; did you mean 'paths'?"),
        ("paths:\n  allow: []\n  denny: [a]", 3, "'paths.denny'; did you mean 'deny'?"),
        ("\nextend: strict", 2, "did you mean 'extends'?"),
        ("\nextends: other.yaml", 2, "extends must be one of readonly"),
        ("\nmode: admin", 2, "'write-exec'"),
        ("\nmode:", 2, "'write-exec'"),
        ("version: 2", 1, "version"),
        ("sandbox:\n  memory_mb: 1", 2, "sandbox.memory_mb"),
        ("sandbox:\n  cpus: .inf", 2, "sandbox.cpus"),
        ("paths:\n  deny: [a]\n  deny: [b]", 3, "given twice"),
        ("paths:\n  deny: a", 2, "should be a list"),
        ("paths:\n  deny:\n    - *.sql", 3, "need quotes"),
        ("paths:\n  deny:\n    - !a.sql", 3, "need quotes"),
        ("paths:\n\tdeny: [a]", 2, "by spaces"),
        ("paths:\n  deny:\n    - a\n    - '*a*a*a*a*'", 4, "wildcards"),
        ("paths:\n  deny:\n    - a\n    - config\\prod.yml", 4, "separate folders with /"),
        ("paths:\n  deny:\n    - a\n    - ~/notes", 4, "relative"),
        ("paths:\n  deny:\n    - a\n    - ../notes", 4, "relative"),
        ("mode: !!python/name:os.getcwd ''", 1, "not YAML"),
        ("", 1, "expected keys"),
        ("- a", 1, "expected keys"),
        (SAMPLE.encode("utf-16"), 1, "save the file as UTF-8"),
        (SAMPLE.encode("cp1252"), 4, "save the file as UTF-8"),
    ],
)
def test_an_error_names_the_file_and_the_line(load, text, line, said):
    with pytest.raises(HitchError) as caught:
        load(text)
    assert caught.value.code is Code.POLICY_INVALID
    assert f"team.yaml, line {line}: " in caught.value.message
    assert said in caught.value.message


def test_a_missing_or_huge_file_stops_the_start(tmp_path, load):
    with pytest.raises(HitchError, match=r"gone\.yaml: cannot be read"):
        load_owner_policy(str(tmp_path / "gone.yaml"), None, tmp_path)
    with pytest.raises(HitchError, match="larger than 64 KiB"):
        load(SAMPLE + "#" * 65536)


def test_the_mode_option_replaces_the_tier_and_the_home_files_narrow_it(tmp_path, load):
    assert load(SAMPLE, Tier.WRITE_EXEC).mode is Tier.WRITE_EXEC
    write(tmp_path, {".c2c.json": '{"chatgptMode": "write"}', ".c2cignore": "*.sql\n"})
    assert load(SAMPLE, Tier.WRITE_EXEC).mode is Tier.WRITE
    assert load(SAMPLE, Tier.READONLY).mode is Tier.READONLY
    assert compile_patterns(load(SAMPLE).paths.deny).covers("db/dump.sql")


@pytest.mark.parametrize("name", [".c2c.json", ".c2cignore"])
def test_a_broken_home_file_stops_the_start(tmp_path, load, name):
    write(tmp_path, {name: b"\xff"})
    with pytest.raises(HitchError, match="UTF-8"):
        load(SAMPLE)
    (tmp_path / name).unlink()
    (tmp_path / name).symlink_to("dotfiles/moved")
    with pytest.raises(HitchError, match="cannot be read"):
        load(SAMPLE)


def test_the_example_in_the_docs(load):
    page = (Path(__file__).parents[2] / "docs/policy.md").read_text()
    policy = load(re.findall(r"```yaml\n(.*?)```", page, re.S)[0])
    assert compile_patterns(policy.paths.deny).covers("config/prod.yml")
    assert compile_patterns(policy.paths.allow).covers("tests/certs/server.pem")
    assert policy.sandbox.memory_mb == 8192
