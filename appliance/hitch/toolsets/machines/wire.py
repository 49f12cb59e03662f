"""One bounded request to another machine. Nothing else in this toolset opens a connection."""

import asyncio
import json
import socket
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeVar

import httpx2
from pydantic import BaseModel
from pydantic_core import from_json

from hitch.audit.redaction import TOKEN
from hitch.auth.fetching import HEADERS
from hitch.errors import Code, HitchError
from hitch.toolsets.machines.places import Place, is_private

MAX_REPLY_BYTES = 16 * 1024 * 1024
# For every request but a tool's call.
SECONDS = 10

_CHECK = (
    "The owner can run `hitch status` there, and compare its address with `hitch machine list`."
)
_Shape = TypeVar("_Shape", bound=BaseModel)


@dataclass(frozen=True)
class Answer:
    status: int
    location: str = field(repr=False)
    body: bytes = field(repr=False)

    def expect(self, status: int) -> None:
        if self.status == status:
            return
        why = ", a redirect, which is not followed" if 300 <= self.status < 400 else ""
        if self.status == 421:
            why = ": it does not know itself by this address"
        raise HitchError(Code.MACHINE_FAILED, f"The machine answered {self.status}{why}.", _CHECK)

    def with_tokens(self, shape: type[_Shape]) -> _Shape:
        """Only for an answer whose purpose is to bring some."""
        try:
            return shape.model_validate_json(self.body)
        except ValueError:
            raise malformed() from None

    def read(self, shape: type[_Shape]) -> _Shape:
        """Tokens are masked after decoding, so that JSON's escapes hide none."""
        try:
            plain = json.dumps(from_json(self.body), ensure_ascii=False, allow_nan=False)
            return shape.model_validate_json(TOKEN.sub("[token]", plain))
        except ValueError:
            raise malformed() from None


def malformed() -> HitchError:
    return HitchError(Code.MACHINE_FAILED, "The machine's answer is not a hitch's.", _CHECK)


async def send(
    place: Place,
    method: str,
    path: str,
    headers: Mapping[str, str] | None = None,
    seconds: float | None = SECONDS,
    **content: Any,
) -> Answer:
    """A failure repeats nothing that the other side sent."""
    try:
        async with asyncio.timeout(seconds):
            url = httpx2.URL(place.origin + path)
            sent = {**HEADERS, **(headers or {}), "Host": url.netloc.decode()}
            if url.scheme == "http":
                url = await _private(httpx2.URL(f"http://{place.via}{path}") if place.via else url)
            web = await asyncio.to_thread(_client, place)
            async with web, web.stream(method, url, headers=sent, **content) as response:
                location = response.headers.get("location", "")
                return Answer(response.status_code, location, await _body(response))
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
        raise _unreachable(error) from None


async def _private(url: httpx2.URL) -> httpx2.URL:
    """With the address that was checked in place of the name, which could change its meaning."""
    found = await asyncio.to_thread(socket.getaddrinfo, url.host, None, type=socket.SOCK_STREAM)
    # IPv4 first: a bridge listens on nothing else.
    address = str(min(found, key=lambda each: each[0] != socket.AF_INET)[4][0])
    if not is_private(address):
        message = "Plain http goes only to a loopback or private address, and this is neither."
        raise HitchError(Code.INVALID_URL, message, "Add the machine by its https address.")
    return url.copy_with(host=address)


def _client(place: Place) -> httpx2.AsyncClient:
    # A proxy of the environment's, or a redirect, would take the token somewhere else.
    return httpx2.AsyncClient(
        verify=trust(place.authority), trust_env=False, follow_redirects=False, timeout=None
    )


@lru_cache(maxsize=8)
def trust(authority: str | None) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=authority)


async def _body(response: httpx2.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_REPLY_BYTES:
            message = f"The machine's answer is over {MAX_REPLY_BYTES // 2**20} MiB."
            raise HitchError(Code.TOO_LARGE, message, "Ask for less at once.")
    return bytes(body)


def _unreachable(error: BaseException) -> HitchError:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    if isinstance(cause, ssl.SSLCertVerificationError):
        message = f"The machine's certificate is not trusted: {cause.verify_message.rstrip('.')}."
        hint = "For a private authority, the owner adds it with `hitch machine add --ca FILE`."
        return HitchError(Code.MACHINE_UNREACHABLE, message, hint)
    if isinstance(error, httpx2.ReadError | httpx2.RemoteProtocolError):
        hint = "A call may have taken effect. Look before you repeat it."
        return HitchError(Code.MACHINE_UNREACHABLE, "The machine hung up.", hint)
    how = "did not answer in time" if isinstance(error, TimeoutError) else "cannot be reached"
    return HitchError(Code.MACHINE_UNREACHABLE, f"The machine {how}.", _CHECK)
