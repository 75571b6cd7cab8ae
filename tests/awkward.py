"""Kinds of data that strain a solver. Each function changes a plain random case in place."""

import numpy as np
import scipy.sparse as sp
from oracle import LOSSES, Case, targets

import descend

CLASSIFYING = ("logistic", "multinomial", "hinge", "squared_hinge")


def _retarget(case, rng, classes=3):
    case.y = targets(case.loss, case.X, rng, classes)


def _resize(case, rng, rows, columns):
    case.X = rng.normal(size=(rows, columns))
    _retarget(case, rng)


def repeated_column(case, rng):
    case.X[:, 1] = case.X[:, 0] * rng.choice([1, -1, 2])


def nearly_collinear(case, rng):
    case.X[:, 1] = case.X[:, 0] + 10.0 ** rng.uniform(-5, -2) * case.X[:, 1]


def constant_columns(case, rng):
    case.X[:, 0], case.X[:, 3] = rng.choice([1, 0.1, 2024]), 0


def one_hot_blocks(case, rng):
    levels = [np.eye(count)[rng.permutation(len(case.y)) % count] for count in (2, 3, 4)]
    case.X = np.column_stack([case.X[:, :2], *levels])


def huge_columns(case, rng):
    case.X *= 10.0 ** rng.uniform(5, 12, case.X.shape[1])


def tiny_columns(case, rng):
    case.X *= 10.0 ** rng.uniform(-12, -5, case.X.shape[1])


def large_means(case, rng):
    case.X[:, :3] += 10.0 ** rng.uniform(2, 6, 3)


def timestamps(case, rng):
    case.X[:, 0] = 1.7e9 + 1e6 * case.X[:, 0]


def heavy_tails(case, rng):
    case.X = np.exp(2.5 * case.X)


def huge_targets(case, rng):
    case.y = case.y if case.loss in CLASSIFYING else case.y * 10.0 ** rng.uniform(4, 12)


def tiny_targets(case, rng):
    case.y = case.y if case.loss in CLASSIFYING else case.y * 10.0 ** rng.uniform(-12, -4)


def shifted_targets(case, rng):
    case.y = case.y if case.loss in CLASSIFYING else case.y + 10.0 ** rng.uniform(3, 6)


def outliers(case, rng):
    if case.loss in CLASSIFYING:
        case.X[:3] *= 1e4
    else:
        case.y[:5] = 10.0 ** rng.uniform(3, 9, 5)


def little_noise(case, rng):
    """Separable classes, large counts, or an almost exact fit."""
    z = case.X @ rng.normal(size=(case.X.shape[1], 3)) / 2
    if case.loss in CLASSIFYING:
        case.y = z.argmax(axis=1) if case.loss == "multinomial" else np.sign(z[:, 0])
        case.l2 = case.l2 or (0 if case.l1 else 1e-9)
    elif case.loss == "poisson":
        case.y = rng.poisson(np.exp(z[:, 0] + rng.uniform(5, 18))).astype(float)
    else:
        case.y = z[:, 0] + 10.0 ** rng.uniform(-6, -2) * rng.normal(size=len(z))


def one_column(case, rng):
    _resize(case, rng, len(case.y), 1)


def fewest_rows(case, rng):
    rows = {"multinomial": 3}.get(case.loss, 2 if case.loss in CLASSIFYING else 1)
    case.X, case.y = case.X[:rows], np.array({1: [2.0], 2: [-1.0, 1.0], 3: [0, 1, 2]}[rows])
    case.l2 = case.l2 or (0 if case.l1 else 1e-3)


def wide(case, rng):
    _resize(case, rng, 30, 90)
    case.l2 = case.l2 or (0 if case.l1 else 1e-3)


def extreme_weights(case, rng):
    case.sample_weight = 10.0 ** rng.uniform(-8, 0, len(case.y)) * 10.0 ** rng.uniform(-200, 200)


def imbalance(case, rng):
    _resize(case, rng, 2000, 3)
    case.y[40:] = case.y.min()


def many_classes(case, rng):
    _resize(case, rng, 400, 4)
    _retarget(case, rng, classes=15)
    case.y = np.unique(case.y, return_inverse=True)[1] if case.loss == "multinomial" else case.y


def uneven_box(case, rng):
    lower = np.array([0, -np.inf, 0.5, -np.inf, -1, 0.0])
    case.constraint = descend.Box(lower, [np.inf, 0, 0.5, np.inf, -0.5, 1e-3])


def large_offsets(case, rng):
    case.offset = 5 * rng.normal(size=(len(case.y), 3) if case.loss == "multinomial" else len(case.y))
    case.offset += 30 * case.intercept


def few_values(case, rng):
    """Many rows are alike, and many targets tie."""
    case.X, case.y = (case.X[:, :3] > 0).astype(float), case.y.round()


KINDS = [
    repeated_column,
    nearly_collinear,
    constant_columns,
    one_hot_blocks,
    huge_columns,
    tiny_columns,
    large_means,
    timestamps,
    heavy_tails,
    huge_targets,
    tiny_targets,
    shifted_targets,
    outliers,
    little_noise,
    one_column,
    fewest_rows,
    wide,
    extreme_weights,
    imbalance,
    many_classes,
    uneven_box,
    large_offsets,
    few_values,
]


def awkward_case(kind, loss, seed):
    """The seed's remainder by 4 chooses no penalty, l2, l1 or both."""
    rng = np.random.default_rng([seed, *kind.__name__.encode(), *loss.encode()])
    X = rng.normal(size=(150, 6))
    l2, l1 = 10.0 ** rng.uniform(-7, -1, 2) * [seed & 1, seed >> 1 & 1]
    case = Case(X, targets(loss, X, rng), loss, l2, l1, intercept=bool(rng.random() < 0.75))
    kind(case, rng)
    case.X = sp.csr_array(case.X) if rng.random() < 0.3 else case.X
    return case


# Those that leave the columns' number and the constraint to the penalty, and a free column a best value.
STRUCTURED_KINDS = [kind for kind in KINDS if kind not in (uneven_box, fewest_rows, one_column, little_noise)]


def structured_case(seed):
    """Awkward data with any of groups, free columns and several outputs, and always some penalty."""
    rng = np.random.default_rng(seed)
    kind, loss = STRUCTURED_KINDS[seed % len(STRUCTURED_KINDS)], str(rng.choice(LOSSES))
    case = awkward_case(kind, loss, 4 * seed + int(rng.integers(1, 4)))
    width = case.X.shape[1]
    if loss != "multinomial" and rng.random() < 0.4:
        case.y = np.column_stack([case.y, *(rng.permutation(case.y) for _ in range(rng.integers(1, 3)))])
        case.y = (case.y > 0) * 1.0 if loss in CLASSIFYING else case.y
        case.offset = None if case.offset is None else np.column_stack([case.offset] * case.y.shape[1])
    labels = np.arange(width)
    if not loss.startswith(("hinge", "quantile")) and rng.random() < 0.7:
        case.groups = labels = rng.permutation(width) // rng.integers(1, min(width, 5))
        case.l1 = case.l1 or 10.0 ** rng.uniform(-4, 0)
    if rng.random() < 0.6:
        penalised = labels != rng.choice(labels)
        case.l1, case.l2 = case.l1 * penalised, case.l2 * penalised
    return case
