"""The matcher's shortcut changes how long a pattern takes, and never what it matches."""

import re

from hypothesis import given
from hypothesis import strategies as st
from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from hitch.policy.patterns import _without_retries
from support.examples import examples

NAME = st.lists(st.sampled_from(["a", "b", "*", "*", "?", "[ab]", "\\*"]), min_size=1, max_size=5)
PATTERN = st.lists(NAME.map("".join) | st.sampled_from(["**", "**", "a"]), min_size=1, max_size=7)


@examples(150)
@given(PATTERN, st.sampled_from(["", "/"]), st.randoms(use_true_random=True))
def test_the_same_paths_match_as_with_the_librarys_own_regex(names, end, random):
    pattern = "/".join(names) + end
    plain, _ = GitIgnoreSpecPattern.pattern_to_regex(pattern)
    quick = _without_retries(plain)

    def filled(wildcard):
        """Mostly with what fits it, or hardly any path would match."""
        if wildcard[0] == "\\*":
            return "*"
        fitting = {"**": ["a", "ab/a", "a/a/b", "b/ba"], "*": ["", "a", "ab", "bba"]}
        return random.choice([*fitting.get(wildcard[0], ["a", "b"]), "", "b/a"])

    for _ in range(20):
        path = re.sub("/+", "/", re.sub(r"\\\*|\*\*|\*|\?|\[ab]", filled, pattern)).lstrip("/")
        assert bool(re.fullmatch(quick, path)) == bool(re.fullmatch(plain, path)), path
