"""Admin routes that list and show drafts, and apply, branch, send back or discard one."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response
from pydantic import Field

from hitch.audit.labels import label_draft, label_tests
from hitch.bridge.admin.history import escaped_json
from hitch.common.callers import OWNER_IDENTITY
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.drafts import review
from hitch.drafts.branch import plan_branch, take_as_branch
from hitch.drafts.draft import Draft
from hitch.drafts.records import MAX_NOTE_CHARS, DraftRecord, DraftStatus
from hitch.gate.commit.branch_names import MAX_BRANCH_CHARS
from hitch.gate.history import describe_write
from hitch.sandbox.jobs.history import summarize_test_run
from hitch.tools.framework.tool import Services
from hitch.workspace.registry import Workspace


class ApplyDraftBody(Value):
    # Of what the owner was shown.
    digest: str
    # None for all.
    paths: list[str] | None = None


class BranchDraftBody(Value):
    digest: str
    branch: str = Field(max_length=MAX_BRANCH_CHARS)


class ReturnDraftBody(Value):
    note: str = Field(min_length=1, max_length=MAX_NOTE_CHARS)


class DiscardDraftBody(Value):
    # The draft's `updatedAt` when the owner was told what it holds.
    updated_at: int


def draft_routes(services: Services) -> APIRouter:
    routes, store = APIRouter(prefix="/owner/drafts"), services.drafts

    def find(draft_id: str) -> Draft:
        return store.load(*_find_record(services, draft_id))

    @routes.get("")
    def list_drafts(workspace: str | None = None) -> Response:
        chosen = [services.workspaces.select(workspace)] if workspace else services.workspaces
        found = [_describe(services, each, r) for each in chosen for r in store.list_records(each)]
        return escaped_json({"drafts": sorted(found, key=lambda each: -each["updatedAt"])})

    @routes.get("/{draft_id}")
    def show(draft_id: str) -> Response:
        draft = find(draft_id)
        with draft.gate.exclusive():
            checked = review.review_draft(draft)
            facts = _describe(services, draft.origin, draft.record) | {
                "digest": checked.digest,
                "protected": checked.protected,
                "refused": checked.refused,
                "conflicts": checked.conflicts,
                "cautions": checked.cautions,
                "commits": review.summarize_commits(draft),
            }
        return escaped_json(facts | checked.shown)

    @routes.post("/{draft_id}/apply")
    def apply(draft_id: str, body: ApplyDraftBody) -> Response:
        draft = find(draft_id)
        written = describe_write(review.apply_draft(draft, body.digest, body.paths))
        store.record_event(draft.origin, draft.record, "applied", changeId=written["changeId"])
        return escaped_json(written | {"remaining": len(review.list_files(draft))})

    @routes.get("/{draft_id}/branch")
    def show_branch(draft_id: str, name: str | None = None) -> Response:
        with plan_branch(find(draft_id), name) as plan:
            return escaped_json(plan.describe())

    @routes.post("/{draft_id}/branch")
    def branch(draft_id: str, body: BranchDraftBody) -> Response:
        draft = find(draft_id)
        made = take_as_branch(draft, body.branch, body.digest, services.audit)
        store.record_event(draft.origin, draft.record, "branched", branch=body.branch)
        facts = {"commit": made.tip, "commits": made.commits, "extends": made.extends}
        return escaped_json({"branch": body.branch} | facts)

    @routes.post("/{draft_id}/return")
    def send_back(draft_id: str, body: ReturnDraftBody) -> Response:
        draft = find(draft_id)
        draft.save(status=DraftStatus.RETURNED, note=body.note)
        draft.is_note_delivered = False
        store.record_event(draft.origin, draft.record, "returned")
        return escaped_json(_describe(services, draft.origin, draft.record))

    @routes.post("/{draft_id}/discard")
    def discard(draft_id: str, body: DiscardDraftBody) -> Response:
        workspace, record = _find_record(services, draft_id)
        if record.updated_at != body.updated_at:
            raise review.changed_since_shown_error(record)
        services.discard_draft(workspace, record)
        return escaped_json({"discarded": record.name})

    return routes


def count_submitted(services: Services) -> int:
    records = (each for w in services.workspaces for each in services.drafts.list_records(w))
    return sum(record.status is DraftStatus.SUBMITTED for record in records)


def _find_record(services: Services, draft_id: str) -> tuple[Workspace, DraftRecord]:
    for workspace in services.workspaces:
        for record in services.drafts.list_records(workspace):
            if record.id == draft_id:
                return workspace, record
    raise HitchError(Code.NOT_FOUND, "That draft is gone.", "`hitch drafts` lists the others.")


def _describe(services: Services, workspace: Workspace, record: DraftRecord) -> dict[str, Any]:
    shown = {
        "name",
        "client_name",
        "created_at",
        "updated_at",
        "status",
        "summary",
        "note",
        "branch",
    }
    facts: dict[str, Any] = record.model_dump(include=shown)
    facts |= {
        "draftId": record.id,
        "workspaceId": workspace.id,
        "workspaceName": workspace.name,
        "project": "/".join(record.project) or ".",
        "conversation": record.opener.conversation or None,
        "hasRepository": ".git" in record.repositories,
        "loss": "It cannot be read, and may have work that you have not taken.",
        **dict.fromkeys(("changedFiles", "appliedChange", "tests", "problem")),
    }
    try:
        draft = services.drafts.load(workspace, record)
        facts["status"], facts["changedFiles"] = (
            review.read_status(draft),
            len(review.list_files(draft)),
        )
        facts["appliedChange"], facts["loss"] = draft.applied_change, review.describe_loss(draft)
        for run in services.jobs.latest(workspace, 1, OWNER_IDENTITY, True, record.id):
            facts["tests"] = summarize_test_run(draft, draft.gate.journal, run).model_dump()
    except HitchError as error:
        facts["problem"] = error.message
    labels = {"label": label_draft(facts["status"]), "testsLabel": label_tests(facts["tests"])}
    return facts | {name: label.to_json() for name, label in labels.items()}
