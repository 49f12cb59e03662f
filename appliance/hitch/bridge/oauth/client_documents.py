"""Fetches and checks client ID metadata documents, where a client's id is its document's URL.

An unauthenticated caller chooses that URL, so the fetch is limited in host, size, time and rate.
"""

import asyncio
import re
import ssl
from collections import Counter
from functools import cache

import httpx2
from pydantic import ValidationError

from hitch import __version__
from hitch.bridge.oauth.clients import ClientMetadata, OAuthClient, client_from_metadata
from hitch.bridge.oauth.errors import NoDocumentError, SlowDownError
from hitch.common.credentials import Clock
from hitch.policy.schema import OAuthPolicy

MAX_URL_CHARS = 256
FRESH_SECONDS = 5 * 60
FETCHES_PER_MINUTE = 10

# Far narrower than a URL, so that no parser can find another host in it, or another path:
# no user, query, fragment or escape, and no segment that starts with a dot.
DOCUMENT_URL = re.compile(
    r"https://(?P<host>[a-z0-9.-]+(?::[0-9]{1,5})?)(?:/[\w~-][\w.~-]*)+", re.ASCII
)

MAX_DOCUMENT_BYTES = 5 * 1024
FETCH_SECONDS = 5

FETCH_HEADERS = {
    "Accept": "application/json",
    # Nothing is unpacked, so the limit on the bytes that arrive is the limit on memory.
    "Accept-Encoding": "identity",
    "User-Agent": f"hitch/{__version__}",
}


class ClientDocument(ClientMetadata):
    """A metadata document. Its singular `token_endpoint_auth_method` is not read.

    ChatGPT gives `private_key_jwt` there, yet uses whichever method in the list the server offers.
    """

    client_id: str
    token_endpoint_auth_methods_supported: tuple[str, ...] = ("none",)


def is_document_url(client_id: str) -> bool:
    """Returns whether the id is meant as a URL. No id that hitch makes has a colon."""
    return ":" in client_id


def document_host(client_id: str) -> str | None:
    found = DOCUMENT_URL.fullmatch(client_id) if len(client_id) <= MAX_URL_CHARS else None
    return found["host"] if found else None


async def fetch_document(url: str, policy: OAuthPolicy) -> bytes:
    """Fetches a URL that the caller has checked. No error quotes what the host or a proxy sent."""
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            # Making a client reads certificates from the disk.
            http = await asyncio.to_thread(_make_http_client, policy)
            async with http, http.stream("GET", url) as response:
                return await _read_body(response)
    except TimeoutError:
        raise NoDocumentError(f"it did not arrive in {FETCH_SECONDS} seconds") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise NoDocumentError("no trusted connection could be made to its host") from error


def parse_document(url: str, untrusted_json: bytes) -> OAuthClient:
    try:
        document = ClientDocument.model_validate_json(untrusted_json)
    except ValidationError:
        raise NoDocumentError("it is not JSON that describes a client") from None
    if document.client_id != url:
        raise NoDocumentError("its client_id is not its own address")
    if "none" not in document.token_endpoint_auth_methods_supported:
        raise NoDocumentError("its client cannot work as a public one")
    return client_from_metadata(url, document)


class FetchRateLimit:
    """Limits the fetches in each minute of the clock, failed ones too. It is not thread-safe."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._minute = 0
        self._counts: Counter[str | None] = Counter()

    def count(self, paired_client: str | None) -> None:
        """Counts a fetch. Unpaired clients share a limit, and cannot use up a paired one's."""
        minute = int(self._clock() // 60)
        if minute != self._minute:
            self._minute, self._counts = minute, Counter()
        if self._counts[paired_client] >= FETCHES_PER_MINUTE:
            raise SlowDownError()
        self._counts[paired_client] += 1


def _make_http_client(policy: OAuthPolicy) -> httpx2.AsyncClient:
    """Returns a client. If the policy names no proxy, `https_proxy` and `no_proxy` apply."""
    return httpx2.AsyncClient(
        headers=FETCH_HEADERS,
        verify=_make_ssl_context(policy.metadata_ca),
        proxy=policy.metadata_proxy,
        # A redirect could lead to a host that the policy does not list.
        follow_redirects=False,
        timeout=None,
    )


@cache
def _make_ssl_context(extra_certificates: str | None) -> ssl.SSLContext:
    """Trusts the system's CAs, or those that `SSL_CERT_FILE` names, and also the policy's."""
    context = ssl.create_default_context()
    if extra_certificates:
        context.load_verify_locations(cadata=extra_certificates)
    return context


async def _read_body(response: httpx2.Response) -> bytes:
    if response.status_code != 200:
        raise NoDocumentError(f"its host answered {response.status_code}")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > MAX_DOCUMENT_BYTES:
            raise NoDocumentError(f"it is over {MAX_DOCUMENT_BYTES} bytes")
    return bytes(body)
