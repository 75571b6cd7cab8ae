"""descend plan"""

import json

from descend.cli import options
from descend.cli.console import notice
from descend.modelling.options import Setup


def plan(
    data: options.DataFile,
    setup: Setup,
    tol: options.Tol = 1e-6,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Before any fit: the problem's constants, each method's worst case, and which does best in a trial."""
    from descend.kernels.threads import using_threads
    from descend.modelling.setting_up import read_training
    from descend.problems.problem import CONSTANTS
    from descend.solve.plan import plan as make_plan

    if not tol > 0:
        raise ValueError(f"--tol must be positive, but is {tol:g}")
    with using_threads(threads):
        training = read_training(data, setup, notice, notice).for_any_method()
        for line in training.penalty_notes():
            notice(line)
        made = make_plan(training.problem, tol)
        figures = vars(made) | {
            "constants": {name: getattr(made.constants, name) for name in CONSTANTS},
            "methods": {
                label: vars(forecast)
                | {"method": forecast.method and repr(forecast.method), "step": forecast.step}
                for label, forecast in made.methods.items()
            },
        }
    print(json.dumps(figures) if as_json else made)
