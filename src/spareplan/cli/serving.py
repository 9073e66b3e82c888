"""`weights` and `haproxy`."""

import typer

app = typer.Typer()
