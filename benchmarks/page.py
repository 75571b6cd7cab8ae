"""Print the saved results of the benchmarks as Markdown, and draw time against accuracy.

python benchmarks/page.py                    # the picture goes beside the results
python benchmarks/page.py --docs docs        # rewrite the figures and the picture in the docs and README
"""

import itertools
import json
import math
import re
from pathlib import Path
from typing import Any

import models
import namesakes
from measuring import RESULTS, argument_parser, markdown
from problems import CASES

PICTURE = "time_to_accuracy.png"
FLOOR = 1e-8  # the accuracy of the reference
PANELS_ACROSS = 3
PAGES = "benchmarks.md", "../README.md"
# A case of each shape, for the README.
SHAPES = {
    "covtype-raw": "Tall: logistic, covtype",
    "premium-tweedie": "Pricing: Tweedie, motor policies",
    "imdb": "Text: logistic, IMDB",
    "intents": "150 classes: multinomial, embeddings",
    "ratings-logistic": "One-hot: logistic, ratings",
    "covtype-pairs": "Clicks: logistic, crossed fields",
    "mice-lasso": "Wide: lasso, genetic markers",
    "mice-path": "Path: lasso, genetic markers",
    "leukemia-path": "Path: logistic, gene expressions",
    "digits": "Small: multinomial, digits",
    "diabetes-path": "Tiny: lasso path, diabetes",
}
MODELS = {
    "fixed-effects": "Fixed effects: 105,000 levels, with errors",
    "random-effects": "Random effects: 4,000 levels, by REML",
    "curves": "Smooth curves: Poisson, by REML",
}


def _read(paths: list[Path]) -> dict[str, Any]:
    return {path.stem: json.loads(path.read_text()) for path in paths}


def _seconds(entry: dict[str, Any]) -> float:
    counted = (trial["seconds"] for trial in entry["trials"] if trial["counts"] and trial["excess"] <= 1e-6)
    return min(counted, default=math.inf)


def _outcome(entry: dict[str, Any], unit: str) -> str:
    seconds = _seconds(entry)
    return f"{seconds:.3g}{unit}" if seconds < math.inf else entry["note"] or "fell short"


def _standing(record: dict[str, Any], unit: str = "") -> tuple[str, str, list[str]]:
    """descend's time, how many times faster it is than any rival, and the rivals from the fastest."""
    rivals = dict(record["contenders"])
    ours = rivals.pop("descend")
    ranked = sorted(rivals, key=lambda rival: _seconds(rivals[rival]))
    ratio = min(map(_seconds, rivals.values()), default=math.inf) / _seconds(ours)
    times = [f"{rival} {_outcome(rivals[rival], unit)}" for rival in ranked]
    return _outcome(ours, unit), f"**{ratio:.2f}**" if math.isfinite(ratio) else "", times


def case_table(paths: list[Path]) -> str:
    """Of cases whose names start with the same word, only the first of each shape gives that shape."""
    rows, given = [], set()
    for name, record in _read(paths).items():
        shape, objective = record["problem"].split(", ", 1)
        data = name.split("-")[0], shape
        problem = objective if data in given else record["problem"]
        given.add(data)
        ours, ratio, rivals = _standing(record)
        rows.append([f"`{name}`", problem, ours, ratio, ", ".join(rivals)])
    return markdown(["Case", "Problem", "descend's seconds", "Times faster", "Rivals' seconds"], rows)


def _namesake_table(records: list[dict[str, Any]]) -> str:
    def outcome(trial: dict[str, float]) -> str:
        decimals = 1 if trial["seconds"] < 0.1 else 0
        return f"{1000 * trial['seconds']:,.{decimals}f} ms, {trial['error']:.0e}"

    pairs = {(record["estimator"], record["shape"]): record for record in records}
    rows = []
    for estimator, shape in filter(pairs.get, itertools.product(namesakes.ESTIMATORS, namesakes.SHAPES)):
        record = pairs[estimator, shape]
        theirs, ours = record["namesake"], record["defaults"]
        ratio = theirs["seconds"] / record["equal"]["seconds"]
        rows.append([f"`{estimator}`", shape, outcome(theirs), outcome(ours), f"**{ratio:.2f}**"])
    headings = ["Class", "Data", "scikit-learn: time, error", "descend: time, error"]
    return markdown([*headings, "Times faster at equal accuracy"], rows)


