"""Suggests the commands of Cargo, Go, CMake, Meson, Autotools, Make, Maven, Gradle and Swift."""

import re
from collections.abc import Iterator
from itertools import chain, islice

from hitch.reading.commands.suggestion import (
    CommandPurpose,
    SuggestedCommand,
    classify_formatter,
    classify_linter,
    needs_network,
    suggest,
)
from hitch.reading.source_folder import SourceFolder

# Policy lists `.hitch-cache/` as a cache: later commands see it, and the owner's tree does not.
CMAKE_BUILD_FOLDER = ".hitch-cache/cmake"
MESON_BUILD_FOLDER = ".hitch-cache/meson"
MAX_TEST_OPTIONS = 4
MAX_TEST_PROGRAMS = 10
MAX_MESON_FOLDERS = 20
MAX_FOLLOWED_RULES = 12
MAX_RULE_CHARS = 2000

TEST_FOLDERS = ("test", "tests")
# In the order in which Make looks for them.
MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
OTHER_TESTS = {
    "pom.xml": ("mvn", "test"),
    # The wrapper would download Gradle.
    "gradlew": ("gradle", "test"),
    "Package.swift": ("swift", "test"),
}
_CMAKE_OPTION = re.compile(
    r'option\s{0,9}\(\s{0,40}(\w{1,60})\s{1,80}"[^"]{0,300}"\s{0,80}(\w{0,5})', re.I | re.ASCII
)
_CMAKE_CONDITION = re.compile(r"\bif\s{0,9}\(\s{0,9}(\w{1,60})[\s)]", re.I | re.ASCII)
_CMAKE_TEST_TARGET = re.compile(r"\badd_custom_target\s{0,9}\(\s{0,9}((?-i:test|check))[\s)]", re.I)
_CMAKE_PROGRAM = re.compile(r"\badd_executable\s{0,9}\(\s{0,9}(\w[\w-]{0,60})\s", re.I | re.ASCII)
_CMAKE_BUILD = f"cmake --build {CMAKE_BUILD_FOLDER} -j 4"
_CMAKE_TESTS = re.compile(
    r"(?:enable_testing|add_test|discover_tests)\s{0,9}\(|\binclude\s{0,9}\(\s{0,9}CTest\b", re.I
)
_MESON_TESTS = re.compile(r"(?<![\w.])(?:test\s{0,9}\(|subdir\s{0,9}\(\s{0,9}'[\w/]{0,40}tests?')")
# Its name is safe in a shell.
_MESON_TEST_OPTION = re.compile(
    r"\s{0,40}'((?:(?:build|enable|with)[_-])?(?:unit[_-]?)?test(?:s|ing)?)'", re.I | re.ASCII
)
_MAKE_RULE = re.compile(r"^([\w .-]{1,200})::?(?![:=])(.*(?:\n(?:\t.*)?(?=\n|\Z))*)", re.M)
_MAKE_FORMATTERS = ("format-check", "check-format", "fmt-check", "check-fmt", "format", "fmt")


