"""scikit-learn's own conformance checks."""

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from descend import estimators

SHORTER = {"LassoCV": {"alphas": 3}, "LogisticRegressionCV": {"Cs": 2}, "ElasticNetCV": {"alphas": 3}}


@pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", estimators.__all__)
def test_passes_every_check(name):
    estimator = getattr(estimators, name)(**SHORTER.get(name, {}))
    outcomes = check_estimator(estimator, on_skip=None, on_fail=None)
    repeating = {f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")}
    # As in their namesakes, the SGD classes' penalty counts once a row, so a weight is no repetition.
    excused = repeating if name.startswith("SGD") else set()
    failed = {o["check_name"]: o["exception"] for o in outcomes if o["status"] == "failed"}
    assert failed.keys() <= excused, failed
    assert repeating - excused <= {o["check_name"] for o in outcomes if o["status"] == "passed"}
    check_dataframe_column_names_consistency(name, estimator)
