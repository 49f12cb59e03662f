import pytest

from hitch_cli.agents.consult.calls import AgentSession
from support.control import InProcess
from support.outside import Rig


@pytest.fixture
def rig(tmp_path, root, monkeypatch):
    rig = Rig(tmp_path, root)
    for name, value in rig.variables.items():
        monkeypatch.setenv(name, value)
    return rig


@pytest.fixture
def agent(rig):
    return InProcess(AgentSession(rig.instance, rig.root))