def _shape_table(cases: dict[str, Any], fitted: dict[str, Any]) -> str:
    rows = []
    for name in filter(cases.get, SHAPES):
        ours, ratio, rivals = _standing(cases[name], " s")
        rows.append([SHAPES[name], ours, "".join(rivals[:1]), ratio])
    for name in filter(fitted.get, MODELS):
        rows.append([MODELS[name], *models.standing(fitted[name])])
    return markdown(["Problem", "descend", "Fastest rival", "Times faster"], rows)


def _curve(entry: dict[str, Any]) -> list[tuple[float, float]]:
    """Seconds and excess at each tolerance. A fit that counts is saved last, so it wins."""
    points = {t["tol"]: (t["seconds"], min(max(t["excess"], FLOOR), 1)) for t in entry["trials"]}
    return list(points.values())


def figure_of(records: dict[str, Any]) -> Any:
    """A panel for each case, and one legend beside them all."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    across = min(PANELS_ACROSS, len(records))
    down = math.ceil(len(records) / across)
    figure = Figure(figsize=(3.3 * across + 2, 2.5 * down + 0.6), layout="constrained")
    unused = ({"color": colour, "marker": marker} for marker in "os^" for colour in colormaps["tab10"].colors)
    styles, lines = {"descend": {"color": "black", "marker": "o", "linewidth": 2}}, {}
    for k, (case, record) in enumerate(records.items(), 1):
        axes = figure.add_subplot(down, across, k, title=case, yscale="log", ylim=(FLOOR / 2, 1))
        axes.axhline(1e-6, color="grey", linestyle=":", linewidth=1)
        for name, entry in record["contenders"].items():
            if points := _curve(entry):
                if name not in styles:
                    styles[name] = next(unused) | {"linewidth": 1}
                (lines[name],) = axes.plot(*zip(*points, strict=True), ms=4, clip_on=False, **styles[name])
        axes.set_xlim(left=0)
        axes.locator_params(axis="x", nbins=5)
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines.values(), lines, loc="outside right center", fontsize=9, frameon=False)
    figure.supxlabel("seconds of a whole fit")
    figure.supylabel("relative distance above the optimum")
    return figure


def _setting(records: list[dict[str, Any]]) -> str:
    machines = sorted({record["machine"] for record in records})
    versions = sorted({" ".join(pair) for record in records for pair in record.get("versions", {}).items()})
    return f"Measured on {' and '.join(machines)}, with {', '.join(versions)}."


def _case_paths(results: Path) -> list[Path]:
    order = {name: k for k, name in enumerate(CASES)}
    return sorted(results.glob("cases/*.json"), key=lambda path: (order.get(path.stem, len(order)), path))


def sections_of(results: Path) -> dict[str, str]:
    """The Markdown of each block that has results, by the name in its opening comment."""
    scaling = _read(sorted(results.glob("scaling/*.json")))
    sections = {name: markdown(record["headings"], record["rows"]) for name, record in scaling.items()}
    if fitted := _read(sorted(results.glob("models/*.json"))):
        sections["models"] = models.table(fitted)
    if pairs := list(_read(sorted(results.glob("namesakes/*.json"))).values()):
        sections["namesakes"] = _namesake_table(pairs)
    paths = _case_paths(results)
    if cases := _read(paths):
        sections["cases"] = case_table(paths)
        sections["shapes"] = _shape_table(cases, fitted)
    if records := [*cases.values(), *scaling.values(), *pairs]:
        sections["machine"] = _setting(records)
    return sections


def refresh(page: Path, sections: dict[str, str]) -> None:
    def refreshed(found: re.Match[str]) -> str:
        name = found[1]
        return f"<!-- {name} -->\n{sections[name]}\n<!-- end -->" if name in sections else found[0]

    page.write_text(re.sub(r"(?s)<!-- (\w+) -->.*?<!-- end -->", refreshed, page.read_text()))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--docs", type=Path, help=f"the folder of {', '.join(PAGES)}")
    options = parser.parse_args()
    if not (sections := sections_of(options.results)):
        parser.error(f"{options.results} has no results: run side_by_side.py, scaling.py or namesakes.py")
    print(*sections.values(), sep="\n\n")
    if drawn := {name: case for name, case in _read(_case_paths(options.results)).items() if case["curves"]}:
        picture = options.docs / "images" / PICTURE if options.docs else options.results / PICTURE
        figure_of(drawn).savefig(picture, dpi=90)
        print(f"\nDrew {picture}")
    if options.docs:
        for page in PAGES:
            refresh(options.docs / page, sections)


if __name__ == "__main__":
    main()
