"""`import_file`, against a TLS server on loopback. No test looks up a name or leaves loopback."""

import hashlib
import itertools
import socket
import time

import pytest

from hitch.bridge.mcp import describe_tool
from hitch.common.local_addresses import is_local
from hitch.common.owner_proxy import OwnerProxy
from hitch.policy.load import builtin_policy
from hitch.policy.schema import ImportPolicy, OAuthPolicy
from hitch.tools import imports
from support.approving import ClientAndOwner, deciding
from support.drafting import drafting, make_project
from support.local import Tools
from support.publisher import Proxy, Publisher
from support.trail import records
from support.trees import write

DATA = b"\x89PNG\r\n\x00\xff"
SIGNED = "/file-1?sig=hunter2%2B"


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    """Records each name that is looked up. Only localhost is found."""
    names, real = [], socket.getaddrinfo

    def look_up(name, *arguments, **keywords):
        name = name.decode() if isinstance(name, bytes) else name
        if not name.startswith("127."):
            names.append(name)
            if name != "localhost":
                raise socket.gaierror
            name = "127.0.0.1"
        return real(name, *arguments, **keywords)

    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    return names


@pytest.fixture
def host(tmp_path, monkeypatch):
    """It counts as public."""
    monkeypatch.setattr(imports, "is_local", lambda address: False)
    with Publisher(tmp_path).running() as publisher:
        publisher.pages[SIGNED] = (200, {}, [DATA])
        publisher.name = f"localhost:{publisher.server_port}"
        publisher.file = chat_file(f"https://{publisher.name}{SIGNED}")
        yield publisher


def chat_file(url):
    return {"download_url": url, "file_id": "file-1", "file_name": "../x", "added_later": 1}


def allowing(host, base=None, **oauth):
    oauth = OAuthPolicy(**{"metadata_ca": host.certificate.read_text()} | oauth)
    update = {"imports": ImportPolicy(hosts=[host.name], file_mb=1), "oauth": oauth}
    return (base or builtin_policy()).model_copy(update=update)


@pytest.fixture
def tools(tmp_path, root, host):
    return Tools(tmp_path / "state", root, policy=allowing(host))


def test_a_file_is_saved_and_can_be_undone(tools, root, host):
    saved = tools("import_file", file=host.file, path="art/logo.png")
    assert (root / "art/logo.png").read_bytes() == DATA
    assert (saved["sizeBytes"], saved["sha256"]) == (len(DATA), hashlib.sha256(DATA).hexdigest())
    tools("undo_change", change_id=saved["changeId"])
    assert list(root.iterdir()) == []


def test_chatgpt_is_told_which_argument_is_a_file(tools):
    definition = describe_tool(imports.import_file, tools.services.settings)
    assert definition.meta["openai/fileParams"] == ["file"]
    schema = definition.input_schema["properties"]["file"]
    assert list(schema["properties"]) == ["download_url", "file_id", "mime_type", "file_name"]
    assert schema["required"] == ["download_url", "file_id"]


def test_a_file_is_replaced_only_when_asked(tools, root, host):
    def racing():
        write(root, {"a.png": "the owner's"})
        yield DATA

    host.pages[SIGNED] = (200, {}, racing())
    assert tools.error("import_file", file=host.file, path="a.png")["error"] == "FILE_EXISTS"
    assert (root / "a.png").read_text() == "the owner's"
    host.pages[SIGNED] = (200, {}, [DATA])
    tools("import_file", file=host.file, path="a.png", overwrite=True)
    assert (root / "a.png").read_bytes() == DATA


@pytest.mark.parametrize(
    ("path", "code"),
    [
        (".env", "ACCESS_DENIED_SENSITIVE_FILE"),
        ("../a.png", "PATH_OUTSIDE_WORKSPACE"),
        (".c2cignore", "PROTECTED_PATH"),
        ("art/", "NOT_A_FILE"),
    ],
)
def test_nothing_is_fetched_for_a_refused_path(tools, host, path, code):
    assert tools.error("import_file", file=host.file, path=path)["error"] == code
    assert host.asked == []


@pytest.mark.parametrize(
    ("url", "code"),
    [
        ("http://files.oaiusercontent.com/a", "INVALID_URL"),
        ("https://files.oaiusercontent.com@evil.test/a", "INVALID_URL"),
        ("https://evil.test\\.oaiusercontent.com/a", "INVALID_URL"),
        ("https://sdmntpr.evil.test#.oaiusercontent.com/a", "INVALID_URL"),
        ("https://files.oaiusercontent.com.evil.test/a", "POLICY_DENIED"),
        ("https://files.oaiusercontent.com:8443/a", "POLICY_DENIED"),
        ("https://oaisdmntprevil.blob.core.windows.net/a", "POLICY_DENIED"),
    ],
)
def test_an_unlisted_host_is_not_even_looked_up(tmp_path, root, lookups, url, code):
    error = Tools(tmp_path / "state", root).error("import_file", file=chat_file(url), path="a")
    assert (error["error"], lookups) == (code, [])


