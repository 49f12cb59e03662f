"""Fetching a client's metadata document: one bounded GET."""

import asyncio
import ssl
from functools import cache

import httpx2

from hitch import __version__
from hitch.auth.refusals import NoDocumentError
from hitch.policy.schema import OAuthPolicy

DOCUMENT_BYTES = 5 * 1024
SECONDS = 5

HEADERS = {
    "Accept": "application/json",
    # Nothing is unpacked, so the limit on the bytes that arrive is the limit on memory.
    "Accept-Encoding": "identity",
    "User-Agent": f"hitch/{__version__}",
}


async def fetch(url: str, policy: OAuthPolicy) -> bytes:
    """The caller has checked `url`. A refusal repeats nothing that the host or a proxy sent."""
    try:
        async with asyncio.timeout(SECONDS):
            # Making a client reads certificates from the disk.
            web = await asyncio.to_thread(_client, policy)
            async with web, web.stream("GET", url) as response:
                return await _body(response)
    except TimeoutError:
        raise NoDocumentError(f"it did not arrive in {SECONDS} seconds") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise NoDocumentError("no trusted connection could be made to its host") from error


def _client(policy: OAuthPolicy) -> httpx2.AsyncClient:
    """With no proxy in the policy, `https_proxy` and `no_proxy` hold."""
    return httpx2.AsyncClient(
        headers=HEADERS,
        verify=_trust(policy.metadata_ca),
        proxy=policy.metadata_proxy,
        # A redirect could lead to a host that the policy does not list.
        follow_redirects=False,
        timeout=None,
    )


@cache
def _trust(own_certificates: str | None) -> ssl.SSLContext:
    """The system's authorities, or those that `SSL_CERT_FILE` names, and the policy's."""
    context = ssl.create_default_context()
    if own_certificates:
        context.load_verify_locations(cadata=own_certificates)
    return context


async def _body(response: httpx2.Response) -> bytes:
    if response.status_code != 200:
        raise NoDocumentError(f"its host answered {response.status_code}")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > DOCUMENT_BYTES:
            raise NoDocumentError(f"it is over {DOCUMENT_BYTES} bytes")
    return bytes(body)
