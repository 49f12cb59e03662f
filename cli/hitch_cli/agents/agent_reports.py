"""Sends an agent's own report of its work to the bridge, where ChatGPT can read it."""

import re

from hitch.common.errors import Code, HitchError
from hitch.common.filetypes import encoding_of, is_binary
from hitch.sandbox.jobs.agent_report import MAX_OUTPUT_BYTES, AgentReport
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack


def submit_report(instance: Instance, report: AgentReport) -> str:
    """Stores the report in the bridge, and returns the record's id."""
    admin = Stack.of(instance).admin_client()
    return str(admin.call("POST", "records", report.model_dump_json())["id"])


def count_files(changed_files: str) -> int:
    """Counts the files in a text that is a number, or names separated by commas or lines."""
    text = changed_files.strip()
    if number := re.fullmatch(r"([0-9]{1,6})(?: files?\b.*)?", text, re.S):
        return int(number[1])
    names = [name.strip(" \t\r-*.") for name in re.split(r"[,\n]", text)]
    return sum(name.lower() not in ("", "none") for name in names)


def read_output_file(workdir: AgentWorkdir, absolute: str) -> str:
    """Reads a command's output from a file, which must be one that ChatGPT could read itself."""
    try:
        path = workdir.workspace.resolve(absolute)
    except HitchError as error:
        if error.code is not Code.PATH_OUTSIDE_WORKSPACE:
            raise
        raise HitchError(error.code, error.message, "Keep the file in the workspace.") from error
    with path.open() as stream:
        data = stream.read(MAX_OUTPUT_BYTES + 1)
    require_output_fits(data)
    if is_binary(data):
        raise HitchError(Code.BINARY_FILE, f"{path} is not text.", "Give the command's output.")
    encoding = encoding_of(data)
    return data.removeprefix(encoding.bom).decode(encoding.codec, errors="replace")


def require_output_fits(output: bytes) -> None:
    if len(output) > MAX_OUTPUT_BYTES:
        message = f"The output may have {MAX_OUTPUT_BYTES // 1024} KiB."
        raise HitchError(Code.TOO_LARGE, message, "Give its end, where the summary is.")
