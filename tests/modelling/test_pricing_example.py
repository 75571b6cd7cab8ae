"""The manual's pricing example, on the real policies."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import descend

PAGE = (Path(__file__).parents[2] / "docs" / "pricing.md").read_text(encoding="utf-8")


def block(language):
    return re.search(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)[1]


def test_the_relativities_are_as_printed_and_multiply_up_to_the_price(real_data, monkeypatch, tmp_path):
    (tmp_path / "freMTPL2freq.parquet").symlink_to(real_data("tables/freMTPL2freq.parquet").resolve())
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "Agg")
    exec(block("py"), names := {})
    model, policies = descend.load_model("frequency.model"), names["policies"]

    printed = np.loadtxt(block("text").replace(",", "").splitlines()[1:-1])
    found = pd.DataFrame(model.effects("BonusMalus", printed[:, 0]).to_dict())
    np.testing.assert_allclose(found, printed, rtol=0.05)
    assert found.effect.is_monotonic_increasing
    assert names["regions"].weight.sum() == pytest.approx(0.8 * policies.Exposure.sum(), rel=0.01)

    some, factors = (
        policies.sample(50, random_state=0),
        policies.columns.difference(["IDpol", "Area", "ClaimNb", "Exposure"]),
    )
    tariff = np.prod([model.effects(name, some[name]).to_dict()["effect"] for name in factors], axis=0)
    base_rates = names["frequency"].predict(some) / tariff
    np.testing.assert_allclose(base_rates, base_rates[0], rtol=1e-9)
