from typer import Typer

from hitch_cli.verbs.export import export

app = Typer(help="Install a project's dependencies for commands, and fetch what they built.")
app.command()(export)
