"""The step r / sqrt(K) of SGD's convergence theorem, for K steps at a distance r from the solution.

A tensor's radius r is per entry. It is guessed from the first weights, and grows if they travel further.
Nothing here reads a number from the device, so choices are made by `torch.where`.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# Training from a random start moves weights by several times their first size.
RADIUS_PER_SIZE = 5.0
# The least size, for a matrix that starts near 0. It is over sqrt(inputs), as initialisations are.
LEAST_MATRIX_SIZE = 0.8
# A matrix with more rows than this for each input is a table or a low-rank factor. Its least size goes by its
# rows, or it would learn each of them by heart.
TALL = 4
# Wider than this on both sides, a matrix has few of its directions rotated, and bears only shorter steps.
WIDE = 384
# Biases and gains act on activations of about 1. Their radius is their size, or this if it is more.
LEAST_VECTOR_RADIUS = 0.5
# Random layers beyond this many shorten each other's steps, since their changes add up in squares.
SHALLOW = 4
# A trained network's layers change in concert, so all of them together get this share of one radius.
TRAINED_SHARE = 0.5
# Trained matrices show from 1.4 to 7 times the squared correlations of random ones.
TRAINED_EXCESS, STANDARD_ERRORS = 0.2, 5.0
# A run is on its first slope until the gradient shrinks, turns or becomes noise: until its recent mean
# has less than this share of its mean square.
STEADY_SHARE = 0.5
# On that slope, the radius grows by this many times each step's length. At 5 it overshoots.
GROWTH = 2.0
# It stops at this many times the distance travelled: a weight held at a bound keeps its slope for ever.
FURTHEST = 100
# How much of a tensor is read to tell whether it is trained, and how far it has travelled.
BLOCK, SAMPLE = (128, 1024), 4096

WARM_UP = 1 / 10
# Added to K. In a short run it is the curvature, not the noise, that limits the step.
CURVATURE_STEPS = 200
# Without a plan the run is taken to be this long, until it is longer.
UNPLANNED_STEPS = 1000
# Beyond the plan, a step is this share of the peak: enough to learn, and too little to undo the result.
OVERTIME = 1 / 20


def schedule(step: int, own_step: int, planned: int | None) -> float:
    """The step over the radius. Both counts start at 1; a tensor that joins late has its own warm-up."""
    length = planned or UNPLANNED_STEPS
    warm_up = own_step / (WARM_UP * length)
    if planned is None:
        return min(warm_up, 1) / (2 * math.sqrt(max(step, length) + CURVATURE_STEPS))
    decay = 1 - (step - 1) / planned if step <= planned else OVERTIME
    return min(warm_up, decay) / math.sqrt(max(step, planned) + CURVATURE_STEPS)


def working_dtype(weights: Tensor) -> torch.dtype:
    return torch.promote_types(weights.dtype, torch.float32)


def sample(weights: Tensor) -> Tensor:
    """Evenly spaced entries. The spacing shares no factor with the shape, so they lie in all columns."""
    spacing = math.ceil(weights.numel() / SAMPLE)
    while math.gcd(spacing, weights.numel()) > 1:
        spacing += 1
    return weights.reshape(-1)[::spacing].to(working_dtype(weights), copy=True)


def _root_mean_square(values: Tensor) -> Tensor:
    return torch.linalg.vector_norm(values, dtype=working_dtype(values)) / math.sqrt(values.numel())


def growth_rate(own_step: int, planned: int | None) -> float:
    """The radius's relative growth in a step, while the first slope outlasts the warm-up.

    The solution is then far away, as with targets in large units. The distance travelled would show that too
    slowly, since one direction of a matrix has a small share of its entries' root mean square.
    """
    length = planned or UNPLANNED_STEPS
    return GROWTH / math.sqrt(length + CURVATURE_STEPS) if own_step >= WARM_UP * length else 0.0


def grown(radius: Tensor, growth: Tensor, start: Tensor, weights: Tensor) -> Tensor:
    """Never below the distance travelled from the `sample` in `start`, as in DoG (Ivgi et al., 2023)."""
    travelled = _root_mean_square(sample(weights) - start)
    wanted = ((1 + growth) * radius).clamp(travelled, FURTHEST * travelled)
    return torch.maximum(radius, wanted)


def _is_matrix(weights: Tensor) -> bool:
    return weights.ndim > 1 and weights.numel() > len(weights)


def looks_trained(weights: Tensor) -> Tensor:
    """Whether the rows are more correlated than independent draws would be (Schott's test, 2005)."""
    matrix = weights.flatten(1)
    block = (matrix if len(matrix) <= matrix.shape[1] else matrix.T)[: BLOCK[0], : BLOCK[1]].float()
    rows, columns = block.shape
    pairs = max(rows * (rows - 1) / 2, 1)
    # Subtracting an entry first makes a constant row exactly 0.
    block = block - block[:, :1]
    block = torch.nn.functional.normalize(block - block.mean(dim=1, keepdim=True), dim=1)
    excess = block.mm(block.T).triu(1).square().sum() * (columns - 1) / pairs - 1
    return excess > TRAINED_EXCESS + STANDARD_ERRORS * math.sqrt(2 / pairs)


def _random_radius(weights: Tensor) -> Tensor:
    size = _root_mean_square(weights)
    if not _is_matrix(weights):
        return size.clamp(min=LEAST_VECTOR_RADIUS)
    inputs = weights.numel() // len(weights)
    least = LEAST_MATRIX_SIZE / math.sqrt(max(inputs, len(weights) / TALL))
    narrowness = min(1, WIDE / min(inputs, len(weights)))
    return RADIUS_PER_SIZE * math.sqrt(narrowness) * size.clamp(min=least)


def first_radii(starting: Sequence[Tensor], idle: Sequence[Tensor]) -> list[Tensor]:
    """For the tensors that take their first step. The idle ones, frozen or unused, are evidence too."""
    device = starting[0].device
    matrices = [w for w in (*starting, *idle) if _is_matrix(w) and w.is_floating_point()]
    trained = {w: looks_trained(w).to(device) for w in matrices}
    zero = torch.zeros((), device=device)
    trained_layers = sum(trained.values(), zero)
    random_layers = sum((~trained[w] for w in starting if w in trained), zero)
    fine_tuning = 2 * trained_layers > len(matrices)
    trained_share = TRAINED_SHARE / trained_layers.clamp(min=1)
    random_share = (SHALLOW / random_layers).clamp(max=1).sqrt()
    radii = []
    for weights in starting:
        share = torch.where(trained.get(weights, fine_tuning), trained_share, random_share)
        radii.append(_random_radius(weights) * share.to(weights.device))
    return radii
