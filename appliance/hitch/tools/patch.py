"""Editing files."""

from hitch.policy.schema import Tier
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool
from hitch.workspace.patch.apply import apply
from hitch.workspace.patch.report import Result
from hitch.workspace.patch.request import Edit, Request


class PatchArguments(Arguments):
    edits: tuple[Edit, ...] = ()
    patch: str = ""
    dry_run: bool = False


@tool("Apply a patch", Scope.WRITE, Tier.WRITE, destructive=True)
def apply_patch(call: Call, arguments: PatchArguments) -> Result:
    """Create, update, delete or move files, all or nothing. Give `patch` (a `*** Begin Patch`
    envelope or a unified diff) or `edits`, applied in order: create takes newText, update replaces
    the one exact occurrence of oldText with newText, move takes newPath. expectedSha256 is from
    read_file. Paths start at the workspace's root. Line endings, encoding and mode are kept.
    Stale or ambiguous context is refused.
    """
    request = Request(edits=arguments.edits, patch=arguments.patch, dry_run=arguments.dry_run)
    return apply(call.workspace, call.services.gate, request)
