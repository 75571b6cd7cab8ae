"""The real data sets, read from a folder or else fetched into scikit-learn's data home.

In the folder, tables have their published columns, and the npz files these arrays:

    mnist      X, pixels from 0 to 255, and y
    covtype    X in raw units, and y from 1 to 7
    imdb       word counts as the CSR parts counts, indices, indptr and shape, and y
    mice       X, markers as 0, 1 and 2, and bmi
    leukemia   X, gene expressions, and y, true for AML
    intents    X, embedded queries, and their classes y
"""

import re
import tarfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.datasets import fetch_covtype, fetch_file, fetch_openml, load_svmlight_file
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import OneHotEncoder, scale

LIBSVM_SITE = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
REVIEWS = "https://ai.stanford.edu/~amaas/data/sentiment/aclImdb_v1.tar.gz"

Labelled = tuple[Any, np.ndarray]


def _arrays(path: Path, *names: str) -> Any:
    with np.load(path) as arrays:
        return tuple(arrays[name] for name in names)


def _local(folder: Path | None, name: str) -> Path:
    if folder is None:
        raise FileNotFoundError(f"{name} cannot be fetched: put it in a folder, and name that with --data")
    return folder / name


def mnist(folder: Path | None) -> Labelled:
    """The training digits, with pixels from 0 to 1."""
    if folder:
        X, y = _arrays(folder / "mnist.npz", "X", "y")
    else:
        X, y = fetch_openml("mnist_784", version=1, return_X_y=True, as_frame=False)
    return np.ascontiguousarray(X[:60_000] / 255), y[:60_000].astype(int)


def covtype(folder: Path | None) -> Labelled:
    X, y = _arrays(folder / "covtype.npz", "X", "y") if folder else fetch_covtype(return_X_y=True)
    return np.array(X, float, order="C"), y


def imdb(folder: Path | None) -> Labelled:
    """The word counts of each review, and 1 for a favourable one."""
    if folder:
        *parts, shape, y = _arrays(folder / "imdb.npz", "counts", "indices", "indptr", "shape", "y")
        return sp.csr_matrix(tuple(parts), tuple(shape)), y
    texts, y = [], []
    with tarfile.open(fetch_file(REVIEWS)) as archive:
        for member in archive:
            if found := re.fullmatch(r"aclImdb/(?:train|test)/(pos|neg)/.+\.txt", member.name):
                texts.append(archive.extractfile(member).read())
                y.append(int(found[1] == "pos"))
    return CountVectorizer().fit_transform(texts), np.array(y)


def _standardised(X: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(scale(X.astype(float)))


def mice(folder: Path | None) -> Labelled:
    """Genetic markers and the body mass index, all standardised."""
    X, y = _arrays(_local(folder, "mice.npz"), "X", "bmi")
    return _standardised(X), _standardised(y)


def leukemia(folder: Path | None) -> Labelled:
    """Standardised gene expressions, and the kind of leukemia."""
    X, y = _arrays(_local(folder, "leukemia.npz"), "X", "y")
    return _standardised(X), y.astype(int)


def intents(folder: Path | None) -> Labelled:
    """Embedded queries, and what each asks for."""
    X, y = _arrays(_local(folder, "intents.npz"), "X", "y")
    return np.array(X, float, order="C"), y


def libsvm(folder: Path | None, kind: str, name: str) -> Labelled:
    path = folder / "libsvm" / name if folder else fetch_file(f"{LIBSVM_SITE}/{kind}/{name}")
    return load_svmlight_file(path)


def claims(folder: Path | None) -> Any:
    """A pandas frame."""
    import pandas as pd

    if folder:
        return pd.read_parquet(folder / "tables" / "freMTPL2freq.parquet")
    return fetch_openml(data_id=41214, as_frame=True).frame


def claim_amounts(folder: Path | None) -> Any:
    """A pandas frame, with a row for each claim."""
    import pandas as pd

    if folder:
        return pd.read_parquet(folder / "tables" / "freMTPL2sev.parquet")
    return fetch_openml(data_id=41215, as_frame=True).frame


def ratings(folder: Path | None, rows: int | None = None) -> Labelled:
    """Indicators of the student, the lecturer and the course, and a rating from 1 to 5."""
    import pandas as pd

    table = pd.read_parquet(_local(folder, "tables/insteval.parquet"))
    if rows and rows < len(table):
        table = table.sample(rows, random_state=0)
    y = np.array(table.pop("rating"), float)
    return OneHotEncoder().fit_transform(table), y


def housing(folder: Path | None) -> Labelled:
    """The districts without a missing cell, in raw units, and their median house value."""
    import pandas as pd

    table = pd.read_csv(_local(folder, "tables/california_housing.csv")).dropna()
    y = np.array(table.pop("median_house_value"), float)
    return np.array(pd.get_dummies(table, drop_first=True), float, order="C"), y
