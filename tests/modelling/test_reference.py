"""The baseline that a user chooses changes what the effects are measured from, and no prediction."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import descend


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def frame(rng):
    frame = pd.DataFrame({"age": rng.uniform(18, 80, 600), "kind": rng.choice(["a", "<=b", "C", None], 600)})
    frame["code"] = rng.integers(1, 4, 600)
    return frame.assign(y=np.sin(frame.age / 9) * (frame.kind == "a") + frame.code + rng.normal(size=600) / 3)


@pytest.mark.parametrize(
    ("column", "level", "groups"),
    [
        ("kind", "c", lambda frame: frame.kind == "C"),
        ("kind", "(missing)", lambda frame: frame.kind.isna()),
        ("code", 2.0, lambda frame: frame.code == 2),
        ("age", 40, lambda frame: frame.age.between(30, 60)),
        ("age", "age>=60", lambda frame: frame.age >= 60),
    ],
)
def test_the_intercept_is_the_mean_of_the_reference(frame, column, level, groups):
    options = {"bins": {"age": [30, 60]}} if column == "age" else {"categorical": column}
    found = descend.fit(frame[[column, "y"]], reference={column: level}, **options).summary().to_dict()
    assert found["coef"][0] == pytest.approx(frame.y[groups(frame)].mean())


@pytest.mark.parametrize(
    "options",
    [
        {"bins": {"age": [30, 60]}, "interact": "age:kind"},
        {"bins": {"age": [30, 60]}, "l2": 0.1},
        {"bins": {"age": [30, 60]}, "intercept": False},
        {"spline": "age", "interact": "age:kind"},
    ],
    ids=str,
)
def test_predictions_do_not_depend_on_the_reference(frame, options):
    usual, chosen = (descend.fit(frame, reference=own, **options) for own in (None, ["kind=<=b", "age=70"]))
    np.testing.assert_allclose(chosen.predict(frame), usual.predict(frame), atol=1e-4)


@pytest.mark.parametrize("loss", ["logistic", "squared_hinge"])
@pytest.mark.parametrize("level", ["a", "C"])
def test_nor_do_those_of_levels_that_are_shrunk(frame, loss, level):
    frame["y"] = (frame.y > 2) & (frame.kind != "C") & ~frame.age.between(30, 35)
    options = {"bins": {"age": [30, 35, 60]}, "loss": loss, "tol": 1e-12}
    usual, chosen = (
        descend.fit(frame, reference=own, **options) for own in (None, {"kind": level, "age": 70})
    )
    assert "shrunk" in str(usual)
    assert chosen.fit.objective == pytest.approx(usual.fit.objective, rel=1e-9)


def test_the_table_is_that_of_statsmodels(frame):
    frame = frame.dropna()
    model = descend.fit(frame, categorical="code", reference={"kind": "a", "code": 2}, interact="age:code")
    theirs = smf.ols("y ~ C(kind, Treatment('a')) + age * C(code, Treatment(2))", frame).fit()
    found = pd.DataFrame(model.summary().to_dict())
    order, their_order = found.coef.argsort(), theirs.params.to_numpy().argsort()
    np.testing.assert_allclose(found.coef[order], theirs.params.iloc[their_order], rtol=1e-6)
    expected = theirs.cov_params().to_numpy()[np.ix_(their_order, their_order)]
    np.testing.assert_allclose(model.cov()[np.ix_(order, order)], expected, atol=1e-9)
    np.testing.assert_allclose(found.std_error[order] ** 2, expected.diagonal(), rtol=1e-6)
    assert list(model.effects("code").to_dict()["weight"]) == list(frame.groupby("code").size())


@pytest.mark.parametrize("options", [{}, {"l2": 0.1}, {"monotone": {"age": "increasing"}}], ids=str)
def test_effects_are_0_at_the_reference(frame, options):
    model = descend.fit(frame, spline="age", log="age", reference={"age": 30, "kind": "a"}, **options)
    for column, at in (("age", [30, 70]), ("kind", ["a", "C"])):
        rise = np.diff(model.predict(frame.iloc[[0, 0]].assign(**{column: at})))[0]
        assert list(model.effects(column, at).to_dict()["effect"]) == pytest.approx([0, rise], abs=1e-12)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": {"kind": "d"}}, "'kind' has no rows of the level 'd'; its levels are <=b, a, C"),
        ({"reference": {"age": 40}}, "'age' is a number, which has no baseline"),
        (
            {"reference": {"age": "old"}, "bins": {"age": [30]}},
            "no bin 'old'; give a value, or one of age<30",
        ),
        ({"reference": {"age": 0}, "spline": "age", "log": "age"}, "'0' is no value of 'age'"),
        ({"reference": {"knid": "a"}}, "did you mean 'kind'"),
    ],
)
def test_an_unknown_reference_is_refused(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        descend.fit(frame, **options)
