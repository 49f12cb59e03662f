"""From a finished reply to a run's result."""

from pathlib import Path

from hitch.browser.messages import Turn
from hitch.errors import HitchError
from hitch_cli.browser.driver import Driver
from hitch_cli.control.gpt import review
from hitch_cli.control.gpt.runs import Problem, Result, Run, sha256
from hitch_cli.control.gpt.store import Store

MAX_TEXT_CHARS = 60_000


def of(store: Store, driver: Driver, run: Run, reply: Turn) -> tuple[Result, Problem | None]:
    """The text is kept, whatever else is wrong with it."""
    data = reply.text.encode()
    result = Result(turn_id=reply.id, text=reply.text[:MAX_TEXT_CHARS], sha256=sha256(data))
    if result.text != reply.text:
        (whole := store.folder(run.id) / "reply.md").write_bytes(data)
        result = _with(result, f"text is the first {MAX_TEXT_CHARS:,} characters of {whole}.")
    # Imported late: they bring policy and git with them, and a chat's worker needs neither.
    if run.kind == "consult":
        from hitch_cli.control.gpt import evidence

        try:
            report = review.parse(reply.text)
        except HitchError as error:
            return result, Problem.of(error)
        doubts = evidence.doubts(store.instance, Path(run.folder), run.manifest, report)
        result = _with(result, *doubts, report=report)
    elif run.kind == "image":
        from hitch_cli.control.gpt import images

        artifacts, notes = images.collect(store, driver, run, reply)
        result = _with(result, *notes, artifacts=artifacts)
    return result, None


def _with(result: Result, *notes: str, **changes: object) -> Result:
    return result.model_copy(update=changes | {"notes": (*result.notes, *notes)})
