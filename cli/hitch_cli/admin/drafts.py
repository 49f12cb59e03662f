"""Calls the admin API about one draft, and words its review for a terminal."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from hitch.common.errors import Code, HitchError
from hitch_cli.admin.workspaces import select_root
from hitch_cli.common.terminal import format_time
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.deploy.stack import Stack

DraftJson = Mapping[str, Any]


def list_drafts(workspace: str | None) -> list[DraftJson]:
    """Lists those of the named workspace, of the one that holds the current folder, or of all."""
    stack = Stack.current()
    root = select_root(stack.instance, workspace)
    listed = stack.admin_client().get("drafts", **({"workspace": root} if root else {}))
    return list(listed["drafts"])


@dataclass(frozen=True)
class DraftClient:
    admin: AdminClient
    # As the list has it.
    entry: DraftJson

    @classmethod
    def find(cls, name: str, workspace: str | None) -> Self:
        found = [each for each in list_drafts(workspace) if each["name"] == name]
        if not found:
            raise HitchError(Code.NOT_FOUND, f"No draft is called {name}.", "See `hitch drafts`.")
        if len(found) > 1:
            message = f"{len(found)} workspaces have a draft called {name}."
            raise HitchError(Code.AMBIGUOUS_WORKSPACE, message, "Name one with -w.")
        return cls(Stack.current().admin_client(), found[0])

    def get(self, part: str = "", **query: str) -> DraftJson:
        return self._call(
            "GET", f"{part}?{urlencode(query, errors='replace')}" if query else part, None
        )

    def post(self, part: str, **fields: object) -> DraftJson:
        return self._call("POST", part, json.dumps(fields))

    def _call(self, method: str, part: str, body: str | None) -> DraftJson:
        # No timeout: the largest change can take minutes.
        path = f"drafts/{self.entry['draftId']}/{part}".rstrip("/")
        return dict(self.admin.call(method, path, body, timeout=None))


def format_entry(draft: DraftJson) -> str:
    count = draft["changedFiles"]
    size = draft["problem"] if count is None else f"{count} file{'s' * (count != 1)}"
    author = " #".join(filter(None, [draft["clientName"], draft["conversation"]]))
    place = f"{draft['workspaceName']}/{draft['project']}".removesuffix("/.")
    when = format_time(draft["updatedAt"], "%b %d %H:%M")
    return f"{draft['name']}  {when}  {place}  {author}  ({draft['label']['text']}, {size})"


def format_review(draft: DraftJson) -> Iterator[str]:
    """What needs attention comes last, where a long diff does not push it off the screen."""
    yield from draft["diff"]
    yield ""
    yield format_entry(draft)
    # The bar keeps the model's words from passing for hitch's.
    yield from (f"| {line}" for line in (draft["summary"] or "").splitlines())
    yield from map(_format_commit, draft["commits"])
    yield from _format_files(draft)
    tests = draft["testsLabel"]
    yield f"Tests: {tests['text']}. {tests['sentence']}".strip()
    yield from (f"Cannot be applied: {reason}" for reason in draft["refused"].values())
    for path, hunks in draft["conflicts"].items():
        yield f"Conflicts with your own edit: {path} ({', '.join(hunks)})"
    yield from (f"Check this: {path} {reason}." for path, reason in draft["cautions"].items())


def resolve_paths(draft: DraftJson, typed: Sequence[str]) -> list[str]:
    """Returns them as the diff has them. One from the current folder wins, if the diff has it."""
    root, files = select_root(Stack.current().instance, draft["workspaceId"]), draft["files"]
    near = (os.path.relpath(path, root) for path in typed)
    return [
        path if any(f"{file['path']}/".startswith(f"{path}/") for file in files) else as_typed
        for path, as_typed in zip(near, typed, strict=True)
    ]


def format_branch(plan: DraftJson) -> Iterator[str]:
    yield from plan["diff"]
    yield ""
    for commit in plan["commits"]:
        yield _format_commit(commit)
        yield from (f"    | {line}" for line in commit["message"].splitlines()[1:] if line)
        more = commit["totalPaths"] - len(commit["paths"])
        yield f"    {', '.join(commit['paths'])}{f' and {more} more' if more else ''}"
    yield from _format_files(plan)
    yield from filter(None, [plan["warning"]])


def _format_commit(commit: DraftJson) -> str:
    return f"  commit {commit['id'][:12]}  {commit['author']}: {commit['subject']}"


def _format_files(shown: DraftJson) -> Iterator[str]:
    for file in shown["files"]:
        yield f"  {file['action']} {file['path']}  +{file['added']} -{file['removed']}"
    for path in shown["protected"]:
        yield f"Protected: {path}. Programs on your machine obey it unasked."
