from dataclasses import asdict
from typing import Annotated

from typer import Option, Typer

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

app = Typer(help="Build hitch's images.")


@app.command()
def build(
    bootstrap: Annotated[
        bool, Option("--bootstrap", help="Make the base with mmdebstrap, not from a registry.")
    ] = False,
    browser: Annotated[
        bool, Option("--browser", help="Also the browser's, which is otherwise built at first use.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build the images that are missing. `hitch up` does this too.

    \b
    Examples:
      hitch images build
      hitch images build --bootstrap --browser
      HITCH_BASE_IMAGE=my-debian:13 hitch images build
    """
    from hitch_cli import engine
    from hitch_cli.images import build

    api = engine.connect()
    images = asdict(build.ensure(api, bootstrap))
    if browser:
        images["browser"] = build.browser(api)
    answer(as_json, {"images": images}, *images.values())
