"""`hitch doctor --live`: tells the owner each step of a first connection, and watches it arrive.

It only watches, through the bridge's counts of requests and the audit log. A refusal is explained
at once but ends nothing: the owner can try again, and a stranger can cause one too.
"""

import secrets
import time
from collections import Counter, deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hitch.audit.records import AuditKind
from hitch.bridge.connection_status import (
    CONNECT_HEADING,
    INSTALL_STEP,
    number_steps,
    plugin_steps,
)
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.workspace.root import FileKind
from hitch_cli.agents.browser import drivers, preferences
from hitch_cli.agents.browser.container import ContainerDriver
from hitch_cli.common.terminal import note
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack
from hitch_cli.deploy.tunnels.health import check_reachability
from hitch_cli.doctor.control_plane import selector_finding
from hitch_cli.doctor.live_advice import SILENCE, Advice, explain_call, explain_request
from hitch_cli.doctor.live_report import (
    MAX_CALLS,
    STEPS,
    LiveReport,
    ReportedCall,
    ReportedStep,
    StepName,
    StepState,
)

POLL_SECONDS = 0.5
_TOOLS: dict[str, StepName] = {
    **dict.fromkeys(("list_directory", "read_file", "read_files"), "read"),
    "apply_patch": "write",
    "run_command": "command",
}
_NEEDS: dict[StepName, tuple[Scope, Tier]] = {
    "read": (Scope.READ, Tier.READONLY),
    "write": (Scope.WRITE, Tier.WRITE),
    "command": (Scope.RUN, Tier.WRITE_EXEC),
}


@dataclass(frozen=True)
class LiveStep:
    name: StepName
    state: StepState
    advice: Advice
    seconds: int | None = None

    @property
    def lines(self) -> list[str]:
        mark = {"passed": "ok", "failed": "FAIL"}.get(self.state, "-")
        fix = (f"{'':<17}{line}" for line in self.advice.fix)
        return [f"{mark:<5} {self.name:<10} {self.advice.detail}", *fix]


