"""Chooses the version of each toolchain that a project gets: the image's, or conda-forge's."""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date

from hitch.common.errors import Code, HitchError
from hitch.environments.builds import KEPT
from hitch.environments.choices import BuildChoices, by_name
from hitch.environments.parts import Language, PackageManager, ProjectPart, Toolchain

# The last day of each of Node's long-term releases.
_NODE_LTS_ENDS = {22: date(2027, 4, 30), 24: date(2028, 4, 30), 26: date(2029, 4, 30)}
# The minor version of the default image's Python, and the oldest releases that a date selects.
_USUAL_PYTHON, _OLDEST_PYTHON, _OLDEST_NODE = 13, 9, 16
_JAVA_LTS = (21, 25, 17)
# From this release on, a go.mod names a version that is enough for all its dependencies.
_STRICT_GO = (1, 21)

_RELEASE = re.compile(r"\d+(\.\d+)*")
_CLAUSE = re.compile(r"(\^|~=|~|[<>=!]=?=?)? *v?(\d+(?:\.\d+)*|[x*])[\w.*+-]*")
_ORDERS = {">=": operator.ge, ">": operator.gt, "<=": operator.le, "<": operator.lt}

_Number = tuple[int, ...]


@dataclass(frozen=True)
class ToolchainNeed:
    name: Toolchain
    folder: str = ""
    preferred: str = ""
    # A version has to be in each of these ranges.
    required: tuple[str, ...] = ()
    # The owner named the version, so no other will do.
    is_exact: bool = False
    # The series that was usual at the project's last commit, if that is older than today's.
    dated: str = ""

    def fits(self, version: str) -> bool:
        return all(is_in_range(version, each, self.name) for each in self.required)


def list_needs(
    parts: Sequence[ProjectPart], choices: BuildChoices, as_of: date | None = None
) -> Iterator[ToolchainNeed]:
    """Yields what the parts need, then the owner's other toolchains."""
    needs = []
    for part in parts:
        is_oldest = part.manager.language is Language.RUST and part.required
        required = (f">={part.required}" if is_oldest else part.required,) if part.required else ()
        preferred = "" if part.preferred == "stable" else part.preferred
        name = Toolchain(part.manager.language)
        dated = _find_dated_series(name, as_of) if as_of and not preferred else ""
        needs.append(ToolchainNeed(name, part.folder, preferred, required, dated=dated))
        if part.manager in (PackageManager.MAVEN, PackageManager.GRADLE):
            needs.append(ToolchainNeed(Toolchain(part.manager), part.folder, part.release))
    named = by_name(choices.toolchains)
    if named.keys() & {Toolchain.MAVEN, Toolchain.GRADLE}:
        named.setdefault(Toolchain.JAVA, "")
    needs += (ToolchainNeed(Toolchain(n)) for n in sorted(named.keys() - {e.name for e in needs}))
    for need in needs:
        version = named.get(need.name)
        yield replace(need, preferred=version, required=(), is_exact=True) if version else need


def _find_dated_series(name: Toolchain, day: date) -> str:
    """Each October brings a Python and a long-term Node. Projects take some months to follow."""
    year = day.year - (1 if day.month > 3 else 2)
    if name is Toolchain.PYTHON and (minor := max(year - 2011, _OLDEST_PYTHON)) < _USUAL_PYTHON:
        return f"3.{minor}"
    major = max(2 * (year - 2013), _OLDEST_NODE)
    return str(major) if name is Toolchain.NODE and major < min(_NODE_LTS_ENDS) else ""


