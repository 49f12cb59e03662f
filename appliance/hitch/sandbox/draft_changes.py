"""Applies what a command changed in a draft, where its repository lasts as well as its files."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from hitch.common.errors import Code, HitchError
from hitch.drafts.draft import Draft
from hitch.drafts.repository import DraftRepositoryState, RepositoryUpdate
from hitch.launcher.protocol import ProjectStore
from hitch.sandbox.backend import SandboxChanges
from hitch.sandbox.changes import AppliedChanges, KeptRepository, apply_changes
from hitch.sandbox.classification import WithholdReason
from hitch.sandbox.git_guard import GitOutcome
from hitch.sandbox.request import CommandRequest
from hitch.snapshots.build_output import build_output_layer
from hitch.snapshots.file_changes import UntrustedChange, read_change
from hitch.workspace.root import FileKind, Root
from hitch.workspace.scanning import Scan


def apply_draft_changes(
    draft: Draft,
    request: CommandRequest,
    scan: Scan,
    found: SandboxChanges,
    withhold_reason: WithholdReason | None,
) -> AppliedChanges:
    """Keeps both or neither, since the files make sense only with their repository.

    Nobody is asked about what is withheld: the owner decides when the draft is done.
    """
    assert isinstance(found.repository, DraftRepositoryState)
    in_git, files = draft.repository.split(found.untrusted_files)
    if not (in_git or files):
        return AppliedChanges()
    update, hint = RepositoryUpdate(), None
    output = build_output_layer(ProjectStore(scan.project.location))
    with draft.gate.exclusive(), output.open() as layer:
        try:
            update = update if withhold_reason else draft.repository.check(in_git, found.repository)
        except HitchError as error:
            is_git = error.code is Code.GIT_FAILED
            withhold_reason = WithholdReason.GIT if is_git else WithholdReason.of(error)
            hint = f"Nothing was written. {error.message} {error.hint}"
        # Git now tracks these, which earlier commands made while it ignored them.
        unseen = update.tracked - {change.path for change in files}
        files += _read_output(layer, (p for p in unseen if scan.kind(p) is FileKind.MISSING))
        kept = KeptRepository(partial(_store, draft, update), update.tracked)
        applied = apply_changes(
            draft.gate, None, request, scan, files, GitOutcome(), withhold_reason, kept
        )
    if applied.withhold_reason and any(
        not each.path.endswith("/index") for each in in_git if each.content
    ):
        lost = {f"{scan.project.prefix}.git": applied.withhold_reason}
        hint = hint or "What it did to the repository was not kept either."
        applied = replace(applied, withheld=applied.withheld | lost)
    return replace(applied, git_hint=hint)


def _read_output(layer: Root, paths: Iterable[str]) -> Iterator[UntrustedChange]:
    for path in paths:
        if FileKind.of(layer.lstat(parts := path.split("/"))) in (FileKind.FILE, FileKind.LINK):
            with layer.folder(parts[:-1]) as folder:
                yield read_change(layer, folder, path)


def _store(draft: Draft, update: RepositoryUpdate) -> None:
    if update.entries and not draft.is_discarded:
        draft.repository.store(update)
        if update.moves_refs:
            draft.save()
