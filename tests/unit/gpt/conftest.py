import pytest

from hitch_cli.control.tool import Session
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
    return InProcess(Session(rig.instance, rig.root))
