"""A call, and the rules that it met, as the audit trail has them."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from hitch.audit.entries import Actor, Decision, Entry, Kind, entry
from hitch.audit.redaction import fingerprint, redacted
from hitch.audit.trail import Trail
from hitch.errors import Code, HitchError
from hitch.policy import narrowing
from hitch.workspace.paths import narrowing_file
from hitch.workspace.registry import Workspace, Workspaces

# With any other code, the call was allowed and failed.
_REFUSALS = frozenset(
    {Code.INSUFFICIENT_SCOPE, Code.MODE_DISABLED, Code.POLICY_DENIED, Code.POLICY_INVALID}
    | {Code.PAUSED, Code.NOT_AVAILABLE, Code.COMMAND_DENIED, Code.COMMIT_REFUSED}
    | {Code.PATH_OUTSIDE_WORKSPACE, Code.ACCESS_DENIED_SENSITIVE_FILE, Code.PROTECTED_PATH}
    | {Code.DISPATCH_UNVERIFIED, Code.DISPATCH_UNAUTHORIZED, Code.EXECUTOR_MISMATCH}
    | {Code.APPROVAL_CLOSED}
)
# They succeed by asking the owner.
ASKING_TOOLS = ("request_build", "request_push")
_KEPT_RESULTS = ("jobId", "approvalId", "status", "exitCode", "withheld")


def call_entry(
    trail: Trail,
    workspaces: Workspaces,
    who: Actor,
    untrusted: Mapping[str, Any],
    result: Mapping[str, Any],
    duration_ms: int,
    at: int,
    outer_call: str | None,
) -> Entry:
    """It hashes and reads files, so it is not for the event loop."""
    workspace = None
    with suppress(HitchError):
        workspace = workspaces.select(str(untrusted.get("workspace") or ""))
        notice_rules(trail, workspace)
    details = {"arguments": redacted(untrusted)}
    details |= {key: result[key] for key in _KEPT_RESULTS if result.get(key) not in (None, [])}
    if outer_call:
        details["within"] = outer_call
    if who.tool == "read_files" and (unread := _unread(result)):
        details["unread"] = unread
    error = result.get("error")
    facts: dict[str, Any] = {
        "decision": Decision.ASKED if _has_asked(who, result) else _decision(error),
        "error": error,
        "change_id": result.get("changeId"),
    }
    facts |= {"at": at, "duration_ms": duration_ms, "details": details}
    return entry(Kind.CALL, workspace, **dict(who), **facts)


def notice_rules(trail: Trail, workspace: Workspace) -> None:
    """The narrowing files at the workspace's root."""
    for name in (narrowing.CONFIG, narrowing.IGNORE):
        trail.notice(name, _snapshot(workspace, name), workspace)


def _snapshot(workspace: Workspace, name: str) -> dict[str, Any]:
    data = None
    try:
        if (data := narrowing_file(workspace.root.descriptor, "", name)) is None:
            return {}
        if name == narrowing.IGNORE:
            return {"patterns": [each for each in narrowing.ignored(name, data) if each]}
        return narrowing.config(name, data).model_dump(mode="json", exclude_unset=True)
    except HitchError:
        return {"invalid": fingerprint((data or b"").decode(errors="replace"))}


def _unread(result: Mapping[str, Any]) -> list[dict[str, Any]]:
    """read_files succeeds even when it refuses some of its paths."""
    files = result.get("files", ())
    return [{"path": f.get("path"), "error": f["error"]} for f in files if f.get("error")]


def _has_asked(who: Actor, result: Mapping[str, Any]) -> bool:
    return who.tool in ASKING_TOOLS and result.get("status") == "waiting"


def _decision(error: str | None) -> Decision:
    if error is None:
        return Decision.ALLOWED
    if error == Code.APPROVAL_REQUIRED:
        return Decision.ASKED
    return Decision.REFUSED if error in _REFUSALS else Decision.FAILED