@pytest.mark.parametrize("name", ["files.oaiusercontent.com", "sdmntpreastus2.oaiusercontent.com"])
def test_a_default_host_is_looked_up(tmp_path, root, lookups, name):
    tools = Tools(tmp_path / "state", root)
    error = tools.error("import_file", file=chat_file(f"https://{name}/a"), path="a")
    assert (error["error"], lookups) == ("DOWNLOAD_FAILED", [name])


def test_a_listed_host_is_refused_at_a_private_address(tools, host, monkeypatch):
    monkeypatch.setattr(imports, "is_local", is_local)
    error = tools.error("import_file", file=host.file, path="a")
    assert (error["message"], host.asked) == (f"{host.name} has a private address.", [])


def test_it_connects_to_the_address_that_was_checked(tools, host, lookups, monkeypatch):
    with Proxy(host).running() as proxy:
        monkeypatch.setenv("https_proxy", f"http://{proxy.host}")
        tools("import_file", file=host.file, path="a.png")
    assert (lookups, proxy.asked) == (["localhost"], [])


def test_the_policys_proxy_and_certificates_apply(tmp_path, root, host):
    untrusting = Tools(tmp_path / "one", root, policy=allowing(host, metadata_ca=None))
    assert "no trusted" in untrusting.error("import_file", file=host.file, path="a")["message"]
    with Proxy(host).running() as proxy:
        policy = allowing(host, metadata_proxy=f"http://{proxy.host}")
        Tools(tmp_path / "two", root, policy=policy)("import_file", file=host.file, path="a")
    assert proxy.asked == [host.name]


def test_the_shells_proxy_gets_only_a_checked_address(tools, host, monkeypatch):
    with Proxy(host, "me:secret").running() as proxy:
        tools.services.owner_proxy.save(OwnerProxy(url=f"http://me:secret@{proxy.host}"))
        tools("import_file", file=host.file, path="a")
        monkeypatch.setattr(imports, "is_local", is_local)
        assert tools.error("import_file", file=host.file, path="b")["error"] == "POLICY_DENIED"
        monkeypatch.setattr(imports, "LOOKUP_SECONDS", 0)
        assert "not found" in tools.error("import_file", file=host.file, path="b")["message"]
    assert proxy.asked == [f"127.0.0.1:{host.server_port}"]


def test_a_redirect_is_not_followed(tools, root, host):
    host.pages["/other"] = host.pages[SIGNED]
    host.pages[SIGNED] = (302, {"Location": f"https://{host.host}/other"}, [])
    assert tools.error("import_file", file=host.file, path="a")["error"] == "DOWNLOAD_FAILED"
    assert (host.asked, list(root.iterdir())) == ([SIGNED], [])


def test_size_time_and_number_are_limited(tools, root, host, monkeypatch):
    def refusal():
        return tools.error("import_file", file=host.file, path="a")

    host.pages[SIGNED] = (200, {}, [bytes(2**20), b"x"])
    assert refusal()["error"] == "TOO_LARGE"
    host.pages[SIGNED] = (200, {"Content-Length": "100"}, [DATA])
    assert refusal()["error"] == "DOWNLOAD_FAILED"
    monkeypatch.setattr(imports, "DOWNLOAD_SECONDS", 0.2)
    host.pages[SIGNED] = (200, {}, (time.sleep(0.01) or b" " for _ in itertools.count()))
    assert "did not arrive" in refusal()["message"]
    monkeypatch.setattr(imports, "_downloads", imports.threading.Semaphore(0))
    assert (refusal()["error"], list(root.iterdir())) == ("BUSY", [])


def test_a_protected_path_waits_for_the_owner(tmp_path, root, host):
    parties = ClientAndOwner(tmp_path / "state", root, allowing(host))
    error = parties.tools.error("import_file", file=host.file, path=".vscode/tasks.json")
    assert (error["error"], list(root.iterdir())) == ("APPROVAL_REQUIRED", [])
    parties.approve(error["approvalId"])
    assert (root / ".vscode/tasks.json").read_bytes() == DATA


@pytest.mark.parametrize("drafts", ["optional", "required"])
def test_it_works_in_a_draft(tmp_path, root, host, drafts):
    policy = allowing(host).model_copy(update={"drafts": drafts})
    with drafting(tmp_path / "bridge", make_project(root), policy=policy) as bridge:
        if drafts == "optional":
            bridge.open()
        name = bridge("import_file", file=host.file, path="art/a.png")["draft"]
        unwanted = bridge("import_file", file=host.file, path="art/b.png")
        bridge("undo_change", change_id=unwanted["changeId"])
        assert not (root / "art").exists()
        bridge.apply(name)
    assert [file.read_bytes() for file in (root / "art").iterdir()] == [DATA]


@pytest.mark.parametrize("decision", ["allow", "ask"])
def test_the_signed_address_is_not_in_the_audit_log(tmp_path, root, host, decision):
    tools = Tools(tmp_path / "state", root, policy=allowing(host, deciding(import_file=decision)))
    texts = [tools.outcome("import_file", file=host.file, path=p).text for p in ("a", "a", ".x")]
    log = str(records(tools.services.audit))
    assert "import_file" in log
    assert "hunter2" not in log + str(texts)
