"""The commands' arguments, help and output, with one module for each family of commands.

A command imports what it needs only when it runs, so that `--help` is fast. Its docstring is its
help, and docs/cli.md is generated from that.
"""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]


Workspace = Annotated[
    str | None,
    Option(
        "--workspace",
        "-w",
        metavar="W",
        help="The workspace's name, id or folder. Default: the one that you are in.",
    ),
]
LineCount = Annotated[
    int, Option("--lines", "-n", min=0, metavar="N", help="How many of the last lines to show.")
]
