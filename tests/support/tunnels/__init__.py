"""Stand-ins for the tunnels' images, and a client that comes from outside, over TLS."""

import io
import json
import ssl
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import httpx2
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.client import VERSION
from support.oauth import Caller

DOCKERFILE = """
FROM {base}
COPY . /stand-in
RUN ln -s /stand-in/stand_in.py /usr/local/bin/cloudflared \
 && ln -s /stand-in/stand_in.py /usr/local/bin/ngrok
"""


def certificate(file):
    """A key and its certificate, which only the clients below trust."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name.from_rfc4514_string("CN=hitch tests")
    names = [x509.DNSName(name) for name in ("*.example.test", "*.trycloudflare.com")]
    signed = (
        x509.CertificateBuilder(
            subject, subject, key.public_key(), 1, now - timedelta(1), now + timedelta(1)
        )
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    file.write_bytes(private + signed.public_bytes(pem))
    return file


def build(engine, dockerfile, files=()):
    """Gives the id of an image that has no name."""
    context = io.BytesIO()
    contents = {"Dockerfile": dockerfile.encode()} | {f.name: f.read_bytes() for f in files}
    with tarfile.open(fileobj=context, mode="w") as archive:
        for name, content in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    context.seek(0)
    options = {"custom_context": True, "forcerm": True, "rm": True, "network_mode": "none"}
    return engine.images.build(fileobj=context, **options)[0].id


def stand_in(engine, base, pem):
    here = Path(__file__).parent
    return build(
        engine, DOCKERFILE.format(base=base), [here / "stand_in.py", here / "edge.py", pem]
    )


class _Dialling:
    """Dials the edge whatever the URL's name, so that no name is ever looked up."""

    def __init__(self, edge, pem):
        super().__init__(verify=ssl.create_default_context(cafile=pem), trust_env=False)
        self.edge = edge

    def aimed(self, request):
        return httpx2.Request(
            request.method,
            request.url.copy_with(host=self.edge[0], port=self.edge[1]),
            headers=request.headers,
            stream=request.stream,
            extensions=request.extensions | {"sni_hostname": request.url.host},
        )


class Through(_Dialling, httpx2.HTTPTransport):
    def handle_request(self, request):
        return super().handle_request(self.aimed(request))


class AsyncThrough(_Dialling, httpx2.AsyncHTTPTransport):
    async def handle_async_request(self, request):
        return await super().handle_async_request(self.aimed(request))


class Outsider(Caller):
    """A client that knows only the public address, and gets its pairing code from the owner."""

    def __init__(self, hitch, url, edge, pem):
        base, transport = url.removesuffix("/mcp"), Through(edge, pem)
        owner = SimpleNamespace(
            new_pairing=lambda: SimpleNamespace(pairing_code=hitch.pairing_code())
        )
        http = httpx2.Client(base_url=base, transport=transport, trust_env=False, timeout=60)
        super().__init__(http, owner)

    def call(self, tokens, **headers):
        meta = {
            "io.modelcontextprotocol/protocolVersion": VERSION,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
        usual = {
            "authorization": f"Bearer {tokens['access_token']}",
            "content-type": "application/json",
            "accept": "application/json, text/event-stream",
            "mcp-protocol-version": VERSION,
            "mcp-method": "tools/list",
        }
        return self.http.post("/mcp", content=json.dumps(body), headers=usual | headers)
