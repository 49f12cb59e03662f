"""Takes a package's scripts apart, to find the steps of its tests that can run in a sandbox.

A `test` script often lints first, audits its packages, or ends with a run in a browser. One such
step would fail the whole script, or keep the tests from starting.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from hitch.reading.commands.suggestion import needs_network
from hitch.reading.source_folder import SourceFolder, table

MAX_SCRIPT_CHARS = 1000
MAX_FOLLOWED_SCRIPTS = 12
MAX_MATCHED_SCRIPTS = 100
MAX_PLANNED_SCRIPTS = 30

NEEDS_BROWSER = re.compile(
    r"\b(?:playwright test|cypress run|karma start|ng test|web-test-runner|wtr|testem|airtap|zuul"
    r"|mochify|phantomjs|headless|webworker)\b|--browser(?![\w-]|[=.][\w=]{0,20}false)"
)
_RUNS_SCRIPTS = re.compile(r"\b(?:npm|pnpm|yarn|bun|run-[sp]|concurrently|node --run)\b")
_LINTS = re.compile(
    r"(?:npx |(?:pnpm|yarn)(?: exec)? )?(?:\w{0,10}lint|(?:semi|ts-)?standard|xo|jshint|jscs|knip"
    r"|biome (?:check|ci|lint)|(?:prettier|oxfmt)(?= (?:.* )?(?:-[cl]|--check|--list-different)\b)"
    r"|gts (?:check|lint)|dprint check|cspell|size-limit|installed-check|type-coverage|attw|flow"
    r"|cost-of-modules|tsc(?= (?:.* )?--noEmit\b))(?: .*)?"
)
_SCRIPT_TO_LEAVE_OUT = re.compile(
    r"(?:.*[:-])?(?:(?:es)?lint|prettier)(?:[:-].*)?"
    r"|test[:-](?:.*[:-])?(?:browsers?|chrome|firefox|karma)(?:[:-].*)?"
)
_STARTED_SCRIPTS = ("postinstall", "prepare", "pretest", "test")
_NAME = r"\w[\w:.-]{0,60}"
_CALL = re.compile(
    rf"(?:(?:npm|pnpm|yarn)(?: run| run-script| -s| --silent)*|node --run) ({_NAME})"
)
_CALL_OF_SEVERAL = re.compile(r"(?:run-[sp]|npm-run-all2?|pnpm(?: run)?(?= [\"']?/\^)) (.*)")
# Words and quotes, with nothing that substitutes, redirects, or lasts beyond the command.
_SIMPLE_COMMAND = re.compile(
    r"""(?!(?:cd|export|set|source|\.) )(?:[\w @:./*=,+{}^-]|'[ -&(-~]*'|"[ !#%-\[\]-_a-~]*")+""",
    re.ASCII,
)


@dataclass(frozen=True)
class ScriptPlan:
    # Shell commands, to be run in order.
    steps: Sequence[str]
    # False if a step was left out.
    is_whole: bool = True

    @classmethod
    def join(cls, plans: Sequence["ScriptPlan"]) -> "ScriptPlan":
        return cls([s for each in plans for s in each.steps], all(p.is_whole for p in plans))


_LEFT_OUT = ScriptPlan((), is_whole=False)


class ScriptPlanner:
    """Plans one script. Its limit on scripts also ends one that calls itself."""

    def __init__(self, folder: SourceFolder, manager: str, runs_hooks: bool) -> None:
        self._folder, self._manager, self._runs_hooks = folder, manager, runs_hooks
        self._scripts = table(folder.package, "scripts")
        self._scripts_left = MAX_PLANNED_SCRIPTS

    def plan(self, name: str, options: Sequence[str] = ()) -> ScriptPlan:
        """`options` are for the script's last command."""
        self._scripts_left -= 1
        if _SCRIPT_TO_LEAVE_OUT.fullmatch(name):
            return _LEFT_OUT
        before, after = (self._plan_hook(f"{when}{name}") for when in ("pre", "post"))
        text, *called = follow_script(self._folder, name, with_hooks=False)
        commands = [each.strip() for each in text.split("&&")]
        is_simple = self._scripts_left > 0 and all(map(_SIMPLE_COMMAND.fullmatch, commands))
        if is_simple:
            commands[-1] = " ".join([commands[-1], *options])
            body = ScriptPlan.join([self._plan_command(each) for each in commands])
        else:
            body = ScriptPlan(()) if self._is_usable("\n".join([text, *called])) else _LEFT_OUT
        if body.is_whole and before.is_whole and after.is_whole:
            return ScriptPlan([spell_call(self._manager, name, options)])
        if body.is_whole and not (is_simple and called):
            # npm can run the scripts of any manager's package, and has one option for this.
            body = ScriptPlan([spell_call("npm", name, options, "--ignore-scripts")])
        return ScriptPlan.join([before, body, after]) if body.steps else _LEFT_OUT

    def _plan_hook(self, name: str) -> ScriptPlan:
        is_run = self._runs_hooks and isinstance(self._scripts.get(name), str)
        return self.plan(name) if is_run and self._scripts_left > 0 else ScriptPlan(())

    def _plan_command(self, command: str) -> ScriptPlan:
        if names := self._list_called(command):
            return ScriptPlan.join([self.plan(name) for name in names])
        # A call with arguments is kept or left out whole.
        name = call[1] if (call := _CALL.match(command)) else ""
        text = "\n".join([command, *follow_script(self._folder, name)])
        is_check = _LINTS.fullmatch(command) or _SCRIPT_TO_LEAVE_OUT.fullmatch(name)
        return ScriptPlan([command]) if self._is_usable(text) and not is_check else _LEFT_OUT

    def _list_called(self, command: str) -> list[str]:
        """Returns the scripts that a command runs, if it does nothing else."""
        if several := _CALL_OF_SEVERAL.fullmatch(command):
            patterns = [word.strip("\"'") for word in several[1].split() if word[0] != "-"]
        else:
            patterns = [call[1]] if (call := _CALL.fullmatch(command)) else []
        matches = [self._match_scripts(each) for each in patterns[:MAX_FOLLOWED_SCRIPTS]]
        names = [name for each in matches for name in each]
        is_whole = all(matches) and max(len(patterns), len(names)) <= MAX_FOLLOWED_SCRIPTS
        return names if is_whole and all(re.fullmatch(_NAME, n, re.ASCII) for n in names) else []

    def _match_scripts(self, pattern: str) -> list[str]:
        """Understands a name, npm-run-all's `test:*`, and pnpm's `/^test:/`."""
        if found := re.fullmatch(rf"({_NAME}:)\*|/\^({_NAME}:)(?:\.\*)?/", pattern):
            names = islice(self._scripts, MAX_MATCHED_SCRIPTS)
            below = [name for name in names if name.startswith(found[1] or found[2])]
            return [name for name in below if found[2] or ":" not in name[len(found[1]) :]]
        return [pattern] if isinstance(self._scripts.get(pattern), str) else []

    def _is_usable(self, text: str) -> bool:
        return can_run(self._folder, text) and not NEEDS_BROWSER.search(text)


def spell_call(manager: str, name: str, options: Sequence[str] = (), *own_options: str) -> str:
    words = [manager, *(["test"] if name == "test" else ["run", name]), *own_options]
    return " ".join([*words, *(["--"] if options and manager == "npm" else []), *options])


def find_manager_in_scripts(package: dict[str, Any]) -> str:
    """Returns the manager that installing or testing would start, for a package with no lock."""
    scripts = table(package, "scripts")
    text = "\n".join(str(scripts.get(name))[:MAX_SCRIPT_CHARS] for name in _STARTED_SCRIPTS)
    found = re.search(r"(?:^|&& )(pnpm|yarn) ", text, re.M)
    return found[1] if found else "npm"


def can_run(folder: SourceFolder, script: str) -> bool:
    """Returns whether a sandbox has what a script needs. It has Bun and Deno only if installed."""
    runtimes = set(re.findall(r"(?<!\S)(bun|deno)x? ", script))
    return runtimes <= folder.node_dependencies and not needs_network(script)


def follow_script(folder: SourceFolder, name: str, with_hooks: bool = True) -> list[str]:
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
            prefixes = tuple(re.findall(r"\b(\w+:)(?:\.?\*|/)", text))
            called += [n for n in islice(scripts, MAX_MATCHED_SCRIPTS) if n.startswith(prefixes)]
        known = (n for n in dict.fromkeys(called) if isinstance(scripts.get(n), str))
        names += [n for n in known if n not in names][: MAX_FOLLOWED_SCRIPTS - len(names)]
    return texts
