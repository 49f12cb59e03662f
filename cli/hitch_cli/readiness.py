"""Waits for the bridge, and believes it only when it has proved itself."""

import time
from collections.abc import Callable

from hitch.errors import Code, HitchError
from hitch.workspace.fingerprint import fingerprint
from hitch_cli import logs
from hitch_cli.owner import Status
from hitch_cli.stack import Service, Stack

_PATIENCE_SECONDS = 120
SHARE_IT = (
    "Share the folder with the engine (in Docker Desktop: Settings, Resources, File sharing). "
    "Inside a container, mount it at the path that it has on the host."
)
_SEE_LOGS = "See `hitch logs`."


def proven(stack: Stack) -> Status:
    status = _first_answer(stack)
    require_proof(status, stack.owner().status)
    return status


def require_proof(status: Status, ask_again: Callable[[], Status]) -> None:
    _require_same_folders(status, ask_again)
    _require_isolation(status)


def require_usable(status: Status) -> None:
    for workspace in status.workspaces:
        if workspace.problem:
            raise HitchError(
                Code.WORKSPACE_UNAVAILABLE,
                f"{workspace.root_path}: {workspace.problem}",
                "Put that right, then run the command again.",
            )


def _first_answer(stack: Stack) -> Status:
    restarts = {service.id: service.restarts for service in stack.services()}
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        for service in stack.services():
            if not service.is_running or service.restarts != restarts.get(service.id):
                raise _last_words(stack, service)
        try:
            return stack.owner().status()
        except HitchError as error:
            if error.code != Code.NOT_RUNNING:
                raise
        time.sleep(0.05)
    message = f"The bridge did not answer within {_PATIENCE_SECONDS} seconds."
    raise HitchError(Code.START_FAILED, message, _SEE_LOGS)


def _last_words(stack: Stack, service: Service) -> HitchError:
    lines = [line.text for line in logs.tail(stack, service, 2)]
    said = {label: text for label, _, text in (line.partition(": ") for line in lines)}
    stopped = f"The {service.role} stopped as it started: {lines[-1] if lines else 'no message'}"
    return HitchError(Code.START_FAILED, said.get("hitch", stopped), said.get("hint", _SEE_LOGS))


def _require_same_folders(status: Status, ask_again: Callable[[], Status]) -> None:
    strangers = _strangers(status)
    # A folder that changes between the two looks differs too, but not every time.
    for _ in range(2):
        strangers = strangers and strangers & _strangers(ask_again())
    if strangers:
        raise HitchError(
            Code.INVALID_WORKSPACE,
            f"The engine sees another folder at {min(strangers)} than you do.",
            SHARE_IT,
        )


def _strangers(status: Status) -> set[str]:
    return {
        workspace.root_path
        for workspace in status.workspaces
        # One that the bridge cannot open has a problem in place of a fingerprint.
        if (workspace.fingerprint or not workspace.problem)
        and workspace.fingerprint != fingerprint(workspace.root_path)
    }


def _require_isolation(status: Status) -> None:
    # With no engine and no bubblewrap, the bridge offers no command and refuses any.
    if status.isolation.kind == "none":
        return
    failed = [f"{c.name}: {c.detail}" for c in status.isolation.checks if not c.ok]
    if failed or not status.isolation.ok:
        raise HitchError(
            Code.ISOLATION_FAILED,
            f"Commands cannot be isolated on this engine. {'; '.join(failed)}",
            "See `hitch logs`. hitch never runs a command without its sandbox.",
        )
