"""The model's side: it writes its own files, and learns of its own plan's run."""

import asyncio
import time

import pytest

from hitch.common.callers import Scope
from hitch.policy.load import builtin_policy
from hitch.policy.schema import Toolset
from hitch.tools.pipeline import TOOLS_BY_NAME, call_tool, list_tools
from hitch.toolsets.handoff.folder import HandoffRunState
from support.local import Tools
from support.trail import records
from support.trees import SECRET, repository, snapshot, write

NAMES = {"handoff_to_agent", "read_handoff", "wait_for_handoff", "export_pro_context"}
PLAN, CONTEXT = ".ai-bridge/current-plan.md", ".ai-bridge/pro-context.md"
STATE, STATUS = ".ai-bridge/handoff-run-state.json", ".ai-bridge/agent-status.md"


@pytest.fixture
def root(root):
    return repository(root, {"a.txt": "a\n", ".env": f"KEY={SECRET}\n"})


@pytest.fixture
def policy():
    return builtin_policy().model_copy(update={"toolsets": (Toolset.HANDOFF,)})


@pytest.fixture
def tools(tmp_path, root, policy):
    return Tools(tmp_path / "bridge", root, policy=policy)


def catalogue(tools):
    return {each.name for each in list_tools(tools.services, tools.caller)}


def ran(root, handed, state="completed", **fields):
    hashes = [handed["planSha256"]]
    run = HandoffRunState(
        run_id="1", agent="pi", plan_hashes=hashes, started_at=1, state=state, **fields
    )
    # Whole at once, as the gate writes it: a wait may be reading.
    write(root, {STATUS: "The result", "next": run.model_dump_json()})
    (root / "next").replace(root / STATE)


def waited(tools, **arguments):
    return tools("wait_for_handoff", max_wait_seconds=0, **arguments)


def test_the_tools_exist_only_with_the_toolset_and_write_only_in_their_tier(tmp_path, root, tools):
    plain = Tools(tmp_path / "plain", root)
    assert catalogue(tools) - catalogue(plain) == NAMES
    assert "--toolset handoff" in plain.error("handoff_to_agent", plan="x")["hint"]
    write(root, {".c2c.json": '{"chatgptMode": "readonly"}'})
    assert catalogue(tools) & NAMES == {"read_handoff", "wait_for_handoff"}
    assert tools.error("handoff_to_agent", plan="x")["error"] == "MODE_DISABLED"


@pytest.mark.parametrize(
    ("name", "arguments", "file"),
    [("handoff_to_agent", {"plan": "Do it"}, PLAN), ("export_pro_context", {}, CONTEXT)],
)
def test_a_tool_writes_its_one_file_and_it_can_be_undone(
    tmp_path, root, tools, name, arguments, file
):
    before = snapshot(root)
    change_id = tools(name, **arguments)["changeId"]
    assert snapshot(root).keys() - before.keys() == {".ai-bridge", file}
    edit = {"path": file, "action": "delete"}
    assert tools.error("apply_patch", edits=[edit])["error"] == "APPROVAL_REQUIRED"
    without = Tools(tmp_path / "bridge", root)
    assert without.error("undo_change", change_id=change_id)["error"] == "PROTECTED_PATH"
    tools("undo_change", change_id=change_id)
    assert snapshot(root) == before


@pytest.mark.parametrize(("link", "target"), [(".ai-bridge", "src"), (PLAN, "../a.txt")])
def test_no_symlink_is_followed(root, tools, link, target):
    write(root, {"src/current-plan.md": "Planted"})
    (root / link).parent.mkdir(exist_ok=True)
    (root / link).symlink_to(target)
    before = snapshot(root)
    assert "symlink" in tools.error("handoff_to_agent", plan="x")["message"]
    assert "symlink" in tools.error("read_handoff")["message"]
    assert snapshot(root) == before


def test_each_project_has_its_own_plan_unless_it_is_protected(root, tools):
    for name in ("api", ".claude/plugin"):
        repository(root / name, {"src/a": "a"})
    assert tools("handoff_to_agent", plan="x", path="api/src")["path"] == f"api/{PLAN}"
    assert waited(tools)["state"] == "no_plan"
    refused = tools.error("handoff_to_agent", plan="x", path=".claude/plugin")
    assert refused["error"] == "PROTECTED_PATH"


