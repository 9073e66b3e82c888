"""`ckpt`: the commands that protect checkpoints."""

import typer

from spareplan.cli.ckpt import fence, restore, scan, stores, sync

app = typer.Typer(no_args_is_help=True, help="Find, copy, verify and restore checkpoints.")
app.add_typer(scan.app)
app.add_typer(sync.app)
app.add_typer(stores.app)
app.add_typer(restore.app)
app.add_typer(fence.app)
