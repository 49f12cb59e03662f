"""An agent's account of its work, on its way to the bridge's ledger."""

import re

from hitch.errors import Code, HitchError
from hitch.sandbox.jobs.account import MAX_OUTPUT_BYTES, NOTES_CHARS, TESTS_CHARS, Account
from hitch.workspace.root import Kind
from hitch.workspace.text import encoding_of, is_binary
from hitch_cli.control.c2c.notation import State, cut
from hitch_cli.control.c2c.outgoing import Outgoing
from hitch_cli.control.c2c.store import Chat
from hitch_cli.control.place import Place
from hitch_cli.control.tool import Call
from hitch_cli.instance import Instance


def submit(instance: Instance, account: Account) -> str:
    """Gives the record's id."""
    from hitch_cli.stack import Stack

    owner = Stack.of(instance).owner()
    return str(owner.call("POST", "records", account.model_dump_json())["id"])


def on_behalf(call: Call, chat: Chat, message: Outgoing, project: str) -> str | None:
    """Records an EXECUTED unless the agent has. Gives a note if that failed."""
    if message.state is not State.EXECUTED or chat.task is None:
        return None
    account = Account(
        workspace=call.workspace.id,
        project=project,
        agent=call.agent,
        task_id=chat.task.task_id,
        iteration=message.iteration,
        changed_files=count(message.fields.section("CHANGED_FILES")),
        tests=cut(message.fields.section("TESTS"), TESTS_CHARS) or None,
        notes=cut(message.fields.section("RESULT"), NOTES_CHARS) or None,
        unless_recorded_since=chat.task.planned_at,
    )
    try:
        submit(call.instance, account)
    except (HitchError, OSError) as error:
        reason = f"{error.message} {error.hint}" if isinstance(error, HitchError) else error
        return f"It was sent, but not recorded, and ChatGPT may not reach the code. {reason}"
    return None


def project_of(call: Call, message: Outgoing) -> str:
    named = message.fields.header("PROJECT_DIR")
    return str(call.workspace.resolve(named).expect(Kind.DIR) if named else call.place.project)


def count(changed_files: str) -> int:
    """Of a number, or of names with commas or lines between them."""
    text = changed_files.strip()
    if number := re.fullmatch(r"([0-9]{1,6})(?: files?\b.*)?", text, re.S):
        return int(number[1])
    names = [name.strip(" \t\r-*.") for name in re.split(r"[,\n]", text)]
    return sum(name.lower() not in ("", "none") for name in names)


def output_in(place: Place, absolute: str) -> str:
    """ChatGPT will read it, so it has to be a file that ChatGPT could read."""
    try:
        path = place.workspace.resolve(absolute)
    except HitchError as error:
        if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
            raise
        raise HitchError(error.code, error.message, "Keep the file in the workspace.") from error
    with path.open() as stream:
        data = stream.read(MAX_OUTPUT_BYTES + 1)
    require_small(data)
    if is_binary(data):
        raise HitchError(Code.BINARY_FILE, f"{path} is not text.", "Give the command's output.")
    encoding = encoding_of(data)
    return data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")


def require_small(output: bytes) -> None:
    if len(output) > MAX_OUTPUT_BYTES:
        message = f"The output may have {MAX_OUTPUT_BYTES // 1024} KiB."
        raise HitchError(Code.TOO_LARGE, message, "Give its end, where the summary is.")
