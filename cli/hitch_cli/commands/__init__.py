"""One verb to a file. Each imports what it needs only when it runs, so that help is quick."""

from typing import Annotated

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
