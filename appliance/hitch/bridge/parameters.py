"""Reads what strangers send to the OAuth endpoints, within fixed bounds."""

import asyncio
from urllib.parse import parse_qsl

from authlib.oauth2.rfc6749 import InvalidRequestError
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect, Request

QUERY_BYTES = 4 * 1024
# Room for the largest query, once it is escaped and sealed into the consent form.
BODY_BYTES = 20 * 1024
BODY_SECONDS = 10

JSON_OBJECT = TypeAdapter(dict[str, str | None])


async def read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > BODY_BYTES:
                    raise InvalidRequestError(f"Send {BODY_BYTES} bytes at most.", status_code=413)
    except (TimeoutError, ClientDisconnect):
        raise InvalidRequestError("The body did not arrive.", status_code=408) from None
    return bytes(body)


async def from_body(request: Request) -> dict[str, str]:
    body = await read_body(request)
    is_json = request.headers.get("content-type", "").lower().startswith("application/json")
    return _from_json(body) if is_json else _from_form(body)


def from_query(request: Request) -> dict[str, str]:
    query: bytes = request.scope["query_string"]
    if len(query) > QUERY_BYTES:
        raise InvalidRequestError(f"The query is over {QUERY_BYTES} bytes.", status_code=414)
    return _from_form(query)


def _from_form(encoded: bytes) -> dict[str, str]:
    """As RFC 6749 has it: an empty parameter is an absent one, and none may be repeated."""
    try:
        pairs = parse_qsl(encoded.decode(), errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequestError("The parameters are not UTF-8.") from None
    parameters = dict(pairs)
    if len(parameters) < len(pairs):
        raise InvalidRequestError("A parameter is repeated.")
    return parameters


def _from_json(body: bytes) -> dict[str, str]:
    try:
        return {name: value for name, value in JSON_OBJECT.validate_json(body).items() if value}
    except ValidationError:
        raise InvalidRequestError("Send a JSON object whose values are strings.") from None
