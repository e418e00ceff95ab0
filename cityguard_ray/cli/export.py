"""`cityguard export`."""

import typer

app = typer.Typer()
