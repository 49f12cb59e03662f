"""Holds the registered workspaces, and selects the one that a call names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext

from hitch.common.errors import Code, HitchError
from hitch.policy import folder_config
from hitch.policy.patterns import fold
from hitch.policy.rules import Rules
from hitch.policy.schema import Policy, Tier
from hitch.policy.settings import Host, Registration
from hitch.workspace.changeset import Change, JournalStep
from hitch.workspace.paths import ContentCheck, WorkspacePath, read_folder_config, resolve_path
from hitch.workspace.root import FileKind, HostRoot
from hitch.workspace.write_history import IGNORE_FILE, MAX_IGNORE_BYTES, WriteHistory


class Workspace:
    """One folder that hitch serves. `hitch.git.hidden_files.open_workspace` makes one.

    Its `.c2c.json` and `.c2cignore` files are read at each use, so an edit counts at once.
    """

    # Set for a private clone of one of the owner's projects: see `hitch.drafts`.
    draft_name: str | None = None

    def __init__(
        self,
        registration: Registration,
        policy: Policy,
        host: Host,
        history: WriteHistory,
        content_check: ContentCheck,
    ) -> None:
        self.id = registration.id
        self.registration = registration
        self.policy = policy
        self.host = host
        self.root = HostRoot(registration.root)
        # Where the owner has these files. For a draft that is not `root`.
        self.host_root = registration.root
        self._rules = Rules.at_root(
            policy, registration.root, host.home, host.private, host.installation
        )
        self.history = history
        self._content_check = content_check

    @property
    def is_draft(self) -> bool:
        return self.draft_name is not None

    @property
    def name(self) -> str:
        try:
            data = read_folder_config(self.root.descriptor, "", folder_config.CONFIG_FILE)
            chosen = data and folder_config.parse_config(folder_config.CONFIG_FILE, data).name
        except HitchError:
            chosen = None  # Any use of the workspace reports what is wrong.
        return chosen or self.registration.folder_name

    @property
    def tier(self) -> Tier:
        try:
            return self.top().rules.tier
        except HitchError:
            return Tier.READONLY

    def top(self) -> WorkspacePath:
        """Returns the checked path of the root, with the rules as they are now."""
        if not self.root.is_in_place():
            raise HitchError(
                Code.WORKSPACE_UNAVAILABLE,
                f"{self.root.path} was moved, removed or replaced after hitch started.",
                "The owner has to run `hitch up` again.",
            )
        return WorkspacePath.top(self.root, self._rules, self._content_check)

    def resolve(self, text: str, follow: bool = True) -> WorkspacePath:
        return resolve_path(self.top(), text, follow)

    def recheck(self, path: WorkspacePath) -> WorkspacePath:
        """Returns `path`, checked again by the rules as they are now."""
        return self.top().descend(str(path)) if path.parts else self.top()

    def reread_rules(self, path: WorkspacePath) -> WorkspacePath:
        """Like `recheck`, but saves the slower check that the workspace has not been moved."""
        top = WorkspacePath.top(self.root, self._rules, self._content_check)
        return top.descend(str(path)) if path.parts else top

    def host_location(self, path: WorkspacePath) -> str:
        return os.path.join(self.host_root, *path.parts)

    def check_draft_limits(self, changes: Sequence[Change]) -> None:
        """Raises for a changeset that is over a draft's own limits."""

    def changing_repository(self) -> AbstractContextManager[None]:
        """Surrounds a commit, for a draft to learn of it."""
        return nullcontext()

    def record_before_write(self, steps: Sequence[JournalStep]) -> None:
        """Records what the rules about ignored files need of a change, before it is written."""
        written = []
        for step in steps:
            location = os.path.join(self.root.path, *step.parts)
            if step.before.kind is FileKind.FILE and fold(step.parts[-1]) == IGNORE_FILE:
                with self.root.open(step.parts) as stream:
                    data = stream.read(MAX_IGNORE_BYTES + 1)
                self.history.add_ignore_file(os.path.dirname(location), data)
            if step.after.kind is FileKind.FILE and self._rules.depends_on_content(step.path):
                written.append((location, step.after.sha256))
        self.history.add_writes(written)


class Workspaces:
    def __init__(self, workspaces: Iterable[Workspace], history: WriteHistory) -> None:
        self._all = list(workspaces)
        self.history = history

    def __iter__(self) -> Iterator[Workspace]:
        return iter(self._all)

    def select(self, selector: str | None) -> Workspace:
        """Returns the workspace with this id, root or name. With no selector, there must be one."""
        found = self._all
        if selector:
            found = [w for w in self._all if selector in (w.id, w.root.path)] or [
                w for w in self._all if fold(w.name) == fold(selector)
            ]
        if len(found) == 1:
            return found[0]
        choices = ", ".join(f"{w.name} ({w.id})" for w in found or self._all)
        hint = f"Pass `workspace`, one of: {choices}."
        if not choices:
            hint = "The owner has to add one: `hitch workspace add DIR`."
        if selector and not found:
            raise HitchError(Code.UNKNOWN_WORKSPACE, f"No workspace is called {selector!r}.", hint)
        raise HitchError(Code.AMBIGUOUS_WORKSPACE, f"{len(found)} workspaces could be meant.", hint)
