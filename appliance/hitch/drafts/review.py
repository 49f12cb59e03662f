"""Shows a draft's work to the owner, and applies it to their folder as one change.

The review is checked against the owner's policy and files. Its digest covers every byte of the
work, and `apply_draft` refuses any other, so what is merged with the owner's files is the work that
was shown. The diff of a very large file may be cut, but a protected one is then refused.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hitch.common.callers import OWNER_ID, grant_of
from hitch.common.errors import Code, HitchError
from hitch.drafts.cautions import find_cautions
from hitch.drafts.commits import (
    MAX_COMMITS,
    DraftCommit,
    find_draft_repository,
    list_own_commits,
    open_draft_git,
    read_commit_state,
)
from hitch.drafts.draft import Draft, digest_work
from hitch.drafts.records import DraftRecord, DraftStatus
from hitch.gate.file_diffs import UNREADABLE
from hitch.gate.history import FilePair, describe_pairs
from hitch.gate.journal import ChangeAuthor, JournalRecord
from hitch.gate.merging import FileVersion, merge_versions
from hitch.gate.review import ProtectedPaths, review_changes
from hitch.git.reports import MAX_LINE_CHARS, clip_text
from hitch.workspace.changeset import Change, Override
from hitch.workspace.letter_case import describe_case_clash, find_aliases, find_case_clashes
from hitch.workspace.root import FileKind

NAMED_IN_ERROR = 10


@dataclass
class DraftReview:
    """What applying the draft would do to the owner's folder as it is now."""

    pairs: list[FilePair]
    # All by path from the workspace's root.
    changes: dict[str, Change] = field(default_factory=dict)
    # Programs on the owner's machine obey these. Applying the draft approves them.
    protected: list[str] = field(default_factory=list)
    # Why a path cannot be applied: policy's reason, or the hunks that the owner changed too.
    refused: dict[str, str] = field(default_factory=dict)
    conflicts: dict[str, Sequence[str]] = field(default_factory=dict)
    # Why a path is applied only if the owner names it.
    cautions: dict[str, str] = field(default_factory=dict)
    # The diff, as `describe_pairs` gives it.
    shown: dict[str, Any] = field(default_factory=dict)

    @property
    def digest(self) -> str:
        return digest_work(self.pairs, self.protected, self.cautions)


def read_status(draft: Draft) -> DraftStatus:
    record = draft.record
    if record.status is DraftStatus.OPEN:
        if record.branch and record.branched_work == digest_for_branch(draft):
            return DraftStatus.BRANCHED
        if not list_files(draft) and draft.applied_change:
            return DraftStatus.APPLIED
    return record.status


def describe_loss(draft: Draft) -> str | None:
    """Says what discarding the draft would lose, if anything."""
    is_taken = read_status(draft) in (DraftStatus.APPLIED, DraftStatus.BRANCHED)
    commits = read_commit_state(draft)
    if not is_taken and (list_files(draft) or commits.has_own):
        return "It has work that you have not taken."
    if commits.has_others:
        return "Its stash or its other branches have commits that you have not taken."
    return None


def list_files(draft: Draft) -> list[FilePair]:
    """Returns the draft's work without its folders, as git would."""
    return [pair for pair in draft.list_work() if pair.has_content]


def digest_for_branch(draft: Draft) -> str:
    return digest_work(list_files(draft), read_commit_state(draft).head)


def summarize_commits(draft: Draft) -> list[dict[str, str]]:
    """Describes the commits that HEAD has and the owner has not, the newest first."""
    if not find_draft_repository(draft):
        return []
    with open_draft_git(draft) as git:
        commits = list_own_commits(draft, git, "HEAD")[-MAX_COMMITS:]
    return [summarize_commit(commit) for commit in reversed(commits)]


def summarize_commit(commit: DraftCommit) -> dict[str, str]:
    subject = commit.message.partition("\n")[0]
    return {
        "id": commit.id,
        "author": clip_text(commit.author_name, MAX_LINE_CHARS),
        "subject": clip_text(subject, MAX_LINE_CHARS),
    }


def review_draft(draft: Draft) -> DraftReview:
    """Merges each changed file with the owner's, in memory. It writes nothing."""
    with draft.gate.exclusive():
        review = DraftReview(list_files(draft))
        review.shown = describe_pairs(review.pairs)
        review.cautions = find_cautions(draft, review.pairs)
        top, protection = draft.origin.top(), ProtectedPaths(draft.origin)
        aliases = find_aliases(top.root, (tuple(pair.path.split("/")) for pair in review.pairs))
        after = {}
        for pair in review.pairs:
            try:
                # Policy first: a merge would tell something about a file that is denied.
                after[path := top.descend(pair.path)] = pair.after.state.kind
                owners = FileVersion.on_disk(path.root, path.parts, aliases)
                if protection.covers(path, pair.after.state.kind):
                    review.protected.append(pair.path)
            except (HitchError, PermissionError) as error:
                review.refused[pair.path] = getattr(error, "message", "It cannot be read.")
                continue
            versions = (each.without_folder() for each in (pair.before, owners, pair.after))
            merged = merge_versions(*versions)
            if merged.conflicts:
                review.conflicts[pair.path] = merged.conflicts
            elif not merged.version.is_same_as(owners.without_folder()):
                content, basis = merged.version.as_content(), owners.state.sha256
                review.changes[pair.path] = Change(path, content, basis, Override.PROTECTION)
        # The gate would not see a file in a renamed folder, since it seems to be there already.
        clashes = find_case_clashes(top.root, after)
        review.refused |= {str(path): describe_case_clash(path) for path in clashes}
        refuse_unseen(review.shown, review.protected, review.refused)
        changes = [*review.changes.values(), *_list_emptied_folders(draft, review.changes)]
        for each in review_changes(draft.origin, changes).refused:
            review.refused.setdefault(str(each.change.path), each.error.message)
        return review


