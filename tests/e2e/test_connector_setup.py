"""`hitch connector-setup`, from the real browser's container to the real bridge's consent page."""

import json
import signal
import subprocess
import threading
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from hitch.browser.selectors import load_selectors
from hitch.common.locations import PROFILE_VOLUME
from hitch.launcher.containers.browser import ROLE, SITE_VARIABLE
from hitch.launcher.containers.services import PYTHON, resource_name
from hitch_cli.agents.browser import connector, container
from hitch_cli.agents.browser.container import ContainerDriver
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack
from support.appliance import CHECKOUT, Hitch, eventually
from support.browser import this_machine
from support.chatgpt import StandIn, names
from support.chatgpt.plugins import Plugin, Plugins
from support.client import Connection
from support.tunnels import Outsider, Through, certificate
from support.tunnels.edge import Edge

SITE, OTHER = "https://chatgpt.example.test", "https://other.example.test"
ISSUER = "https://hitch.example.test"
URL = f"{ISSUER}/mcp"
WRITE = """
import os, sys
os.makedirs(os.path.dirname(sys.argv[1]), exist_ok=True)
with open(sys.argv[1], "wb") as store:
    store.write(bytes.fromhex(sys.argv[2]))
"""


@pytest.fixture(scope="module")
def world(engine, tmp_path_factory, markup):
    """The bridge takes only https for a callback, so the site has a name and a key too."""
    folder = tmp_path_factory.mktemp("connector")
    hitch, app, pem = Hitch(folder / "hitch", engine), folder / "app", certificate(folder / "pem")
    app.mkdir()
    with ExitStack() as stack:

        def serve(server):
            stack.callback(stack.enter_context(server).shutdown)
            return server

        site = stack.enter_context(StandIn(markup=markup))
        proxy = serve(names.Proxy(this_machine(engine)))
        stack.callback(hitch.purge)
        started = hitch.ok("up", "-w", app, "--public-url", ISSUER)
        bridge, front = (
            serve(Edge(("127.0.0.1", 0), pem, origin)).server_address
            for origin in (started["localUrl"], site.url)
        )
        for origin, address in ((ISSUER, bridge), (SITE, front), (OTHER, front)):
            proxy.names[origin.removeprefix("https://")] = address
        hitch.environment[SITE_VARIABLE] = SITE
        while_off = hitch.cli("connector-setup")
        hitch.ok("browser", "enable", "--yes", env={"https_proxy": proxy.url, "no_proxy": "none"})
        instance = Instance(hitch.state_dir.resolve())
        client = ContainerDriver(instance, site=SITE)
        _trust(engine, instance, pem)
        yield SimpleNamespace(
            hitch=hitch,
            site=site,
            started=started,
            while_off=while_off,
            client=client,
            owner=Stack.of(instance).admin_client(),
            transport=lambda: Through(bridge, pem),
            outsider=Outsider(hitch, URL, bridge, pem),
        )


def _trust(engine, instance, pem):
    """Chromium waits for the first call, so the profile can be given the key before that."""
    container.start_browser(Stack.of(instance), SITE)
    running = engine.containers.get(resource_name(instance.id, ROLE))
    store = PROFILE_VOLUME / "private/chromium" / names.CERTIFICATES
    command = [PYTHON[0], "-c", WRITE, str(store), names.certificates(pem).hex()]
    eventually(lambda: running.exec_run(command).exit_code == 0)


@pytest.fixture
def plugins(world):
    world.owner.revoke()
    world.site.plugins = plugins = Plugins(world.transport())
    world.site.faults.render_seconds = 0.05
    yield plugins
    assert "Lockdown mode" not in plugins.pressed
    assert set(plugins.connecting) <= {"hitch"}
    assert not plugins.phished


def set_up(world, seconds=120, dry_run=False):
    return connector.set_up_connector(world.client, world.owner, "hitch", URL, seconds, dry_run)


def stopped(outcome):
    """The step at which it did, that step's status, and the code."""
    (step,) = (step for step in outcome.steps if step.status in ("failed", "needs-human"))
    return step.id, step.status, outcome.problem.code


def test_with_browser_control_off_it_prints_the_steps_that_up_prints(world):
    said = world.while_off
    assert said.returncode == 0
    assert "\n".join(world.started["connection"]["advice"]) in said.stdout
    assert "Browser control is off." in said.stdout
    assert "Pairing code" in said.stdout


def test_manual_gives_a_code_that_pairs_and_leaves_chatgpt_alone(world, plugins):
    answer = world.hitch.ok("connector-setup", "--manual", "--name", " hitch  laptop")
    by_hand = answer["manualFallback"]
    assert f'"hitch laptop" and the server URL {URL}' in by_hand["steps"][2]
    assert Connection.paired(world.started["localUrl"], by_hand["pairingCode"])("list_workspaces")
    assert (answer["steps"], plugins.pressed, len(plugins.listed)) == ([], [], 2)


def test_it_connects_chatgpt_and_then_leaves_it_alone(world, plugins):
    answer = world.hitch.ok("connector-setup")
    assert [(step["id"], step["status"]) for step in answer["steps"]] == [
        ("login", "done"),
        ("developer-mode", "done"),
        ("delete", "skipped"),
        ("create", "done"),
        ("authorize", "done"),
        ("verify", "done"),
    ]
    assert "manualFallback" not in answer
    made = plugins.listed[-1]
    assert (made.name, made.url, made.auth) == ("hitch", URL, "OAUTH")
    assert plugins.pressed == ["Developer mode"]
    assert world.outsider.call(made.tokens).status_code == 200
    again = world.hitch.ok("connector-setup")
    assert (again["automatic"], len(plugins.listed)) == (False, 3)
    # Only the set-up asks for English.
    assert world.site.languages[-1] == "en"
    world.client.open("after", fresh=True)
    assert world.site.languages[-1] == "de"


