"""An agent in a window, with a terminal that only starts what it is given."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from hitch.common.errors import Code, HitchError
from hitch_cli.agents import programs
from hitch_cli.agents.dispatch import windows
from support.appliance import eventually
from support.scripted import Act, Scripted

pytestmark = pytest.mark.usefixtures("home")


@pytest.fixture
def codex(tmp_path, monkeypatch):
    agent = Scripted(tmp_path / "bin", "codex")
    monkeypatch.setenv("PATH", agent.path)
    monkeypatch.setenv("DISPLAY", "none")
    monkeypatch.setenv("TERMINAL", """/bin/sh -c 'exec "$2"' terminal""")
    return agent


def window(folder, style=programs.interactive_command):
    return windows.open_window(windows.find_opener("terminal"), style("codex", folder, "Go"))


def test_the_agents_exit_code_comes_back(codex, tmp_path):
    codex.will(Act(exit=4))
    assert window(tmp_path).run(60, Event(), []).exit_code == 4


def test_a_stop_ends_all_its_processes(codex, tmp_path):
    codex.will(Act(forks=True, hangs=True))
    stop = Event()
    with ThreadPoolExecutor() as pool:
        future = pool.submit(window(tmp_path).run, 60, stop, [])
        (call,) = eventually(lambda: codex.calls)
        stop.set()
    assert (future.result().stopped, call.alive) == (True, [])


def test_the_time_limit_applies(codex, tmp_path):
    codex.will(Act(hangs=True))
    assert window(tmp_path).run(0, Event(), []).timed_out


def test_a_prompt_is_never_typed_into_it(codex, tmp_path):
    with pytest.raises(HitchError) as refusal:
        window(tmp_path, programs.headless_command)
    assert "stdin" in refusal.value.message
    assert (refusal.value.code, codex.calls) == (Code.INTERACTIVE_LAUNCH_FAILED, [])
