"""The checks of what local agents need. None rests on the bridge."""

from collections.abc import Iterator

from hitch.browser import selectors
from hitch.browser.messages import Resolved
from hitch.errors import HitchError
from hitch_cli.agents import known
from hitch_cli.agents.standing import standing
from hitch_cli.browser import choice, consent, preferences
from hitch_cli.browser.client import Client
from hitch_cli.dispatch.life import Dispatcher
from hitch_cli.doctor.findings import Finding, Repair
from hitch_cli.instance import Instance


def own_selectors(instance: Instance) -> Finding:
    try:
        overridden = selectors.load(preferences.own_selectors(instance)).overridden
    except HitchError as error:
        return Finding.of("selectors", error)
    own = f"yours for {', '.join(sorted(overridden))}" if overridden else "as hitch ships them"
    return Finding("selectors", own)


def dispatcher(instance: Instance) -> Finding:
    try:
        consent.require(instance)
    except HitchError as error:
        return Finding.of("dispatch", error)
    if (process := Dispatcher(instance)).is_running():
        return Finding("dispatch", "on, and the dispatcher is running")
    repair = Repair("started the dispatcher", process.align)
    return Finding("dispatch", "The dispatcher is not running.", ("Run `hitch up`.",), repair)


def control_plane(instance: Instance) -> Iterator[Finding]:
    """Starts the browser, and sends nothing."""
    yield from agents()
    yield (file := own_selectors(instance))
    driver = choice.driver(instance)
    if not isinstance(driver, Client):
        yield _outside(driver.readiness())
    elif file.ok:
        try:
            resolved = driver.resolve()
        except HitchError as error:
            yield Finding.of("browser", error)
        else:
            yield Finding("browser", "running, and signed in")
            yield from (_selector(instance, each) for each in resolved)


def agents() -> Iterator[Finding]:
    """One that the owner has not registered hitch with is in order."""
    for each in map(standing, known.found()):
        name = f"agents.{each.name}"
        if each.error:
            yield Finding(name, each.error.message, (each.error.hint,))
        elif "outdated" in (each.server, each.skill):
            yield Finding(name, each.summary, (f"Run `hitch agents install {each.name}`.",))
        else:
            yield Finding(name, each.summary)


def _outside(readiness: dict[str, object]) -> Finding:
    if readiness["ready"]:
        return Finding("browser", f"the outside driver {readiness['driver']}")
    fix = ("Mend the outside driver, or unset HITCH_BROWSER_DRIVER.",)
    return Finding("browser", str(readiness.get("reason")), fix)


def _selector(instance: Instance, found: Resolved) -> Finding:
    name, whose = found.name, " (yours)" if found.overridden else ""
    if found.count:
        return Finding(name, f"{found.count} found by {found.selector}{whose}")
    if not found.required:
        return Finding(name, f"not on this page, which need not show it{whose}")
    fix = (f"Mend it in {instance.folder / selectors.FILE}: see docs/selectors.md.",)
    return Finding(name, f"Nothing matches {found.selector}{whose}", fix)
