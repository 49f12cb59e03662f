"""Downloads a URL that its caller has checked, within a size and a time, following no redirect."""

import asyncio
import ssl
from functools import cache

import httpx2

from hitch import __version__

FETCH_HEADERS = {
    "Accept": "application/json",
    # Nothing is unpacked, so the limit on the bytes that arrive is the limit on memory.
    "Accept-Encoding": "identity",
    "User-Agent": f"hitch/{__version__}",
}


class FetchError(Exception):
    """Its text quotes neither the URL nor what the host or a proxy sent."""


class BodyTooLargeError(FetchError):
    pass


async def fetch_https(
    url: str,
    max_bytes: int,
    seconds: float,
    *,
    proxy: str | None,
    certificates: str | None,
    address: str | None = None,
    accept: str = FETCH_HEADERS["Accept"],
) -> bytes:
    """Returns the body of a 200 response. Any other fails, so no redirect is followed.

    With `address` it connects to that IP address, also through a proxy, so a second DNS answer
    cannot lead elsewhere. With neither that nor `proxy`, the variables `https_proxy` and `no_proxy`
    apply.
    """
    try:
        named = httpx2.URL(url)
        target = named.copy_with(host=address) if address else named
        headers = FETCH_HEADERS | {"Accept": accept, "Host": named.netloc.decode()}
        extensions = {"sni_hostname": named.host} if address else {}
        async with asyncio.timeout(seconds):
            # Making a client reads certificates from the disk.
            http = await asyncio.to_thread(_make_http_client, proxy, certificates, not address)
            async with (
                http,
                http.stream("GET", target, headers=headers, extensions=extensions) as r,
            ):
                return await _read_body(r, max_bytes)
    except TimeoutError:
        raise FetchError(f"it did not arrive in {seconds} seconds") from None
    except httpx2.ProxyError:
        raise FetchError("the proxy refused it, or its login") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
        raise FetchError("no trusted connection could be made to its host") from error


def _make_http_client(
    proxy: str | None, certificates: str | None, trust_env: bool
) -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        verify=_make_ssl_context(certificates),
        proxy=proxy,
        trust_env=trust_env,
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


async def _read_body(response: httpx2.Response, max_bytes: int) -> bytes:
    if response.status_code != 200:
        raise FetchError(f"its host answered {response.status_code}")
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += chunk
        if len(body) > max_bytes:
            raise BodyTooLargeError(f"it is over {max_bytes} bytes")
    return bytes(body)
