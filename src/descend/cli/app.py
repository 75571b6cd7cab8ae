"""The list of commands."""

from typing import Annotated

import typer

from descend import __version__
from descend.cli.compare import compare
from descend.cli.console import announce_compilation, reporting_failures
from descend.cli.fit import fit
from descend.cli.options import with_groups
from descend.cli.plan import plan
from descend.cli.predict import predict
from descend.cli.show import show


def _print_version(asked: bool) -> None:
    if asked:
        print(f"descend {__version__}")
        raise typer.Exit


def _start(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    announce_compilation()


app = typer.Typer(
    help="Fit linear models with no tuning, and a certificate of how close each is to the optimum.",
    epilog="A first fit: descend fit train.csv --target price -o model && descend predict model test.csv",
    callback=_start,
    no_args_is_help=True,
    add_completion=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for command in (fit, predict, show, plan, compare):
    # Typer would otherwise see a closed pipe first, and give it the exit code of a fit that is not certified.
    app.command()(reporting_failures()(with_groups(command)))
