import contextlib
import io
import json
import zipfile

import numpy as np
import pytest
import scipy.sparse
from scipy.special import expit, softmax

import descend
from descend.files import archive
from descend.losses.named import named_loss
from descend.modelling.design.libsvm import LibsvmLayout
from descend.modelling.model import Model
from descend.modelling.model_file import save_model
from descend.modelling.predictor import FitRecord

RECORD = FitRecord("certified", 0.5, 1e-9, 0.5 - 1e-9, "", "newton", "Newton()", 7.0, 0.1, 20, 0.0, 0.05)
X = np.random.default_rng(0).normal(size=(30, 3))
W = np.array([[1.0, -2.0, 0.5], [0.0, 1.0, 1.0], [-1.0, 0.0, 0.25]])
B = np.array([0.1, -0.2, 0.3])
LAYOUT = LibsvmLayout(1, 3)


@pytest.fixture
def saved(tmp_path):
    def saved(loss="logistic", classes=(-1, 1), coef=W[0], intercept=B[0], layout=LAYOUT):
        labels = None if classes is None else np.array(classes)
        save_model(
            Model(named_loss(loss), coef, np.asarray(intercept), labels, layout, RECORD), tmp_path / "m"
        )
        return tmp_path / "m"

    return saved


def rewrite(path, change_header=lambda header: None, compression=zipfile.ZIP_STORED, **arrays):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    header = json.loads(members["model.json"])
    change_header(header)
    members["model.json"] = json.dumps(header)
    for name, array in arrays.items():
        np.save(stream := io.BytesIO(), array)
        members[f"{name}.npy"] = stream.getvalue()
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path


@pytest.mark.parametrize(
    "storage", [np.asarray, np.ndarray.tolist, scipy.sparse.csr_matrix, scipy.sparse.coo_array]
)
def test_a_binary_model_predicts_by_the_formula(saved, storage):
    model = descend.load_model(saved(classes=("ham", "späm")))
    margins = X @ W[0] + B[0]
    assert model.predict(storage(X)).tolist() == np.where(margins > 0, "späm", "ham").tolist()
    np.testing.assert_allclose(model.predict_proba(storage(X)), np.c_[expit(-margins), expit(margins)])
    assert model.fit == RECORD


def test_a_multinomial_model_predicts_by_the_formula(saved):
    model = descend.load_model(str(saved("multinomial", (2, 5, 9), np.asfortranarray(W), B)))
    np.testing.assert_allclose(model.predict_proba(X), softmax(X @ W.T + B, axis=1))
    np.testing.assert_array_equal(model.predict(X), np.array([2, 5, 9])[(X @ W.T + B).argmax(axis=1)])


@pytest.mark.parametrize(
    ("loss", "link"), [("squared", np.array), ("huber:1.5", np.array), ("poisson", np.exp)]
)
def test_a_regression_model_predicts_values_and_no_probabilities(saved, loss, link):
    model = descend.load_model(saved(loss, None))
    assert model.loss.spec == loss
    np.testing.assert_allclose(model.predict(X), link(X @ W[0] + B[0]))
    with pytest.raises(ValueError, match="no probabilities"):
        model.predict_proba(X)


def test_a_very_wide_model_uses_only_its_columns(saved):
    model = descend.load_model(saved("squared", None, layout=LibsvmLayout(0, 2**26, np.array([4, 9, 2**25]))))
    rows = scipy.sparse.csr_array(([1.0, 7.0, 2.0, 7.0], [4, 5, 2**25, 2**25 + 1], [0, 2, 2, 4]))
    np.testing.assert_allclose(model.predict(rows), [1.1, 0.1, 1.1])


