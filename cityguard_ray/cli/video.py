"""`cityguard track`."""

from typer import Typer

app = Typer()