def test_with_no_developer_mode_it_goes_on_by_the_list_and_a_popup(world, plugins):
    del plugins.switches["Developer mode"]
    plugins.offers_sign_in, plugins.popup = False, True
    outcome = set_up(world)
    assert outcome.problem is None
    assert (outcome.steps[1].status, plugins.pressed) == ("skipped", [])
    assert plugins.listed[-1].tokens


def test_a_dry_run_changes_nothing(world, plugins):
    code = world.owner.pairing().pairing_code
    outcome = set_up(world, dry_run=True)
    assert [step.status for step in outcome.steps] == ["done", "planned", "skipped"] + 3 * [
        "planned"
    ]
    plugins.switches["Developer mode"] = True
    with world.site.faulty(dropped=("#trust-checkbox", "[role=checkbox]")):
        answer = world.hitch.json("connector-setup", "--dry-run")
    assert (answer["error"]["code"], answer["unresolved"]) == ("CONNECTOR_DOM_CHANGED", ["trust"])
    assert "connector.trust" in answer["error"]["message"]
    assert answer["probe"]["url"] == {"selector": load_selectors(None).connector["url"], "count": 1}
    assert (plugins.pressed, len(plugins.listed)) == ([], 2)
    assert Connection.paired(world.started["localUrl"], code)


def test_a_selector_that_fits_two_switches_presses_neither(world, plugins):
    own = world.hitch.state_dir / "selectors.yaml"
    own.write_text('connector:\n  developer_mode: "button[role=switch]"\n')
    try:
        outcome = set_up(world)
    finally:
        own.unlink()
    assert stopped(outcome) == ("developer-mode", "failed", "CONNECTOR_DOM_CHANGED")
    assert plugins.pressed == []


def test_a_confirmation_in_the_security_settings_is_left_to_a_person(world, plugins):
    plugins.asks_first = True
    assert stopped(set_up(world)) == ("developer-mode", "needs-human", "CONNECTOR_NEEDS_HUMAN")
    assert plugins.pressed == []


@pytest.mark.parametrize("wall", ["login", "challenge"])
def test_a_wall_is_left_to_a_person(world, plugins, wall):
    with world.site.faulty(**{wall: True}):
        assert stopped(set_up(world)) == ("login", "needs-human", "CONNECTOR_NEEDS_HUMAN")


def test_an_old_plugin_is_kept_and_the_steps_come_with_a_working_code(world, plugins):
    plugins.listed.append(Plugin("Hitch ", f"{OTHER}/mcp"))
    done = world.hitch.cli("connector-setup", "--json")
    answer = json.loads(done.stdout)
    assert (done.returncode, answer["error"]["code"]) == (1, "CONNECTOR_NAME_CONFLICT")
    assert [step["status"] for step in answer["steps"][2:]] == ["needs-human"] + 3 * ["skipped"]
    assert len(plugins.listed) == 3
    assert "delete the old hitch plugin" in answer["manualFallback"]["steps"][0]
    assert Connection.paired(world.started["localUrl"], answer["manualFallback"]["pairingCode"])


@pytest.mark.parametrize(
    ("status", "code", "words"),
    [(409, "CONNECTOR_NAME_CONFLICT", "already has"), (500, "CONNECTOR_FAILED", "Error creating")],
)
def test_only_a_taken_name_is_called_one(world, plugins, status, code, words):
    plugins.refusal = status
    problem = set_up(world).problem
    assert (problem.code, words in problem.message) == (code, True)


@pytest.mark.parametrize(
    "fault",
    [{"detour": lambda url: url.replace(ISSUER, OTHER, 1)}, {"callback_origin": OTHER}],
    ids=["a copy of the page", "the true page, for another client"],
)
def test_the_code_goes_only_to_our_page_and_only_for_chatgpt(world, plugins, fault):
    vars(plugins).update(fault)
    outcome = set_up(world)
    assert stopped(outcome) == ("authorize", "failed", "CONNECTOR_FAILED")
    assert "other.example.test" in outcome.problem.message
    assert world.owner.status().auth.pairing_active


def test_a_code_that_was_replaced_meanwhile_is_rejected(world, plugins):
    plugins.detour = lambda url: world.owner.pairing() and url
    assert stopped(set_up(world)) == ("authorize", "failed", "CONNECTOR_PAIRING_REJECTED")


def test_only_a_new_grant_counts_as_connected(world, plugins, monkeypatch):
    monkeypatch.setattr(connector, "GRANT_SECONDS", 0)
    Connection.paired(world.started["localUrl"], world.owner.pairing().pairing_code)
    plugins.fetches_tokens = False
    assert stopped(set_up(world)) == ("verify", "failed", "CONNECTOR_FAILED")


def test_after_ctrl_c_the_code_is_not_entered(world, plugins):
    reached, released = threading.Event(), threading.Event()
    plugins.detour = lambda url: (reached.set(), released.wait(60), url)[-1]
    command = [CHECKOUT / "scripts/hitch", "connector-setup"]
    with subprocess.Popen(command, env=world.hitch.environment) as running:
        assert reached.wait(120)
        running.send_signal(signal.SIGINT)
    released.set()
    # One runs at a time, so the first is over when this one is.
    set_up(world, dry_run=True)
    assert (running.returncode, plugins.listed[-1].tokens) == (130, None)
