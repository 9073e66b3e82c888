"""`runbook`, `failover` and `failback`."""

import typer

app = typer.Typer()
