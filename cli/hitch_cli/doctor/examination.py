"""The checks in their order. What rests on something that failed is left out."""

from collections.abc import Iterator

from hitch.errors import HitchError
from hitch.policy.schema import Policy
from hitch_cli import host, roots
from hitch_cli.doctor import browser, service, setup
from hitch_cli.doctor.findings import Finding
from hitch_cli.images import chosen
from hitch_cli.instance import Config, Instance
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


def examine(instance: Instance) -> list[Finding]:
    try:
        config = instance.config()
    except HitchError as error:
        return [Finding.of("state", error)]
    findings = [setup.state(instance), browser.own_selectors(instance)]
    try:
        policy = chosen.settled(host.policy(config), config)
        findings += setup.workspaces(instance, config, policy)
    except HitchError as error:
        policy = None
        findings.append(Finding.of("policy", error))
    try:
        stack = Stack.current()
    except HitchError as error:
        return [*findings, Finding.of("engine", error)]
    findings += [setup.engine(stack), *([setup.images(stack)] if stack.has_engine else [])]
    findings.append(services := service.services(stack))
    if not services.ok:
        return findings
    try:
        # What was found before the bridge stopped answering stays.
        findings.extend(_running(stack, config, policy, [f.name for f in findings]))
    except HitchError as error:
        findings.append(Finding.of("bridge", error))
    return findings


def repair(instance: Instance, findings: list[Finding]) -> tuple[list[str], list[Finding]]:
    """The repairs that worked, going by a new examination, and its findings."""
    repairs = {finding.name: finding.repair for finding in findings if finding.repair}
    with instance.lock():
        for each in repairs.values():
            try:
                each.act()
            except HitchError as error:
                note(f"warning: {error.message} {error.hint}")
    after = examine(instance)
    return [repairs[f.name].done for f in after if f.ok and f.name in repairs], after


def _running(
    stack: Stack, config: Config, policy: Policy | None, named: list[str]
) -> Iterator[Finding]:
    status, present = stack.owner().status(), tuple(filter(roots.is_present, config.roots))
    if policy:
        yield service.policy(stack, policy)
    yield from (faults := list(service.workspaces(stack, status, present)))
    if not faults and "workspaces" not in named:
        yield Finding("workspaces", ", ".join(each.workspace_name for each in status.workspaces))
    yield service.oauth(stack, status)
    yield from service.isolation(stack)
    yield from service.way_in(stack)
    if policy and policy.dispatch.allowed and config.dispatch:
        yield browser.dispatcher(stack.instance)
    yield from service.dependencies(stack, status)
    if status.toolsets:
        yield from service.toolsets(stack)
