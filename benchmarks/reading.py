"""Time the reading of LIBSVM files, and the start-up of the command line, beside scikit-learn.

    python benchmarks/reading.py [FILE ...]

With no files it writes two of its own. Start-up is timed on a small table, and on the smallest file.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from measuring import argument_parser, fastest, markdown, run_python
from sklearn.datasets import dump_svmlight_file, load_breast_cancer, load_svmlight_file

from descend.files.libsvm import read_libsvm
from descend.kernels.threads import thread_count


def write_samples(folder: Path) -> list[Path]:
    rng = np.random.default_rng(0)
    samples = {
        "breast-cancer": load_breast_cancer(return_X_y=True),
        "16-digit-normals": (rng.normal(size=(20_000, 100)), rng.integers(2, size=20_000)),
    }
    for name, (X, y) in samples.items():
        dump_svmlight_file(X, y, str(folder / name))
    return [folder / name for name in samples]


def time_reading(paths: list[Path], repeats: int) -> None:
    print("| File | MB | descend | `load_svmlight_file` | Ratio |\n|---|---|---|---|---|")
    for path in paths:
        jobs = [partial(read_libsvm, path), partial(load_svmlight_file, path, zero_based=True)]
        data, (X, y) = (job() for job in jobs)
        if (data.X != X).nnz or (data.y != y).any():
            sys.exit(f"the readers disagree on {path}")
        ours, theirs = fastest(jobs, repeats)
        size = path.stat().st_size / 1e6
        print(f"| `{path.name}` | {size:.2f} | {ours:.4f} s | {theirs:.4f} s | {theirs / ours:.1f} |")


def time_start_up(table: Path, libsvm: Path, scratch: str, repeats: int) -> None:
    """A first fit has an empty cache of compiled code. A small table needs none, so it never compiles."""

    def fit(path: Path, cache: str | None = None) -> str:
        cache = cache or tempfile.mkdtemp(dir=scratch)
        return run_python("-m", "descend", "fit", path, NUMBA_CACHE_DIR=cache).stderr

    filled = tempfile.mkdtemp(dir=scratch)
    if "compiling" not in fit(libsvm, filled) or "compiling" in fit(libsvm, filled):
        sys.exit("the first fit of a LIBSVM file, and no other, should say that it is compiling")

    fit(table, filled)
    rows, importing = [], partial(run_python, "-c", "import sklearn.linear_model")
    for path in (table, libsvm):
        seconds = fastest([partial(fit, path), partial(fit, path, filled), importing], repeats)
        rows.append([f"`{path.name}`", *(f"{own:.2f} s" for own in seconds)])
    headings = ["`descend fit`", "The first time", "Later", "`import sklearn.linear_model`"]
    print("\n" + markdown(headings, rows))


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print(f"{thread_count()} threads, best of {arguments.repeats}\n")
    with tempfile.TemporaryDirectory() as scratch:
        paths = arguments.files or write_samples(Path(scratch))
        time_reading(paths, arguments.repeats)
        table = Path(scratch, "breast-cancer.csv")
        load_breast_cancer(as_frame=True).frame.to_csv(table, index=False)
        time_start_up(table, min(paths, key=os.path.getsize), scratch, arguments.repeats)


if __name__ == "__main__":
    main()
