"""Each row of X meets its own target and weight, or the input is refused."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import descend
from descend import estimators

dask = pytest.importorskip("dask")
import dask.array as da  # noqa: E402
import dask.dataframe as dd  # noqa: E402
import pandas as pd  # noqa: E402

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": rng.normal(size=400), "b": rng.normal(size=400), "day": rng.integers(9, size=400)})
TABLE = TABLE.assign(id=rng.permutation(400), w=rng.integers(2, size=400), shift=rng.normal(size=400))
# Only the right weight hides a row's error, and only the right offset explains the rest.
TABLE["y"] = 2 * TABLE.a - 3 * TABLE.b + 10 * (TABLE.w == 0)
TABLE["z"] = TABLE.y + TABLE["shift"]
FEATURES = ["a", "b"]
DAYS = pd.DataFrame({"day": range(9), "rain": range(9)})
REORDERINGS = {
    "sort": lambda frame: frame.sort_values("day"),
    "index": lambda frame: frame.set_index("day"),
    "shuffle": lambda frame: frame.shuffle("day"),
    "merge": lambda frame: frame.merge(dd.from_pandas(DAYS, 3), on="day", broadcast=False),
    "broadcast": lambda frame: frame.merge(dd.from_pandas(DAYS, 2), on="day", broadcast=True),
}
APART = "X and y did not go through the same sort, merge or shuffle"


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="sync"):
        yield


def table(reordering=None):
    frame = dd.from_pandas(TABLE, 4)
    return REORDERINGS[reordering](frame) if reordering else frame


def assert_paired(X, y, weights, offset=None):
    problem = descend.LinearProblem(X, y, "squared", sample_weight=weights, offset=offset)
    assert problem.value(np.array([2.0, -3, 0])) < 1e-20


@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("reordering", REORDERINGS)
def test_columns_of_one_frame_stay_together(reordering, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = table(reordering)
        assert_paired(frame[FEATURES], frame.z, frame.w, frame["shift"])
        assert_paired(frame[FEATURES], frame.y.repartition(npartitions=2), frame.w)


def test_estimators_fit_and_score_them_together():
    frame = table("merge")
    X = frame[FEATURES]
    model = estimators.Ridge(alpha=1e-9).fit(X, frame.y, frame.w)
    np.testing.assert_allclose(model.coef_, [2, -3], atol=1e-6)
    assert model.score(X, frame.y, frame.w) == pytest.approx(1)
    assert model.score(X=X, y=frame.y) == pytest.approx(model.score(TABLE[FEATURES], TABLE.y))


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", "roc_auc"])
def test_any_scorer_gets_them_together(scoring):
    frame = table("sort")
    model = estimators.LogisticRegressionCV(Cs=2, cv=2, scoring=scoring).fit(TABLE[FEATURES], TABLE.y > 3)
    found = model.score(frame[FEATURES], frame.y > 3, sample_weight=frame.w)
    assert found == pytest.approx(model.score(TABLE[FEATURES], TABLE.y > 3, sample_weight=TABLE.w))


@pytest.mark.parametrize("scheduler", ["threads", "executor", "cluster"])
def test_on_other_schedulers(scheduler, request):
    with ThreadPoolExecutor(2) as executor:
        chosen = request.getfixturevalue("client") if scheduler == "cluster" else scheduler
        with dask.config.set(scheduler=executor if scheduler == "executor" else chosen):
            frame = table("merge")
            assert_paired(frame[FEATURES], frame.y, frame.w)


@pytest.mark.parametrize("reordering", ["index", "merge"])
def test_what_was_shuffled_apart_is_refused(reordering):
    frame = table(reordering)
    X, y = frame[FEATURES], frame.y
    for arguments in [
        (X.to_dask_array(lengths=True), y.to_dask_array(lengths=True)),
        (X.values - X.values.mean(axis=0), y.values),
        (X, y.values),
        (X.persist(), y),
        (X, y.compute().to_numpy()),
        (X.compute(), y),
    ]:
        with pytest.raises(ValueError, match=APART):
            descend.LinearProblem(*arguments, "squared")
    with pytest.raises(ValueError, match=APART):
        estimators.ElasticNetCV().fit(X.compute(), y)
    with pytest.raises(ValueError, match=APART):
        estimators.Ridge().fit(TABLE[FEATURES], TABLE.y).score(X.compute(), y)


@pytest.mark.parametrize(
    ("method", "reordering"), [("tasks", "sort"), ("tasks", "broadcast"), ("p2p", "sort"), ("p2p", "merge")]
)
def test_shuffles_that_repeat_are_trusted_in_equal_chunks_only(client, method, reordering):
    with dask.config.set({"scheduler": client, "dataframe.shuffle.method": method}):
        frame = table(reordering)
        X = frame[FEATURES].values
        assert_paired(X, frame.y.values, frame.w.values)
        other = REORDERINGS[reordering](dd.from_pandas(TABLE, 5))
        with pytest.raises(ValueError, match=APART):
            descend.LinearProblem(X, other.y.values, "squared")


def test_arrays_whose_files_dask_joins_differently_are_refused(tmp_path):
    dd.from_pandas(TABLE.drop(columns="z"), 9).to_parquet(tmp_path, write_index=False)
    with dask.config.set({"dataframe.shuffle.method": "tasks"}), pytest.raises(ValueError, match=APART):
        means = dd.read_parquet(tmp_path).groupby("id")[[*FEATURES, "y"]].mean(split_out=3)
        descend.LinearProblem(means[FEATURES].values, means.y.values, "squared")


def test_arrays_may_come_from_one_array_or_a_persisted_frame():
    frame = table("merge")
    array = frame[[*FEATURES, "y", "w"]].to_dask_array(lengths=True)
    assert_paired(array[:, :2], array[:, 2], array[:, 3])
    frame = frame.persist()
    assert_paired(frame[FEATURES].values, frame.y.values, frame.w.compute())


def test_rows_that_a_cluster_holds(client):
    with dask.config.set(scheduler=client):
        held = table("merge").persist()
        assert_paired(held[FEATURES].values, held.y.values, held.w)
        scattered = dd.from_delayed(client.scatter([TABLE[:100], TABLE[100:]]), meta=TABLE[:0])
        assert_paired(scattered[FEATURES], scattered.y, TABLE.w)
        X = dask.delayed(lambda part: part[FEATURES].to_numpy())(client.scatter(TABLE))
        assert_paired(da.from_delayed(X, (400, 2), float), TABLE.y, TABLE.w)


def test_a_unique_index_vouches_for_separate_tables():
    X, y, w = (table()[["id", *names]].set_index("id", divisions=[0, 150, 399]) for names in ("ab", "y", "w"))
    assert_paired(X, y.y, w.w)


def test_a_shuffle_that_only_makes_a_lookup_table_does_not_count():
    frame = table().clear_divisions()
    counts = frame.day.value_counts(split_out=2).repartition(npartitions=1).to_delayed()[0]
    weights = frame.map_partitions(
        lambda part, counts: part.w / part.day.map(counts), counts, meta=("w", float)
    )
    assert_paired(frame[FEATURES], frame.y, weights)


def test_partitions_whose_indexes_differ_are_refused():
    X, mixed = table()[FEATURES], TABLE.sample(frac=1, random_state=0)
    for arguments in [
        (X, table().y.map_partitions(lambda part: part[::-1])),
        (X, dd.from_pandas(mixed.y, 3, sort=False)),
        (X.sample(frac=1, random_state=0), TABLE.y),
        (dd.from_pandas(mixed[FEATURES], 4), mixed.y),  # from_pandas sorts
        (mixed[FEATURES], table().y),
        (table("sort")[FEATURES].persist(), table().y.persist().repartition(npartitions=1)),
    ]:
        with pytest.raises(ValueError, match="X and y have different indexes"):
            descend.LinearProblem(*arguments, "squared")


def test_row_numbers_do_not_stand_in_for_other_labels():
    mixed = TABLE.sample(frac=0.75, random_state=0)
    for X, y in [
        (mixed, mixed.y),
        (mixed, mixed.y.reset_index(drop=True)),
        (TABLE[100:], TABLE.y[:300]),
        (TABLE[:300], TABLE.y[100:]),
    ]:
        with pytest.raises(ValueError, match=r"different indexes.*put them in one frame") as refusal:
            descend.LinearProblem(dd.from_pandas(X[FEATURES], 4), y, "squared")
        assert "position" not in str(refusal.value)  # from_pandas sorts
    frame = dd.from_pandas(mixed, 4)
    assert_paired(frame[FEATURES], frame.y, frame.w)


RENUMBERINGS = {
    "repeated labels": lambda: table("index"),
    "merged": lambda: table("merge"),
    "counted anew": lambda: table("sort").reset_index(drop=True),
    "then filtered": lambda: table("sort").reset_index(drop=True).query("day % 2 == 1"),
    "in one partition": lambda: table("sort").repartition(npartitions=1).reset_index(drop=True),
}


@pytest.mark.parametrize("renumbering", RENUMBERINGS)
def test_columns_persisted_apart_need_labels_that_tell_the_rows_apart(renumbering):
    frame = RENUMBERINGS[renumbering]()
    X, y = frame[FEATURES], frame.y
    for arguments in [
        (X.persist(), y.persist()),
        dask.persist(X, y),
        (2 * X.persist(), y.persist().repartition(npartitions=1)),
        (X.persist(), y.compute()),
        (X.persist(), y.compute().reset_index(drop=True)),
        (X.compute(), y.persist()),
    ]:
        with pytest.raises(ValueError, match="put them in one frame"):
            descend.LinearProblem(*arguments, "squared")
    mask = (targets := y.persist()).notnull()
    filtered = X.persist().map_partitions(lambda rows, mask: rows[mask.to_numpy()], mask)
    with pytest.raises(ValueError, match="put them in one frame"):  # though X now depends on y
        descend.LinearProblem(filtered, targets, "squared")
    held = frame.persist()
    with pytest.raises(ValueError, match="X and sample_weight were not persisted as one frame"):
        descend.LinearProblem(held[FEATURES], held.y, "squared", sample_weight=frame.w.persist())
    assert_paired(held[FEATURES], held.y, held.w)


@pytest.mark.parametrize("scheduler", ["sync", "cluster"])
def test_labels_of_their_own_pair_columns_that_were_persisted_apart(scheduler, request):
    with dask.config.set(scheduler=request.getfixturevalue("client") if scheduler == "cluster" else "sync"):
        for frame in [table(), table().clear_divisions(), table().set_index("id"), dd.from_pandas(TABLE, 1)]:
            assert_paired(frame[FEATURES].persist(), frame.y.persist(), frame.w.compute())
        frame = table("merge")
        with pytest.raises(ValueError, match="not persisted as one frame"):
            descend.LinearProblem(frame[FEATURES].persist(), frame.y.persist(), "squared")


def test_columns_are_read_by_name_in_every_partition():
    def parts(first, second):
        return dd.from_map(lambda k: TABLE[200 * k : 200 * k + 200][list(second if k else first)], [0, 1])

    X, both = parts("ab", "ba"), parts("ya", "ay")
    model = estimators.Ridge(alpha=1e-9).fit(X, both, TABLE.w)
    np.testing.assert_allclose(model.coef_, [[2, -3], [1, 0]], atol=1e-6)
    np.testing.assert_allclose(model.predict(X)[:, 1], TABLE.a, atol=1e-6)
    with pytest.raises(ValueError, match=r"in chunk 1: a partition of X has the columns \['a', 'w'\]"):
        model.fit(parts("ab", "aw"), TABLE.y)


def test_row_numbers_may_start_anew_in_each_file(tmp_path):
    table().to_csv(tmp_path / "*.csv", index=False)
    X = dd.read_csv(tmp_path / "*.csv")[FEATURES]
    assert_paired(X, TABLE.y, dd.from_pandas(TABLE.w, 3))
    assert_paired(X.compute(), table().y, table().w)


@pytest.mark.parametrize("on_dask", [False, True])
def test_xarray(on_dask):
    xarray = pytest.importorskip("xarray")
    given = [xarray.DataArray(TABLE[names].to_numpy()) for names in (FEATURES, "y", "w")]
    X, y, w = (array.chunk(150) if on_dask else array for array in given)
    assert descend.LinearProblem(X, y, "squared").data.remote == on_dask
    assert_paired(X, y, w)
    assert_paired(X, *given[1:])
    assert_paired(table()[FEATURES], y, w)
    model = estimators.Ridge(alpha=1e-9).fit(X, y, w)
    np.testing.assert_allclose(model.predict(X), 2 * TABLE.a - 3 * TABLE.b, atol=1e-6)
    assert model.score(X, y, w) == pytest.approx(1)


def test_other_collections_are_refused_by_name():
    with pytest.raises(TypeError, match="X must be a Dask array or frame, not a Delayed"):
        descend.LinearProblem(dask.delayed(np.eye)(2), [0, 1], "squared")
    with pytest.raises(TypeError, match="y must be a Dask array or frame, not a Delayed"):
        estimators.Ridge().fit(np.eye(2), dask.delayed(np.ones)(2))
