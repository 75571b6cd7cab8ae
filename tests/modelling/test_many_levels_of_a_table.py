"""What is done to all of a column's texts at once equals what is done to each."""

import itertools
import zipfile

import numpy as np
import pandas as pd
import pytest

import descend
from descend.data.column_blocks import Codes
from descend.files import archive
from descend.files.tables import spelling
from descend.modelling.learning import learn_from
from descend.modelling.options import Setup

NAMES = ["a", "A", "b ", " b", "c  d", "c d", "e\u0301", "é", "ß", "x\u200b", "x|", "7.0", "7", "TRUE", ""]
VALUES = [
    "US$7",
    "R$3",
    "EUR 4",
    "€9",
    "(5)",
    ",5",
    "-1",
    "Mon 3 Feb 2020",
    "sep 5, 2020",
    "P1D",
    "T5M",
    "1:30",
]


def test_texts_are_cleaned_and_keyed_together_as_alone():
    for texts in map(list, itertools.product(NAMES, repeat=2)):
        assert spelling.cleaned(texts) == [spelling.clean(text) for text in texts]
        for match_case in (False, True):
            keys = [spelling.category_key(text, match_case) for text in texts]
            assert spelling.category_keys(texts, match_case) == keys


def test_the_screen_passes_every_value_and_no_plain_code():
    assert all(spelling.read_duration(text, "hm") or spelling.is_value(text) for text in VALUES)
    assert spelling.may_be_values(VALUES).all()
    assert not spelling.may_be_values(["c12", "p7", "user-3", "USA2004", ""]).any()


def test_categories_and_their_interaction_stay_codes():
    rng = np.random.default_rng(0)
    levels = ["z", "unused", *(f"k{k}" for k in range(8))]
    a = pd.Categorical(rng.choice([None, "z", *levels[2:]], 300), levels)
    frame = pd.DataFrame(
        {"a": a, "x": rng.random(300), "b": rng.choice(list("pqr"), 300), "y": rng.random(300)}
    )
    X = learn_from(frame, Setup(l2=1.0, interact=["a:b"]), None, 0, print).data.X
    assert [isinstance(block, Codes) for block in X.blocks] == [True, False, True, True]
    first, second = (pd.get_dummies(own).to_numpy() for own in (frame.a.astype(object).fillna("~"), frame.b))
    products = (first[:, :, None] & second[:, None, :]).reshape(300, -1)
    x = (frame.x - frame.x.mean()) / frame.x.std(ddof=0)
    np.testing.assert_allclose(X.tocsr().toarray(), np.column_stack([first, x, second, products]))


def test_a_long_header_opens_unless_it_was_compressed(tmp_path, monkeypatch):
    frame = pd.DataFrame({"name": [f"{k % 50:x>2000}" for k in range(200)], "y": np.arange(200) / 7})
    descend.fit(frame, l2=1).save(plain := tmp_path / "plain")
    with (
        zipfile.ZipFile(plain) as old,
        zipfile.ZipFile(tmp_path / "packed", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name))
    monkeypatch.setattr(archive, "MAX_HEADER_BYTES", 50_000)
    assert descend.load_model(plain).coef.shape == (50,)
    with pytest.raises(ValueError, match="unpacks to more than"):
        descend.load_model(tmp_path / "packed")