class LiveCheck:
    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._started = time.monotonic()
        self._ended: dict[StepName, LiveStep] = {}
        # The last thing that went wrong at each step.
        self._problems: dict[StepName, Advice] = {}
        self._announced: set[StepName] = set()
        self._url: str | None = None
        self._had_plugin = False
        # The newest grant that was made through the public address, and all of them.
        self._grant = ""
        self._grants: set[str] = set()
        self._seq: int | None = None
        self._counts: Mapping[str, int] = {}
        self._file = f"hitch-check-{secrets.token_hex(4)}.txt"
        # What goes into the report.
        self._facts: dict[str, Any] = {}
        self._requests: Counter[str] = Counter()
        self._calls: deque[ReportedCall] = deque(maxlen=MAX_CALLS)

    def run(self, seconds: float) -> tuple[list[LiveStep], LiveReport]:
        """Follows the steps until all are done, one fails for good, time is up, or Ctrl+C."""
        try:
            self._follow(Stack.current(), self._started + seconds)
        except HitchError as error:
            self._fail(Advice.of(error))
        except KeyboardInterrupt:
            self._facts["ending"] = "interrupted"
        if step := self._current:
            self._fail(self._problems.get(step) or SILENCE[step])
        unreached = Advice("not reached")
        steps = [self._ended.get(n) or LiveStep(n, "not reached", unreached) for n in STEPS]
        reported = [
            ReportedStep(name=s.name, state=s.state, seconds=s.seconds, error=s.advice.code)
            for s in steps
        ]
        seen = {"steps": reported, "requests": self._requests, "calls": list(self._calls)}
        return steps, LiveReport.model_validate(self._facts | seen)

    @property
    def _current(self) -> StepName | None:
        if any(step.state == "failed" for step in self._ended.values()):
            return None
        return next((name for name in STEPS if name not in self._ended), None)

    def _follow(self, stack: Stack, deadline: float) -> None:
        self._facts["has_engine"] = stack.has_engine
        self._counts = stack.admin_client().get("handshakes")
        self._seq = stack.admin_client().get("audit", limit=1)["after"]
        try:
            while (step := self._current) and step != "selectors":
                if time.monotonic() >= deadline:
                    self._facts["ending"] = "time limit"
                    return
                self._poll(stack)
        finally:
            # A write may have come since the last look.
            with suppress(HitchError):
                self._read_audit_log(stack)
        if self._current:
            self._check_selectors()

    def _poll(self, stack: Stack) -> None:
        try:
            self._check_tunnel(stack)
            if self._url and self._current:
                self._read_requests(stack)
                self._read_audit_log(stack)
            while (step := self._current) and step not in self._announced:
                self._announce(stack, step)
                self._announced.add(step)
        except HitchError as error:
            if error.code is not Code.NOT_RUNNING:
                raise
            # The owner may be restarting hitch, as an earlier hint told them.
            self._warn("tunnel", Advice.of(error))
        if self._current not in (None, "selectors"):
            time.sleep(POLL_SECONDS)

    def _check_tunnel(self, stack: Stack) -> None:
        now = check_reachability(stack)
        tunnel = now.tunnel
        self._facts |= {"tunnel": tunnel.kind, "tunnel_state": tunnel.state}
        if not (tunnel.ok and now.public_url):
            advice = Advice(now.connection.message, tunnel.advice or now.connection.advice)
            self._ended.pop("tunnel", None)
            if not self._url and (tunnel.kind == "none" or tunnel.state == "stopped"):
                self._fail(advice)
            else:
                self._warn("tunnel", advice)
        elif self._url not in (None, now.public_url):
            self._ended.pop("tunnel", None)
            self._fail(Advice("The address has changed.", ("Run this check again.",)))
        else:
            self._end("tunnel", f"{now.public_url} ({tunnel.kind}: {tunnel.message})")
            if not self._url:
                self._url, self._had_plugin = now.public_url, bool(now.connection.last_call)
                if now.connection.state == "connected":
                    self._adopt_grants(stack)

    def _adopt_grants(self, stack: Stack) -> None:
        """Passes the steps that a client which is already connected will not repeat."""
        admin = stack.admin_client()
        active = {each["grantId"] for each in admin.get("clients")["grants"]}
        for record in admin.get("audit", kind=AuditKind.GRANT, search=self._url)["records"]:
            if record.get("grantId") in active:
                self._note_grant(record, "given earlier")
        if self._grants:
            self._end("token", "issued earlier")

    def _note_grant(self, record: Mapping[str, Any], detail: str) -> None:
        # `hitch token` also makes a grant, but with no redirect.
        if record["details"].get("address") == self._url and "redirect" in record["details"]:
            self._grant = record["grantId"]
            self._grants.add(self._grant)
            self._end("discovery", "the client knows hitch's metadata")
            self._end("consent", detail)

    def _read_requests(self, stack: Stack) -> None:
        before, self._counts = self._counts, stack.admin_client().get("handshakes")
        for key, count in self._counts.items():
            if count <= before.get(key, 0):
                continue
            self._requests[key] += count - before.get(key, 0)
            if key == "discovery 200":
                self._end("discovery", "a client fetched hitch's metadata")
            elif explained := explain_request(key):
                self._warn(*explained)

    def _read_audit_log(self, stack: Stack) -> None:
        has_more = True
        while has_more:
            page = stack.admin_client().get("audit", after=self._seq)
            self._seq, has_more = page["after"], page["more"]
            for record in page["records"]:
                if record["kind"] == AuditKind.CHANGE:
                    self._undo_test_file(stack, record)
                elif record["kind"] == AuditKind.GRANT:
                    self._note_grant(record, "you gave it")
                elif record.get("grantId") in self._grants:
                    self._note_use(record)

    def _undo_test_file(self, stack: Stack, change: Mapping[str, Any]) -> None:
        """Takes back the test file, if the model wrote it in spite of `dry_run`."""
        paths = change.get("details", {}).get("paths", ())
        written = [(str(p.get("path")).rpartition("/")[2], p.get("before")) for p in paths]
        if written == [(self._file, FileKind.MISSING)]:
            try:
                stack.admin_client().post("undo", changeId=change["changeId"])
            except HitchError as error:
                note(f"warning: delete {self._file} yourself. {error.message}")

    def _note_use(self, record: Mapping[str, Any]) -> None:
        kind, details = record["kind"], record.get("details", {})
        if kind == AuditKind.TOKEN:
            self._end("token", "the client has one")
        step = _TOOLS.get(record.get("tool", ""))
        if not step or kind not in (AuditKind.CALL, AuditKind.JOB):
            return
        code = Code.__members__.get(record.get("error") or "")
        decision, duration = record["decision"], record.get("durationMs")
        if kind == AuditKind.CALL:
            call = ReportedCall(step=step, decision=decision, error=code, duration_ms=duration)
            self._calls.append(call)
        if record.get("error"):
            self._warn(step, explain_call(record["tool"], code))
        elif step != "command" or details.get("exitCode") == 0:
            self._end(step, f"{record['tool']} worked")
        elif kind == AuditKind.JOB:
            self._warn(step, Advice("The command arrived, but failed.", ("See `hitch console`.",)))

    def _announce(self, stack: Stack, step: StepName) -> None:
        """Says what the owner does next, or skips a step that their own choices rule out."""
        if step in ("discovery", "consent") and self._url and "discovery" not in self._announced:
            steps = number_steps(plugin_steps(self._url, delete_first=self._had_plugin))
            code = stack.admin_client().pairing().pairing_code
            note("", CONNECT_HEADING, *steps, f"Your new pairing code is {code}", "")
        if step not in _NEEDS:
            return
        if not (workspace := self._find_workspace(stack, step)):
            if step == "read":
                fix = ("See `hitch clients`, and share one: `hitch clients grant CLIENT NAME`.",)
                self._fail(Advice("The client may read no workspace.", fix))
            else:
                self._end(step, "the grant or the mode does not allow it", "skipped")
            return
        request = {
            "read": "call list_directory",
            "write": f"call apply_patch with dry_run true, to create {self._file} with the text ok",
            "command": 'call run_command with ["echo", "ok"] and keep_changes false',
        }[step]
        lead = (
            f"{INSTALL_STEP} Then send:" if step == "read" else "Send this, and confirm the call:"
        )
        note("", lead, f"  In hitch's workspace {workspace}, {request}.", "")

    def _find_workspace(self, stack: Stack, step: StepName) -> str | None:
        """Returns the name of a workspace in which the client may take the step."""
        (scope, tier), admin = _NEEDS[step], stack.admin_client()
        status = admin.status()
        shared = {
            each["workspaceId"]
            for grant in admin.get("clients")["grants"]
            if grant["grantId"] == self._grant and scope in grant["scopes"]
            for each in grant["workspaces"]
        }
        if step == "command" and status.isolation.kind == "none":
            return None
        usable = (w for w in status.workspaces if Tier(w.chatgpt_mode or "readonly").allows(tier))
        return next((w.workspace_name for w in usable if w.workspace_id in shared), None)

    def _check_selectors(self) -> None:
        is_on = preferences.read_consent(self._instance).enabled
        driver = drivers.choose_driver(self._instance) if is_on else None
        if not isinstance(driver, ContainerDriver):
            self._end("selectors", "hitch's browser is not in use", "skipped")
            return
        matches = driver.resolve()
        self._facts["selectors"] = {each.name: each.count for each in matches}
        findings = [selector_finding(self._instance, each) for each in matches]
        if missing := [each for each in findings if not each.ok]:
            names = ", ".join(each.name for each in missing)
            self._fail(Advice(f"Nothing on ChatGPT's page matches {names}.", missing[0].fix))
        else:
            self._end("selectors", "signed in, and the page has what hitch needs")

    def _end(self, name: StepName, detail: str, state: StepState = "passed") -> None:
        if name not in self._ended:
            self._ended[name] = LiveStep(name, state, Advice(detail), self._elapsed())
            note(*self._ended[name].lines)

    def _warn(self, name: StepName, advice: Advice) -> None:
        if name not in self._ended and self._problems.get(name) != advice:
            self._problems[name] = advice
            note(f"{'...':<5} {name:<10} {advice.detail}", *(f"{'':<17}{f}" for f in advice.fix))

    def _fail(self, advice: Advice) -> None:
        if name := self._current:
            self._ended[name] = LiveStep(name, "failed", advice, self._elapsed())

    def _elapsed(self) -> int:
        return round(time.monotonic() - self._started)
