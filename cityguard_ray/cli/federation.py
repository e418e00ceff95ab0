"""`cityguard federate`."""

import typer

app = typer.Typer()
