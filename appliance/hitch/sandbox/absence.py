"""Whether a failure looks like the want of a file that policy hides."""

import re

from hitch.policy.rules import Rules
from hitch.workspace.paths import WorkspacePath

_MAX_NAMES = 500
_MISSING = re.compile(
    r"no such file|ENOENT|FileNotFound|file not found|(?:could not|cannot|can't) (?:open|load)"
    r"|environment variable|env var|os\.environ|getenv|unbound variable|parameter (?:null or )?"
    r"not set|ImproperlyConfigured|(?-i:KeyError: '[A-Z][A-Z0-9_]+'|\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b)"
    r"(?:(?<=')|.{0,20}(?:not set|not found|not defined|missing|required|undefined))",
    re.I,
)


def suggests_hidden_file(project: WorkspacePath, untrusted_output: str) -> bool:
    """Names are held against the rules and not the files, so it confirms no guess at a name."""
    if _MISSING.search(untrusted_output):
        return True
    words = dict.fromkeys(re.findall(r"[\w./@+-]{3,255}", untrusted_output))
    names = [word.rstrip(".") for word in words if re.search(r"[./_]", word)][:_MAX_NAMES]
    return any(_is_denied(project.rules, project.prefix, name) for name in names)


def _is_denied(rules: Rules, prefix: str, name: str) -> bool:
    inside = name.removeprefix("/workspace/").removeprefix("./").strip("/")
    return ".git" not in inside.split("/") and rules.denies(prefix + inside, False)
