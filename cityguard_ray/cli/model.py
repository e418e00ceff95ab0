"""`cityguard model`."""

from typer import Typer

app = Typer(help="List public models, and import one.", no_args_is_help=True)
