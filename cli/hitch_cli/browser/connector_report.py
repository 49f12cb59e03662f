"""What `hitch connector-setup` prints: how far the browser came, and the steps left by hand."""

from collections.abc import Iterator
from dataclasses import dataclass

from hitch.browser.connector.messages import Outcome, Step, StepId
from hitch.errors import Code
from hitch_cli import report
from hitch_cli.browser.connector import DESCRIPTION
from hitch_cli.owner import Pairing
from hitch_cli.tunnels import advice

LABELS = {
    StepId.LOGIN: "Be signed in to ChatGPT",
    StepId.DEVELOPER_MODE: "Turn on Developer mode",
    StepId.DELETE: "Have no old plugin in the way",
    StepId.CREATE: "Create the plugin",
    StepId.AUTHORIZE: "Enter the pairing code",
    StepId.VERIFY: "See the new grant",
}
# An account may have neither a switch nor a plugin.
_OPTIONAL = ("any_switch", "developer_mode", "row")


@dataclass(frozen=True)
class ByHand:
    name: str
    url: str
    # A dry run leaves the present code alone.
    pairing: Pairing | None
    delete_first: bool

    @property
    def steps(self) -> tuple[str, ...]:
        return advice.plugin_steps(self.url, self.name, self.delete_first)

    def fields(self) -> dict[str, object]:
        return {
            "connectorName": self.name,
            "mcpUrl": self.url,
            "description": DESCRIPTION,
            "pairingCode": self.pairing and self.pairing.pairing_code,
            "pairingExpiresAt": self.pairing and self.pairing.expires_at,
            "pages": {"plugins": advice.PLUGINS},
            "steps": self.steps,
        }

    def lines(self) -> Iterator[str]:
        yield from (advice.CONNECT, *advice.numbered(self.steps), "")
        yield report.row("Address", self.url)
        if self.pairing:
            yield report.pairing_line(self.pairing)


def leaves_a_plugin(outcome: Outcome) -> bool:
    is_taken = outcome.problem and outcome.problem.code == Code.CONNECTOR_NAME_CONFLICT
    return bool(is_taken) or Step(id=StepId.CREATE, status="done") in outcome.steps


def fields(outcome: Outcome, dry_run: bool) -> dict[str, object]:
    steps = [step.model_dump() | {"label": LABELS[step.id]} for step in outcome.steps]
    found: dict[str, object] = {"dryRun": dry_run, "steps": steps}
    if dry_run:
        found |= outcome.model_dump(include={"probe"}) | {"unresolved": _unresolved(outcome)}
    if outcome.problem:
        found |= {"ok": False, "error": outcome.problem.model_dump()}
    return found


def lines(outcome: Outcome, dry_run: bool) -> Iterator[str]:
    for step in outcome.steps:
        yield f"  {step.status:<12} {LABELS[step.id]}{step.detail and f' ({step.detail})'}"
    yield ""
    if dry_run and outcome.probe:
        for target, probe in outcome.probe.items():
            yield f"  {probe.count:>2} found  connector.{target:<15} {probe.selector}"
        yield ""
    if problem := outcome.problem:
        yield from (f"{problem.code}: {problem.message}", problem.hint, "")
    elif dry_run:
        yield "Nothing was changed. The targets of a new plugin cannot be checked beforehand."
    else:
        yield f"ChatGPT is connected. {advice.INSTALL}"


def _unresolved(outcome: Outcome) -> list[str]:
    absent = (target for target, probe in outcome.probe.items() if not probe.count)
    return [target for target in absent if target not in _OPTIONAL]
