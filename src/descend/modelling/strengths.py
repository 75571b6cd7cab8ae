"""The strengths of l2: by a scale-free rule, and by REML for blocks of a table's features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from descend.data.block import Block
from descend.data.dataset import Dataset
from descend.files.wording import listing
from descend.losses.deviances import Poisson
from descend.modelling.design.categories import FEW_LEVELS, RESIDUAL, Random
from descend.modelling.design.term import MOST_FEATURES
from descend.modelling.predictor import Design
from descend.problems.linear import LinearProblem
from descend.solve.noise import Noise, has_unknown_noise, row_count
from descend.solve.reml import Strengths

# With more large categories, each solve is slow, and their strengths take many steps to tell apart.
MOST_CROSSED = 3


@dataclass(frozen=True)
class Prior:
    """A standard normal prior on each coefficient: the scale-free rule for l2."""

    problem: LinearProblem  # without a penalty
    repeats: bool  # whether whole weights stand for so many rows

    @cached_property
    def count(self) -> float:
        return row_count(self.problem, self.repeats)

    @cached_property
    def l2(self) -> float:
        return loss_unit(self.problem) / self.count


def loss_unit(problem: LinearProblem) -> float:
    """What l2 is measured in, so that the fit scales with the target. It is judged from the best constant.

    Under a log link it is the mean deviance, which stands for the dispersion. For a loss of residuals it is a
    secant curvature, which is 1 for least squares. Classes and proportions have no unit.
    """
    loss, constant = problem.loss, problem.changed(intercept=True)
    if loss.link != "log":
        return constant.constants.typical_curvature if loss.of_residual else 1.0
    with np.errstate(all="ignore"):
        value = float(problem.data.total(Block.value, loss, constant.point(constant.constant_fit())))
    return 2 * value if 0 < value < np.inf else 1.0


@dataclass(frozen=True)
class FeatureBlock:
    name: str
    features: np.ndarray
    is_random: bool = False
    is_partial: bool = False  # its term has free features too


def marked_names(design: Design, marked: np.ndarray) -> list[str]:
    """Of these features. A term's own name stands for all of its."""
    names: list[str] = []
    for term, own in design.spans:
        is_whole = term.features > 1 and marked[own].all()
        names += [term.name] if is_whole else map(term.feature_name, np.flatnonzero(marked[own]).tolist())
    return names


def declared_blocks(design: Design, exempt: np.ndarray) -> list[FeatureBlock]:
    """Those that curves and random intercepts have, whatever the other terms' penalty."""
    blocks = []
    for term, own in design.spans:
        numbers = np.where(exempt[own], -1, term.blocks())
        for number in range(numbers.max(initial=-1) + 1):
            features = own.start + np.flatnonzero(numbers == number)
            is_partial = len(features) < term.features
            blocks.append(FeatureBlock(term.name, features, isinstance(term, Random), is_partial))
    return [block for block in blocks if len(block.features)]


def numbered(blocks: list[FeatureBlock], width: int) -> np.ndarray:
    numbers = np.full(width, -1)
    for number, block in enumerate(blocks):
        numbers[block.features] = number
    return numbers


def is_dear(data: Dataset) -> bool:
    """Whether REML would cost many times the fit."""
    sizes = [levels.stop - levels.start for levels in data.categories]
    is_tangled = sum(size > FEW_LEVELS for size in sizes) > MOST_CROSSED and sum(sizes[1:]) > MOST_FEATURES
    return is_tangled or data.width - sum(sizes) > MOST_FEATURES


def noise_of(problem: LinearProblem, count: float, blocks: list[FeatureBlock]) -> Noise:
    """A mixed model trusts its distribution, and takes weights for precisions, as its errors and lme4 do.

    No other may depend on the unit of the target or the weights.
    """
    if not any(block.is_random for block in blocks):
        is_unknown = isinstance(problem.loss, Poisson) or has_unknown_noise(problem)
        return Noise(count, count, 0.0 if is_unknown else None)
    mass, laplace = problem.data.mass, problem.loss.link != "identity"
    if has_unknown_noise(problem):
        return Noise(mass, row_count(problem, repeats=False), 0.0, laplace)
    return Noise(mass, count, None, laplace)


def variances(blocks: list[FeatureBlock], found: Strengths) -> dict[str, float]:
    random = {block.name: found.variance(number) for number, block in enumerate(blocks) if block.is_random}
    return random | {RESIDUAL: found.dispersion / found.curvature} if random else {}


def notes(blocks: list[FeatureBlock], found: Strengths) -> Iterator[str]:
    sizes = [f"{block.name} ({found.edf[block.features].sum():,.1f})" for block in blocks]
    yield f"strengths chosen by REML, with the degrees of freedom that they leave: {listing(sizes, 10)}"
    for remark in dict.fromkeys(found.remarks.values()):
        own = [blocks[number] for number, its in found.remarks.items() if its == remark]
        names = [f"the bend of {block.name}" if block.is_partial else block.name for block in own]
        yield f"{remark}: {listing(list(dict.fromkeys(names)), 10)}"
