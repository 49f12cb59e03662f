"""The checks of `hitch doctor --control-plane`: local agents, the browser and its selectors."""

from collections.abc import Iterator

from hitch.browser import selectors
from hitch.browser.messages import SelectorMatch
from hitch.common.errors import HitchError
from hitch_cli.agents import programs
from hitch_cli.agents.browser import drivers, preferences
from hitch_cli.agents.browser.container import ContainerDriver
from hitch_cli.agents.install.registration import install_status
from hitch_cli.deploy.instance import Instance
from hitch_cli.doctor.findings import DoctorFinding


def check_control_plane(instance: Instance) -> Iterator[DoctorFinding]:
    """Checks what local agents need.

    It starts the browser, but sends nothing and needs no bridge.
    """
    yield from check_agents()
    yield (file := check_selectors(instance))
    driver = drivers.choose_driver(instance)
    if not isinstance(driver, ContainerDriver):
        yield _outside_driver_finding(driver.readiness())
    elif file.ok:
        try:
            resolved = driver.resolve()
        except HitchError as error:
            yield DoctorFinding.of("browser", error)
        else:
            yield DoctorFinding("browser", "running, and signed in")
            yield from (selector_finding(instance, each) for each in resolved)


def check_selectors(instance: Instance) -> DoctorFinding:
    try:
        overridden = selectors.load_selectors(preferences.read_selectors(instance)).overridden
    except HitchError as error:
        return DoctorFinding.of("selectors", error)
    own = f"yours for {', '.join(sorted(overridden))}" if overridden else "as hitch ships them"
    return DoctorFinding("selectors", own)


def check_agents() -> Iterator[DoctorFinding]:
    """Checks each installed agent. One that hitch is not registered with passes."""
    for each in map(install_status, programs.installed_agents()):
        name = f"agents.{each.name}"
        if each.error:
            yield DoctorFinding(name, each.error.message, (each.error.hint,))
        elif "outdated" in (each.server, each.skill):
            yield DoctorFinding(name, each.summary, (f"Run `hitch agents install {each.name}`.",))
        else:
            yield DoctorFinding(name, each.summary)


def _outside_driver_finding(readiness: dict[str, object]) -> DoctorFinding:
    if readiness["ready"]:
        return DoctorFinding("browser", f"the external driver {readiness['driver']}")
    fix = ("Fix the external driver, or unset HITCH_BROWSER_DRIVER.",)
    return DoctorFinding("browser", str(readiness.get("reason")), fix)


def selector_finding(instance: Instance, found: SelectorMatch) -> DoctorFinding:
    name, whose = found.name, " (yours)" if found.overridden else ""
    if found.count:
        return DoctorFinding(name, f"{found.count} found by {found.selector}{whose}")
    if not found.required:
        return DoctorFinding(name, f"not on this page, which need not show it{whose}")
    fix = (f"Fix it in {instance.folder / selectors.FILE}: see docs/dev/selectors.md.",)
    return DoctorFinding(name, f"Nothing matches {found.selector}{whose}", fix)