def refuse_unseen(
    shown: dict[str, Any], protected: Collection[str], refused: dict[str, str]
) -> None:
    """Refuses each protected file that the diff does not show in full."""
    for file in shown["files"]:
        is_unseen = file["omitted"] or UNREADABLE in (file["note"] or "")
        if is_unseen and file["action"] != "delete" and file["path"] in protected:
            refused[file["path"]] = f"{file['path']} is protected, and cannot be shown in full."


def apply_draft(draft: Draft, digest: str, paths: Collection[str] | None) -> JournalRecord | None:
    """Applies the chosen files, or all. Returns None if the owner's were the same already."""
    with draft.gate.exclusive(), draft.origin_gate.exclusive():
        draft.origin_gate.recover(draft.origin)
        review = review_draft(draft)
        if review.digest != digest:
            raise changed_since_shown_error(draft.record)
        chosen = _choose_pairs(review, paths)
        changes = {path: review.changes[path] for path in chosen.keys() & review.changes.keys()}
        summary = f"Apply the draft {draft.record.name}"
        written = [*changes.values(), *_list_emptied_folders(draft, changes)]
        author = _find_author(draft.record)
        record = draft.origin_gate.apply(draft.origin, written, summary, author=author)
        # From here on the draft's work is what it adds to this, unless the owner undoes it.
        applied = {path: pair.after for path, pair in chosen.items()}
        draft.edit_bases(applied, record.id if record else "", () if record else applied)
        is_whole = len(chosen) == len(review.pairs)
        draft.save(status=DraftStatus.OPEN if is_whole else draft.record.status)
        return record


def _find_author(record: DraftRecord) -> ChangeAuthor | None:
    """Returns the chat that opened the draft, so that its work is listed and undone as its own."""
    caller_id, conversation = record.opener
    if caller_id == OWNER_ID:
        return None
    return ChangeAuthor(record.client_name, grant_of(caller_id), conversation or None)


def changed_since_shown_error(record: DraftRecord) -> HitchError:
    message = f"The draft {record.name} has changed since it was shown. Nothing was done."
    return HitchError(Code.CONFLICT, message, "Look at it again.")


def describe_paths(notes: Mapping[str, Sequence[str]]) -> str:
    named = [f"{path} ({', '.join(each[:NAMED_IN_ERROR])})" for path, each in notes.items()]
    more = f" and {len(named) - NAMED_IN_ERROR} more" if len(named) > NAMED_IN_ERROR else ""
    return ", ".join(named[:NAMED_IN_ERROR]) + more


def _choose_pairs(review: DraftReview, paths: Collection[str] | None) -> dict[str, FilePair]:
    """Returns the files to apply, or raises if any of them cannot be."""
    pairs = {pair.path: pair for pair in review.pairs}
    chosen = pairs if paths is None else {}
    for named in paths or ():
        inside = [named] if named in pairs else []
        inside = inside or [path for path in pairs if path.startswith(f"{named.rstrip('/')}/")]
        if not inside:
            message = f"The draft does not change {named}."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Name paths from its diff.")
        chosen |= {path: pairs[path] for path in inside}
    if not chosen:
        raise HitchError(Code.NOT_FOUND, "There is nothing to apply.", "See `hitch drafts`.")
    if refused := [review.refused[path] for path in chosen if path in review.refused]:
        message = f"{' '.join(refused[:NAMED_IN_ERROR])} Nothing was written."
        raise HitchError(Code.POLICY_DENIED, message, "Apply the other files, or send it back.")
    if conflicts := {path: review.conflicts[path] for path in chosen if path in review.conflicts}:
        raise HitchError(
            Code.CONFLICT,
            f"You and the draft both changed {describe_paths(conflicts)}. Nothing was written.",
            "Send it back: the model can update the draft and resolve that. Or apply other files.",
        )
    unnamed = sorted(chosen.keys() & review.cautions.keys() - set(paths or ()))
    if cautions := {path: [review.cautions[path]] for path in unnamed}:
        raise HitchError(
            Code.CONFLICT,
            f"The draft may be wrong in {describe_paths(cautions)}. Nothing was written.",
            "Send it back, or apply other files. To apply such a file all the same, name it.",
        )
    return chosen


def _list_emptied_folders(draft: Draft, changes: dict[str, Change]) -> list[Change]:
    """Returns a removal for each folder that the draft removed above these deleted files.

    The gate leaves a folder that still holds anything.
    """
    gone = {p.path for p in draft.list_work() if p.before.state.kind is FileKind.DIR}
    above = {
        folder
        for change in changes.values()
        for folder in change.path.ancestors()
        if change.after is None and str(folder) in gone and str(folder) not in changes
    }
    removal = (Change(folder, None) for folder in above if folder.kind is FileKind.DIR)
    return [replace(each, waived=Override.PROTECTION) for each in removal]
