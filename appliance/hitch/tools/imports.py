"""The tool that saves a file from the chat, which the bridge downloads from a signed URL.

The model can write any URL, and put what it has read into it. So the host is checked before any
packet leaves, a DNS query included. No reply, error or record repeats more than the URL's host.
"""

import asyncio
import hashlib
import re
import socket
import threading

from pydantic import BaseModel, Field

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.filenames import escape_bytes
from hitch.common.https import BodyTooLargeError, FetchError, fetch_https
from hitch.common.local_addresses import is_local
from hitch.common.owner_proxy import OwnerProxyStore
from hitch.common.values import Omissible, Value
from hitch.gate.approvals.writes import hold_changes, review_approvable
from hitch.policy.ceiling import is_listed
from hitch.policy.schema import Policy, Tier
from hitch.tools.framework.tool import Call, DraftArguments, tool
from hitch.workspace.changeset import Change, FileContent
from hitch.workspace.root import FileKind

MAX_URL_CHARS = 4096
LOOKUP_SECONDS = 5
DOWNLOAD_SECONDS = 30
# Each is held in memory.
MAX_DOWNLOADS = 4

# Narrower than a URL, so that no parser can find another host in it.
_URL = re.compile(r"https://(?P<host>[a-z0-9.-]{1,253}(?::[0-9]{1,5})?)/[!-~]*")

_downloads = threading.BoundedSemaphore(MAX_DOWNLOADS)


class ChatFile(BaseModel):
    """The object that ChatGPT fills in. A field that it adds later is ignored."""

    download_url: str = Field(max_length=MAX_URL_CHARS)
    file_id: str
    mime_type: str | None = None
    file_name: str | None = None


class ImportArguments(DraftArguments):
    file: ChatFile
    path: str
    overwrite: bool = False


class ImportedFile(Value):
    path: str
    size_bytes: int
    sha256: str
    # None when the file already had these bytes.
    change_id: str | None
    note: Omissible[str] = None


@tool(
    "Save a file from the chat",
    Scope.WRITE,
    Tier.WRITE,
    destructive=True,
    meta={"openai/fileParams": ["file"]},
)
async def import_file(call: Call, arguments: ImportArguments) -> ImportedFile:
    """Save a file that was attached or made in this chat as `path`."""
    policy, untrusted_url = call.services.settings.policy, arguments.file.download_url
    host = _check_host(untrusted_url, policy)
    # Nothing is downloaded for a path that cannot be written.
    await asyncio.to_thread(_plan_change, call, arguments, b"")
    if not _downloads.acquire(blocking=False):
        raise HitchError(Code.BUSY, "Too many files are being imported.", "Try again shortly.")
    try:
        data = await _download(untrusted_url, host, policy, call.services.owner_proxy)
        return await asyncio.to_thread(_save, call, arguments, data, host)
    finally:
        _downloads.release()


def _check_host(untrusted_url: str, policy: Policy) -> str:
    """Returns the URL's host, with its port if it has one, or raises unless policy lists it."""
    if not (found := _URL.fullmatch(untrusted_url)):
        hint = "Pass a file from this chat. For text, use apply_patch."
        raise HitchError(Code.INVALID_URL, "download_url is not a plain https address.", hint)
    if not is_listed(found["host"], policy.imports.hosts):
        hint = (
            "If ChatGPT gave this address, the owner can add that exact host to imports.hosts in "
            "the policy. Whoever runs a listed host can be sent what you have read."
        )
        raise HitchError(Code.POLICY_DENIED, f"Policy does not list {found['host']}.", hint)
    return found["host"]


async def _download(url: str, host: str, policy: Policy, owner_proxy: OwnerProxyStore) -> bytes:
    proxy, max_mb = policy.oauth.metadata_proxy, policy.imports.file_mb
    addresses = await _look_up(host.partition(":")[0])
    if any(map(is_local, addresses)):
        hint = "No policy allows that. Ask the owner to copy the file."
        raise HitchError(Code.POLICY_DENIED, f"{host} has a private address.", hint)
    try:
        # Behind a company's proxy, often only the proxy can look up public names.
        if not (addresses or proxy):
            raise FetchError("its host's name was not found")
        return await fetch_https(
            url,
            max_mb * 2**20,
            DOWNLOAD_SECONDS,
            # The shell's proxy gets the checked address. Only the policy's may look a name up.
            proxy=proxy or await owner_proxy.find(host),
            certificates=policy.oauth.metadata_ca,
            address=None if proxy else addresses[0],
            accept="*/*",
        )
    except BodyTooLargeError:
        hint = "The owner can raise imports.file_mb in the policy, or copy the file."
        raise HitchError(Code.TOO_LARGE, f"The file is over {max_mb} MiB.", hint) from None
    except FetchError as error:
        hint = "The link may have expired. Pass the file again, or ask the owner to copy it."
        raise HitchError(Code.DOWNLOAD_FAILED, f"The file was not saved: {error}.", hint) from None


async def _look_up(name: str) -> list[str]:
    """Returns the name's addresses, if any. IPv4 comes first: a container seldom has IPv6."""
    try:
        async with asyncio.timeout(LOOKUP_SECONDS):
            found = await asyncio.to_thread(socket.getaddrinfo, name, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return sorted((str(each[4][0]) for each in found), key=lambda address: ":" in address)


def _plan_change(call: Call, arguments: ImportArguments, data: bytes) -> Change:
    """Returns the change, or raises if not even an approval would let it through."""
    path = call.workspace.resolve(arguments.path)
    if path.kind is FileKind.DIR or arguments.path.endswith("/"):
        raise HitchError(Code.NOT_A_FILE, f"{path} is a folder.", "End path with the file's name.")
    if path.kind is not FileKind.MISSING and not arguments.overwrite:
        hint = "Choose another path, or pass overwrite=true."
        raise HitchError(Code.FILE_EXISTS, f"{path} already exists.", hint)
    change = Change(path, FileContent.replacing(path, data))
    call.workspace.check_draft_limits([change])
    if refused := review_approvable(call.workspace, [change]).refused:
        raise refused[0].error
    return change


def _save(call: Call, arguments: ImportArguments, data: bytes, host: str) -> ImportedFile:
    """Writes the file, or holds it for the owner if its path is protected."""
    with call.gate.exclusive():
        call.gate.recover(call.workspace)
        # The path or the rules may have changed during the download.
        change = _plan_change(call, arguments, data)
        name = escape_bytes(str(change.path))
        summary = f"Import {name} from {host}"
        try:
            record = call.gate.apply(call.workspace, [change], summary)
        except HitchError as error:
            if error.code is not Code.PROTECTED_PATH:
                raise
            requester, reasons = call.make_requester("import_file"), {str(change.path): "protected"}
            approvals = call.services.approvals
            if held := hold_changes(
                approvals, requester, call.workspace, [change], summary, reasons
            ):
                raise held[0].refusal(f"{name} is protected, so it waits for the owner.") from None
            raise
    return ImportedFile(
        path=name,
        size_bytes=len(data),
        sha256=hashlib.sha256(data).hexdigest(),
        change_id=record.id if record else None,
        note=(record.note or None) if record else None,
    )
