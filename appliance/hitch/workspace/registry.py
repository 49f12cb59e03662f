"""The registered workspaces, and choosing among them."""

import os
from collections.abc import Iterator, Sequence

from hitch.errors import Code, HitchError
from hitch.policy import narrowing
from hitch.policy.patterns import fold
from hitch.policy.rules import Rules
from hitch.policy.schema import Policy, Tier
from hitch.settings import Host, Registration, Settings
from hitch.workspace.changes.steps import Step
from hitch.workspace.git.settings_files import GitContentCheck
from hitch.workspace.paths import WorkspacePath, narrowing_file
from hitch.workspace.resolve import resolve
from hitch.workspace.root import HostRoot, Kind
from hitch.workspace.write_history import IGNORE_FILE, MAX_IGNORE_BYTES, WriteHistory


class Workspace:
    """Its narrowing files are read at each use, so an edit to one counts from the next call."""

    def __init__(
        self,
        registration: Registration,
        policy: Policy,
        host: Host,
        history: WriteHistory | None = None,
    ) -> None:
        self.id = registration.id
        self.registration = registration
        self.policy = policy
        self.host = host
        self.root = HostRoot(registration.root)
        self._rules = Rules.at_root(
            policy, registration.root, host.home, host.private, host.installation
        )
        self.history = history or WriteHistory()
        self._content_check = GitContentCheck(registration, host, self.history)

    @property
    def name(self) -> str:
        try:
            data = narrowing_file(self.root.descriptor, "", narrowing.CONFIG)
            chosen = data and narrowing.config(narrowing.CONFIG, data).name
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
        if not self.root.is_in_place():
            raise HitchError(
                Code.WORKSPACE_UNAVAILABLE,
                f"{self.root.path} was moved, removed or replaced after hitch started.",
                "The owner has to run `hitch up` again.",
            )
        return WorkspacePath.top(self.root, self._rules, self._content_check)

    def resolve(self, text: str, follow: bool = True) -> WorkspacePath:
        return resolve(self.top(), text, follow)

    def again(self, path: WorkspacePath) -> WorkspacePath:
        """`path`, checked anew by the rules as they are now."""
        return self.top().descend(str(path)) if path.parts else self.top()

    def remember_writes(self, steps: Sequence[Step]) -> None:
        """Records what the rules about ignored files must know of a change, before it lands."""
        written = []
        for step in steps:
            location = os.path.join(self.root.path, *step.parts)
            if step.before.kind is Kind.FILE and fold(step.parts[-1]) == IGNORE_FILE:
                with self.root.open(step.parts) as stream:
                    data = stream.read(MAX_IGNORE_BYTES + 1)
                self.history.add_ignore_file(os.path.dirname(location), data)
            if step.after.kind is Kind.FILE and self._rules.depends_on_content(step.path):
                written.append((location, step.after.sha256))
        self.history.add_writes(written)


class Workspaces:
    def __init__(self, settings: Settings, history: WriteHistory | None = None) -> None:
        self.history = history or WriteHistory()
        self._all = [
            Workspace(each, settings.policy, settings.host, self.history)
            for each in settings.workspaces
        ]

    def __iter__(self) -> Iterator[Workspace]:
        return iter(self._all)

    def select(self, selector: str | None) -> Workspace:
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
