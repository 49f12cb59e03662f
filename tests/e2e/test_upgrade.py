"""An owner uses an earlier release, and then runs today's `hitch up` on the same instance.

Both versions are driven only through documented commands, tools and OAuth endpoints, so nothing
here depends on where the source or the state keeps anything.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from support.appliance import Hitch
from support.building import ANSWER
from support.client import Connection, refreshed, tokens
from support.flows import creating, ref, rows, states, step
from support.releases import RELEASES, install_release
from support.trees import SECRET, repository, write

APP = {
    "requirements.txt": "hitch-answer==1.0\n",
    "a.txt": "one\n",
    ".gitignore": "build/\n",
    "private/notes.txt": SECRET,
    ".agents/skills/release/SKILL.md": "---\ndescription: Publish a version.\n---\nTag it.\n",
}
UNTRACKED = {".env": SECRET, ".env.test": "MODE=test\n"}
# The first release shows prod.env to commands and to builds.
LIB = {"requirements.txt": APP["requirements.txt"], "b.txt": "b\n", "prod.env": SECRET}
LIB |= {".gitignore": APP[".gitignore"]}
# Appended to the file that `policy allow` makes.
POLICY = """
toolsets: [context, skills, memory, todo, flow, python, machines, handoff]
tools: {todo_update: ask, git_log: deny}
"""


def use(client, name, /, **arguments):
    return client("call_capability", name=name, arguments=arguments)


def refusal(client, name, /, **arguments):
    return client.error("call_capability", name=name, arguments=arguments)


def create(path, text="new\n"):
    return [{"action": "create", "path": path, "newText": text}]


class Upgrade:
    """Fills an instance under a release. Its attributes are what that release answered."""

    def __init__(self, hitch, far, index):
        self.hitch, self.far, self.index = hitch, far, index
        self.app = write(repository(hitch.folder / "app", APP), UNTRACKED)
        self.lib = write(repository(hitch.folder / "lib", LIB), UNTRACKED)
        self.owner = partial(hitch.ok, cwd=self.app)

    def start(self):
        write(self.hitch.home, {".c2cignore": "private/\n"})
        for root in (self.app, self.lib):
            self.hitch.ok("workspace", "add", root)
        self.owner("policy", "allow", ".env.test")
        with (self.hitch.state_dir / "policy.yaml").open("a") as policy:
            policy.write(POLICY)
        self.hitch.up()
        write(self.hitch.state_dir, {"context/GPT.md": "Answer briefly.\n"})
        self.url = self.hitch.url

    def pair(self):
        self.grant = tokens(self.url, self.hitch.pairing_code())
        self.reader = tokens(self.url, self.hitch.pairing_code(), "workspace.read", name="Reader")
        self.revoked = tokens(self.url, self.hitch.pairing_code(), name="Revoked")
        self.owner("clients", "revoke", self.revoked["client_id"])
        self.token = self.owner("token")["accessToken"]
        self.client = self.connect(self.grant["access_token"]).at(workspace="app")

    def connect(self, token):
        return Connection(self.url, token)

    def work(self):
        client = self.client
        settings = {"PIP_EXTRA_INDEX_URL": f"{self.index.url}/simple"}
        for root in (self.app, self.lib):
            self.owner("env", "build", "--yes", cwd=root, env=settings)
        build = "mkdir build; echo built >build/app; cat prod.env >build/copy; true"
        for workspace in ("app", "lib"):
            client.at(workspace=workspace).finished(client.sh(build, workspace=workspace))
        edit = {"action": "update", "path": "a.txt", "oldText": "one", "newText": "two"}
        self.patch = client("apply_patch", edits=[edit])
        script = "echo made > made.txt; mkdir .vscode; echo {} > .vscode/tasks.json; echo printed"
        self.job = client.finished(client.sh(script))
        self.owner("record", "--task", "fix", "--iteration", "1", "--command", "pytest")
        self.owner("session", "set", "--task", "fix", "--known-issues", "A flaky test")
        self.held = client.error("apply_patch", edits=create(".github/workflows/ci.yml"))
        rejected = client.error("apply_patch", edits=create(".github/workflows/no.yml"))
        self.owner("reject", rejected["approvalId"], "--reason", "Not this one")

    def use_toolsets(self):
        call = partial(use, self.client)
        self.client("handoff_to_agent", plan="Rename the module.")
        call("skills_skill_feedback", name="release", outcome="success")
        call("memory_remember", title="Releasing", content="Tag the commit first.")
        call("memory_drawer_put", drawer="howto", item="test", content="Run pytest.")
        lessons = [{"lesson": "Build first.", "confidence": 0.9}]
        evidence = [self.job["jobId"]]
        call("learning_observe", task="Test", outcome="success", evidence=evidence, lessons=lessons)
        self.todo = {"id": call("todo_add", title="Mend it")["todo"]["id"], "status": "done"}
        self.asked = refusal(self.client, "todo_update", **self.todo)
        call("toolpy", code="kept = 1")
        self.owner("machine", "add", "far", self.far.url, "--code", self.far.pairing_code())
        patch = {"tool": "apply_patch", "arguments": {"edits": create(".github/workflows/ci.yml")}}
        flows = {
            "completed": [step("read", "read_file", path="a.txt")],
            "waiting": [
                creating("hook", path=".github/workflows/flow.yml"),
                creating("next", ref("hook.changeId"), path="next.txt"),
                step("there", "machine_call", machine="far", **patch),
            ],
        }
        for name, steps in flows.items():
            call("flow_create", id=name, steps=steps)
            assert call("flow_run", id=name, wait_ms=40_000)["status"] == name
        call("flow_create", id="planned", steps=[creating("plan", path="planned.txt")])

    def read_everything(self):
        """Returns what each listing shows, by its name."""
        capabilities = [
            ("context_info", {}),
            ("skills_skill_insights", {}),
            ("memory_toc", {}),
            ("memory_recall", {"query": "releasing"}),
            ("memory_drawer_get", {"drawer": "howto", "item": "test"}),
            ("learning_history", {}),
            ("todo_list", {}),
            ("flow_list", {}),
            ("flow_get", {"id": "completed"}),
            ("flow_events", {"id": "waiting"}),
            ("machines_list", {}),
        ]
        seen = {name: use(self.client, name, **arguments) for name, arguments in capabilities}
        seen["read_job"] = self.client("read_job", job_id=self.job["jobId"])
        for tool in ("execution_summary", "execution_output", "read_handoff"):
            seen[tool] = self.client(tool)
        for command in ("changes", "approvals --all", "machine list", "session get --task fix"):
            seen[command] = self.owner(*command.split())
        return seen

    def upgrade(self):
        self.before = self.read_everything()
        self.owner("pause")
        self.audit = self.export_audit_log()
        self.downloads = len(self.index.asked)
        self.hitch.program = Hitch.program
        started = self.hitch.cli("up", "-d", "-w", self.make_folder("first"))
        assert started.returncode == 0, started.stderr
        lines = (started.stdout + started.stderr).splitlines()
        self.stale_warnings = [line for line in lines if "stale" in line]
        self.while_paused = self.client.outcome("list_workspaces")
        self.owner("resume")
        self.after = self.read_everything()

    def make_folder(self, name):
        return write(self.hitch.folder / name, {"d.txt": "d\n"})

    def export_audit_log(self):
        return [
            json.loads(line) for line in self.hitch.cli("audit", "--ndjson").stdout.splitlines()
        ]


@pytest.fixture(scope="module", params=RELEASES)
def upgraded(request, engine, index, tmp_path_factory):
    """`far` is another machine, which stays on the release."""
    folder = tmp_path_factory.mktemp("upgrade")
    hitch, far = Hitch(folder / "near", engine), Hitch(folder / "far", engine)
    hitch.program = far.program = install_release(request.param, folder / "release")
    try:
        instance = Upgrade(hitch, far, index)
        instance.start()
        with ThreadPoolExecutor() as threads:
            starting = threads.submit(far.up, write(far.folder / "far", {"c.txt": "far away\n"}))
            instance.pair()
            instance.work()
            starting.result()
        instance.use_toolsets()
        instance.upgrade()
        yield instance
    finally:
        # The release has no `off --force`.
        hitch.program = far.program = Hitch.program
        with ThreadPoolExecutor() as threads:
            list(threads.map(Hitch.purge, (hitch, far)))


def differences(old, new, place):
    """Yields each value of `old` that `new` lacks. Fields may be added, and hints reworded."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old.keys() - {"hint"}:
            yield from differences(old[key], new.get(key), f"{place}.{key}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for position, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, f"{place}.{position}")
    elif old != new:
        yield f"{place}: {old!r} became {new!r}"


def test_every_listing_shows_what_it_showed_before(upgraded):
    assert list(differences(upgraded.before, upgraded.after, "listing")) == []
    shown = json.dumps(upgraded.after)
    for text in ("Answer briefly", "Tag the commit", "Run pytest", "Build first", "Mend it"):
        assert text in shown
    for text in ("printed", "Rename the module", "Not this one", "A flaky test", "reportedBy"):
        assert text in shown


def test_a_pause_outlasts_the_upgrade(upgraded):
    is_error, answer = upgraded.while_paused
    assert (is_error, answer.get("error")) == (True, "PAUSED")


def test_a_paired_client_refreshes_and_works_in_each_of_its_workspaces(upgraded):
    client = upgraded.connect(refreshed(upgraded.url, upgraded.grant)["access_token"])
    assert (
        client("read_job", workspace="app", job_id=upgraded.job["jobId"])["stdout"] == "printed\n"
    )
    client("apply_patch", workspace="lib", edits=create("c.txt"))
    ran = client.at(workspace="lib").finished(client.sh("cat b.txt c.txt", workspace="lib"))
    assert ran["stdout"] == "b\nnew\n"


def test_no_grant_is_wider_than_it_was(upgraded):
    reader = upgraded.connect(upgraded.reader["access_token"]).at(workspace="app")
    assert "hitch-answer" in reader("read_file", path="requirements.txt")["content"]
    assert reader.error("apply_patch", edits=create("x"))["error"] == "INSUFFICIENT_SCOPE"
    assert upgraded.connect(upgraded.revoked["access_token"]).post("tools/list", {})[0] == 401


def test_a_client_paired_later_gets_no_old_job_or_flow(upgraded):
    client = upgraded.hitch.connect().at(workspace="app")
    assert client.error("read_job", job_id=upgraded.job["jobId"])["error"] == "NOT_FOUND"
    assert refusal(client, "flow_get", id="completed")["error"] == "NOT_FOUND"


def test_the_policy_denies_and_allows_what_it_did(upgraded):
    for workspace in ("app", "lib"):
        client = upgraded.client.at(workspace=workspace)
        assert "MODE=test" in client("read_file", path=".env.test")["content"]
        assert client.finished(client.sh("cat .env.test .env"))["stdout"] == "MODE=test\n"
    for path in (".env", "private/notes.txt"):
        denied = upgraded.client.error("read_file", path=path)
        assert denied["error"] == "ACCESS_DENIED_SENSITIVE_FILE"
    assert upgraded.client.error("git_log")["error"] == "POLICY_DENIED"


def test_built_dependencies_are_used_as_they_are(upgraded):
    client = upgraded.client
    assert upgraded.owner("env", "show")["state"] == "ready"
    ran = client.finished(client("run_command", command=["python", "-c", f"{ANSWER}; exit(1)"]))
    assert ran["stdout"] == "1.0\n"
    assert "stale" not in json.dumps([ran, client("workspace_info")])
    assert not [line for line in upgraded.stale_warnings if str(upgraded.app) in line]
    assert len(upgraded.index.asked) == upgraded.downloads


def test_dependencies_built_with_a_file_that_is_now_hidden_are_stale_but_work(upgraded):
    client = upgraded.client.at(workspace="lib")
    assert upgraded.owner("env", "show", cwd=upgraded.lib)["state"] == "stale"
    assert [line for line in upgraded.stale_warnings if str(upgraded.lib) in line]
    assert client.finished(client.sh(f"python -c '{ANSWER}'; cat prod.env"))["stdout"] == "1.0\n"


def test_build_output_lasts_unless_it_may_hold_a_file_that_is_now_hidden(upgraded):
    app, lib = (upgraded.client.at(workspace=name) for name in ("app", "lib"))
    assert app.finished(app.sh("cat build/*"))["stdout"] == "built\n"
    assert lib.finished(lib.sh("cat build/*"))["stdout"] == ""
    assert not (upgraded.app / "build").exists()


def test_old_changes_can_be_undone(upgraded):
    upgraded.owner("undo", upgraded.patch["changeId"])
    upgraded.client("undo_change", change_id=upgraded.job["changeId"])
    assert (upgraded.app / "a.txt").read_text() == "one\n"
    assert not (upgraded.app / "made.txt").exists()


def test_waiting_requests_can_be_approved(upgraded):
    (withheld,) = upgraded.job["withheld"]
    for request in (upgraded.held, withheld, upgraded.asked):
        upgraded.owner("approve", request["approvalId"], "--yes")
    assert (upgraded.app / ".github/workflows/ci.yml").read_text() == "new\n"
    assert (upgraded.app / ".vscode/tasks.json").read_text() == "{}\n"
    status = upgraded.client("approval_status", approval_id=upgraded.held["approvalId"])
    assert status["status"] == "done"
    assert use(upgraded.client, "todo_update", **upgraded.todo)["todo"]["status"] == "done"


def test_stored_flows_run_to_their_end(upgraded):
    call = partial(use, upgraded.client)
    request = rows(call("flow_get", id="waiting"))["hook"]["problem"]
    upgraded.owner("approve", request["approvalId"], "--yes")
    (there,) = upgraded.far.ok("approvals")["approvals"]
    upgraded.far.ok("approve", there["approvalId"], "--yes")
    resumed = call("flow_resume", id="waiting", wait_ms=40_000)
    assert states(resumed) == ["completed", *["succeeded"] * 3]
    assert call("flow_run", id="planned", wait_ms=40_000)["status"] == "completed"
    assert (upgraded.app / "next.txt").read_text().startswith("chg_")
    assert (upgraded.app / "planned.txt").exists()


def test_a_python_session_is_reported_lost_and_starts_again(upgraded):
    assert refusal(upgraded.client, "toolpy", code="kept")["error"] == "JOB_LOST"
    assert use(upgraded.client, "toolpy", code="6 * 7")["result"] == 42


def test_a_machine_that_still_runs_the_release_is_reached(upgraded):
    read = {"machine": "far", "tool": "read_file", "arguments": {"path": "c.txt"}}
    assert "far away" in use(upgraded.client, "machine_call", **read)["result"]["content"]


def test_a_workspace_added_later_is_not_shared_with_a_paired_client(upgraded):
    """Neither is `first`, which was added by the very `up` that upgraded."""
    upgraded.hitch.ok("workspace", "add", upgraded.make_folder("later"))
    read = {"workspace": "later", "path": "d.txt"}
    assert upgraded.connect(upgraded.token)("read_file", **read)["path"] == "d.txt"
    client = upgraded.connect(upgraded.grant["access_token"])
    assert {each["workspaceName"] for each in client("list_workspaces")["workspaces"]} == {
        "app",
        "lib",
    }
    assert client.error("read_file", **read)["error"] == "UNKNOWN_WORKSPACE"


def test_the_audit_chain_continues_across_the_upgrade(upgraded):
    old, records = upgraded.audit, upgraded.export_audit_log()
    assert records[: len(old)] == old
    assert "start" in {each["kind"] for each in records[len(old) :]}
    upgraded.owner("audit", "verify", "--head", f"{old[-1]['seq']}:{old[-1]['hash']}")