def test_a_sparse_matrix_may_lack_trailing_columns(saved):
    model = descend.load_model(saved("squared", None))
    np.testing.assert_allclose(model.predict(scipy.sparse.csr_array(X[:, :2])), X[:, :2] @ W[0, :2] + B[0])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (X[:, :2], "2 columns, but the model was fitted on 3"),
        (scipy.sparse.eye_array(4), "4 columns"),
        (X[0], "rows and columns"),
        ([[0, 0, 0], [0, np.nan, 0]], "NaN in row and column 1, 1"),
        (scipy.sparse.csr_array([[0, 0, 0], [1, 1, 1], [0, np.inf, 0]]), "infinity in row 2, column 1"),
        (scipy.sparse.csr_array(([1.0], [77], [0, 1]), shape=(1, 3)), "corrupt CSR"),
        ([[0, 0, 0], [1e308, -1e308, 0]], "row 1: .* overflows"),
        ([["a", "b", "c"]], "numbers"),
    ],
)
def test_bad_rows_are_refused(saved, rows, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        descend.load_model(saved()).predict(rows)


def test_numpy_opens_a_model_without_pickle(saved):
    with np.load(saved(), allow_pickle=False) as members:
        assert members["coef"].tolist() == W[0].tolist()
        assert json.loads(members["model.json"])["version"] == 3


def test_every_truncation_is_refused(saved):
    path = saved()
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ValueError, match="damaged or cut short"):
            descend.load_model(path)


def test_no_changed_byte_changes_the_model_unnoticed(saved):
    path = saved()
    content, expected = path.read_bytes(), descend.load_model(path).predict_proba(X).tolist()
    for position in range(len(content)):
        damaged = bytearray(content)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        with contextlib.suppress(ValueError):
            model = descend.load_model(path)
            assert (model.predict_proba(X).tolist(), model.fit) == (expected, RECORD)


def test_a_newer_format_is_refused_by_name(saved):
    with pytest.raises(ValueError, match=r"format 4, newer than .* upgrade descend"):
        descend.load_model(rewrite(saved(), lambda header: header.update(version=4, loss=None)))


@pytest.mark.parametrize(
    ("changes", "arrays"),
    [
        ({"classes": [1, 1]}, {}),
        ({"classes": [1, 2, 3]}, {}),
        ({"classes": [1, "a"]}, {}),
        ({"classes": ["a", "\x1b[2J"]}, {}),
        ({"classes": None}, {}),
        ({"classes": [0.5, float("nan")]}, {}),
        ({"version": 10**400}, {}),
        ({"fit": vars(RECORD) | {"message": "\ud800"}}, {}),
        ({"loss": "os.system"}, {}),
        ({"fit": {}}, {}),
        ({"preparation": {"kind": "libsvm", "index_base": 1, "width": 4}}, {}),
        ({}, {"coef": np.array([1.0, np.nan, 0.0])}),
        ({}, {"coef": np.array([print, 1, 2], object)}),
        ({}, {"intercept": B}),
        ({}, {"columns": np.array([2, 1, 0], "<i4")}),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(saved, changes, arrays):
    assert descend.load_model(rewrite(saved())).fit == RECORD
    with pytest.raises(ValueError, match="not a descend model"):
        descend.load_model(rewrite(saved(), lambda header: header.update(changes), **arrays))


@pytest.mark.parametrize(
    ("changes", "arrays"),
    [
        ({"covered": [0, 0]}, {}),
        ({"covered": [0, 122]}, {}),
        ({"inflation": {"model": [1, 1]}}, {}),
        ({"prior_precisions": [0]}, {}),
        ({"unseen": {"level": -1}}, {}),
        ({}, {"covariance_model": np.ones((1, 4))}),
        ({}, {"covariance_robust": -np.ones((1, 3))}),
        ({}, {"level_variances": np.ones((120, 2))}),
        ({}, {"level_variances": np.full((120, 3), np.nan)}),
        ({}, {"totals": np.zeros(122)}),
        ({}, {"histograms": np.ones(3)}),
    ],
)
def test_covariances_and_weights_that_do_not_fit_the_model_are_refused(tmp_path, changes, arrays):
    x, y = np.random.default_rng(0).normal(size=(2, 240))
    descend.fit({"x": x, "level": np.arange(240) // 2, "y": y}, random="level").save(path := tmp_path / "m")
    assert descend.load_model(rewrite(path)).level_variances.shape == (120, 3)
    with pytest.raises(ValueError, match="not a descend model"):
        descend.load_model(rewrite(path, lambda header: header["inference"].update(changes), **arrays))


def test_the_size_limit_counts_unpacked_bytes(saved, monkeypatch):
    path = rewrite(saved(), compression=zipfile.ZIP_DEFLATED, padding=np.zeros(10**5))
    monkeypatch.setattr(archive, "MAX_BYTES", 10**5)
    assert path.stat().st_size < 10**4
    with pytest.raises(ValueError, match="above the limit"):
        descend.load_model(path)
