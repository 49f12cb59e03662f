"""Pair, read, see a test fail, patch, and see it pass: with the SDK's own client."""

import asyncio
import json

import pytest
from mcp import Client
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from support.client import consent
from support.trees import SECRET, git, repository

SHOP = {
    "shop.py": "def total(prices):\n    return sum(prices[1:])\n",
    "test_shop.py": "from shop import total\n\ndef test_total():\n    assert total([2, 3]) == 5\n",
    "pyproject.toml": '[project]\nname = "shop"\nversion = "1"\n',
    ".env": f"KEY={SECRET}\n",
}
PATCH = """*** Begin Patch
*** Update File: {}
@@ def total(prices):
-    return sum(prices[1:])
+    return sum(prices)
*** End Patch"""


def sdk_auth(url, pairing_code):
    async def authorize(auth, challenge):
        request = await auth.start_authorization(challenge)
        await auth.finish_authorization(await asyncio.to_thread(consent, request.url, pairing_code))

    app = OAuthApp(
        "SDK client",
        store=InMemoryOAuthStore(),
        redirect_uri="http://127.0.0.1:9/{issuer_hash}/callback",
        authorization_handler=authorize,
    )
    return app.auth(url, user_id="owner")


async def fail_patch_pass(client, folder):
    async def call(tool, **arguments):
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        assert SECRET not in result.content[0].text
        return result.structured_content

    test = (await call("workspace_info", path=folder))["testCommand"]
    failed = await call("run_command", command=test, cwd=folder)
    assert failed["exitCode"] == 1
    assert "assert 3 == 5" in failed["stdout"]
    (hit,) = (await call("search_workspace", query="def total", path=folder))["matches"]
    assert (await call("read_file", path=hit["path"]))["content"].startswith("def total")
    await call("apply_patch", patch=PATCH.format(hit["path"]))
    passed = await call("run_command", command=test, cwd=folder)
    assert (passed["exitCode"], passed["changes"], passed["withheld"]) == (0, [], [])
    assert "+    return sum(prices)\n" in (await call("git_diff", path=folder))["diff"]


@pytest.mark.parametrize(("mode", "version"), [("auto", "2026-07-28"), ("legacy", "2025-11-25")])
def test_a_failing_test_is_mended(served, mode, version):
    project, url = served.project(SHOP), served.hitch.url
    auth = sdk_auth(url, served.hitch.pairing_code())

    async def session():
        async with Client(url, auth=auth, mode=mode) as client:
            assert client.protocol_version == version
            await auth.refresh()
            await fail_patch_pass(client, project.root.name)

    asyncio.run(session())
    assert git(project.root, "status", "--porcelain", "--ignored") == " M shop.py\n"


def test_the_catalogue_is_small_and_truthfully_annotated(served):
    tools = served.client.rpc("tools/list")["tools"]
    assert len(json.dumps(tools, separators=(",", ":"))) < 30_000
    hints = {tool["name"]: tool["annotations"] for tool in tools}
    writers = {name for name, hint in hints.items() if not hint["readOnlyHint"]}
    destructive = {name for name, hint in hints.items() if hint["destructiveHint"]}
    editors = {"apply_patch", "undo_change", "import_file", "draft", "git_commit"}
    assert destructive == editors | {"run_command", "control_job"}
    assert writers == destructive | {"request_build", "request_push"}
    assert not any(hint["openWorldHint"] for hint in hints.values())


def test_a_token_reaches_only_its_scopes(served):
    reader = served.hitch.connect("workspace.read")
    assert "run_command" not in [tool["name"] for tool in reader.rpc("tools/list")["tools"]]
    assert reader.error("run_command", command=["true"])["error"] == "INSUFFICIENT_SCOPE"
    assert reader("list_workspaces")["workspaces"]


def test_every_tool_works_in_oddly_named_workspaces_and_none_is_crossed(hitch, tmp_path):
    names = ["..notes.txt", "-rf", 'a"b.txt', "设计.md"]
    odd = repository(tmp_path / 'My "Prüf", v1', dict.fromkeys(names, "old\n"))
    plain = repository(tmp_path / "v1:x/plain", {"other.txt": "other\n"})
    hitch.up(odd, policy="paths: {protect: ['!..notes.txt']}")
    client = hitch.connect()
    url = hitch.url
    hitch.up(plain)
    assert hitch.url == url
    hitch.ok("clients", "grant", "Test", "plain")
    assert client.error("read_file", path="-rf")["error"] == "AMBIGUOUS_WORKSPACE"
    here, there = client.at(workspace=odd.name), client.at(workspace="plain")
    for name in names:
        edit = {"path": name, "action": "update", "oldText": "old", "newText": "new"}
        here("apply_patch", edits=[edit])
        assert here("read_file", path=name)["content"] == "new\n"
    hitch.ok("restart")
    result = here("run_command", command=["sed", "-i", "s/new/newer/", "--", *names])
    assert {change["path"] for change in result["changes"]} == set(names)
    assert {hit["path"] for hit in here("search_workspace", query="newer")["matches"]} == set(names)
    assert {entry["path"] for entry in here("list_directory")["entries"]} == set(names)
    assert {entry["path"] for entry in here("git_status")["unstaged"]} == set(names)
    assert here("git_diff")["diff"].count("+newer") == len(names)
    assert there.sh("ls")["stdout"] == "other.txt\n"
    assert {file["path"] for file in here("show_changes", since="start")["files"]} == set(names)
    assert here("server_info")["isolation"]["kind"] == "container"
    unlisted = {"download_url": "https://127.0.0.1:1/a", "file_id": "file-1"}
    assert here.error("import_file", file=unlisted, path="a.png")["error"] == "POLICY_DENIED"
    here("draft", action="open", name="work")
    assert here("read_file", path="-rf", draft="work")["content"] == "newer\n"
    assert there.error("read_file", path="-rf", draft="work")["error"] == "NOT_FOUND"
