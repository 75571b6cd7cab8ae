"""From file to saved model on freMTPL2freq: `descend fit` beside pandas and a scikit-learn pipeline.

    python benchmarks/tables.py freMTPL2freq.parquet

The data is by Dutang and Charpentier, and is set 41214 on OpenML. The file may also be CSV. Each contender
is a whole process, and all minimise the same objective, which is computed here from their saved models.
"""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

from measuring import argument_parser, markdown, run_python

RIVAL = """
import pickle, sys
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

path, output, solver, tol = sys.argv[1:]
table = pd.read_parquet(path) if path.endswith(".parquet") else pd.read_csv(path)
pipeline = make_pipeline(
    make_column_transformer(
        (StandardScaler(), ["VehPower", "VehAge", "DrivAge", "BonusMalus", "Density"]),
        (OneHotEncoder(handle_unknown="ignore"), ["Area", "VehBrand", "VehGas", "Region"]),
    ),
    PoissonRegressor(alpha=1 / table.Exposure.sum(), solver=solver, tol=float(tol), max_iter=1000),
)
pipeline.fit(table, table.ClaimNb / table.Exposure, poissonregressor__sample_weight=table.Exposure)
with open(output, "wb") as file:
    pickle.dump(pipeline, file)
"""
# In a process of its own, as a child's peak memory counts its parent's.
ROWS = """
import sys
import pandas as pd

print(len((pd.read_parquet if sys.argv[1].endswith(".parquet") else pd.read_csv)(sys.argv[1])))
"""
# scikit-learn's default, then the solver that its documentation advises for such data.
SETTINGS = [("lbfgs", "1e-4"), ("newton-cholesky", "1e-4")]


def excess_objectives(path: Path, models: list[Path]) -> list[float]:
    """How far each is above the lower bound that descend certified, relatively."""
    # Imported only now, because a child's peak memory counts its parent's.
    import pandas as pd
    from sklearn.metrics import mean_poisson_deviance

    import descend

    table = pd.read_parquet(path) if path.suffix == ".parquet" else pd.read_csv(path)
    ours, *theirs = descend.load_model(models[0]), *(pickle.loads(model.read_bytes()) for model in models[1:])
    fits = [(ours, ours.coef), *((pipeline, pipeline[-1].coef_) for pipeline in theirs)]
    objectives = [
        (mean_poisson_deviance(table.ClaimNb, model.predict(table) * table.Exposure) + w @ w / len(table)) / 2
        for model, w in fits
    ]
    return [objective / ours.fit.lower_bound - 1 for objective in objectives]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    path = str(arguments.file)
    with tempfile.TemporaryDirectory() as scratch:
        models = [Path(scratch, f"model{k}") for k in range(1 + len(SETTINGS))]
        roles = ["--target", "ClaimNb", "--exposure", "Exposure", "--drop", "IDpol"]
        roles += ["--l2", repr(1 / int(subprocess.check_output([sys.executable, "-c", ROWS, path])))]
        commands = {"`descend fit`": ["-m", "descend", "fit", path, "-o", str(models[0]), *roles]}
        for (solver, tol), model in zip(SETTINGS, models[1:], strict=True):
            commands[f"pandas and scikit-learn, `{solver}`"] = ["-c", RIVAL, path, str(model), solver, tol]
        # They take turns, so that a busy spell slows all alike.
        rounds = [[run_python(*command) for command in commands.values()] for _ in range(arguments.repeats)]
        excesses = excess_objectives(arguments.file, models)
    best = [min(runs) for runs in zip(*rounds, strict=True)]
    rows = (
        [name, f"{s:.2f}", f"{s / best[0].seconds:.1f}", f"{peak / 1e6:.0f}", f"{excess:.0e}"]
        for name, (s, peak, *_), excess in zip(commands, best, excesses, strict=True)
    )
    print(markdown(["Program", "Seconds", "Ratio", "Peak MB", "Above the optimum"], rows))


if __name__ == "__main__":
    main()
