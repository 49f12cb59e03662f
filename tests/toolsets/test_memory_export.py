"""`hitch memory export` writes names that a model chose, so it goes through the gate."""

import pytest

from hitch.common.errors import HitchError
from hitch_cli.admin import memories as copying
from hitch_cli.admin.change_log import ChangeLog
from hitch_cli.deploy.instance import Instance, InstanceConfig
from support.trees import repository, snapshot, write


class Memories:
    """Answers as the bridge's `files` route does."""

    def __init__(self, instance, *names):
        self.instance = instance
        self.files = [{"id": name, "data": b"text".hex()} for name in names]

    def get(self, route, after):
        return {"files": self.files, "refused": [], "after": None}


@pytest.fixture
def instance(tmp_path, root, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    policy = write(tmp_path, {"policy.yaml": "paths: {protect: [RULES.md], deny: [private/]}"})
    (instance := Instance(tmp_path / "state")).folder.mkdir()
    instance.save(InstanceConfig(roots=(str(root),), policy=str(policy / "policy.yaml")))
    return instance


@pytest.mark.parametrize("where", ["workspace", "repository", "plain"])
def test_protected_and_denied_names_are_left_out(tmp_path, root, instance, where):
    folder = root if where == "workspace" else tmp_path / where
    if where == "repository":
        repository(folder, {"a": "a"})
    memories = Memories(instance, "RULES", "private/x", "node_modules/x", "zoo/dingo")
    with pytest.raises(HitchError, match="1 exported, and 3 not"):
        copying.export_memories(memories, folder / "notes", force=True)
    assert set(snapshot(folder / "notes")) == {"zoo", "zoo/dingo.md"}


def test_a_protected_folder_takes_none(root, instance):
    with pytest.raises(HitchError, match="protected"):
        copying.export_memories(Memories(instance, "tasks"), root / ".vscode", force=True)
    assert snapshot(root) == {}


def test_a_drawer_leads_through_no_symlink(tmp_path, root, instance):
    (root / "zoo").symlink_to(write(tmp_path / "elsewhere", {"a": ""}))
    with pytest.raises(HitchError, match="not a folder"):
        copying.export_memories(Memories(instance, "zoo/dingo"), root, force=True)
    assert set(snapshot(tmp_path / "elsewhere")) == {"a"}


def test_an_export_into_a_workspace_is_undone_even_from_the_folder_above(root, instance):
    before = snapshot(write(root, {"README.md": "Mine"}))
    memories = Memories(instance, f"{root.name}/README", f"{root.name}/new")
    assert len(copying.export_memories(memories, root.parent, force=True)["written"]) == 2
    assert ChangeLog(instance, str(root)).undo_last()["summary"] == "Export memories"
    assert snapshot(root) == before


def test_a_large_export_is_written_in_parts(root, instance, monkeypatch):
    monkeypatch.setattr(copying, "_EXPORT_BATCH", 1)
    copying.export_memories(Memories(instance, "zoo/a", "zoo/b"), root, force=False)
    assert set(snapshot(root)) == {"zoo", "zoo/a.md", "zoo/b.md"}
