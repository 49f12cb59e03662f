"""A run as an agent is told of it, with its receipt."""

from pathlib import Path

from hitch.errors import Code
from hitch.tools.outcome import Image, Reply
from hitch.values import Omissible, Value
from hitch.workspace import pictures
from hitch_cli.control.gpt.review import Review
from hitch_cli.control.gpt.runs import Artifact, Conversation, Manifest, Problem, Run, Status
from hitch_cli.control.gpt.store import Store

TRANSPORT_VERSION = 1


class Hashed(Value):
    relative_path: str
    sha256: str


class Receipt(Value):
    provider: str
    # What the page showed as the message went, and never what was merely asked for.
    model: str | None
    transport_version: int = TRANSPORT_VERSION
    prompt_sha256: str
    attachments: tuple[Hashed, ...]
    result_sha256: str | None
    started_at: str | None
    completed_at: str | None
    conversation_id: str
    run_id: str
    provider_conversation_id: str | None
    provider_run_id: str | None


class Report(Value):
    run_id: str
    conversation_id: str
    status: Status
    # Whether the message is known to have gone.
    sent: bool
    url: Omissible[str] = None
    text: Omissible[str] = None
    report: Omissible[Review] = None
    artifacts: Omissible[tuple[Artifact, ...]] = None
    notes: Omissible[tuple[str, ...]] = None
    problem: Omissible[Problem] = None
    stopped: Omissible[bool] = None
    hint: Omissible[str] = None
    receipt: Omissible[Receipt] = None
    manifest: Omissible[Manifest] = None


def brief(run: Run) -> Report:
    return Report(
        run_id=run.id,
        conversation_id=run.conversation_id,
        status=run.status,
        sent=run.sent is not None,
        url=run.sent.url if run.sent else None,
        problem=run.problem,
        stopped=run.stopped,
        hint=_hint(run),
    )


def whole(store: Store, conversation: Conversation, run: Run) -> Reply:
    parts: dict[str, object] = {"receipt": _receipt(conversation, run), "manifest": run.manifest}
    images = []
    if result := run.result:
        notes = list(result.notes)
        for artifact in result.artifacts:
            # The run's own copy, since the workspace's may have been changed.
            file = store.folder(run.id) / Path(artifact.path).name
            if artifact.size <= pictures.MAX_BYTES and file.is_file():
                images.append(Image(file.read_bytes(), artifact.mime_type))
            else:
                notes.append(f"{file.name} is not inline: it is too large, or was moved.")
        parts |= {"text": result.text, "report": result.report, "notes": tuple(notes) or None}
        parts |= {"artifacts": result.artifacts if run.kind == "image" else None}
    return Reply(brief(run).model_copy(update=parts), tuple(images))


def _receipt(conversation: Conversation, run: Run) -> Receipt:
    url = run.sent.url if run.sent else None
    return Receipt(
        provider=conversation.driver,
        model=run.sent.model if run.sent else None,
        prompt_sha256=run.prompt_sha256,
        attachments=tuple(
            Hashed(relative_path=each.relative_path, sha256=each.sha256)
            for each in run.manifest.files
        ),
        result_sha256=run.result.sha256 if run.result else None,
        started_at=run.started_at,
        completed_at=run.completed_at,
        conversation_id=conversation.id,
        run_id=run.id,
        provider_conversation_id=url.rpartition("/")[2] if url else None,
        provider_run_id=run.result.turn_id if run.result else None,
    )


def _hint(run: Run) -> str | None:
    match run.status:
        case Status.QUEUED | Status.RUNNING:
            return "It goes on by itself. Call gpt_run with action=wait."
        case Status.NEEDS_USER if (
            run.sent and run.problem and run.problem.code is Code.RATE_LIMITED
        ):
            return "Once the limit is over, try gpt_run with action=result before you ask again."
        case Status.NEEDS_USER:
            return (
                "gpt_run with action=wait takes this run up where it is, and sends nothing twice."
            )
        case Status.CANCELLED if not run.started_at:
            return "Nothing was sent."
        case Status.CANCELLED if run.stopped is False:
            return "The page was not seen to stop. The user can stop it in ChatGPT's window."
    return None
