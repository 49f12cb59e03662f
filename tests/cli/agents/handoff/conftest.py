import json
import os
import sys

import pytest

from hitch.policy.load import builtin_policy
from hitch.policy.schema import Toolset
from hitch_cli.main import main
from support.local import Tools
from support.scripted import Scripted
from support.trees import SECRET, repository


@pytest.fixture
def root(root):
    return repository(root, {"a.txt": "a\n", ".env": f"KEY={SECRET}\n"})


@pytest.fixture
def policy():
    return builtin_policy().model_copy(update={"toolsets": (Toolset.HANDOFF,)})


@pytest.fixture
def tools(tmp_path, root, policy):
    return Tools(tmp_path / "bridge", root, policy=policy)


@pytest.fixture
def codex(tmp_path, monkeypatch):
    agent = Scripted(tmp_path / "bin", "codex")
    monkeypatch.setenv("PATH", agent.path)
    return agent


@pytest.fixture
def cli(tmp_path, root, codex, monkeypatch, capsys):
    """The command in this process, with no engine and no terminal. Gives its JSON."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HITCH_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    monkeypatch.chdir(root)

    def cli(*arguments):
        monkeypatch.setattr(sys, "argv", ["hitch", *map(os.fspath, arguments), "--json"])
        code = main()
        printed = capsys.readouterr()
        answer = json.loads(printed.out)
        assert answer["ok"] == (code == 0)
        return answer | {"shown": printed.err}

    return cli
