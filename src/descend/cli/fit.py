"""descend fit"""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from descend.cli import options
from descend.cli.console import finish, notice
from descend.modelling.options import Job, Setup


def fit(
    data: options.DataFile,
    setup: Setup,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="MODEL", help="Save the model here.")
    ] = None,
    method: Annotated[
        str, Option(help="auto, gd, lbfgs, sgd, svrg, saga, newton or sdca.", rich_help_panel=options.SOLVER)
    ] = "auto",
    cv: Annotated[
        int | None,
        Option(
            min=2,
            max=1000,
            metavar="K",
            help="Choose the penalty's strength by K-fold cross-validation.",
            rich_help_panel=options.PROBLEM,
        ),
    ] = None,
    cv_rule: Annotated[
        Literal["min", "1se"],
        Option(
            help="The least held-out loss, or the strongest penalty within a standard error of it.",
            rich_help_panel=options.PROBLEM,
        ),
    ] = "min",
    validate: options.Validate = None,
    report: options.Report = None,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save progress here, and resume from it.", rich_help_panel=options.LARGE),
    ] = None,
    tol: options.Tol = 1e-6,
    max_passes: options.MaxPasses = 1000,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Fit a linear model, and certify how close it is to the optimum.

    Exits with 0 when certified, 1 when not, and 2 for bad input. Ctrl-C saves the best point so far.
    """
    from descend.modelling.fitting import fit_model

    held_out = options.held_out_source(validate)
    job = Job(output, method, cv, cv_rule, held_out, report, checkpoint, tol, max_passes, seed, threads)
    fitted = fit_model(data, setup, replace(job, progress=True), notice, notice)
    print(json.dumps(fitted.model.figures() | fitted.figures) if as_json else fitted.result, flush=True)
    certified = fitted.result.status == "certified"
    if output:
        notice(f"saved {output}" + ("" if certified else ", marked as not certified"))
    else:
        notice("the model was not saved; -o MODEL saves it")
    finish(certified, fitted.interrupted)
