from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from hitch.errors import Code
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch_cli.doctor.findings import Finding


def doctor(
    no_fix: Annotated[bool, Option("--no-fix", help="Only look. Repair nothing.")] = False,
    control_plane: Annotated[
        bool, Option("--control-plane", help="Check the browser, its login and its selectors.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Check everything, prove the isolation anew, and repair what is safe to repair.

    \b
    Examples:
      hitch doctor
      hitch doctor --no-fix --json
      hitch doctor --control-plane
    """
    from hitch_cli.doctor import browser
    from hitch_cli.doctor.examination import examine, repair
    from hitch_cli.instance import Instance

    instance, repairs = Instance.current(), list[str]()
    findings = list(browser.control_plane(instance)) if control_plane else examine(instance)
    if not no_fix and any(finding.repair for finding in findings):
        repairs, findings = repair(instance, findings)
    checks = [
        {"name": f.name, "ok": f.ok, "detail": f.detail, "fix": " ".join(f.fix) or None}
        for f in findings
    ]
    fields: dict[str, object] = {"checks": checks, "repairs": repairs}
    verdict = "Everything is in order."
    if failed := [finding for finding in findings if not finding.ok]:
        verdict = f"Not in order: {', '.join(dict.fromkeys(f.name for f in failed))}."
        error = {"code": Code.CHECK_FAILED, "message": verdict, "hint": " ".join(failed[0].fix)}
        fields |= {"ok": False, "error": error}
    lines = (line for finding in findings for line in _lines(finding))
    answer(as_json, fields, *(f"Repaired: {done}." for done in repairs), *lines, "", verdict)
    raise Exit(1 if failed else 0)


def _lines(finding: "Finding") -> Iterator[str]:
    yield f"{'ok  ' if finding.ok else 'FAIL'}  {finding.name:<21} {finding.detail}"
    yield from (f"{'':<28}{step}" for step in finding.fix)
