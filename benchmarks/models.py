"""From a frame in memory to a summary: `descend.fit` beside R's fixest, lme4 and mgcv, on simulated tables.

    python benchmarks/models.py [CASE ...]

It needs Rscript on the path, with those packages and data.table. Each side's time is the best of three fits,
with the categories already coded. Both give the coefficient of x and its standard error.
"""

import os
import subprocess
import tempfile
import timeit
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from measuring import RESULTS, argument_parser, markdown, save
from numpy.random import Generator

import descend

RIVAL = """
suppressMessages(library({package}))
d <- as.data.frame(data.table::fread(commandArgs(TRUE), stringsAsFactors = TRUE))
seconds <- Inf
for (run in 1:3) seconds <- min(seconds, system.time(m <- {call})[["elapsed"]])
cat(seconds, {table}["x", 1:2])
"""
TABLES = {"fixest": "coeftable(m)", "lme4": "coef(summary(m))", "mgcv": "summary(m)$p.table"}


class Case(NamedTuple):
    table: pd.DataFrame
    options: dict
    package: str
    call: str


def crossed(rng: Generator, **levels: np.ndarray) -> pd.DataFrame:
    """A table with these categories, whose effects are in both x and y."""
    effects = sum(rng.normal(size=codes.max() + 1)[codes] for codes in levels.values())
    x = effects / 2 + rng.normal(size=len(effects))
    columns = {
        name: pd.Categorical(codes).rename_categories("level {}".format) for name, codes in levels.items()
    }
    return pd.DataFrame({"y": x + effects + rng.normal(size=len(x)), "x": x, **columns})


def careers(rng: Generator, reach: int) -> Case:
    """100,000 workers over ten years. Every fifth year or so, each moves to a firm at most `reach` away."""
    steps = np.where(rng.random((100_000, 10)) < 0.2, rng.integers(-reach, reach + 1, (100_000, 10)), 0)
    steps[:, 0] = rng.integers(5000, size=100_000)
    worker, year = np.indices(steps.shape).reshape(2, -1)
    table = crossed(rng, worker=worker, firm=steps.cumsum(axis=1).ravel() % 5000, year=year)
    call = f"feols(y ~ x | worker + firm + year, d, cluster = ~worker, nthreads = {os.cpu_count()})"
    return Case(table, {"absorb": ["worker", "firm", "year"], "cluster": "worker"}, "fixest", call)


def ratings(rng: Generator) -> Case:
    table = crossed(rng, student=rng.integers(3000, size=70_000), lecturer=rng.integers(1000, size=70_000))
    call = "lmer(y ~ x + (1 | student) + (1 | lecturer), d)"
    return Case(table, {"random": ["student", "lecturer"]}, "lme4", call)


def curves(rng: Generator) -> Case:
    x, a, b = rng.normal(size=(3, 500_000)).round(2)
    table = pd.DataFrame(
        {"y": rng.poisson(np.exp(x / 5 + np.sin(2 * a) / 2 - abs(b))), "x": x, "a": a, "b": b}
    )
    call = 'bam(y ~ x + s(a, bs = "cr", k = 20) + s(b, bs = "cr", k = 20), poisson, d, discrete = TRUE)'
    return Case(table, {"spline": ["a", "b"], "loss": "poisson"}, "mgcv", call)


CASES = {
    "fixed-effects": lambda rng: careers(rng, 2500),
    "poorly-connected": lambda rng: careers(rng, 3),
    "random-effects": ratings,
    "curves": curves,
}


def ours(case: Case) -> Iterable[float]:
    def summary() -> dict:
        return descend.fit(case.table, target="y", **case.options).summary().to_dict()

    row = pd.DataFrame(summary()).set_index("term").loc["x"]
    return min(timeit.repeat(summary, number=1, repeat=3)), row.coef, row.std_error


def theirs(case: Case) -> Iterable[float]:
    with tempfile.TemporaryDirectory() as folder:
        script, table = Path(folder, "fit.R"), Path(folder, "table.csv")
        script.write_text(
            RIVAL.format(package=case.package, call=case.call, table=f"as.matrix({TABLES[case.package]})")
        )
        case.table.to_csv(table, index=False)
        return map(float, subprocess.check_output(["Rscript", script, table], text=True).split())


def measure(name: str) -> dict:
    case = CASES[name](np.random.default_rng(0))
    mine, rival = list(ours(case)), list(theirs(case))
    return {"rows": len(case.table), "package": case.package, "descend": mine, "rival": rival}


def standing(record: dict) -> list[str]:
    mine, rival = record["descend"][0], record["rival"][0]
    return [f"{mine:.3g} s", f"{record['package']} {rival:.3g} s", f"**{rival / mine:.2f}**"]


def table(records: dict[str, dict]) -> str:
    rows = []
    for name, record in records.items():
        estimates = ["{:.5f} ± {:.5f}".format(*record[side][1:]) for side in ("descend", "rival")]
        rows.append([f"`{name}`", f"{record['rows']:,}", *standing(record), *estimates])
    return markdown(["Case", "Rows", "descend", "Rival", "Times faster", "descend's x", "The rival's"], rows)


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help=" ".join(CASES))
    parser.add_argument("--results", type=Path, default=RESULTS)
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in CASES]:
        parser.error(f"{unknown[0]} is not one of {', '.join(CASES)}")
    records = {name: measure(name) for name in options.names or CASES}
    for name, record in records.items():
        save(options.results / "models" / f"{name}.json", record)
    print(table(records))


if __name__ == "__main__":
    main()
