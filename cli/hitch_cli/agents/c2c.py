"""The text format of [C2C] messages, which a local agent and ChatGPT exchange.

A message is the line `[C2C]`, then headers such as `STATE: PLAN`, then named sections. ChatGPT's
come back from the page as Markdown, so they are cleaned before they are parsed. `hitch --help`
loads this module, so it imports only the standard library.
"""

import re
from dataclasses import dataclass
from enum import StrEnum

PREFIX = "[C2C]"
MAX_MESSAGE_BYTES = 1024
TASK_ID = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?"
HEADERS = ("STATE", "TASK_ID", "ITERATION", "PROJECT_DIR")

# A closed list, so that a "TODO:" in a section stays in it.
_SECTIONS = (
    *("GOAL", "INSTRUCTION", "RATIONALE", "ACTIONS", "FILES_LIKELY_INVOLVED", "TESTS"),
    *("SUCCESS_CRITERIA", "RESULT", "CHANGED_FILES", "SUMMARY", "REASON", "NEEDS", "DIRECTIVE"),
    *("ORIGINAL_GOAL", "PROGRESS", "CURRENT_STATE", "KNOWN_ISSUES", "NEXT_EXPECTED_STEP"),
)
_NAME = "|".join((*HEADERS, *_SECTIONS))
_FIELD = re.compile(rf"^[ \t]*({_NAME}):", re.M)
_FENCE = re.compile(r"\s*(?:```|~~~)[\w`~-]*\s*")
_ESCAPE = re.compile(r"\\([!-/:-@\[-`{-~])")
_DECORATION = re.compile(
    r"[*`\u200b-\u200d\ufeff]|\\$|(?<!\w)__?(?=[A-Z\[])|(?<=[A-Z:\]])__?(?!\w)"
)
_JOINED = re.compile(rf"[ \t](?=(?:{_NAME}):)")
# How much of a reply is searched for fields.
_READ_CHARS = 20_000


class MessageState(StrEnum):
    INIT = "INIT"
    PLAN = "PLAN"
    EXECUTING = "EXECUTING"
    EXECUTED = "EXECUTED"
    REVIEW = "REVIEW"
    DONE = "DONE"
    BLOCKED = "BLOCKED"
    ERROR = "ERROR"
    HANDOFF = "HANDOFF"
    FOLLOW = "FOLLOW"


class TaskPhase(StrEnum):
    """The stage that a task has reached."""

    INIT = "INIT"
    PLAN_RECEIVED = "PLAN_RECEIVED"
    EXECUTING = "EXECUTING"
    EXECUTED_LOCAL = "EXECUTED_LOCAL"
    EXECUTED_SENT = "EXECUTED_SENT"
    DONE = "DONE"
    BLOCKED = "BLOCKED"


class WaitingFor(StrEnum):
    NONE = "none"
    GPT_PLAN = "GPT_PLAN"
    GPT_REVIEW = "GPT_REVIEW"
    USER = "USER"


@dataclass(frozen=True)
class MessageFields:
    """A message's headers and sections, in order and unchecked."""

    pairs: tuple[tuple[str, str], ...]

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.pairs]

    def section(self, name: str) -> str:
        return next((text for each, text in self.pairs if each == name), "")

    def header(self, name: str) -> str:
        return self.section(name).partition("\n")[0].strip()

    @property
    def state(self) -> MessageState | None:
        return MessageState.__members__.get(self.header("STATE"))

    @property
    def task_id(self) -> str | None:
        return found[0] if (found := re.fullmatch(TASK_ID, self.header("TASK_ID"))) else None

    @property
    def iteration(self) -> int | None:
        found = re.fullmatch(r"[0-9]{1,6}", self.header("ITERATION"))
        return int(found[0]) if found else None


def parse_fields(text: str) -> MessageFields:
    _, *pieces = _FIELD.split(text)
    return MessageFields(tuple(zip(pieces[::2], map(str.strip, pieces[1::2]), strict=True)))


def find_message(markdown: str) -> MessageFields | None:
    """Finds the message in a reply. ChatGPT may have written some words before it."""
    text = strip_markdown(markdown)
    found = re.search(rf"^{re.escape(PREFIX)}", text, re.M)
    return parse_fields(text[found.end() :]) if found else None


def is_prefixed(markdown: str) -> bool:
    return strip_markdown(markdown).startswith(PREFIX)


def is_fence(line: str) -> bool:
    return bool(_FENCE.fullmatch(line))


def strip_markdown(markdown: str) -> str:
    """Removes the fences, emphasis and escapes that ChatGPT and its page add to a message."""
    lines = markdown[:_READ_CHARS].splitlines()
    return "\n".join(_strip_line(line) for line in lines if not is_fence(line)).strip()


def _strip_line(line: str) -> str:
    line = _DECORATION.sub("", _ESCAPE.sub(r"\1", line)).lstrip(" \t>#-")
    # Markdown joins lines that have no blank line between them.
    return _JOINED.sub("\n", line) if line.startswith((PREFIX, *HEADERS)) else line


def truncate_utf8(text: str, size: int) -> str:
    """Cuts `text` to at most `size` bytes of UTF-8, without splitting a character."""
    data = text.encode(errors="replace")
    if len(data) <= size:
        return data.decode()
    return data[: size - 3].decode(errors="ignore") + "…" if size >= 3 else ""
