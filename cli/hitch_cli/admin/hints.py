"""Rewords a command's hints for the owner. The bridge writes them for a model, with its tools."""

import re
import shlex

_QUOTED = re.compile(r'"([^"]*)"')
_LIST = r'\[((?:"[^"]*"(?:, ?)?)+)\]'
_PHRASES = {
    r"call request_build, which asks the owner for a `hitch env build`": "run `hitch env build`",
    r"ask for it: request_build\(fixtures=.*?\)": "run `hitch policy allow PATH`",
    r"\bCall (?=request_build)": "Run ",
    r"\bcall (?=request_build)": "run ",
    r"as packages=" + _LIST: "with `--package NAME`",
    r"its `extras`": "`--extra`",
    r"[Tt]he job of connect_to": "That job",
    r": read_job [^.]*": "",
    r"set connect_to to": "give `--connect-to`",
    r"Set cwd to": "Run it in",
    r"only the owner can raise": "your policy can raise",
    r"of the owner's(?=[.,]| that)": "of yours",
    r"\bthe owner's": "your",
    r"\bThe owner's": "Your",
    r"the owner changes them or runs": "you change them or run",
    r"The owner can": "You can",
}
# A sentence that still has one of these gives advice that only a model can follow.
_FOR_A_MODEL = re.compile(
    r"\b(git_(commit|log)|(read|control)_job|request_(build|push)|undo_change|apply_patch"
    r"|workspace_info|execution_summary|connect_to|(wait|timeout)_ms|[Tt]he owner|open a draft)\b"
)


def reword_hint(hint: str) -> str:
    for pattern, replacement in _PHRASES.items():
        hint = re.sub(pattern, replacement, hint)
    hint = re.sub(rf"request_build\(((?:\w+={_LIST}(?:, )?)+)\)", _spell_build, hint)
    hint = re.sub(_LIST, lambda found: f"`{shlex.join(_QUOTED.findall(found[1]))}`", hint)
    sentences = re.split(r"(?<=\.) ", hint)
    return " ".join(each for each in sentences if not _FOR_A_MODEL.search(each))


def _spell_build(call: re.Match[str]) -> str:
    words = ["hitch", "env", "build"]
    for name, values in re.findall(rf"(\w+)={_LIST}", call[1]):
        for value in _QUOTED.findall(values):
            words += (f"--{name.removesuffix('s')}", value)
    return f"`{shlex.join(words)}`"
