"""Sends one HTTP request to another part of hitch on the same machine."""

from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException


def request_local(
    port: int,
    method: str,
    path: str,
    body: bytes | str | None = None,
    *,
    seconds: float | None,
    max_bytes: int | None = None,
    token: str | None = None,
    host: str = "127.0.0.1",
) -> tuple[int, bytes]:
    """Returns the status, and the body up to `max_bytes`. With a `token`, the body sent is JSON.

    Every failure is an OSError, and one of time is a TimeoutError. http.client knows no proxies
    and follows no redirects, so the token goes only to this port.
    """
    headers: Mapping[str, str] = {}
    if token is not None:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    try:
        with closing(HTTPConnection(host, port, timeout=seconds)) as connection:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            content = response.read(max_bytes)
    except HTTPException as error:
        raise ConnectionError(f"The answer is not whole HTTP: {error!r}") from error
    if response.length and len(content) != max_bytes:
        raise ConnectionError("The connection ended before the answer did.")
    return response.status, content
