"""Reads what tox, Hatch, PDM, Make, just or CI would install for a Python project's tests.

These runners need a network, so the build installs that in their place. Only plain requirements
are taken: no address, path or command.
"""

import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import chain, filterfalse, islice
from typing import Any

from hitch.environments.manifests import ManifestFolder, read_without_watching, read_workflows
from hitch.environments.parts import REQUIREMENT
from hitch.reading.source_folder import table
from hitch.reading.workflows import list_test_jobs

MAX_ASKED = 50
MAX_REQUIREMENTS = 200
MAX_INCLUDED = 5

# The extras, groups and requirements files that tests and linters need, by their usual names.
FOR_TESTS = r"(unit[-_]?)?test(s|ing)?|dev(el|elop|elopment)?|lint(ers?|ing)?|typ(es|ing|echeck)"

_INSTALL_LINE = re.compile(r"\b(?:pip3? install|uv (?:sync|run)|poetry install) [^\n;&|]{1,500}")
# These serve the runner itself, or are files.
_RUNNER_TOOL = re.compile(
    r"(pip|uv|tox|nox|poetry|hatch|pdm|twine|codecov|coveralls)\b|.*\.(whl|gz|txt)"
)
_INCLUDE = re.compile(r"(?:^| )(?:-r|--requirement)[ =]?(?:\{toxinidir\}/)?([\w./-]{1,200})")
_FROM_MATRIX = re.compile(r"""[ "']([A-Za-z][\w.-]{0,60}) ?[=~]= ?\$\{\{""", re.ASCII)
_CONDITION = re.compile(r"([\w!{},.-][\w!{},. -]{0,99}): +(.*)")
# Every run of the tests meets one of these conditions.
_USUAL_CONDITION = re.compile(r"(?:^|, ?)(?:![\w.]+|py3?|(?:py)?tests?|unit)(?:,|$)")


