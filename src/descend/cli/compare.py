"""descend compare"""

import dataclasses
import json
from typing import Annotated, Any

from typer import Option

from descend.cli import options
from descend.cli.console import finish, notice
from descend.files.wording import counted
from descend.modelling.options import Setup

USUAL = ("auto", "gd", "sgd", "svrg")


def compare(
    data: options.DataFile,
    setup: Setup,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="NAMES",
            help="Such as gd,sgd:0.01,svrg:theory. A step may follow the colon.",
            show_default=",".join(USUAL),
            rich_help_panel=options.SOLVER,
        ),
    ] = None,
    seeds: Annotated[
        int, Option(min=1, max=1000, help="Runs of each method.", rich_help_panel=options.SOLVER)
    ] = 3,
    report: options.Report = None,
    validate: options.Validate = None,
    tol: options.Tol = 1e-6,
    max_passes: options.MaxPasses = 100,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Run methods side by side, over several seeds.

    Exits with 0 when some method is certified for every seed, 1 when none is, and 2 for bad input.
    Ctrl-C reports the runs that have finished.
    """
    from descend.files.output import check_outputs
    from descend.kernels.threads import using_threads
    from descend.modelling.reporting import loss_columns, validation, write_report
    from descend.modelling.setting_up import read_training
    from descend.solve.compare import Comparison, add_runs

    names = [name.strip() for listed in method or USUAL for name in listed.strip(", ").split(",")]
    methods = {name: _method(name) for name in names}
    source = options.held_out_source(validate)
    check_outputs({"a report": report}, data, source)
    with using_threads(threads):
        training = read_training(data, setup, notice, notice, source, seed, methods.values()).for_any_method()
    for line in training.penalty_notes():
        notice(line)
    if not method and not training.problem.loss.smooth:
        del methods["svrg"]
        notice("svrg is left out: it needs a smooth loss")
    notice(f"running {', '.join(methods)}, with {counted(seeds, 'seed')} and {max_passes:,} passes each")
    columns = loss_columns(training) if report else None
    limits = {"tol": tol, "max_passes": max_passes, "threads": threads}
    results, interrupted = Comparison(), False
    try:
        add_runs(results, training.problem, methods, range(seed, seed + seeds), columns, **limits)
    except KeyboardInterrupt:
        if not results:
            raise
        interrupted = True
        notice(f"interrupted after {sum(map(len, results.values())):,} of {len(methods) * seeds:,} runs")
    if as_json:
        figures = {
            label: [
                training.model(run).figures() | validation(training, [run], notice, label) for run in runs
            ]
            for label, runs in results.items()
        }
        print(json.dumps(figures), flush=True)
    else:
        print(results, flush=True)
        for label, runs in results.items():
            validation(training, runs, notice, label)
    if report:
        write_report(report, data, training, results)
        notice(f"wrote {report}")
    certified = any(all(run.status == "certified" for run in runs) for runs in results.values())
    finish(certified, interrupted)


def _method(text: str) -> Any:
    """The method that `name`, or `name:step`, stands for."""
    from descend.solve.minimize import named_method

    name, _, step = text.lower().partition(":")
    method: Any = named_method(name)
    if not step:
        return method
    if not hasattr(method, "step"):
        raise ValueError(f"{name} takes no step, but --method has {text!r}")
    if (name, step) == ("gd", "momentum"):
        return dataclasses.replace(method, momentum=True)
    try:
        value: float | str = float(step)
    except ValueError:
        value = step
    return dataclasses.replace(method, step=value)
