"""`cityguard sweep` and `cityguard submit`."""

import typer

from cityguard_ray.cli.submit import submit
from cityguard_ray.cli.sweep import sweep

app = typer.Typer()
app.command()(sweep)
app.command()(submit)
