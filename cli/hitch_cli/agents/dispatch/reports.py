"""Reports a dispatched run: in its conversation, to the bridge, and in the audit log.

The agent's output is never included, since it may hold any secret.
"""

import logging
import time
from dataclasses import dataclass
from threading import Event
from typing import Any, Self

from hitch.audit.records import AuditDecision, AuditKind, fingerprint
from hitch.browser.addresses import chat_id
from hitch.browser.messages import ChatMessage, PageCondition
from hitch.common.errors import Code, HitchError
from hitch.sandbox.jobs.agent_report import MAX_OUTPUT_BYTES, NOTES_CHARS, AgentReport
from hitch_cli.agents import agent_reports
from hitch_cli.agents.browser.drivers import BrowserDriver
from hitch_cli.agents.c2c import MAX_MESSAGE_BYTES, PREFIX, MessageState, truncate_utf8
from hitch_cli.agents.dispatch.store import DispatchOrder, RunClaim
from hitch_cli.agents.runner import AgentExit
from hitch_cli.common.terminal import one_line
from hitch_cli.deploy import audit_spool
from hitch_cli.deploy.instance import Instance

_REVIEW = "Read the real change with git_status and git_diff, and tell me what you find."
_NEEDS = "Tell me so. Only a new message of mine can start another run."
DELIVERY_SECONDS = 3600
POLL_SECONDS = 0.5
MAX_PAUSE_SECONDS = 300

log = logging.getLogger("hitch.dispatch")


@dataclass(frozen=True)
class DispatchOutcome:
    # Completes a sentence that starts with the agent's name.
    phrase: str
    is_ok: bool = False
    exit_code: int | None = None

    @classmethod
    def of(cls, result: AgentExit) -> Self:
        if result.timed_out:
            return cls("was stopped at its time limit")
        if result.stopped:
            return cls("was stopped by the owner")
        code = result.exit_code
        if code < 0:
            return cls("was ended by a signal")
        return cls(f"failed with exit code {code}" if code else "finished", code == 0, code)


FAILED = DispatchOutcome("could not be run (the owner can see why with `hitch logs`)")
NEVER_STARTED = DispatchOutcome("was not started, because hitch's dispatcher ended unexpectedly")
CUT_OFF = DispatchOutcome("was cut off, because hitch's dispatcher ended unexpectedly")


def report_message(claim: RunClaim, outcome: DispatchOutcome, changed: list[str] | None) -> str:
    """Returns the [C2C] message about an ended run. `changed` is None if it is not known."""
    state, ending = MessageState.BLOCKED, f"NEEDS: {_NEEDS}"
    if outcome.is_ok:
        state, ending = MessageState.EXECUTED, f"INSTRUCTION: {_REVIEW}"
    text = (
        f"{PREFIX}\nSTATE: {state}\nTASK_ID: {claim.id}\nITERATION: 1\n\n"
        f"RESULT: {claim.agent} {outcome.phrase}, in workspace {claim.workspace.id}.\n\n"
        f"{ending}\n\nCHANGED_FILES: {_list_changes(changed)}"
    )
    return truncate_utf8(text, MAX_MESSAGE_BYTES)


def deliver_report(driver: BrowserDriver, claim: RunClaim, closing: Event) -> bool:
    """Posts the report once, while ChatGPT is idle. False leaves it to the next dispatcher."""
    deadline, pause = time.monotonic() + DELIVERY_SECONDS, 1
    while time.monotonic() < deadline:
        try:
            if _try_send(driver, claim):
                return True
            _wait_until_idle(driver, claim, closing, deadline)
        except HitchError as error:
            log.info("%s is not reported yet: %s", claim.id, error.message)
            if error.code is Code.CHAT_LOST:
                break
        if closing.wait(pause):
            return False
        pause = min(pause * 2, MAX_PAUSE_SECONDS)
    log.warning("%s could not be reported. `hitch dispatch status` shows how it ended.", claim.id)
    return True


def submit_run(
    instance: Instance, claim: RunClaim, outcome: DispatchOutcome, changed: list[str] | None
) -> None:
    """Stores the run in the bridge, for ChatGPT's execution tools."""
    names = "".join(f"{one_line(name)}\n" for name in changed or ())
    report = AgentReport(
        workspace=claim.workspace.id,
        agent=claim.agent,
        task_id=claim.id,
        iteration=1,
        changed_files=len(changed or ()),
        exit_status="ok" if outcome.is_ok else "failed" if outcome.exit_code else "blocked",
        exit_code=outcome.exit_code,
        notes=truncate_utf8(
            f"{claim.agent} {outcome.phrase}. Changed: {_list_changes(changed)}", NOTES_CHARS
        ),
        command=f"dispatch {claim.agent}",
        output=truncate_utf8(names and f"Changed while it ran:\n{names}", MAX_OUTPUT_BYTES),
        unless_recorded_since=0,
    )
    agent_reports.submit_report(instance, report)


def audit_start(instance: Instance, claim: RunClaim, order: DispatchOrder) -> None:
    texts = {"words": fingerprint(order.task), "notes": fingerprint(order.untrusted)}
    _audit_run(instance, claim, texts)


def audit_end(
    instance: Instance, claim: RunClaim, outcome: DispatchOutcome, changed: list[str] | None
) -> None:
    _audit_run(
        instance,
        claim,
        {"outcome": outcome.phrase, "changed": changed},
        decision=AuditDecision.ALLOWED if outcome.is_ok else AuditDecision.FAILED,
        duration_ms=round((time.time() - claim.claimed_at) * 1000),
    )


def audit_refusal(instance: Instance, url: str, code: Code) -> None:
    """Records a refusal in a pinned conversation. A tool call's refusal has its own record."""
    details = {"conversation": url}
    audit_spool.record(
        instance, AuditKind.DISPATCH, decision=AuditDecision.REFUSED, error=code, details=details
    )


def tab_key(url: str) -> str:
    """Returns the driver's key for a conversation."""
    return f"dispatch {chat_id(url)}"


def _try_send(driver: BrowserDriver, claim: RunClaim) -> bool:
    # Reloaded first: a message from a stale page would start a branch of the conversation.
    if driver.open(tab_key(claim.url), claim.url, reload=True).condition is not PageCondition.READY:
        return False
    driver.send(tab_key(claim.url), ChatMessage(id=f"report {claim.id}", text=claim.report or ""))
    return True


def _wait_until_idle(
    driver: BrowserDriver, claim: RunClaim, closing: Event, deadline: float
) -> None:
    while time.monotonic() < deadline and not closing.wait(POLL_SECONDS):
        if driver.look(tab_key(claim.url)).condition is not PageCondition.GENERATING:
            return


def _list_changes(changed: list[str] | None) -> str:
    """Lists the files on one line, where no name can pass for a header."""
    if not changed:
        return "not known" if changed is None else "none"
    return f"{len(changed)} ({', '.join(map(one_line, changed[:MAX_MESSAGE_BYTES]))})"


def _audit_run(instance: Instance, claim: RunClaim, details: dict[str, Any], **facts: Any) -> None:
    audit_spool.record(
        instance,
        AuditKind.DISPATCH,
        workspace_id=claim.workspace.id,
        workspace_name=claim.workspace.folder_name,
        details={"runId": claim.id, "agent": claim.agent, "conversation": claim.url} | details,
        **facts,
    )