def choose_version(
    need: ToolchainNeed, in_image: str, list_versions: Callable[[], list[str]], is_own_image: bool
) -> tuple[str, str | None]:
    """Returns conda-forge's version, or "" for the image's, and a note if it is not as preferred.

    `in_image` is empty if the image has none. `list_versions` is called only if need be.
    """
    image_fits = bool(in_image) and need.fits(in_image)
    if need.dated and not (is_own_image or need.is_exact):
        of_its_day = [v for v in _sort(list_versions()) if _starts_with(v, need.dated)]
        if found := list(filter(need.fits, of_its_day)):
            return found[0], None
    # Debian's Node is past its end of life, and many a project's tools no longer run on it.
    shuns_image = need.name is Toolchain.NODE and not is_own_image
    if image_fits and (
        _starts_with(in_image, need.preferred) if need.preferred else not shuns_image
    ):
        return "", None
    versions = _sort(list_versions())
    fitting = [each for each in versions if need.fits(each)]
    if need.preferred and (found := [v for v in fitting if _starts_with(v, need.preferred)]):
        return found[0], None
    series = _list_nearest(need, fitting) or ([] if image_fits and not shuns_image else None)
    chosen = next(iter(series if series is not None else _list_usual(need, fitting, in_image)), "")
    if need.name is Toolchain.GO and not (chosen or image_fits):
        chosen = next(iter(versions), "")  # Go fetches a newer release itself, from its makers.
    if need.is_exact or not (chosen or image_fits):
        wanted = need.preferred if need.is_exact else " and ".join(need.required) or need.preferred
        has = f"The image has {in_image or 'none'}, and conda-forge"
        has += " has no such release." if versions else " could not be used."
        message = f"It needs {need.name.title()} {wanted}".rstrip() + f". {has}"
        raise HitchError(Code.BUILD_FAILED, message, f"{KEPT} `--image` names another image.")
    instead = (
        f"It prefers {need.name.title()} {need.preferred}. {chosen or in_image} is used instead."
    )
    return chosen, instead if need.preferred else None


def _list_nearest(need: ToolchainNeed, fitting: list[str]) -> list[str]:
    """Returns the other releases of the preferred version's series."""
    length = 1 if need.name in (Toolchain.NODE, Toolchain.JAVA, Toolchain.GRADLE) else 2
    series = ".".join(re.findall(r"\d+", need.preferred)[:length])
    return [each for each in fitting if series and _starts_with(each, series)]


def _list_usual(need: ToolchainNeed, fitting: list[str], in_image: str) -> list[str]:
    """Returns the versions in the order in which a project that prefers none would want them."""
    series: Sequence[object] = ()
    if need.name is Toolchain.NODE:
        series = [major for major, end in _NODE_LTS_ENDS.items() if end >= date.today()]
    elif need.name is Toolchain.JAVA:
        series = _JAVA_LTS
    elif need.name is Toolchain.PYTHON:
        # The newest Python often has no wheels yet.
        series = [f"3.{n}" for n in range((_parse(in_image) or (3, _USUAL_PYTHON))[1], 40)]
    elif need.name is Toolchain.GO:
        stated = [_parse(each)[:2] for each in need.required]
        series = [".".join(map(str, each)) for each in stated if each >= _STRICT_GO]
    return [v for start in series for v in fitting if _starts_with(v, str(start))] + fitting


def is_in_range(version: str, allowed: str, toolchain: Toolchain) -> bool:
    """Judges a version by a range, as npm or as Python's packaging writes one."""
    number = (*_parse(version), 0, 0)[:3]
    options = re.sub(r"(\S+) +- +(\S+)", r">=\1 <=\2", allowed).split("||")
    return any(
        all(
            _satisfies(number, sign, _parse(bound), toolchain)
            for sign, bound in _CLAUSE.findall(each)
        )
        for each in options
    )


def _satisfies(number: _Number, sign: str, bound: _Number, toolchain: Toolchain) -> bool:
    if sign in _ORDERS:
        # To Python, `>3.8` lets 3.8.1 in. To npm, `>20` starts at 21.
        if toolchain is Toolchain.PYTHON:
            bound = (*bound, 0, 0)[:3]
        return bool(_ORDERS[sign](number[: len(bound)], bound))
    fixed = {"^": 1, "~": 2, "~=": len(bound) - 1}.get(sign, len(bound))
    is_alike = number[: len(bound[:fixed])] == bound[:fixed] and number >= bound
    return is_alike != (sign == "!=")


def _sort(versions: list[str]) -> list[str]:
    """Returns the final releases, the newest first."""
    return sorted(filter(_RELEASE.fullmatch, versions), key=_parse, reverse=True)


def _starts_with(version: str, start: str) -> bool:
    return f"{version}.".startswith(f"{start}.")


def _parse(text: str) -> _Number:
    found = _RELEASE.search(text)
    return tuple(map(int, found[0].split("."))) if found else ()
