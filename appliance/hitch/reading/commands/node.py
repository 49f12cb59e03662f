"""Suggests Node's commands: a package's scripts, run by the manager that installs it."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from hitch.reading.commands.suggestion import (
    CommandPurpose,
    SuggestedCommand,
    classify_formatter,
    classify_linter,
    needs_network,
    suggest,
)
from hitch.reading.source_folder import SourceFolder, table
from hitch.reading.workflows import MAX_WORKFLOWS, list_test_jobs

MAX_SCRIPT_CHARS = 1000
MAX_FOLLOWED_SCRIPTS = 12
MAX_MATCHED_SCRIPTS = 100

# Only these names get into a command. Earlier ones are preferred.
_WHOLE_TESTS = ("test", "test:ci", "test-ci", "test:run", "tests-only", "test-only")
_TESTS = (*_WHOLE_TESTS, "test:unit", "tests", "unit")
_LINTERS = ("lint:check", "lint", "eslint", "test:lint", "lint:fix")
_TYPE_CHECKS = ("typecheck", "type-check", "check-types", "check:types", "test:types", "type-tests")
_FORMATTERS = (
    *("format:check", "format-check", "check:format", "check-format", "fmt:check", "fmt-check"),
    *("prettier:check", "prettier-check", "format", "fmt", "format:write", "format:fix"),
    *("prettier", "prettier:write", "prettier:fix", "test:format"),
)
_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm"}
_RUNS_SCRIPTS = re.compile(r"\b(?:npm|pnpm|yarn|bun|run-[sp]|concurrently|node --run)\b")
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
_LINT_STEP = re.compile(
    r"(?:(?:npm|pnpm|yarn)(?: run| -s| --silent){0,3} (?:es)?lint[\w:-]{0,30}"
    r"|eslint|standard|xo|jshint|prettier (?:-c|--check))(?: [^;&|]*)?"
)
_PLAIN_STEP = re.compile(r"\w[\w @:./*=,-]{0,100}", re.ASCII)
_ENTRIES = ("main", "exports", "bin")
_NEEDS_BROWSER = re.compile(r"\b(?:playwright test|cypress run|karma start|ng test)\b")


def suggest_node(folder: SourceFolder) -> Iterator[SuggestedCommand]:
    if not folder.has("package.json"):
        return
    manager = _find_manager(folder)
    # A linter's complaint would keep the tests from running.
    names = sorted(_TESTS, key=lambda name: name not in _WHOLE_TESTS or _lints(folder, name))
    tests = [each for name in names if (each := _suggest_test(folder, manager, name))]
    yield from sorted(tests, key=lambda each: each.note is not None)[:1]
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
            script = "\n".join(_follow_script(folder, each.command[-1]))
            if _RUNS_MEMBERS.search(script) and not fixing.isdisjoint(script.split()):
                each = each.model_copy(update={"purpose": CommandPurpose.LINT_FIX})
        yield each


def _can_run(folder: SourceFolder, script: str) -> bool:
    """Returns whether a sandbox has what a script needs. It has Bun only as a dependency."""
    lacks_bun = re.search(r"(?<!\S)bunx? ", script) and "bun" not in folder.node_dependencies
    return not lacks_bun and not needs_network(script)


def _named_manager(folder: SourceFolder) -> str:
    named = table(folder.package).get("packageManager")
    return named if isinstance(named, str) else ""


def _find_manager(folder: SourceFolder) -> str:
    """Returns the manager that `hitch env build` uses. A member has that of its workspace."""
    for each in folder.upwards():
        is_workspace = each.has("pnpm-workspace.yaml") or "workspaces" in table(each.package)
        if each is not folder and not is_workspace:
            continue
        if named := re.match(r"(npm|pnpm|yarn)@", _named_manager(each)):
            return named[1]
        if locked := next((name for lock, name in _LOCKS.items() if each.has(lock)), None):
            return locked
        if each.has("pnpm-workspace.yaml"):
            return "pnpm"
    return "npm"


def _suggest_test(folder: SourceFolder, manager: str, name: str) -> SuggestedCommand | None:
    own, *others = _follow_script(folder, name, with_hooks=False)
    whole = "\n".join([own, *others])
    # `npm init` writes a script that only fails.
    if re.fullmatch(r"(?:echo [^;&|]*(?:&&|;)? *)?(?:exit \d|true)?", own):
        return None
    # Options that follow a script's name go to its last command.
    *first, last = re.split(r"[;&|]", own)
    options = next(([option] for runner, option in _RUN_ONCE if re.search(runner, last)), [])
    if _WATCHES.search("\n".join([*first, *others]) if options else whole):
        return None
    notes = ["It needs a browser in the image."] if _NEEDS_BROWSER.search(whole) else []
    hooks = [hook for hook in (f"pre{name}", f"post{name}") if _follow_script(folder, hook)[0]]
    hooks = hooks if _runs_hooks(folder, manager) else []
    skipped = [hook for hook in hooks if not _is_needed_hook(folder, hook)]
    steps = [f"{manager} run build"] if _needs_build(folder, name) else []
    words = [manager, "test"] if name == "test" else [manager, "run", name]
    if skipped or not _can_run(folder, whole):
        steps += [f"npm run {hook}" for hook in hooks[:1] if hook not in (*skipped, f"post{name}")]
        # npm can run the scripts of any manager's package, and has one option for this.
        words = ["npm", *words[1:], "--ignore-scripts"]
        notes.append("It leaves out steps that only lint, or that need a network.")
    words += ["--", *options] if options and words[0] == "npm" else options
    if not _can_run(folder, whole):
        if options or not (kept := _list_steps_without_audit(folder, own)):
            return None
        words = ["sh", "-c", " && ".join([*steps, *kept])]
    elif steps:
        words = ["sh", "-c", " && ".join([*steps, " ".join(words)])]
    return suggest(folder, CommandPurpose.TEST, *words, note=" ".join(notes) or None)


def _lints(folder: SourceFolder, name: str) -> bool:
    steps = re.split(r"&&|\n", "\n".join(_follow_script(folder, name, with_hooks=False)))
    return any(_LINT_STEP.fullmatch(step.strip()) for step in steps)


def _is_needed_hook(folder: SourceFolder, hook: str) -> bool:
    """Returns whether a `pre` or `post` script can run, and does more than lint."""
    own, *others = _follow_script(folder, hook)
    only_lints = all(_LINT_STEP.fullmatch(step.strip()) for step in own.split("&&"))
    return not only_lints and _can_run(folder, "\n".join([own, *others]))


def _list_steps_without_audit(folder: SourceFolder, script: str) -> list[str]:
    """Returns a script's steps but for its audits, if those are all that needs a network."""
    kept = []
    for step in map(str.strip, script.split("&&")):
        called = (
            _follow_script(folder, step.rpartition(" ")[2]) if _RUNS_SCRIPTS.match(step) else []
        )
        text = "\n".join([step, *called])
        if _can_run(folder, text) and _PLAIN_STEP.fullmatch(step):
            kept.append(step)
        elif "audit" not in text or "&" in text:
            return []
    return kept


