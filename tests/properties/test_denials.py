"""Every way to a file agrees with the scan on whether it is denied."""

import re

from hypothesis import given
from hypothesis import strategies as st

from hitch.common.errors import HitchError
from hitch.policy.load import builtin_policy
from hitch.policy.schema import Toolset
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scanner
from hitch_cli.admin.policy import explain
from hitch_cli.admin.workdir import AgentWorkdir
from hitch_cli.agents.consult.gpt import attachments
from hitch_cli.deploy.instance import InstanceConfig
from hitch_cli.deploy.policy_sources import PolicySources
from support.examples import examples
from support.local import Tools
from support.trees import git, repository, write

DENIED = "ACCESS_DENIED_SENSITIVE_FILE"
FOLDERS = ["", "src/", "src/Deep/", "my docs/", ".ssh/", "src/.aws/"]
NAMES = [".env", ".ENV.local", ".env.example", "k.pem", "a.py", "B.py", "[x].md", "e\u0301.txt"]
PATTERNS = ["*.py", "!a.py", "/b.py", "deep/", "src/*", "**/deep/*.md", "É.txt", "!.env", "my*"]
PATH = st.tuples(st.sampled_from(FOLDERS), st.sampled_from(NAMES)).map("".join)
IGNORES = st.dictionaries(
    st.sampled_from([".c2cignore", "src/.c2cignore"]),
    st.lists(st.sampled_from(PATTERNS), max_size=3).map("\n".join),
)


def is_attached(workspace, path):
    try:
        return bool(
            attachments.read_attachments(AgentWorkdir(workspace, workspace.top()), [], [path])
        )
    except HitchError as error:
        if error.code != DENIED:
            raise
    return False


def test_every_tool_agrees_with_the_mask(tmp_path, emptied, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    policy = builtin_policy().model_copy(update={"toolsets": (Toolset.HANDOFF,)})
    tools, sources = (
        Tools(tmp_path / "state", emptied(), policy=policy),
        PolicySources.of(InstanceConfig()),
    )
    workspace, verdicts = tools.workspace, set()

    def accepts(tool, **arguments):
        error = tools.outcome(tool, **arguments).data.get("error")
        assert error in (None, DENIED)
        return not error

    @examples(10)
    @given(st.lists(PATH, min_size=5, max_size=10, unique=True), IGNORES)
    def check(paths, ignores):
        root = repository(emptied(), {path: f"old<{n}>\n" for n, path in enumerate(paths)})
        write(root, ignores | {path: f"new<{n}>\n" for n, path in enumerate(paths)})
        survey = Scanner().scan(workspace.top())
        visible = {path for path in paths if survey.kind(path) is FileKind.FILE}
        verdicts.update(path in visible for path in paths)

        def quoted(text):
            return {paths[int(number)] for number in re.findall(r"<(\d+)>", str(text))}

        def where(is_open):
            return set(filter(is_open, paths))

        listed = [entry["path"] for entry in tools("list_directory", depth=4)["entries"]]
        status = tools.outcome("git_status").text
        seen = {
            "read_file": where(lambda path: accepts("read_file", path=path)),
            "read_files": quoted(tools("read_files", paths=paths)),
            "list_directory": where(listed.__contains__),
            "search_workspace": quoted(tools("search_workspace", query="new<")),
            "git_status": where(lambda path: f'"{path}"' in status),
            "git_diff": quoted(tools("git_diff", mode="head")),
            "git_log": quoted(tools("git_log", ref="HEAD")),
            "apply_patch": where(
                lambda path: accepts(
                    "apply_patch", edits=[{"path": path, "action": "delete"}], dry_run=True
                )
            ),
            "attachments": where(lambda path: is_attached(workspace, path)),
            "explain": where(
                lambda path: (
                    explain._explain_in_workspace(sources, workspace, path).verdict != "denied"
                )
            ),
        }
        exported = tools("export_pro_context", paths=["."], include_diff=False)
        seen["export"] = quoted((root / exported["path"]).read_text())
        git(root, "config", "user.name", "Test")
        git(root, "config", "user.email", "test@example.com")
        tools.outcome("git_commit", message="All", paths=["."])
        seen["git_commit"] = quoted(re.findall(r"new<\d+>", git(root, "show")))
        assert seen == dict.fromkeys(seen, visible)

    check()
    assert verdicts == {True, False}
