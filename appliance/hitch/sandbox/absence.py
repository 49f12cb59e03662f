"""Whether a failure looks like the want of a file that policy hides."""

import re

from hitch.policy.rules import Rules
from hitch.workspace.paths import WorkspacePath

_MAX_NAMES = 500
_MISSING_FILE = re.compile(
    r"no such file|ENOENT|file ?not ?found|(?:could not|cannot|can't) (?:open|load)", re.I
)
_MISSING_SETTING = re.compile(
    r"[Ee]nv(?:ironment)? var|os\.environ|unbound variable|ImproperlyConfigured"
    r"|KeyError: '[A-Z][A-Z0-9_]+'|[A-Z0-9]_[A-Z]+\b.{0,20}(?:not set|missing|required)"
)


def suggests_hidden_file(project: WorkspacePath, untrusted_output: str) -> bool:
    """Names are held against the rules and not the files, so it confirms no guess at a name."""
    if _MISSING_FILE.search(untrusted_output) or _MISSING_SETTING.search(untrusted_output):
        return True
    words = dict.fromkeys(re.findall(r"[\w./@+-]{3,255}", untrusted_output))
    names = [word.rstrip(".") for word in words if re.search(r"[./_]", word)][:_MAX_NAMES]
    return any(_is_denied(project.rules, project.prefix, name) for name in names)


def _is_denied(rules: Rules, prefix: str, name: str) -> bool:
    inside = name.removeprefix("/workspace/").removeprefix("./").strip("/")
    return ".git" not in inside.split("/") and rules.denies(prefix + inside, False)
