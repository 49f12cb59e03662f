"""Suggests Node's commands: a package's scripts, run by the manager that installs it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from hitch.reading.commands.node_scripts import (
    NEEDS_BROWSER,
    ScriptPlanner,
    can_run,
    find_manager_in_scripts,
    follow_script,
    spell_call,
)
from hitch.reading.commands.suggestion import (
    CommandPurpose,
    SuggestedCommand,
    classify_formatter,
    classify_linter,
    suggest,
)
from hitch.reading.source_folder import SourceFolder, table
from hitch.reading.workflows import MAX_WORKFLOWS, list_test_jobs

MAX_COMMAND_CHARS = 500

# Only these names get into a command. Earlier ones are preferred.
_WHOLE_TESTS = ("test", "test:ci", "test-ci", "test:run", "tests-only", "test-only", "tests")
_UNIT_TESTS = ("test:unit", "test-unit", "unit", "test:node", "test-node")
_LINTERS = ("lint:check", "lint", "eslint", "test:lint", "lint:fix")
_TYPE_CHECKS = ("typecheck", "type-check", "check-types", "check:types", "test:types", "type-tests")
_FORMATTERS = (
    *("format:check", "format-check", "check:format", "check-format", "fmt:check", "fmt-check"),
    *("prettier:check", "prettier-check", "format", "fmt", "format:write", "format:fix"),
    *("prettier", "prettier:write", "prettier:fix", "test:format"),
)
_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
_RUNS_MEMBERS = re.compile(r"(?<!\S)(?:turbo|lerna|nx|-r|--recursive|--filter|-{0,2}workspaces?)\b")
_WATCHES = re.compile(
    r"--watch(?:All)?(?![\w-]|[= ]false)|\b(?:nodemon|vitest (?:watch|dev)|cypress open)\b"
    r"|\b(?:mocha|ava|tsc) [^\n;&|]{0,200}?(?<!\S)-w\b"
)
# A runner that would wait for changes, and the option that makes it run once.
_RUN_ONCE = (
    (r"\bvitest(?!\S)(?!.*(?: run\b|--run\b|--no-watch|--watch[= ]false))", "--run"),
    (r"\b(?:react-scripts|craco|react-app-rewired) test\b(?!.*=false)", "--watchAll=false"),
    (r"\bjest .*--watchAll(?![= ]false)", "--watchAll=false"),
    (r"\bjest .*--watch(?![\w-]|[= ]false)", "--watch=false"),
    (r"\bng test\b(?!.*(?:--no-watch|--watch[= ]false))", "--watch=false"),
    (r"\bkarma start\b(?!.*--single-run)", "--single-run"),
)
_RUNS_TESTS = re.compile(r"test|spec|unit|mocha|\b(?:jest|ava|tape?|jasmine|uvu|lab|borp)\b")
_OUTPUT_FOLDER = re.compile(r"""[ "'](?:\./)?(build|dist|out)/""")
_RUN_FILE = re.compile(r"\bnode (?:--[\w=-]{1,60} ){0,5}([\w./-]{1,200}\.[cm]?js)(?!\S)")
_ENTRIES = ("main", "exports", "bin")
_BROWSER_NOTE = "It needs a browser in the image."
_PARTIAL_NOTE = "It leaves out steps that only lint, or that need a network or a browser."


