"""Turning dispatch on, and the dispatcher's life, with no bridge."""

import pytest

from hitch_cli.agents.browser import container, preferences
from hitch_cli.deploy.dispatcher_process import DispatcherProcess
from hitch_cli.deploy.instance import Instance, InstanceConfig
from hitch_cli.deploy.stack import Stack


def test_enabling_needs_browser_control_the_policys_leave_and_a_yes(hitch, root):
    instance = Instance(hitch.state_dir)
    assert hitch.json("dispatch", "enable", "--yes")["error"]["code"] == "BROWSER_DISABLED"

    preferences.save_consent(instance, preferences.BrowserConsent(enabled=True))
    (policy := hitch.folder / "policy.yaml").write_text("dispatch: {allowed: false}")
    instance.save(InstanceConfig(roots=[str(root)], policy=str(policy)))
    assert "policy" in hitch.json("dispatch", "enable", "--yes")["error"]["message"]

    policy.write_text("dispatch: {allowed: true}")
    unasked = hitch.cli("dispatch", "enable")
    assert (unasked.returncode, instance.config().dispatch) == (1, False)
    assert "outside hitch's sandbox" in " ".join(unasked.stderr.split())

    now = hitch.ok("dispatch", "enable", "--yes", "-w", root)
    assert (now["enabled"], now["running"], now["defaultWorkspace"]) == (True, False, str(root))


@pytest.mark.parametrize("verb", ["stop", "off"])
def test_the_one_dispatcher_leaves_the_browser_alone_and_ends_with_hitch(hitch, verb):
    instance = Instance(hitch.state_dir)
    preferences.save_consent(instance, preferences.BrowserConsent(enabled=True))
    instance.save(InstanceConfig(dispatch=True))
    dispatcher = DispatcherProcess(instance)
    dispatcher.align()
    first = dispatcher.pid()
    dispatcher.align()
    assert first
    assert dispatcher.pid() == first

    hitch.ok(verb)
    assert not dispatcher.is_running()
    assert "The dispatcher has stopped" in dispatcher.log.read_text()
    assert not container.profile_exists(Stack.of(instance))
