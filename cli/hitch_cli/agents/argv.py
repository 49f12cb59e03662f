"""How each agent is started. No flag here changes its sandbox, its approvals or what it trusts."""

from dataclasses import dataclass
from pathlib import Path

from hitch.errors import Code, HitchError

NAMES = ("codex", "opencode", "zcode", "pi")
# Linux takes 128 KiB in one argument.
MAX_ARGUMENT_BYTES = 120_000
# In an argument, a prompt's start could pass for a flag, a verb, a `/command` or an `@file`.
_LEAD = "Your task follows.\n\n"


@dataclass(frozen=True)
class Launch:
    argv: tuple[str, ...]
    # All that it can read there. None is nothing, or in a window the keyboard.
    stdin: str | None
    cwd: Path

    def __post_init__(self) -> None:
        if any("\0" in word for word in self.argv):
            message = "A program's argument cannot hold a NUL character."
            raise HitchError(Code.INVALID_TASK, message, "Take it out of the task.")
        if any(len(word.encode(errors="replace")) > MAX_ARGUMENT_BYTES for word in self.argv):
            message = f"A program's argument cannot be over {MAX_ARGUMENT_BYTES} bytes."
            raise HitchError(Code.INVALID_TASK, message, "Shorten the task.")


def headless(name: str, root: Path, prompt: str, model: str | None = None) -> Launch:
    """The prompt goes by stdin where the agent allows, since anyone can list arguments."""
    chosen = _model(model)
    match name:
        case "codex":
            argv = (name, "exec", f"--cd={root}", "--skip-git-repo-check", *chosen, "-")
            return Launch(argv, prompt, root)
        case "opencode":
            # Only with `--command` would it attach `@path` words, or run a leading `/name`.
            return Launch((name, "run", f"--dir={root}", *chosen), prompt, root)
        case "pi":
            return Launch((name, "--print", *chosen), _LEAD + prompt, root)
        case "zcode":
            _refuse_model(name, model)
            return Launch((name, "--prompt", _LEAD + prompt, "--cwd", str(root)), None, root)
    raise _unknown(name)


def interactive(name: str, root: Path, prompt: str, model: str | None = None) -> Launch:
    """The agent's own interface, already at work on the prompt."""
    chosen, text = _model(model), _LEAD + prompt
    match name:
        case "codex":
            # In its shared server, the work would go on after the window had been closed.
            return Launch((name, "--no-daemon", f"--cd={root}", *chosen, text), None, root)
        case "opencode":
            return Launch((name, *chosen, f"--prompt={text}"), None, root)
        case "pi":
            return Launch((name, *chosen, text), None, root)
        case "zcode":
            message = "hitch knows no way to open zcode's interface with a prompt."
            hint = "Run `hitch dispatch launch headless`, or name another agent."
            raise HitchError(Code.INTERACTIVE_LAUNCH_FAILED, message, hint)
    raise _unknown(name)


def _model(model: str | None) -> tuple[str, ...]:
    if model and model.startswith("-"):
        message = f"{model} is not a model's name."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "It would be read as a flag.")
    return ("--model", model) if model else ()


def _refuse_model(name: str, model: str | None) -> None:
    if model:
        message = f"hitch knows no flag that chooses {name}'s model."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Choose it in the agent's settings.")


def _unknown(name: str) -> HitchError:
    message = f"hitch knows no agent {name}."
    return HitchError(Code.INVALID_ARGUMENTS, message, f"Name {' or '.join(NAMES)}.")