def _needs_build(folder: SourceFolder, test: str) -> bool:
    """Returns whether the project's CI builds before it tests, and the output is not in git."""
    build = "\n".join(_follow_script(folder, "build"))
    if not build or not _can_run(folder, build) or _WATCHES.search(build):
        return False
    package = table(folder.package)
    entry = re.search(r"[\w./-]{1,200}\.[cm]?js\b", str([package.get(k) for k in _ENTRIES])[:2000])
    is_workspace = folder.has("pnpm-workspace.yaml") or "workspaces" in package
    if not (is_workspace or (entry and not folder.has_path(entry[0]))):
        return False
    github = folder.subfolder(".github")
    workflows = github and github.subfolder("workflows")
    if not workflows or "build" in "\n".join(_follow_script(folder, test)):
        return False
    jobs = list_test_jobs(map(workflows.text, islice(workflows.files(bool), MAX_WORKFLOWS)))
    run = r"\b(?:npm|pnpm|yarn)(?: run)? "
    after_build = (re.split(rf"{run}build(?!\S)", job, maxsplit=1)[1:] for job in jobs)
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
        script = "\n".join(_follow_script(folder, name))
        if script and _can_run(folder, script) and not _WATCHES.search(script):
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


def _follow_script(folder: SourceFolder, name: str, with_hooks: bool = True) -> list[str]:
    """Returns the text of a script, empty if there is none, and then of those that it runs."""
    scripts = table(folder.package, "scripts")
    if not isinstance(scripts.get(name), str):
        return [""]
    names, texts = [name], []
    for each in names:
        texts.append(text := scripts[each][:MAX_SCRIPT_CHARS].strip())
        called = [f"pre{each}", f"post{each}"] if with_hooks else []
        if _RUNS_SCRIPTS.search(text) and len(names) < MAX_FOLLOWED_SCRIPTS:
            called += re.findall(r"[\w:.-]+", text)
            prefixes = tuple(re.findall(r"\b(\w+:)\*", text))
            called += [n for n in islice(scripts, MAX_MATCHED_SCRIPTS) if n.startswith(prefixes)]
        known = (n for n in dict.fromkeys(called) if isinstance(scripts.get(n), str))
        names += [n for n in known if n not in names][: MAX_FOLLOWED_SCRIPTS - len(names)]
    return texts
