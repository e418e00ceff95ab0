"""`cityguard sweep` and `cityguard submit`."""

import typer

app = typer.Typer()
