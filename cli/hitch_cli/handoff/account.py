"""What a model is told of a run: only what hitch saw for itself.

No program's output is in it, nor the owner's command. Either can hold any secret of the host, in
any encoding, and no filter would find them all.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from hitch.errors import HitchError
from hitch.handoff.changes import Changes
from hitch.handoff.state import RunState, Stop
from hitch.sandbox.jobs.account import Account
from hitch_cli.agents.running import Ended
from hitch_cli.control.c2c import records
from hitch_cli.handoff.orders import Role
from hitch_cli.handoff.site import Site

MAX_NAMED = 200
MAX_DIFF_BYTES = 4 << 20

REASONS = {
    Stop.FINISHED: "The agent finished.",
    Stop.PASSED: "The reviewer passed it.",
    Stop.MAX_ITERS: "The last iteration that was allowed did not pass.",
    Stop.NO_VERDICT: "The reviewer gave no verdict of its own.",
    Stop.NO_NEW_PLAN: "The reviewer failed it, and wrote no new plan.",
    Stop.SAME_DIFF: "The diff is the same as after an earlier iteration.",
    Stop.NO_FILES_CHANGED: "The agent changed no file.",
    Stop.AGENT_FAILED: "The agent failed.",
    Stop.TESTS_FAILED: "The tests failed.",
    Stop.REVIEWER_FAILED: "The reviewer itself failed.",
    Stop.DECLINED: "The owner declined the plan.",
    Stop.INTERRUPTED: "The owner interrupted it.",
    Stop.ERROR: "hitch could not go on. The owner's terminal says why.",
}


def ending(ended: Ended) -> str:
    return "ran out of time" if ended.timed_out else f"exited with {ended.exit_code}"


def status(
    state: RunState, steps: Mapping[Role, Ended], found: Changes | None, changed: Sequence[str]
) -> bytes:
    lines = [
        f"# Handoff: {state.state}",
        "",
        f"- Plan: sha256 {state.plan_hashes[0]}",
        f"- Agent: {state.agent}, iteration {state.iteration}",
        *(f"- The {role} {ending(ended)}." for role, ended in steps.items()),
    ]
    if state.stop_reason:
        lines.append(f"- Stopped ({state.stop_reason}): {REASONS[state.stop_reason]}")
    if steps or state.stop_reason:
        lines += _changes(found, changed)
    lines += ["", "What the programs printed is kept for the owner alone.", ""]
    return "\n".join(lines).encode(errors="replace")


def patch(found: Changes | None) -> bytes:
    """Whole files only, so that it still applies."""
    kept = bytearray()
    for section in found.files.values() if found else ():
        if len(kept) + len(section) <= MAX_DIFF_BYTES:
            kept += section
    return bytes(kept)


def record(site: Site, state: RunState, role: Role, ended: Ended, changed: int) -> None:
    """For the execution tools, if a bridge is up."""
    if not site.instance.token():
        return
    account = Account(
        workspace=site.workspace.id,
        project=str(site.project),
        agent=state.agent,
        task_id=f"handoff-{state.plan_hashes[0][:12]}",
        iteration=state.iteration,
        changed_files=changed,
        tests=f"The owner's tests {ending(ended)}." if role is Role.TESTS else None,
        exit_status="ok" if ended.ok else "failed",
        exit_code=ended.exit_code,
        notes=f"The {role} {ending(ended)}. See read_handoff.",
        command=f"handoff {role}",
    )
    with suppress(HitchError, OSError):
        records.submit(site.instance, account)


def _changes(found: Changes | None, changed: Sequence[str]) -> Iterator[str]:
    if found is None:
        yield "- There is no diff: this is no git repository, or git could not make one."
        return
    yield f"- The diff is from {found.base[:12]}, with what was uncommitted before the run."
    if found.withheld:
        yield f"- Policy withholds {found.withheld} changed file(s), names and content."
    if len(found.patch) > MAX_DIFF_BYTES:
        yield "- Some files are left out of the diff for size. git_diff has them."
    yield f"- Files that this run changed: {len(changed)}"
    yield from (f"  - {json.dumps(path, ensure_ascii=False)}" for path in changed[:MAX_NAMED])
