"""`tune` against the restricted likelihood written out in NumPy, and against statsmodels."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import statsmodels.api as sm
from scipy.optimize import minimize as scipy_minimize

import descend
from descend import Box, LinearProblem, tune
from descend.solve import scoring

ROWS = 400
BLOCKS = np.repeat([-1, 0, 1], [2, 25, 12])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def X(rng):
    """Two free columns, the levels of a category, and columns of falling size, as a curve has."""
    levels = np.eye(25)[rng.integers(25, size=ROWS)]
    return np.c_[rng.normal(3, 1, (ROWS, 2)), levels, rng.normal(size=(ROWS, 12)) * 0.6 ** np.arange(12)]


@pytest.fixture
def z(X, rng):
    margins = X @ rng.normal(0, np.array([0.7, 0.5, 0.3])[BLOCKS])
    return margins - margins.mean()


@pytest.fixture
def y(z, rng):
    return z + rng.normal(size=ROWS)


def restricted_variances(X, y, blocks, weights):
    """Of the blocks and of the noise, by a general optimiser on the covariance matrix of y."""
    fixed = np.c_[X[:, blocks < 0], np.ones(len(y))]
    parts = [X[:, blocks == k] @ X[:, blocks == k].T for k in range(blocks.max() + 1)] + [
        np.diag(1 / weights)
    ]

    def deviance(logs):
        covariance = np.tensordot(np.exp(logs), parts, 1)
        inverse = np.linalg.inv(covariance)
        information = fixed.T @ inverse @ fixed
        projector = inverse - inverse @ fixed @ np.linalg.solve(information, fixed.T @ inverse)
        left = projector @ y
        slopes = [np.vdot(projector, part) - left @ part @ left for part in parts]
        return np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[
            1
        ] + y @ left, slopes * np.exp(logs)

    return np.exp(scipy_minimize(deviance, np.zeros(len(parts)), jac=True).x)


def fellner_schall(X, curvatures, tuned, blocks, face=None):
    """Each column's degrees of freedom, and each block's sum of them over |w|^2."""
    face = np.ones(len(blocks), bool) if face is None else face
    rows = np.c_[X[:, face], np.ones(len(X))]
    gram = rows.T @ (curvatures[:, None] * rows) / len(X)
    edf = np.zeros(len(blocks))
    edf[face] = np.linalg.solve(gram + np.diag(np.append(tuned.l2[face], 0)), gram).diagonal()[:-1]
    return edf, [edf[blocks == k].sum() / np.sum(tuned.result.coef[blocks == k] ** 2) for k in (0, 1)]


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("weighted", [False, True])
def test_least_squares_maximises_the_restricted_likelihood(X, y, rng, storage, weighted):
    weights, offset = rng.uniform(0.2, 3, ROWS) ** weighted, rng.normal(size=ROWS)
    tuned = tune(
        LinearProblem(storage(X), y + offset, "squared", sample_weight=weights, offset=offset), BLOCKS
    )
    expected = restricted_variances(X, y, BLOCKS, weights)
    np.testing.assert_allclose([*tuned.variances.values(), tuned.dispersion], expected, rtol=3e-3)
    assert tuned.result.status == "certified" and not tuned.notes and not tuned.l2[:2].any()
    assert tuned.result.passes < 10


def test_the_result_is_the_fit_at_the_chosen_l2(X, y):
    tuned = tune(LinearProblem(X, y, "squared"), BLOCKS)
    again = descend.minimize(LinearProblem(X, y, "squared", l2=tuned.l2), tol=1e-12)
    assert tuned.result.certificate.lower_bound <= again.objective <= tuned.result.objective + 1e-12


@pytest.mark.parametrize("loss", ["poisson", "logistic", "negative_binomial:0.5"])
def test_counts_and_classes_reach_the_fixed_point_of_fellner_and_schall(X, z, rng, loss):
    y = rng.random(ROWS) < 1 / (1 + np.exp(-2 * z)) if loss == "logistic" else rng.poisson(np.exp(z))
    tuned = tune(LinearProblem(X, y, loss), BLOCKS)
    means = np.exp(X @ tuned.result.coef + tuned.result.intercept)
    curvatures = {"poisson": means, "logistic": means / (1 + means) ** 2}.get(
        loss, means * (1 + y / 2) / (1 + means / 2) ** 2
    )
    edf, strengths = fellner_schall(X, curvatures, tuned, BLOCKS)
    np.testing.assert_allclose(ROWS * tuned.l2[[2, -1]], strengths, rtol=0.01)
    np.testing.assert_allclose(tuned.edf, edf, atol=5e-3)
    assert tuned.result.status == "certified" and tuned.dispersion == pytest.approx(1)


def test_coefficients_on_a_bound_count_for_nothing(X, y):
    problem = LinearProblem(X, y, "squared", constraint=Box(np.where(BLOCKS == 0, 0.0, -np.inf)))
    tuned = tune(problem, BLOCKS)
    face = tuned.result.coef != 0
    edf, strengths = fellner_schall(X, np.ones(ROWS), tuned, BLOCKS, face)
    dispersion = np.sum((y - X @ tuned.result.coef - tuned.result.intercept) ** 2) / (ROWS - 1 - edf.sum())
    np.testing.assert_allclose(ROWS * tuned.l2[[2, -1]], dispersion * np.array(strengths), rtol=0.01)
    assert tuned.result.status == "certified" and not face.all() and not tuned.edf[~face].any()


@pytest.mark.parametrize("loss", ["squared", "huber", "gamma", "tweedie:1.5", "poisson"])
@pytest.mark.parametrize("unit", [1e-8, 1e7 / 3])
def test_the_choice_does_not_depend_on_the_unit_of_the_target(X, z, rng, loss, unit):
    y = rng.gamma(3, np.exp(z))

    def edf(unit):
        return tune(LinearProblem(X, unit * y, descend.Huber(unit) if loss == "huber" else loss), BLOCKS).edf

    np.testing.assert_allclose(edf(unit), edf(1), atol=2e-3)


def test_hubers_loss_with_a_tiny_delta_shrinks_more_than_least_squares(X, y):
    """It is nearly a median, which is the noisier of the two here."""
    robust, plain = (tune(LinearProblem(X, y, loss), BLOCKS) for loss in ("huber:1e-3", "squared"))
    assert robust.variances[0] == pytest.approx(plain.variances[0], rel=0.3)
    assert robust.edf.sum() < plain.edf.sum() and not robust.notes


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_whole_weights_are_repeated_rows(X, z, rng, loss):
    y, times = rng.poisson(np.exp(z)), rng.integers(0, 4, ROWS)
    weighted = tune(LinearProblem(X, y, loss, sample_weight=times), BLOCKS)
    repeated = tune(LinearProblem(X.repeat(times, 0), y.repeat(times), loss), BLOCKS)
    np.testing.assert_allclose(weighted.l2, repeated.l2, rtol=1e-6)


def test_one_strength_serves_all_columns_but_those_that_the_problem_leaves_free(X, y):
    assert np.ptp(tune(LinearProblem(X, y, "squared")).l2) == 0
    given = np.array([0, 1, 4.0])[BLOCKS + 1]
    found = tune(LinearProblem(X, y, "squared", l2=given)).l2
    np.testing.assert_allclose(found / found[2], given)


def test_a_column_without_a_label_keeps_its_l2(X, y):
    tuned = tune(LinearProblem(X, y, "squared", l2=0.3), [None] * 2 + ["shop"] * 25 + ["curve"] * 12)
    assert tuned.l2[:2].tolist() == [0.3, 0.3] and list(tuned.variances) == ["shop", "curve"]


@pytest.fixture
def steps(monkeypatch):
    """Grows by one with each factorisation."""
    made, estimate = [], scoring.Estimate
    monkeypatch.setattr(scoring, "Estimate", lambda *arguments: made.append(1) or estimate(*arguments))
    return made


def test_a_balanced_design_takes_one_step_to_the_variances_of_anova(rng, steps):
    y = rng.normal(size=(30, 1)) + rng.normal(size=(30, 5))
    tuned = tune(LinearProblem(np.eye(30).repeat(5, 0), y.ravel(), "squared"))
    within = y.var(axis=1, ddof=1).mean()
    assert tuned.variances[0] == pytest.approx(y.mean(axis=1).var(ddof=1) - within / 5, rel=2e-3)
    assert len(steps) <= 4


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_a_block_without_signal_ends_quickly_and_says_so(loss, steps):
    y = np.tile([1, 4, 2, 0], 30)
    tuned = tune(LinearProblem(np.eye(30).repeat(4, 0), y, loss), ["shop"] * 30)
    assert tuned.variances == {"shop": 0} and tuned.notes == ("no signal, so a variance of 0: block 'shop'",)
    assert tuned.result.status == "certified" and tuned.edf.sum() < 1e-3 and len(steps) <= 8


def wide_blocks(seed):
    """More columns than rows, of unlike sizes, and with a factor in common."""
    rng = np.random.default_rng(seed)
    rows, count = rng.integers(15, 80), rng.integers(1, 5)
    blocks = np.repeat(np.arange(-1, count), [2, *rng.integers(1, 40, count)])
    X = rng.normal(size=(rows, len(blocks))) + rng.choice([0, 1, 3]) * rng.normal(size=(rows, 1))
    X *= 10 ** rng.uniform(-1, 1, len(blocks))
    w = rng.normal(size=len(blocks)) * rng.choice([0, 0.03, 0.3, 3], count + 1)[blocks]
    return X, X @ w + rng.normal(size=rows), blocks


@pytest.mark.parametrize("seed", [5, 28, 47, 50, 72, 92])
def test_a_variance_that_an_early_step_takes_to_0_comes_back(seed):
    """It is a block's in the first case, and mostly the noise's in the others."""
    X, y, blocks = wide_blocks(seed)
    tuned = tune(LinearProblem(X, y, "squared"), blocks)
    expected = restricted_variances(X, y, blocks, np.ones(len(y)))
    np.testing.assert_allclose([*tuned.variances.values(), tuned.dispersion], expected, rtol=0.02, atol=2e-5)


def test_pandas_missing_label_is_none(X, y):
    labels = pd.array([None if label < 0 else label for label in BLOCKS], dtype="Int64")
    problem = LinearProblem(X, y, "squared")
    np.testing.assert_array_equal(tune(problem, labels).l2, tune(problem, BLOCKS).l2)


def test_a_constant_target_has_no_signal(X):
    tuned = tune(LinearProblem(X, np.full(ROWS, 7.0), "squared"), BLOCKS)
    assert tuned.variances == {0: 0, 1: 0} and tuned.result.intercept == pytest.approx(7)


def test_an_exact_fit_ends_quickly_and_says_so(X, z, steps):
    tuned = tune(LinearProblem(X, z, "squared"), BLOCKS)
    np.testing.assert_allclose(X @ tuned.result.coef + tuned.result.intercept, z, atol=1e-6)
    assert tuned.result.status == "certified" and "an exact fit" in tuned.notes[0] and len(steps) <= 15


def test_levels_without_noise_keep_their_variance(rng):
    effects = rng.normal(size=30)
    tuned = tune(LinearProblem(np.eye(30).repeat(5, 0), effects.repeat(5), "squared"))
    assert tuned.variances[0] == pytest.approx(effects.var(ddof=1), rel=1e-3) and tuned.dispersion < 1e-8


def test_one_row_a_level_is_noise_unless_the_noise_is_known(rng):
    X, effects = sp.eye_array(200, format="csr"), rng.normal(size=200)
    tuned = tune(LinearProblem(X, effects, "squared"))
    assert "one row a level" in tuned.notes[0] and tuned.dispersion == pytest.approx(effects.var(ddof=1))
    counts = rng.poisson(np.exp(3 + effects))
    assert tune(LinearProblem(X, counts, "poisson")).variances[0] == pytest.approx(effects.var(), rel=0.15)


def test_two_blocks_of_the_same_columns_share_one_variance(X, y):
    twice = tune(LinearProblem(np.c_[X, X[:, 2:27]], y, "squared"), [*BLOCKS, *[2] * 25]).variances
    assert twice[0] + twice[2] == pytest.approx(
        tune(LinearProblem(X, y, "squared"), BLOCKS).variances[0], 3e-3
    )


def test_rows_on_dask_give_the_same_strengths(X, y):
    da = pytest.importorskip("dask.array")
    remote = tune(LinearProblem(da.from_array(X, (100, -1)), y, "squared"), BLOCKS)
    np.testing.assert_allclose(remote.l2, tune(LinearProblem(X, y, "squared"), BLOCKS).l2, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "blocks", "message"),
    [
        ({"loss": "quantile:0.5"}, None, "needs a smooth loss, and the quantile loss has a kink"),
        ({"loss": "multinomial"}, None, "needs one output"),
        ({"constraint": descend.Ball(1)}, None, "no other penalty or constraint"),
        ({"l1": 0.1, "groups": np.arange(5) // 2}, None, "no other penalty or constraint"),
        ({}, [0, 1], "one label for each of the 5 columns of X, but has 2"),
        ({}, [[0], [1], [2], [3], [4]], r"entry 0 is \[0\]"),
        ({}, "aabbc", "must be a sequence"),
        ({}, [-1, None, -1, -1, np.nan], "no column to tune"),
        ({}, [-1, -1, -1, -1, 0], "leave no rows to measure the noise by"),
    ],
)
def test_what_it_cannot_do_is_refused(rng, options, blocks, message):
    problem = LinearProblem(rng.normal(size=(5, 5)), np.arange(5) % 3, **{"loss": "squared"} | options)
    with pytest.raises((ValueError, TypeError), match=message):
        tune(problem, blocks)


@pytest.mark.parametrize("alpha", [1e-7, 0.4, 30])
def test_a_negative_binomial_of_given_dispersion_is_statsmodels(X, z, rng, alpha):
    y = rng.poisson(rng.gamma(2, np.exp(z)))
    result = descend.minimize(LinearProblem(X[:, :2], y, f"negative_binomial:{alpha}"))
    theirs = sm.GLM(y, np.c_[X[:, :2], np.ones(ROWS)], sm.families.NegativeBinomial(alpha=alpha)).fit(
        tol=1e-12
    )
    np.testing.assert_allclose(result.x, theirs.params, rtol=1e-4)
    assert result.status == "certified" and 2 * ROWS * result.objective == pytest.approx(theirs.deviance)
