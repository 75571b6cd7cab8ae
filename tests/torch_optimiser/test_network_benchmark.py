"""The arithmetic of benchmarks/networks.py. No time is asserted, and no rival package is needed."""

import importlib
import json
import math
from pathlib import Path

import pytest
import torch
from torch import nn


@pytest.fixture
def race(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    benchmark = importlib.import_module("networks")
    X = torch.randn(60, 3, generator=torch.Generator().manual_seed(0))
    task = benchmark.Task(lambda: nn.Linear(3, 2), X, (X[:, 0] > 0).long(), steps=20, batch=8, held_out=20)
    return benchmark.Race(task, tmp_path / "task.json")


def test_a_run_is_saved_and_not_repeated(race):
    losses = race.losses("descend")
    assert len(set(losses)) == 3 and max(losses) < math.log(2)
    assert list(json.loads(race.file.read_text())["descend"].values()) == losses
    race.task.build = None
    assert type(race)(race.task, race.file).losses("descend") == losses


def test_the_tuned_rate_is_the_best_that_works_on_every_seed(race):
    race.loss = lambda _, rate, __, seed: 10 + abs(math.log(rate))
    assert race.rate("Adam") == 1
    race.loss = lambda _, rate, __, seed: math.inf if seed and rate > 0.1 else 10 + abs(math.log(rate))
    assert race.rate("Adam") == 0.1


@pytest.mark.parametrize(("seconds", "steps"), [(0.4, 8), (0.8, 16), (1.5, 20)])
def test_equal_time_gives_descend_fewer_steps_and_never_more(race, seconds, steps):
    race.record["times"] = {"seconds": {"descend": 1.0, "SGD": seconds}}
    race.loss = lambda _, __, steps, ___: 1 / steps
    assert race.loss_in_the_time_of("SGD") == pytest.approx(1 / steps)
