"""Turning dispatch on, and the dispatcher's life, with no bridge."""

import pytest

from hitch_cli.browser import consent, container
from hitch_cli.dispatch.life import Dispatcher
from hitch_cli.instance import Config, Instance
from hitch_cli.stack import Stack


def test_enabling_needs_browser_control_the_policys_leave_and_a_yes(hitch, root):
    instance = Instance(hitch.state_dir)
    assert hitch.json("dispatch", "enable", "--yes")["error"]["code"] == "BROWSER_DISABLED"

    consent.record(instance, consent.Consent(enabled=True))
    (policy := hitch.folder / "policy.yaml").write_text("dispatch: {allowed: false}")
    instance.save(Config(roots=[str(root)], policy=str(policy)))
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
    consent.record(instance, consent.Consent(enabled=True))
    instance.save(Config(dispatch=True))
    dispatcher = Dispatcher(instance)
    dispatcher.align()
    first = dispatcher.pid()
    dispatcher.align()
    assert first
    assert dispatcher.pid() == first

    hitch.ok(verb)
    assert not dispatcher.is_running()
    assert "The dispatcher has stopped" in dispatcher.log.read_text()
    assert not container.has_profile(Stack.of(instance))