def suggest_cargo(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    if folder.has("Cargo.toml"):
        is_workspace = re.search(r"^[ \t]*\[ *workspace *[\].]", folder.text("Cargo.toml"), re.M)
        members, every = (["--workspace"], ["--all"]) if is_workspace else ([], [])
        yield suggest(folder, CommandPurpose.TEST, "cargo", "test", *members)
        yield suggest(folder, CommandPurpose.LINT, "cargo", "clippy", *members, "--all-targets")
        yield suggest(folder, CommandPurpose.FORMAT_CHECK, "cargo", "fmt", *every, "--check")
        yield suggest(folder, CommandPurpose.FORMAT_WRITE, "cargo", "fmt", *every)


def suggest_go(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    if folder.has("go.mod"):
        yield suggest(folder, CommandPurpose.TEST, "go", "test", "./...")
        yield suggest(folder, CommandPurpose.LINT, "go", "vet", "./...")
        note = "It lists the files to format, and exits with 0."
        yield suggest(folder, CommandPurpose.FORMAT_CHECK, "gofmt", "-l", ".", note=note)
        # Unlike `gofmt -w .`, this leaves vendor/ and testdata/ alone.
        yield suggest(folder, CommandPurpose.FORMAT_WRITE, "go", "fmt", "./...")


def suggest_cmake(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    """Suggests one script that configures, builds and tests, so that no test is out of date."""
    text = re.sub(r"#.*", "", folder.text("CMakeLists.txt"))
    project = re.search(r'\bproject\s{0,9}\(\s{0,40}"?([\w$]{1,60})', text, re.I)
    # CMake accepts a top file that names no project.
    is_top = text and sum(each.has("CMakeLists.txt") for each in folder.upwards()) == 1
    if (project or is_top) and (run := _choose_cmake_run(folder, text)):
        found = _find_cmake_options(text, project[1] if project else "PROJECT")
        options = "".join(islice(found, MAX_TEST_OPTIONS))
        script = f"cmake -S . -B {CMAKE_BUILD_FOLDER}{options} && {_CMAKE_BUILD} && {run}"
        yield suggest(folder, CommandPurpose.TEST, "sh", "-c", script)


def _choose_cmake_run(folder: SourceFolder, own_text: str) -> str | None:
    """Returns what runs the built tests: CTest, a target, or the programs among the tests."""
    inner = {
        f"{each.path.name}/": re.sub(r"#.*", "", each.text("CMakeLists.txt"))
        for each in folder.subfolders(TEST_FOLDERS.__contains__)
    }
    text = "\n".join([own_text, *inner.values()])
    has_ctest, target = _CMAKE_TESTS.search(text), _CMAKE_TEST_TARGET.search(text)
    # A target that starts CTest usually builds tests which are not built otherwise.
    if target and (not has_ctest or "CTEST" in text[target.end() :][:99].upper()):
        return f"{_CMAKE_BUILD} --target {target[1]}"
    if has_ctest:
        return f"ctest --test-dir {CMAKE_BUILD_FOLDER} --output-on-failure --no-tests=error"
    if folder.path.name in TEST_FOLDERS:
        inner = {"": own_text}
    for place, listed in inner.items():
        programs = _CMAKE_PROGRAM.findall(listed)
        if len(programs) > 1:
            programs = [name for name in programs if "test" in name.lower()]
        if renamed := re.findall(r"\bOUTPUT_NAME\s{1,9}(\w[\w-]{0,60})[\s)]", listed, re.ASCII):
            programs = renamed if len(renamed) == len(programs) else []
        if 0 < len(programs) <= MAX_TEST_PROGRAMS and "OUTPUT_DIRECTORY" not in text:
            return " && ".join(f"{CMAKE_BUILD_FOLDER}/{place}{name}" for name in programs)
    return None


def suggest_meson(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    """Suggests one script that configures, builds and tests, as for CMake."""
    if not re.search(r"^[ \t]*project\s{0,9}\(", folder.text("meson.build"), re.M):
        return
    inner = islice(folder.subfolders(lambda name: not name.startswith(".")), MAX_MESON_FOLDERS)
    texts = (re.sub(r"#.*", "", each.text("meson.build")) for each in chain([folder], inner))
    if any(map(_MESON_TESTS.search, texts)):
        options = "".join(islice(_find_meson_options(folder), MAX_TEST_OPTIONS))
        script = (
            f"meson setup {MESON_BUILD_FOLDER}{options}"
            f" && meson compile -C {MESON_BUILD_FOLDER} -j 4"
            f" && meson test -C {MESON_BUILD_FOLDER} --print-errorlogs"
        )
        yield suggest(folder, CommandPurpose.TEST, "sh", "-c", script)


def suggest_autotools(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    if folder.has("configure.ac") and folder.has("Makefile.am"):
        script = "autoreconf -i && ./configure && make -j 4 check"
        yield suggest(folder, CommandPurpose.TEST, "sh", "-c", script)


def suggest_other_tests(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    for name, words in OTHER_TESTS.items():
        if folder.has(name):
            yield suggest(folder, CommandPurpose.TEST, *words)


def suggest_make(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    """Suggests the usual targets, the preferred ones first."""
    rules: dict[str, str] = {}
    text = folder.text(next(filter(folder.has, MAKEFILES), "Makefile"))
    for names, body in _MAKE_RULE.findall(re.sub(r"#.*", "", text)):
        for name in names.split():
            rules[name] = (rules.get(name, "") + body[:MAX_RULE_CHARS] + "\n")[:MAX_RULE_CHARS]
    for target in ("test", "tests", "check", "run_tests", "run-tests", "lint", *_MAKE_FORMATTERS):
        if target not in rules or needs_network(script := _follow_rule(rules, target)):
            continue
        if target in _MAKE_FORMATTERS:
            purpose = classify_formatter(f"{script} --check" if "check" in target else script)
        else:
            purpose = classify_linter(script) if target == "lint" else CommandPurpose.TEST
        yield suggest(folder, purpose, "make", target)


def _find_cmake_options(text: str, project: str) -> Iterator[str]:
    """Yields arguments that turn the tests on, and then off what would need further tools.

    Their names are safe in a shell.
    """
    defaults = dict.fromkeys(_CMAKE_CONDITION.findall(text), "") | dict(_CMAKE_OPTION.findall(text))
    for subject, value in (
        (r"(?:UNIT_?)?TEST(?:S|ING)?", "ON"),
        (r"DOC(?:S|UMENTATION)?|BENCHMARKS?", "OFF"),
    ):
        pattern = rf"(?:(?:[A-Z0-9]+_)?(?:BUILD|ENABLE|WITH)_?)?(?:{subject})"
        for name, default in defaults.items():
            rest = name.upper().replace(f"{project.upper()}_", "", 1)
            if (default.upper() == "ON") != (value == "ON") and re.fullmatch(pattern, rest):
                yield f" -D{name}={value}"


def _find_meson_options(folder: SourceFolder) -> Iterator[str]:
    """Yields the arguments that turn the ordinary tests on, where they are off by default."""
    text = re.sub(r"#.*", "", folder.text("meson.options") or folder.text("meson_options.txt"))
    for option in re.split(r"\boption\s{0,9}\(", text):
        name = _MESON_TEST_OPTION.match(option)
        off = re.search(r"\bvalue\s{0,9}:\s{0,9}(false|'disabled')", option)
        if name and off:
            yield f" -D{name[1]}={'true' if off[1] == 'false' else 'enabled'}"


def _follow_rule(rules: dict[str, str], target: str) -> str:
    """Returns the text of a rule, and of the rules for its prerequisites."""
    names = [target]
    for each in names:
        for other in rules[each].partition("\n")[0].split():
            if other in rules and other not in names and len(names) < MAX_FOLLOWED_RULES:
                names.append(other)
    # A recipe's line may start with `@` or `-`.
    return re.sub(r"\n\t[@+-]+", "\n", "".join(rules[name] for name in names))