@pytest.mark.parametrize("plan", [" \n", "a\0b", "é" * 60_000], ids=["blank", "nul", "long"])
def test_a_bad_plan_leaves_the_last_one(root, tools, plan):
    tools("handoff_to_agent", plan="Good")
    assert tools.error("handoff_to_agent", plan=plan)["error"] in ("INVALID_TASK", "TOO_LARGE")
    assert (root / PLAN).read_text() == "Good\n"


def test_an_earlier_result_is_never_this_plans(root, tools):
    first = tools("handoff_to_agent", plan="One")
    ran(root, first)
    assert waited(tools)["files"][0]["content"] == "The result"
    tools("handoff_to_agent", plan="Two")
    assert [waited(tools)[key] for key in ("state", "run", "files")] == ["pending", None, []]
    assert waited(tools, plan_sha256=first["planSha256"])["state"] == "completed"
    assert "has run before" in tools("handoff_to_agent", plan="One")["note"]
    assert waited(tools)["state"] == "pending"


def test_a_run_that_never_reports_is_lost(root, tools):
    handed = tools("handoff_to_agent", plan="One")
    ran(root, handed, "running", due_at=int(time.time()) + 600)
    tools("handoff_to_agent", plan="One")
    assert waited(tools)["state"] == "running"
    ran(root, handed, "running", due_at=1)
    assert waited(tools)["state"] == "lost"


def test_waits_hold_no_thread_and_end_with_the_run(root, tools):
    handed = tools("handoff_to_agent", plan="One")

    def call(name, **arguments):
        return call_tool(tools.services, tools.caller, TOOLS_BY_NAME[name], arguments)

    async def scene():
        waits = asyncio.gather(*(call("wait_for_handoff", max_wait_seconds=900) for _ in range(40)))
        assert (await call("read_handoff")).data["state"] == "pending"
        assert not waits.done()
        await asyncio.to_thread(ran, root, handed)
        return await waits

    assert {outcome.data.get("state") for outcome in asyncio.run(scene())} == {"completed"}


def test_a_long_wait_is_cut_and_long_files_fit_one_reply(root, tools, monkeypatch):
    monkeypatch.setattr("hitch.toolsets.handoff.tools.MAX_WAIT_SECONDS", 0)
    tools("handoff_to_agent", plan='"a"\n' * 20_000)
    assert tools("wait_for_handoff", max_wait_seconds=900)["state"] == "pending"
    write(root, {STATUS: ("é" * 99 + "\n") * 999})
    assert [page["truncated"] for page in tools("read_handoff")["files"]] == [True, True]


def test_the_export_has_what_was_chosen_and_no_secret(root, tools):
    files = {"AGENTS.md": "Use tabs", "src/b.py": "```\nb = 1", "src/c.md": "Unchosen"}
    repository(root, files | {"src/id.key": SECRET, "src/d.py": b"\0"})
    write(root, {".env": f"NEW={SECRET}", "new.txt": "Untracked"})
    (root / "alias").symlink_to(".env")
    for _ in range(2):
        done = tools("export_pro_context", paths=["src", ".env", "alias"], glob="*.py", task="Why?")
    text = (root / CONTEXT).read_text()
    assert all(part in text for part in ("Why?", "Use tabs", "````\n```\nb = 1", "+Untracked"))
    assert not any(
        part in text for part in (SECRET, "id.key", "a/.env", "Unchosen", "# Context\n+")
    )
    assert "diff --git a/.ai-bridge" not in text
    assert [each["path"] for each in done["omitted"]] == ["src/d.py", ".env", "alias"]


def test_the_export_is_bounded(root, tools):
    write(root, {f"big/{number}.txt": "é`" * 3000 for number in range(50)})
    done = tools("export_pro_context", paths=["big"], max_bytes=20_000)
    assert 19_000 < done["sizeBytes"] == len((root / CONTEXT).read_bytes()) <= 20_000
    assert done["totalOmitted"] > len(done["omitted"])
    assert [each["tool"] for each in records(tools.services.audit, kind="call")] == [
        "export_pro_context"
    ]


def test_the_export_holds_no_diff_for_a_caller_without_git(tmp_path, root, policy):
    tools = Tools(tmp_path / "bridge", root, policy=policy, scopes=[Scope.WRITE, Scope.READ])
    assert tools.error("export_pro_context")["error"] == "INSUFFICIENT_SCOPE"
    assert tools("export_pro_context", include_diff=False)["changeId"]
