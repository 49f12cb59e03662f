"""What is said of a run that has ended. The agent's output is not: it may hold any secret."""

from dataclasses import dataclass
from typing import Self

from hitch.sandbox.jobs.account import MAX_OUTPUT_BYTES, NOTES_CHARS, Account
from hitch.settings import Registration
from hitch_cli.agents.running import Ended
from hitch_cli.control.c2c.notation import MAX_BYTES, PREFIX, State, cut
from hitch_cli.dispatch.claims import Claim
from hitch_cli.terminal import one_line

_REVIEW = "Read the real change with git_status and git_diff, and tell me what you find."
_NEEDS = "Tell me so. Only a new message of mine can start another run."


@dataclass(frozen=True)
class Outcome:
    # Follows the agent's name.
    words: str
    is_ok: bool = False
    exit_code: int | None = None

    @classmethod
    def of(cls, ended: Ended) -> Self:
        if ended.timed_out:
            return cls("was stopped at its time limit")
        if ended.stopped:
            return cls("was stopped by the owner")
        code = ended.exit_code
        if code < 0:
            return cls("was ended by a signal")
        return cls(f"failed with exit code {code}" if code else "finished", code == 0, code)


FAILED = Outcome("could not be run (the owner can see why with `hitch logs`)")
NEVER_STARTED = Outcome("was not started, because hitch's dispatcher ended unexpectedly")
CUT_OFF = Outcome("was cut off, because hitch's dispatcher ended unexpectedly")


def message(claim: Claim, outcome: Outcome, changed: list[str] | None) -> str:
    """`changed` is None when it is not known."""
    state, ending = State.BLOCKED, f"NEEDS: {_NEEDS}"
    if outcome.is_ok:
        state, ending = State.EXECUTED, f"INSTRUCTION: {_REVIEW}"
    text = (
        f"{PREFIX}\nSTATE: {state}\nTASK_ID: {claim.id}\nITERATION: 1\n\n"
        f"RESULT: {claim.agent} {outcome.words}, in workspace {_workspace(claim)}.\n\n"
        f"{ending}\n\nCHANGED_FILES: {_listed(changed)}"
    )
    return cut(text, MAX_BYTES)


def account(claim: Claim, outcome: Outcome, changed: list[str] | None) -> Account:
    names = "".join(f"{one_line(name)}\n" for name in changed or ())
    return Account(
        workspace=_workspace(claim),
        agent=claim.agent,
        task_id=claim.id,
        iteration=1,
        changed_files=len(changed or ()),
        exit_status="ok" if outcome.is_ok else "failed" if outcome.exit_code else "blocked",
        exit_code=outcome.exit_code,
        notes=cut(f"{claim.agent} {outcome.words}. Changed: {_listed(changed)}", NOTES_CHARS),
        command=f"dispatch {claim.agent}",
        output=cut(names and f"Changed while it ran:\n{names}", MAX_OUTPUT_BYTES),
        unless_recorded_since=0,
    )


def _workspace(claim: Claim) -> str:
    return Registration(root=claim.root).id


def _listed(changed: list[str] | None) -> str:
    """On one line, where no file's name can pass for a header."""
    if not changed:
        return "not known" if changed is None else "none"
    return f"{len(changed)} ({', '.join(map(one_line, changed[:MAX_BYTES]))})"
