"""`hitch drafts`: lists and shows drafts, and applies, branches, sends back or discards one."""

from typing import Annotated

from typer import Argument, BadParameter, Context, Option, Typer

from hitch_cli.commands import Json
from hitch_cli.commands.review import WorkspaceFilter, written_lines
from hitch_cli.common.terminal import answer, note, require_yes

drafts_app = Typer(help="Review the private clones in which chats work, and take their results.")

Name = Annotated[
    str, Argument(metavar="NAME", show_default=False, help="A draft's name, from `hitch drafts`.")
]
Yes = Annotated[bool, Option("--yes", "-y", help="Show it, but do not ask.")]


@drafts_app.callback(invoke_without_command=True)
def list_by_default(
    context: Context, workspace: WorkspaceFilter = None, as_json: Json = False
) -> None:
    if context.invoked_subcommand is None:
        list_(workspace, as_json)


@drafts_app.command("list")
def list_(workspace: WorkspaceFilter = None, as_json: Json = False) -> None:
    """List the drafts, the most recently changed first. `hitch drafts` alone does the same.

    \b
    Example:
      hitch drafts
    """
    from hitch_cli.admin.drafts import format_entry, list_drafts

    listed = list_drafts(workspace)
    answer(as_json, {"drafts": listed}, *([*map(format_entry, listed)] or ["There is no draft."]))


@drafts_app.command()
def diff(name: Name, workspace: WorkspaceFilter = None, as_json: Json = False) -> None:
    """Show a draft as one diff, with the model's summary, its commits and its last test run.

    \b
    Example:
      hitch drafts diff fix-cart
    """
    from hitch_cli.admin.drafts import DraftClient, format_review

    shown = DraftClient.find(name, workspace).get()
    answer(as_json, shown, *format_review(shown))


@drafts_app.command()
def apply(
    name: Name,
    paths: Annotated[
        list[str] | None,
        Argument(metavar="[PATH]...", show_default=False, help="Only these files or folders."),
    ] = None,
    workspace: WorkspaceFilter = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show a draft, ask, and merge it into your files as one change that you can undo.

    Your own later edits are kept. If one touches the same lines, nothing is written.

    \b
    Examples:
      hitch drafts apply fix-cart
      hitch drafts apply fix-cart src/cart.py
    """
    from hitch_cli.admin.drafts import DraftClient, format_review, resolve_paths

    client = DraftClient.find(name, workspace)
    note(*format_review(shown := client.get()))
    paths = paths and resolve_paths(shown, paths)
    chosen = paths or [file["path"] for file in shown["files"]]
    is_blocked = any(path in shown["refused"] or path in shown["conflicts"] for path in chosen)
    is_blocked |= bool(shown["cautions"] and not paths)
    if chosen and not (yes or is_blocked):  # Otherwise the bridge refuses, and says why.
        require_yes(f"Apply {', '.join(paths) if paths else 'all of it'}?", "Nothing was written.")
    done = dict(client.post("apply", digest=shown["digest"], paths=paths or None))
    lines = ["Your files had all of that already."]
    if done["changeId"]:
        lines = [f"Applied. `hitch undo {done['changeId']}` takes it back.", *written_lines(done)]
    answer(as_json, done, *lines)


@drafts_app.command()
def branch(
    name: Name,
    branch_name: Annotated[
        str,
        Argument(
            metavar="BRANCH", show_default=False, help="A new name, or the draft's last branch."
        ),
    ],
    workspace: WorkspaceFilter = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Show a draft's commits, ask, and make them a branch of your repository.

    What the model did not commit becomes one more commit. Your files and HEAD stay as they are.
    Name the same branch again to add the draft's later work to it.

    \b
    Example:
      hitch drafts branch fix-cart fix/cart-total
    """
    from hitch_cli.admin.drafts import DraftClient, format_branch

    client = DraftClient.find(name, workspace)
    note(*format_branch(plan := client.get("branch", name=branch_name)))
    verb, did = ("Extend", "Extended") if plan["extends"] else ("Make", "Made")
    if not yes:
        require_yes(f"{verb} the branch {branch_name}?", "Your branches are as they were.")
    done = client.post("branch", digest=plan["digest"], branch=branch_name)
    answer(as_json, done, f"{did} the branch {branch_name}, at {done['commit'][:12]}.")


@drafts_app.command("send-back")
def send_back(
    name: Name,
    text: Annotated[str, Argument(metavar="NOTE", show_default=False, help="What to change.")],
    workspace: WorkspaceFilter = None,
    as_json: Json = False,
) -> None:
    """Give the model a note. It comes with the next reply that the model gets from the draft.

    \b
    Example:
      hitch drafts send-back fix-cart "Add a test for an empty cart"
    """
    from hitch.drafts.records import MAX_NOTE_CHARS
    from hitch_cli.admin.drafts import DraftClient

    if not 0 < len(text.strip()) <= MAX_NOTE_CHARS:
        raise BadParameter(f"A note has 1 to {MAX_NOTE_CHARS:,} characters.")
    done = DraftClient.find(name, workspace).post("return", note=text.strip())
    answer(as_json, done, f"Sent back. Tell the chat to go on with the draft {name}.")


@drafts_app.command()
def discard(
    name: Name, workspace: WorkspaceFilter = None, yes: Yes = False, as_json: Json = False
) -> None:
    """Delete a draft, and stop its jobs. It asks first if that would lose work.

    \b
    Example:
      hitch drafts discard fix-cart
    """
    from hitch_cli.admin.drafts import DraftClient, format_entry

    client = DraftClient.find(name, workspace)
    if loss := client.entry["loss"]:
        note(format_entry(client.entry), f"{loss} This cannot be undone.")
        if not yes:
            require_yes("Discard it?", "The draft is still there.")
    done = client.post("discard", updatedAt=client.entry["updatedAt"])
    answer(as_json, done, f"Discarded {name}.")
