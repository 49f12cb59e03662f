"""Patterns match what git's do, take no more than a moment, and keep their stored digests."""

import os
import random
import re
import subprocess
import time

import pytest

from hitch.policy.patterns import Patterns
from hitch.snapshots.rule_changes import _FIRST_DENY_LIST

PIECES = ["a", "b", ".", "*", "*", "?", "[ab]", "[a-b]", "\\*"]
FILLERS = {"**": ["a", "ab/a", "a/a/b", "b/ba"], "*": ["", "a", "ab", "bba"], "\\*": ["*"]}


def make_pattern(rng):
    def make_name():
        # Git reads `a**` as a `**` when nothing but plain text comes before it.
        name = re.sub(r"(?<!\\)\*+", "*", "".join(rng.choices(PIECES, k=rng.randint(1, 4))))
        return rng.choice(["**", "a", name, name])

    while True:
        names = "/".join(make_name() for _ in range(rng.randint(1, 5)))
        if len(re.findall(r"(?<!\\)\*+", names)) <= 4:
            return rng.choice(["", "", "/"]) + names + rng.choice(["", "/"])


def make_path(rng, pattern):
    """Fills most wildcards with what fits them, or hardly any path would match."""

    def fill(wildcard):
        return rng.choice([*FILLERS.get(wildcard[0], ["a", "b"]) * 3, "", "b/a"])

    filled = re.sub(r"\\\*|\*\*|\*|\?|\[.*?]", fill, pattern)
    names = f"{rng.choice(['', '', 'b'])}/{filled}/{rng.choice(['', 'a'])}".split("/")
    return "/".join(name for name in names if name.strip(".")) or "a"


@pytest.mark.parametrize("is_dir", [False, True])
def test_the_same_paths_match_as_in_git(tmp_path, is_dir):
    rng, ours = random.Random(int(is_dir)), {}
    for number in range(300):
        pattern = make_pattern(rng)
        lines = [pattern, f"!{make_pattern(rng)}"] if number % 3 == 0 else [pattern]
        (folder := tmp_path / str(number)).mkdir()
        (folder / ".gitignore").write_text("\n".join(lines))
        patterns = Patterns(lines)
        for path in {make_path(rng, pattern) for _ in range(10)}:
            if is_dir:
                (folder / path).mkdir(parents=True, exist_ok=True)
            ours[f"{number}/{path}"] = (patterns.covers(path, is_dir), lines)

    def git(*arguments, text=""):
        environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        options = {"cwd": tmp_path, "env": environment, "text": True, "input": text}
        return subprocess.check_output(["git", *arguments], **options)

    git("init", "--quiet")
    ignored = set(git("check-ignore", "--no-index", "--stdin", text="\n".join(ours)).split())
    assert {path: found for path, found in ours.items() if found[0] != (path in ignored)} == {}
    assert len(ours) / 5 < len(ignored) < len(ours) * 4 / 5


@pytest.mark.parametrize(
    ("pattern", "path"),
    [("*a*a*a*[b]a", "a" * 4000), ("**/a/**/a/**/a/**/[b]a", "a/" * 2000 + "a")],
    ids=["stars", "double stars"],
)
def test_a_near_miss_does_not_backtrack(pattern, path):
    patterns, start = Patterns([pattern]), time.process_time()
    assert patterns.decides(path, False) is None
    assert time.process_time() - start < 5


@pytest.mark.parametrize(
    ("patterns", "digest"),
    [
        (_FIRST_DENY_LIST, "42379f6ec914c465cf849a6012703c35580167cdb039131e5b2d0c1c9c6725b9"),
        (".git", "5f680cdc04253616f68c47731edfc45bdb483197e7d118e2198b064c56ae0075"),
        (
            "a/**/b*c*d/**/e?.txt !/x/*/y/ logs/** \\#n\\_ *",
            "742fa4d7d9a4379579d3e0b0c4dac467761409cd4beb665662b8b5d34b0ae7b7",
        ),
    ],
    ids=["built-in", "git", "wildcards"],
)
def test_digests_are_those_that_version_0_1_0_stored(patterns, digest):
    assert Patterns(each.replace("\\_", "\\ ") for each in patterns.split()).digest == digest
