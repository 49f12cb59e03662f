"""The owner's say over the browser, none of which needs it to run."""

import json
import os
import sys

import pytest

from hitch.browser.access import MAX_TICKETS, TICKET_SECONDS, make_window_tickets
from hitch.common.errors import Code, HitchError
from hitch_cli.agents.browser import drivers, preferences
from hitch_cli.agents.browser.container import browser_token
from hitch_cli.deploy.engine import save_choice
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.doctor.control_plane import check_agents, check_selectors
from hitch_cli.main import main


@pytest.fixture
def instance(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("HITCH_STATE_DIR", str(tmp_path / "state"))
    instance = Instance.current()
    with instance.lock():
        save_choice(instance, no_docker=True)
    return instance


@pytest.fixture
def cli(instance, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["hitch", *arguments, "--json"])
        main()
        printed = capsys.readouterr()
        return json.loads(printed.out) | {"notes": printed.err}

    return run


def refusal(driver):
    with pytest.raises(HitchError) as raised:
        driver.open("key")
    return raised.value.code


def test_it_is_off_until_the_owner_agrees_to_the_notice(instance, cli):
    driver = drivers.choose_driver(instance)
    unasked = cli("browser", "enable")
    assert unasked["error"]["code"] == refusal(driver) == Code.BROWSER_DISABLED
    assert "hitch login" in driver.readiness()["reason"]
    assert "OpenAI's terms" in cli("browser", "enable", "--yes")["notes"]
    # The next obstacle: this instance has no engine.
    assert refusal(driver) == cli("login")["error"]["code"] == Code.ENGINE_UNAVAILABLE
    assert cli("browser", "disable")["ok"]
    assert refusal(driver) == Code.BROWSER_DISABLED


def test_policy_wins_over_consent(instance, cli, tmp_path):
    assert cli("browser", "enable", "--yes")["ok"]
    assert cli("browser", "status")["enabled"]
    (tmp_path / "policy.yaml").write_text("browser: {allowed: false}")
    instance.save(InstanceConfig(policy=str(tmp_path / "policy.yaml")))
    assert refusal(drivers.choose_driver(instance)) == Code.BROWSER_DISABLED
    assert cli("browser", "enable", "--yes")["error"]["code"] == Code.BROWSER_DISABLED
    assert not cli("browser", "status")["enabled"]


def test_a_newer_consent_file_is_refused_and_kept(instance, cli):
    newer = '{"version": 2, "enabled": true}'
    (instance.folder / "browser.json").write_text(newer)
    assert refusal(drivers.choose_driver(instance)) == Code.STATE_UNREADABLE
    assert not cli("browser", "enable", "--yes")["ok"]
    assert (instance.folder / "browser.json").read_text() == newer


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, None),
        ({"HTTPS_PROXY": "http://me:pw@proxy.test:3128"}, "http://me:pw@proxy.test:3128"),
        ({"https_proxy": "proxy.test:3128"}, "http://proxy.test:3128"),
        ({"https_proxy": "http://me:pw@127.0.0.1:78/"}, "http://me:pw@host.docker.internal:78/"),
        ({"all_proxy": "socks5h://localhost:1080"}, "socks5://host.docker.internal:1080"),
        ({"https_proxy": "http://proxy.test", "no_proxy": "site.test"}, None),
    ],
)
def test_the_owners_proxy_is_remembered_in_private(instance, cli, monkeypatch, variables, expected):
    for name, value in (variables | {"HITCH_BROWSER_SITE": "https://site.test"}).items():
        monkeypatch.setenv(name, value)
    cli("browser", "enable", "--yes")
    assert preferences.require_consent(instance).proxy == expected
    assert (instance.folder / "browser.json").stat().st_mode & 0o077 == 0
    assert "pw" not in json.dumps(cli("browser", "status"))


def test_a_workspace_can_only_shorten_the_idle_time(instance, tmp_path):
    assert [preferences.allowed_idle_minutes(wanted) for wanted in (None, 2, 30)] == [10, 2, 10]
    (tmp_path / ".c2c.json").write_text('{"browserIdleMinutes": 60}')
    assert [preferences.allowed_idle_minutes(wanted) for wanted in (None, 30)] == [60, 30]


def test_doctor_reads_the_owners_selectors(instance):
    assert check_selectors(instance).ok
    (instance.folder / "selectors.yaml").write_text('chat:\n  composer: "#mine"\n')
    assert check_selectors(instance).detail == "yours for chat.composer"
    (instance.folder / "selectors.yaml").write_text('chat:\n  composr: "#mine"\n')
    assert not check_selectors(instance).ok
    assert "line 2" in check_selectors(instance).detail


def test_doctor_tells_how_hitch_stands_with_an_agent(instance, tmp_path, monkeypatch):
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))

    def codex(config):
        (tmp_path / "config.toml").write_text(config)
        return next(each for each in check_agents() if each.name == "agents.codex")

    assert codex("").ok
    assert "server absent" in codex("").detail
    assert not codex("[broken").ok


def test_the_token_is_stable_and_is_not_the_owners(instance):
    assert (
        browser_token(instance)
        == browser_token(instance)
        != browser_token(Instance(instance.folder / "other"))
    )
    assert instance.token() not in browser_token(instance)


def test_a_ticket_expires_and_only_the_latest_few_are_kept():
    now = 0
    tickets = make_window_tickets(lambda: now)
    oldest, *others = (tickets.issue() for _ in range(MAX_TICKETS + 1))
    now = TICKET_SECONDS - 1
    assert not tickets.is_valid(oldest)
    assert all(map(tickets.is_valid, others))
    now = TICKET_SECONDS
    assert not any(map(tickets.is_valid, others))
