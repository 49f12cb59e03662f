"""A stand-in for every package index, on loopback, with tiny packages that it makes itself."""

import hashlib
import io
import json
import ssl
import tarfile
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import unquote

from support.trees import SECRET

LOGIN = f"me:{SECRET}"
BASIC = b64encode(LOGIN.encode()).decode()
TOKEN = "Entitlement4Tests"
GO_MODULE = "stand-in.test/answer"
GO_MOD = f"module {GO_MODULE}\n\ngo 1.20\n"
GO_FILES = {"go.mod": GO_MOD, "answer.go": "package answer\n\nconst Value = 42\n"}


class Index:
    """Everything is also under /private/, for those who log in, and under /TOKEN/."""

    def __init__(self, port, scheme="http"):
        self.url = f"{scheme}://127.0.0.1:{port}"
        self.private = f"{scheme}://{LOGIN}@127.0.0.1:{port}/private"
        self.asked = []
        self.files = {}
        for name in ("hitch_answer", "hitch_extra", "hitch_group", "hitch_unwanted"):
            self._wheels(name, ("1.0", "2.0"))
        self._wheels("hitch_outer", ("1.0",), "Requires-Dist: hitch-answer\n")
        self._npm("@stand-in/answer")
        self._crate("answer")
        self._go_module()

    def _wheels(self, name, versions, needs=""):
        links = []
        for version in versions:
            info, file = f"{name}-{version}.dist-info", f"{name}-{version}-py3-none-any.whl"
            metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
            files = {
                f"{name}.py": f"VALUE = 42\nVERSION = '{version}'\n",
                f"{info}/METADATA": metadata,
                f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            }
            files[f"{info}/RECORD"] = "".join(f"{n},,\n" for n in (*files, f"{info}/RECORD"))
            data = self.files[f"/files/{file}"] = _zip(files)
            links.append(f'<a href="../../files/{file}#sha256={_sha(data)}">{file}</a>')
        self.files[f"/simple/{name.replace('_', '-')}/"] = "".join(links).encode()

    def _npm(self, name):
        package = {"name": name, "version": "1.0.0", "bin": {"answer": "cli.js"}}
        files = {
            "package/package.json": json.dumps(package),
            "package/index.js": "module.exports = 42\n",
            "package/cli.js": "#!/usr/bin/env node\nconsole.log(require('.'))\n",
        }
        tarball = f"/npm/{name}/-/answer-1.0.0.tgz"
        data = self.files[tarball] = _tar(files)
        dist = {"tarball": f"ROOT{tarball}", "shasum": hashlib.sha1(data).hexdigest()}
        versions = {"1.0.0": package | {"dist": dist}}
        listing = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": versions}
        listing["time"] = {"1.0.0": "2020-01-01T00:00:00.000Z"}
        self.files[f"/npm/{name}"] = json.dumps(listing).encode()

    def _crate(self, name):
        files = {
            f"{name}-1.0.0/Cargo.toml": f'[package]\nname = "{name}"\nversion = "1.0.0"\n',
            f"{name}-1.0.0/src/lib.rs": "pub const VALUE: u8 = 42;\n",
        }
        data = self.files[f"/crates/files/{name}/1.0.0/download"] = _tar(files)
        entry = {"name": name, "vers": "1.0.0", "deps": [], "cksum": _sha(data), "features": {}}
        self.files[f"/crates/{name[:2]}/{name[2:4]}/{name}"] = json.dumps(entry).encode()
        self.files["/crates/config.json"] = b'{"dl": "ROOT/crates/files"}'

    def _go_module(self):
        start = f"/go/{GO_MODULE}/@v/v1.0.0"
        self.files[f"{start}.info"] = b'{"Version": "v1.0.0"}'
        self.files[f"{start}.mod"] = GO_MOD.encode()
        self.files[f"{start}.zip"] = _zip(_versioned(GO_FILES))


def go_sum():
    whole, mod = _go_hash(_versioned(GO_FILES)), _go_hash({"go.mod": GO_MOD})
    return f"{GO_MODULE} v1.0.0 {whole}\n{GO_MODULE} v1.0.0/go.mod {mod}\n"


@contextmanager
def serving(identity=None):
    """`identity` is a file with a key and a certificate, for HTTPS."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            index.asked.append(self.path)
            top = next((t for t in ("/private", f"/{TOKEN}") if self.path.startswith(t)), "")
            path, root = unquote(self.path).removeprefix(top), index.url + top
            logins = (f"Basic {BASIC}", f"Bearer {SECRET}")
            if top == "/private" and self.headers["Authorization"] not in logins:
                self.reply(401)
            elif path not in index.files:
                self.reply(404)
            elif (data := index.files[path]).startswith(b"{"):
                self.reply(200, data.replace(b"ROOT", root.encode()), "application/json")
            else:
                self.reply(200, data, "text/html" if path.endswith("/") else "application/zip")

        def reply(self, status, data=b"", kind="text/plain"):
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(data)

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if identity:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(identity)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        index = Index(server.server_port, "https" if identity else "http")
        Thread(target=server.serve_forever, daemon=True).start()
        yield index
        server.shutdown()


def _versioned(files):
    return {f"{GO_MODULE}@v1.0.0/{name}": text for name, text in files.items()}


def _go_hash(files):
    listing = "".join(f"{_sha(files[name].encode())}  {name}\n" for name in sorted(files))
    return "h1:" + b64encode(hashlib.sha256(listing.encode()).digest()).decode()


def _sha(data):
    return hashlib.sha256(data).hexdigest()


def _zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, text in files.items():
            zipped.writestr(name, text)
    return archive.getvalue()


def _tar(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = len(text), 0o755, 1_600_000_000
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()
