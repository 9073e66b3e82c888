"""`drill`."""

import typer

app = typer.Typer()