class RunnerSettings:
    def __init__(self, folder: ManifestFolder, pyproject: dict[str, Any]) -> None:
        self._folder, self._tool = folder, table(pyproject, "tool")
        texts = [folder.text(name) for name in ("tox.ini", "setup.cfg") if folder.has(name)]
        texts.append(str(table(self._tool, "tox").get("legacy_tox_ini", "")))
        self._tox = "\n".join(section for text in texts for section in _read_tox_sections(text))
        hatch = (table(self._tool, "hatch", "envs", n) for n in ("default", "test", "hatch-test"))
        tox = (table(self._tool, "tox"), folder.toml("tox.toml"))
        self._tables = [*hatch, *(table(each, "env_run_base") for each in tox)]
        jobs = [] if folder.path else list_test_jobs(read_workflows(folder.reader))
        tasks = "\n".join(read_without_watching(folder, ("Makefile", "justfile", "Justfile")))
        jobs += (line for line in tasks.split("\n") if "uv run " in line and "pytest" in line)
        self._ci_lines: list[str] = _INSTALL_LINE.findall("\n".join(jobs))[:MAX_ASKED]

    @property
    def wants_all_extras(self) -> bool:
        return any("--all-extras" in text for text in (self._tox, *self._ci_lines))

    def list_extras(self) -> Iterator[str]:
        """Yields the extras and groups that are installed for the tests."""
        text = "\n".join([self._tox, *self._ci_lines])
        lists = [*self._list_tox_lines("extras|dependency_groups")]
        lists += self._list_table_lines("extras", "dependency_groups", "features")
        lists += re.findall(r"\.\[([\w, .-]{1,200})\]", text)
        lists += re.findall(r" (?:--extras?|--group|--with|-E)[ =][\"']?([\w,.-]{1,200})", text)
        return islice(re.findall(r"[\w.-]+", " ".join(lists)), MAX_ASKED)

    def list_requirements(self, installed: Collection[str], with_ci: bool) -> tuple[str, ...]:
        """Returns the packages for the tests. The files in `installed` are not read again."""
        lines = [*self._list_tox_lines("deps")]
        lines += self._list_table_lines("deps", "dependencies", "extra-dependencies")
        for name, group in table(self._tool, "pdm", "dev-dependencies").items():
            lines += (
                map(str, group) if re.fullmatch(FOR_TESTS, name) and type(group) is list else ()
            )
        files = _INCLUDE.findall(" ".join(chain(lines, self._ci_lines if with_ci else ())))
        for name in [*dict.fromkeys(map(posixpath.normpath, files))][:MAX_INCLUDED]:
            if name.endswith((".txt", ".in")) and name not in installed and "doc" not in name:
                lines += self._folder.text(name).splitlines()
        if with_ci:
            lines += (word for line in self._ci_lines for word in _list_pip_arguments(line))
            lines += self._list_tests_require()
        plain = (re.split(r"#|\\| --hash", line)[0].strip() for line in lines)
        found = dict.fromkeys(line for line in plain if re.fullmatch(REQUIREMENT, line))
        return tuple(islice(filterfalse(_RUNNER_TOOL.match, found), MAX_REQUIREMENTS))

    def list_matrix_packages(self) -> tuple[str, ...]:
        """Returns the packages of which CI installs one version after another."""
        found = _FROM_MATRIX.findall(" ".join(self._ci_lines))
        return tuple(filterfalse(_RUNNER_TOOL.match, dict.fromkeys(found[:MAX_ASKED])))

    def _list_tox_lines(self, key: str) -> Iterator[str]:
        """Yields a setting's lines. Most conditions choose one version of a package in a matrix."""
        in_matrix = Counter[str]()
        for value in re.findall(rf"^(?:{key}) *=(.*(?:\n(?:[ \t].*)?)*)", self._tox, re.M):
            for line in (line.partition("#")[0].strip() for line in value.splitlines()):
                if not (found := _CONDITION.fullmatch(line)):
                    yield line
                elif _USUAL_CONDITION.search(found[1]):
                    yield found[2]
                elif name := re.match(r"([\w.-]+) ?[<>=~]", found[2]):
                    in_matrix[name[1].lower()] += 1
        yield from (name for name, count in in_matrix.items() if count > 1)

    def _list_table_lines(self, *keys: str) -> Iterator[str]:
        """Yields the items of these lists in the TOML settings of Hatch and tox."""
        for items in (each.get(key) for each in self._tables for key in keys):
            yield from (each for each in items if type(each) is str) if type(items) is list else ()

    def _list_tests_require(self) -> list[str]:
        """Returns the list that an older setup.py has for `setup.py test`."""
        text = self._folder.text("setup.py") if self._folder.has("setup.py") else ""
        found = re.search(r"\btests_require ?= ?\[([^\]]{0,2000})\]", text)
        return [text for _, text in re.findall(r"""(["'])(.+?)\1""", found[1])] if found else []


def _read_tox_sections(text: str) -> list[str]:
    """Returns the sections for tests, and those whose lists they take in with `{[base]deps}`."""
    sections = dict(re.findall(r"^\[([^\n\]]{1,200})\](.*?)(?=^\[|\Z)", text, re.M | re.S))
    own = [sections[n] for n in sections if re.fullmatch(r"testenv(:(tests?|unit)(-py.*)?)?", n)]
    included = re.findall(r"^[\w= \t]*\{\[([\w:-]{1,40})\]deps\}", "\n".join(own), re.M)
    return own + [sections.get(name, "") for name in included[:MAX_INCLUDED]]


def _list_pip_arguments(line: str) -> Iterator[str]:
    """Yields the packages of a `pip install`, up to an option that may take a value."""
    with suppress(ValueError):  # A quote is left open.
        words = shlex.split(line)[2:MAX_ASKED] if line.startswith("pip") else []
        for word in words:
            if re.fullmatch(r"-[Uq]|--(?:upgrade|quiet|user|system)", word):
                continue
            if word.startswith("-") or "$" in word:
                return
            yield word