def suggest_node(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    if not folder.has("package.json"):
        return
    manager = _find_manager(folder)
    # Testcontainers needs an engine, and is for the tests that are not unit tests.
    needs_engine = any("testcontainers" in name for name in folder.node_dependencies)
    tests = [
        (each.note == _BROWSER_NOTE, (name in _UNIT_TESTS) != needs_engine, bool(each.note), each)
        for name in (*_WHOLE_TESTS, *_UNIT_TESTS)
        if (each := _suggest_test(folder, manager, name))
    ]
    if tests:
        yield min(tests, key=lambda ranked: ranked[:-1])[-1]
    checks = _suggest_scripts(folder, manager, _LINTERS) | _suggest_scripts(
        folder, manager, _FORMATTERS
    )
    for each in _suggest_installed_tools(folder):
        checks.setdefault(each.purpose, each)
    yield from checks.values()
    yield from _suggest_scripts(folder, manager, _TYPE_CHECKS).values()


def suggest_workspace_test(
    folder: SourceFolder, tests_below: Sequence[SuggestedCommand]
) -> Iterator[SuggestedCommand]:
    """Suggests one command for all members' tests, if each runs as it is."""
    manager = _find_manager(folder)
    members = [each for each in tests_below if each.command[0] == manager]
    if not members or any(each.command != [manager, "test"] or each.note for each in members):
        return
    test, package = CommandPurpose.TEST, table(folder.package)
    if manager == "pnpm" and folder.has("pnpm-workspace.yaml"):
        yield suggest(folder, test, "pnpm", "--recursive", "test")
    elif manager == "npm" and "workspaces" in package:
        yield suggest(folder, test, "npm", "test", "--workspaces", "--if-present")
    # Before version 4, Yarn needs a plugin to skip the members that have no tests.
    elif "workspaces" in package and re.match(r"yarn@[4-9]", _named_manager(folder)):
        yield suggest(folder, test, "yarn", "workspaces", "foreach", "--all", "run", "test")


def mark_delegated_fixes(
    folder: SourceFolder, own: Sequence[SuggestedCommand], below: Sequence[SuggestedCommand]
) -> Iterator[SuggestedCommand]:
    """Yields `own`, with a lint script as a `lint_fix` if it runs a member's that is one."""
    fixing = {each.command[-1] for each in below if each.purpose is CommandPurpose.LINT_FIX}
    for each in own:
        if each.purpose is CommandPurpose.LINT and each.command[1:2] == ["run"]:
            script = "\n".join(follow_script(folder, each.command[-1]))
            if _RUNS_MEMBERS.search(script) and not fixing.isdisjoint(script.split()):
                each = each.model_copy(update={"purpose": CommandPurpose.LINT_FIX})
        yield each


def _named_manager(folder: SourceFolder) -> str:
    named = table(folder.package).get("packageManager")
    return named if isinstance(named, str) else ""


def _find_manager(folder: SourceFolder) -> str:
    """Returns the manager that `hitch env build` uses. A member has that of its workspace."""
    places = [each for each in folder.upwards() if each is folder or _is_workspace(each)]
    for each in places:
        if named := re.match(r"(npm|pnpm|yarn)@", _named_manager(each)):
            return named[1]
        if locked := next((name for lock, name in _LOCKS.items() if each.has(lock)), None):
            return locked
        if each.has("pnpm-workspace.yaml"):
            return "pnpm"
    return find_manager_in_scripts(table(places[-1].package))


def _suggest_test(folder: SourceFolder, manager: str, name: str) -> SuggestedCommand | None:
    own, *others = follow_script(folder, name, with_hooks=False)
    whole = "\n".join([own, *others])
    # `npm init` writes a script that only fails.
    if re.fullmatch(r"(?:echo [^;&|]*(?:&&|;)? *)?(?:exit \d|true)?", own):
        return None
    # Options that follow a script's name go to its last command.
    *first, last = re.split(r"[;&|]", own)
    options = next(([option] for runner, option in _RUN_ONCE if re.search(runner, last)), [])
    if _WATCHES.search("\n".join([*first, *others]) if options else whole):
        return None
    build = [spell_call(manager, each) for each in _find_needed_build(folder, name)]
    plan = ScriptPlanner(folder, manager, _runs_hooks(folder, manager)).plan(name, options)
    steps, note = plan.steps, None if plan.is_whole else _PARTIAL_NOTE
    if not plan.is_whole and not _is_test_run(folder, steps):
        if not can_run(folder, whole):
            return None
        steps = [spell_call(manager, name, options)]
        note = _BROWSER_NOTE if NEEDS_BROWSER.search(whole) else None
    words = _spell_steps(folder, manager, [*build, *steps])
    return suggest(folder, CommandPurpose.TEST, *words, note=note)


def _is_test_run(folder: SourceFolder, steps: Sequence[str]) -> bool:
    """Returns whether what is left of a script still runs tests, and is short enough to show."""
    own = (step for step in steps if not re.search(r" run (?:pre|post)", step))
    texts = ("\n".join([step, *follow_script(folder, step.split()[-1])]) for step in own)
    return len("".join(steps)) <= MAX_COMMAND_CHARS and any(map(_RUNS_TESTS.search, texts))


def _spell_steps(folder: SourceFolder, manager: str, steps: Sequence[str]) -> list[str]:
    words = steps[0].split()
    if len(steps) == 1 and re.fullmatch(r"[\w :./=-]+", steps[0]):
        if words[0] in (manager, "npm", "node"):
            return words
        if words[0] in folder.node_dependencies:
            return ["npx", *words]
    is_member = any(_is_workspace(each) for each in folder.upwards() if each is not folder)
    if is_member and not all(step.startswith((f"{manager} ", "npm ")) for step in steps):
        # A command's PATH has only the programs of the workspace's root.
        steps = ['export PATH="$PWD/node_modules/.bin:$PATH"', *steps]
    return ["sh", "-c", " && ".join(steps)]


def _is_workspace(folder: SourceFolder) -> bool:
    return folder.has("pnpm-workspace.yaml") or "workspaces" in table(folder.package)


def _find_needed_build(folder: SourceFolder, test: str) -> list[str]:
    """Returns the one script that builds what the tests read, if they do not run it themselves."""
    own = "\n".join(follow_script(folder, test))
    if re.search(r"build(?!/)|\b(?:compile|tsc)\b", own):
        return []
    ignored = {line.strip("/* ") for line in folder.text(".gitignore").split("\n")}
    reads_output = any(not folder.has(n) or n in ignored for n in _OUTPUT_FOLDER.findall(own))
    reads_output |= not all(map(folder.has_path, _RUN_FILE.findall(own)[:1]))
    for name in ("build", "compile"):
        script = "\n".join(follow_script(folder, name))
        is_usable = script and can_run(folder, script) and not _WATCHES.search(script)
        # A build that goes on to the tests would run them twice.
        if is_usable and own not in script and (reads_output or _builds_in_ci(folder, name)):
            return [name]
    return []


def _builds_in_ci(folder: SourceFolder, name: str) -> bool:
    """Returns whether the project's CI builds before it tests, and the output is not in git."""
    package = table(folder.package)
    entry = re.search(r"[\w./-]{1,200}\.[cm]?js\b", str([package.get(k) for k in _ENTRIES])[:2000])
    if not (_is_workspace(folder) or (entry and not folder.has_path(entry[0]))):
        return False
    github = folder.subfolder(".github")
    workflows = github and github.subfolder("workflows")
    if not workflows:
        return False
    jobs = list_test_jobs(map(workflows.text, islice(workflows.files(bool), MAX_WORKFLOWS)))
    run = r"\b(?:npm|pnpm|yarn)(?: run)? "
    after_build = (re.split(rf"{run}{name}(?!\S)", job, maxsplit=1)[1:] for job in jobs)
    return any(re.search(f"{run}test", rest[0]) for rest in after_build if rest)


def _runs_hooks(folder: SourceFolder, manager: str) -> bool:
    """Returns whether the manager runs `pre` and `post` scripts. Since version 2, Yarn does not."""
    return manager != "yarn" or not any(
        re.match(r"yarn@[2-9]", _named_manager(each)) for each in folder.upwards()
    )


def _suggest_scripts(
    folder: SourceFolder, manager: str, names: Sequence[str]
) -> dict[CommandPurpose, SuggestedCommand]:
    """Returns the first of these scripts for each purpose, which its text decides."""
    found: dict[CommandPurpose, SuggestedCommand] = {}
    for name in names:
        script = "\n".join(follow_script(folder, name))
        if script and can_run(folder, script) and not _WATCHES.search(script):
            if names is _FORMATTERS:
                purpose = classify_formatter(f"{script} --check" if "check" in name else script)
            else:
                purpose = classify_linter(f"{script} --fix" if "fix" in name else script)
            found.setdefault(purpose, suggest(folder, purpose, manager, "run", name))
    return found


def _suggest_installed_tools(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    """Suggests the tools that a package installs and configures, for want of a script."""
    installed, lint = folder.node_dependencies, CommandPurpose.LINT

    def is_configured(tool: str) -> bool:
        files = folder.files(lambda name: name.startswith((f".{tool}rc", f"{tool}.config.")))
        return tool in installed and (tool in table(folder.package) or any(files))

    if is_configured("eslint"):
        yield suggest(folder, lint, "npx", "eslint", ".")
    if "@biomejs/biome" in installed:
        yield suggest(folder, lint, "npx", "biome", "lint", ".")
    yield from (suggest(folder, lint, "npx", t) for t in ("xo", "standard") if t in installed)
    if is_configured("prettier"):
        yield suggest(folder, CommandPurpose.FORMAT_CHECK, "npx", "prettier", "--check", ".")
        yield suggest(folder, CommandPurpose.FORMAT_WRITE, "npx", "prettier", "--write", ".")
