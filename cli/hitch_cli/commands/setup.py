"""Commands that check and prepare the installation: doctor, images, kubernetes, compose."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from hitch.common.errors import Code, HitchError
from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, failure_fields

if TYPE_CHECKING:
    from hitch_cli.doctor.findings import DoctorFinding


images_app = Typer(help="Build hitch's images, or push them to a registry.")
kubernetes_app = Typer(help="Prepare a cluster in which commands can run.")


def doctor(
    no_fix: Annotated[bool, Option("--no-fix", help="Only check, and repair nothing.")] = False,
    control_plane: Annotated[
        bool,
        Option(
            "--control-plane",
            help="Instead, check the local agents, the browser, its login and selectors.",
        ),
    ] = False,
    live: Annotated[
        bool,
        Option(
            "--live", help="Instead, guide you through connecting ChatGPT, and check each step."
        ),
    ] = False,
    timeout: Annotated[
        float, Option(min=0, max=120, metavar="MINUTES", help="How long --live waits for ChatGPT.")
    ] = 15,
    as_json: Json = False,
) -> None:
    """Check the whole installation, and repair what is safe to repair.

    It also tests the sandbox's isolation again. The exit code is 1 if a check still fails.

    \b
    Examples:
      hitch doctor
      hitch doctor --no-fix --json
      hitch doctor --control-plane
      hitch doctor --live
    """
    if live and control_plane:
        message = "--live and --control-plane are different checks."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Give one of them.")
    if live:
        raise Exit(_check_live(timeout * 60, as_json))
    from hitch_cli.deploy.instance import Instance
    from hitch_cli.doctor.checks import run_checks, run_repairs
    from hitch_cli.doctor.control_plane import check_control_plane

    instance, repairs = Instance.current(), list[str]()
    findings = list(check_control_plane(instance)) if control_plane else run_checks(instance)
    if not no_fix and any(finding.repair for finding in findings):
        repairs, findings = run_repairs(instance, findings)
    checks = [
        {"name": f.name, "ok": f.ok, "detail": f.detail, "fix": " ".join(f.fix) or None}
        for f in findings
    ]
    fields: dict[str, object] = {"checks": checks, "repairs": repairs}
    verdict = "Everything is in order."
    if failed := [finding for finding in findings if not finding.ok]:
        verdict = f"Not in order: {', '.join(dict.fromkeys(f.name for f in failed))}."
        fields |= failure_fields(HitchError(Code.CHECK_FAILED, verdict, " ".join(failed[0].fix)))
    lines = (line for finding in findings for line in _finding_lines(finding))
    answer(as_json, fields, *(f"Repaired: {done}." for done in repairs), *lines, "", verdict)
    raise Exit(1 if failed else 0)


@images_app.command()
def build(
    bootstrap: Annotated[
        bool,
        Option("--bootstrap", help="Make the base image with mmdebstrap instead of pulling it."),
    ] = False,
    browser: Annotated[
        bool, Option("--browser", help="Also build the browser's image now, not at first use.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build the images that are missing. `hitch up` does this too.

    \b
    Examples:
      hitch images build
      hitch images build --bootstrap --browser
      HITCH_BASE_IMAGE=my-debian:13 hitch images build
    """
    from hitch_cli.deploy import engine
    from hitch_cli.deploy.images import ensure_browser_image, ensure_images

    api = engine.connect()
    images = asdict(ensure_images(api, bootstrap))
    if browser:
        images["browser"] = ensure_browser_image(api)
    answer(as_json, {"images": images}, *images.values())


@images_app.command()
def push(
    registry: Annotated[
        str, Argument(metavar="REGISTRY", help="A host, and perhaps a path below it.")
    ],
    as_json: Json = False,
) -> None:
    """Push the images that a cluster's pods need. `hitch up` does this too.

    While hitch runs, these are its own image for commands, and each project's dependencies,
    toolchains and services. Otherwise they are the default images.

    \b
    Example:
      hitch images push registry.example.com/team
    """
    from hitch.policy.schema import check_registry
    from hitch_cli.admin.environments.build import build_lock
    from hitch_cli.admin.environments.pushing import push_builds
    from hitch_cli.deploy.images import ensure_images
    from hitch_cli.deploy.kubernetes.registry import push_image
    from hitch_cli.deploy.stack import Stack

    try:
        check_registry(registry)
    except ValueError as error:
        message = f"{registry} is not a registry's name."
        raise HitchError(Code.INVALID_ARGUMENTS, message, f"hitch {error}.") from error
    stack = Stack.current(no_docker=False)
    if (bridge := stack.service("bridge")) and bridge.is_running:
        tags = {"appliance": bridge.image, "sandbox": stack.running_settings()[0].sandbox_image}
    else:
        tags = asdict(ensure_images(stack.api))
    pushed = {push_image(stack.api, image, registry, name) for name, image in tags.items()}
    if bridge and bridge.is_running:
        with build_lock(stack):
            pushed.update(*(each.images for each in push_builds(stack, registry, again=True)))
    answer(as_json, {"images": sorted(pushed)}, *sorted(pushed))


