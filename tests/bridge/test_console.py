import pytest

from hitch.bridge.console.site import MAX_SECRETS, SESSION_SECONDS, TICKET_SECONDS, ConsoleSessions
from hitch.common.errors import HitchError
from hitch.tools.framework.pause import PauseSwitch
from hitch_cli.common.terminal import say
from hitch_cli.deploy.logs import LogLine

ROUTE = "GET /owner/pulse"


def test_a_ticket_and_a_session_each_run_out():
    now = 0
    sessions = ConsoleSessions(lambda: now)
    prompt, late = sessions.issue_ticket(), sessions.issue_ticket()
    session = sessions.begin(prompt)
    now = TICKET_SECONDS
    assert sessions.begin(late) is None
    assert sessions.allows(session, ROUTE)
    now = SESSION_SECONDS
    assert not sessions.allows(session, ROUTE)


def test_a_session_cannot_prolong_itself():
    sessions = ConsoleSessions()
    assert sessions.begin(sessions.begin(sessions.issue_ticket())) is None


def test_one_session_too_many_ends_the_oldest():
    sessions = ConsoleSessions()
    begun = [sessions.begin(sessions.issue_ticket()) for _ in range(MAX_SECRETS + 1)]
    assert [sessions.allows(each, ROUTE) for each in begun] == [False] + [True] * MAX_SECRETS


def test_a_pause_outlasts_a_restart_and_so_does_its_end(tmp_path):
    PauseSwitch(tmp_path).begin()
    restarted = PauseSwitch(tmp_path)
    with pytest.raises(HitchError, match="paused"):
        restarted.check()
    restarted.end()
    assert PauseSwitch(tmp_path).since is None


def test_a_line_of_the_logs_shows_what_a_terminal_would_obey_or_hide(capsys):
    say(str(LogLine("", "bridge", "Prüf\x1b]0;x\x07\r\u202e\u200b\U000e0041")))
    assert capsys.readouterr().out == r"bridge   | Prüf\x1b]0;x\x07\r\u202e\u200b\U000e0041" + "\n"