@kubernetes_app.command()
def manifests(
    init_step: Annotated[
        bool,
        Option(
            "--init-step",
            help="For a cluster that enforces no network policy: pods remove their interface.",
        ),
    ] = False,
    policy: Annotated[
        str | None, Option(metavar="FILE", help="The policy file. Default: the remembered one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print the namespace, account, role, network policy and quota for this hitch's pods.

    \b
    Examples:
      hitch kubernetes manifests --policy team.yaml | kubectl apply -f -
      hitch kubernetes manifests --init-step | kubectl apply -f -
    """
    import yaml

    from hitch_cli.deploy import host
    from hitch_cli.deploy.instance import Instance
    from hitch_cli.deploy.kubernetes.manifests import list_manifests

    config = Instance.current().config()
    config = config.with_policy(policy) if policy else config
    found = list(list_manifests(host.load_policy(config).sandbox, init_step))
    answer(as_json, {"manifests": found}, *yaml.safe_dump_all(found, sort_keys=False).splitlines())


def compose(as_json: Json = False) -> None:
    """Print a Compose file for the current configuration.

    It describes the same containers that `hitch up` starts, with the tunnel, and holds no secret.

    \b
    Example:
      hitch compose > hitch.yaml && docker compose -f hitch.yaml up -d
    """
    from hitch.launcher.containers.services import bridge_spec, launcher_spec
    from hitch.launcher.containers.tunnel import tunnel_spec
    from hitch_cli.deploy import compose as compose_file
    from hitch_cli.deploy import planning
    from hitch_cli.deploy.stack import Stack
    from hitch_cli.deploy.tunnels import program

    # A Compose file is for an engine, whatever this instance last ran as.
    stack = Stack.current(no_docker=False)
    with stack.instance.lock():
        deployment = planning.plan_deployment(stack.api, stack.instance, stack.instance.config())
    specs, settings = [bridge_spec(deployment), launcher_spec(deployment)], deployment.settings
    if settings.tunnel:
        specs.append(tunnel_spec(settings, deployment.user, program.tunnel_image(settings.tunnel)))
    text = compose_file.render(specs)
    answer(as_json, {"compose": text}, *text.splitlines())


def _check_live(seconds: float, as_json: bool) -> int:
    """Runs `doctor --live`, saves its report, and returns the exit code."""
    from hitch_cli.deploy.instance import Instance
    from hitch_cli.doctor.live import LiveCheck

    instance = Instance.current()
    steps, report = LiveCheck(instance).run(seconds)
    file = instance.folder / "live-report.json"
    instance.folder.mkdir(0o700, parents=True, exist_ok=True)
    instance.write(file.name, report.model_dump_json(indent=2) + "\n")
    listed = [
        {"name": s.name, "state": s.state, "detail": s.advice.detail}
        | {"fix": " ".join(s.advice.fix) or None}
        for s in steps
    ]
    fields: dict[str, object] = {"steps": listed, "report": str(file)}
    verdict, lines, exit_code = "The connection works.", list[str](), 0
    if failed := next((step for step in steps if step.state == "failed"), None):
        is_interrupted = report.ending == "interrupted"
        code, exit_code = (Code.INTERRUPTED, 130) if is_interrupted else (Code.CHECK_FAILED, 1)
        how = {"interrupted": "Interrupted", "time limit": "Time ran out"}.get(report.ending)
        verdict, lines = f"{how or 'Failed'} at the step {failed.name}.", failed.lines
        fields |= failure_fields(HitchError(code, verdict, " ".join(failed.advice.fix)))
    answer(as_json, fields, *lines, "", verdict, f"A report with no secrets, for a bug: {file}")
    return exit_code


def _finding_lines(finding: "DoctorFinding") -> Iterator[str]:
    yield f"{'ok  ' if finding.ok else 'FAIL'}  {finding.name:<21} {finding.detail}"
    yield from (f"{'':<28}{step}" for step in finding.fix)
