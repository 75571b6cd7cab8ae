"""Checks what a user declared about an objective against what its functions return."""

import contextlib
import math
import warnings
from functools import cached_property

import numpy as np

from descend.numerics.rounding import OBJECTIVE_NOISE, SINGLE_EPSILON
from descend.objective import Evaluation
from descend.problems.bundle import Bundle
from descend.problems.custom_tolerance import Tolerance
from descend.problems.problem import DOMAIN_ERRORS, Problem, tangent
from descend.problems.region import Region

# A warning must never be false, so the margins are wide enough for functions that compute in float32.
TOLERANCE = 1e-3  # of a declared figure
NOISE = 2.5 * SINGLE_EPSILON  # of a value or a gradient
SHORTEST = 1e-4  # of the points' size: between closer ones, differences are mostly rounding
NEARBY = 1e-2  # of a point's size: how far a probe goes. It is also the least size
# A gradient is wrong only if it is so over each of these lengths, with this noise. The second rules out
# a function that merely turns within the first.
DIFFERENCES = ((1e-3, NOISE), (1e-5, OBJECTIVE_NOISE))
VISIBLE = 30  # times the noise of values: the fall that a probe aims at. Curvature would hide a longer one's
DIRECTIONS = 8  # random ones, in which a prox that a certificate rests on is tried. One does for any other
LANCZOS_STEPS = 3  # each costs a gradient, before the first step and before a certificate
# Findings about these void the certificate. The others void only the guarantee.
REFUTING = ("gradient", "strong_convexity", "prox")
RANDOM = "the objective is random: two calls at one point gave different answers"
# A variable may be far larger than its unit, as a date is. A gradient that fits over one of these is right.
FINER = (1e-7, 1e-9, 1e-11, 1e-13)
CHECKED_SHARE = 1 / 100  # of a sum's terms, whose gradient is checked. All are, if a certificate rests on it


def _norm(array: np.ndarray) -> float:
    return math.sqrt(np.vdot(array, array))


def _size(x: np.ndarray) -> float:
    return max(_norm(x), NEARBY)


class Audit(Tolerance):
    """One run's evidence. Each contradiction gives one warning, and `findings` keeps them.

    `own_gradient` says that the user wrote the gradient, and so may have got it wrong.
    """

    def __init__(
        self, problem: Problem, start: Evaluation, region: Region | None, *, own_gradient: bool
    ) -> None:
        super().__init__(problem, start)
        self.own_gradient, self._region, self._anchor = own_gradient, region, tangent(start)
        known = problem.constants
        self.convex = problem.convex or bool(known.strong_convexity)
        self._declared = bool(self.convex or known.smoothness or known.gradient_bound)
        self._proves = bool(self._modulus or region)
        self._refuting = REFUTING + (("convex",) if region else ())
        self._refuting += ("radius",) if region and region.radius < math.inf else ()
        self._rows = None if self._proves else problem.some_rows(CHECKED_SHARE)
        self._probed: Evaluation | None = None
        # A small modulus proves less than the region's planes do, so each has its own.
        self._bundles: list[Bundle] = []
        if self._modulus and not known.smoothness:
            self._bundles.append(Bundle(problem, self._modulus, start.x.size, None))
        if region and not known.smoothness:
            self._bundles.append(Bundle(problem, 0.0, start.x.size, region))

    def lower_bound(self, at: Evaluation) -> float:
        return max((bundle.lower_bound(at) for bundle in self._bundles), default=-math.inf)

    def allowed_gap(self, at: Evaluation, tol: float) -> float:
        return super().allowed_gap(at, tol) if self._proves else math.inf

    def _find(self, subject: str, finding: str) -> None:
        if subject in self.findings or (subject != "prox" and self._is_random(self._anchor, gradient=True)):
            return
        self.findings[subject] = finding
        if subject in self._refuting:
            self.problem.refutation = finding
        warnings.warn(finding, stacklevel=2)

    def _is_random(self, at: Evaluation, gradient: bool = False) -> bool:
        """If so, the points contradict nothing that the user gave, and prove nothing either."""
        if self.problem.is_random(at.x, gradient):
            self.findings["random"] = RANDOM
        return self.problem.random

    def _contradict(self, name: str, evidence: str) -> None:
        declared = True if name == "convex" else f"{getattr(self.problem.constants, name):g}"
        self._find(name, f"the iterates contradict {name}={declared}: {evidence}")

    def _smooth_value(self, at: Evaluation) -> float:
        return at.objective - self.problem.nonsmooth_value(at.x)

    def observe(self, at: Evaluation) -> None:
        """Compare a point with an earlier one, which calls neither `value` nor `gradient`."""
        super().observe(at)
        if not self._declared:
            return
        self._check_bounds(at.objective)
        at = tangent(at)
        for bundle in self._bundles:
            bundle.points.append(at)
        slope = _norm(at.gradient)
        if slope > (self.problem.constants.gradient_bound or math.inf) * (1 + TOLERANCE):
            self._contradict("gradient_bound", f"a gradient has norm {slope:.4g}")
        if self.convex and not self.problem.has_nonsmooth_value:
            self._check_radius(at, slope)
        if _norm(at.x - self._anchor.x) >= SHORTEST * _size(at.x):
            self._compare(self._anchor, at)
            self._anchor = at

    def _check_bounds(self, objective: float) -> None:
        region = None if self.problem.refutation else self._region  # a bound that is void blames nothing more
        if region and region.highest - objective > self._blur(objective):
            name = "radius" if region.radius < math.inf else "convex"
            self._contradict(
                name, f"the objective reaches {objective:.9g}, below the bound {region.highest:.9g}"
            )

    def _blur(self, *objectives: float) -> float:
        return NOISE * sum(map(abs, (*objectives, self.start.objective)))

    def _check_radius(self, at: Evaluation, slope: float) -> None:
        """Every minimiser of a convex function lies on the downhill side of each tangent plane."""
        radius = self.problem.constants.radius
        if radius and slope > NOISE * _norm(self.start.gradient):
            beyond = float(np.vdot(at.gradient, self.start.x - at.x)) / slope
            if beyond > radius * (1 + TOLERANCE):
                self._contradict("radius", f"every minimiser is at least {beyond:.4g} from x0")

    def _compare(self, one: Evaluation, other: Evaluation) -> None:
        constants, move, change = self.problem.constants, other.x - one.x, other.gradient - one.gradient
        length = _norm(move)
        noise = NOISE * (_norm(one.gradient) + _norm(other.gradient)) / length
        steepest = _norm(change) / length
        if steepest - noise > (constants.smoothness or math.inf) * (1 + TOLERANCE):
            self._contradict("smoothness", f"the gradient changes at the rate {steepest:.4g}")
        if not self.convex:
            return
        # The curvature between the two points, by their gradients and by the height above each tangent.
        by_gradients = float(np.vdot(change, move)) / length**2
        rise = self._smooth_value(other) - self._smooth_value(one)
        height = min(rise - np.vdot(one.gradient, move), np.vdot(other.gradient, move) - rise)
        blur = self._blur(one.objective, other.objective)
        # Values can lose far more digits to cancellation than `blur` knows of, so they get a tenth of slack.
        by_heights = 2 * (height + blur) / length**2 + abs(by_gradients) / 10
        # Within rounding of a kink, a gradient may be that of its other side.
        slip = self.problem.rounding * (abs(one.objective) + abs(other.objective)) / length**2
        least = min(by_gradients + slip, by_heights)
        if least + noise < (constants.strong_convexity or 0.0) * (1 - TOLERANCE):
            name = "strong_convexity" if constants.strong_convexity else "convex"
            self._contradict(name, f"between two of them the curvature is {least:.4g}")

    def probe(self, at: Evaluation) -> None:
        """Look around a point: are the gradient and the prox right, and is it as curved as declared?"""
        slope = _norm(at.gradient)
        if not math.isfinite(slope) or at is self._probed:
            return
        self._probed = at
        if (self._declared or self.problem.random) and self._is_random(at):
            return
        # The certificate's own step, unless that goes nowhere.
        step = max(1 / (self._modulus or math.inf), NEARBY * _size(at.x) / (slope or 1.0))
        # A probe may leave the functions' domain, and then shows nothing.
        with contextlib.suppress(*DOMAIN_ERRORS):
            if self.own_gradient:
                checked = self._on_checked_rows(at)
                for direction in filter(_norm, (self._random, checked.gradient)):
                    self._check_gradient(checked, direction * (_size(at.x) / _norm(direction)))
            if self.problem.own_prox:
                self._check_prox(at.x - step * at.gradient, step)
            if slope and self._modulus:
                self._check_modulus(at, -step * at.gradient)
            if self._region:
                self._check_tangent(tangent(at))
            if self._proves and "inexact" not in self.findings:
                self._check_subgradient(tangent(at))

    def _check_tangent(self, at: Evaluation) -> None:
        """Is the objective above the tangent and its bound? A stationary start has no iterates to tell."""
        self.problem.lower_bound(at)
        downhill, anywhere = -at.gradient / (_norm(at.gradient) or 1.0), self._random / _norm(self._random)
        far = max(_norm(at.x), _norm(at.x - self.start.x), 1.0)
        for move in (NEARBY**2 * _size(at.x) * downhill, NEARBY * _size(at.x) * anywhere, far * anywhere):
            self._check_above_tangent(at, move)

    def _check_subgradient(self, at: Evaluation) -> None:
        """The chain rule can give a wrong slope at a kink, as autograd does where relu or abs meets 0.

        The gradient just beside it is right, and so shows where the objective would fall below the tangent.
        """
        problem, short = self.problem, NEARBY**2 * _size(at.x)
        move = self._random * (short / _norm(self._random))
        # Each entry on a bound leaves it in one of the two directions.
        beside = (problem.prox(at.x + move, 0.0) + problem.prox(at.x - move / 2, 0.0)) / 2
        error = at.gradient - problem.without_penalty().evaluate(beside).gradient
        if not 0 < _norm(error) < math.inf:
            return
        move = problem.prox(at.x + error * (short / _norm(error)), 0.0) - at.x
        if (fall := float(np.vdot(error, move))) > 0:
            longest = max(_norm(at.x), 1.0) / short
            self._check_above_tangent(
                at, move * np.clip(VISIBLE * self._blur(at.objective) / fall, 1, longest)
            )

    def _check_above_tangent(self, at: Evaluation, move: np.ndarray) -> None:
        problem, here = self.problem, self._smooth_value(at)
        claimed, measured, _ = self._rises(at, here, move)
        penalty = problem.has_nonsmooth_value and problem.nonsmooth_value(problem.prox(at.x + move, 0.0))
        lost = OBJECTIVE_NOISE * abs(penalty)  # a large l1 was added to the value and taken off again
        if claimed - measured > TOLERANCE * abs(claimed) + self._blur(here) + lost and measured > -math.inf:
            self._contradict(
                "strong_convexity" if self._modulus else "convex",
                f"beside one, the value is {claimed - measured:.4g} below its tangent "
                "(or the gradient is wrong there, as autograd's can be where relu or abs meets exactly 0)",
            )
        self._check_bounds(here + measured + penalty + lost)

    def _on_checked_rows(self, at: Evaluation) -> Evaluation:
        problem, rows = self.problem, self._rows
        return (
            at if rows is None else Evaluation(at.x, problem.value(at.x, rows), problem.gradient(at.x, rows))
        )

    @cached_property
    def _random(self) -> np.ndarray:
        return np.random.default_rng(0).standard_normal(self.start.x.shape)

    def _check_modulus(self, at: Evaluation, move: np.ndarray) -> None:
        """Try this move, and then the flattest one that a few Lanczos steps from it can find.

        A fast method visits few points, which may all have missed the direction of least curvature.
        """
        length, basis, responses = _norm(move), [move / _norm(move)], []
        for _ in range(min(LANCZOS_STEPS, at.x.size)):
            responses.append(self._response(at, length * basis[-1]) / length)
            new = responses[-1] - sum(np.vdot(responses[-1], unit) * unit for unit in basis)
            if not _norm(new) > TOLERANCE * _norm(responses[-1]):
                break
            basis.append(new / _norm(new))
        basis = basis[: len(responses)]
        hessian = np.array([[np.vdot(unit, response) for unit in basis] for response in responses])
        if len(basis) > 1 and np.isfinite(hessian).all():
            flattest = np.linalg.eigh(hessian + hessian.T).eigenvectors[:, 0]
            self._response(at, length * np.tensordot(flattest, basis, 1))

    def _response(self, at: Evaluation, move: np.ndarray) -> np.ndarray:
        """The gradient's change over a move, whose two ends are compared."""
        at, there = tangent(at), tangent(self.problem.evaluate(self.problem.prox(at.x + move, 0.0)))
        if _norm(there.x - at.x) >= SHORTEST * _size(at.x) and math.isfinite(there.objective):
            self._compare(at, there)
        return there.gradient - at.gradient

    def _check_prox(self, x: np.ndarray, step: float) -> None:
        """No neighbour of the prox of x does better than it. A rescaling, say, is no projection."""
        problem, penalised = self.problem, self.problem.has_nonsmooth_value
        fault = (
            "the penalty's prox does not match its value" if penalised else "constraint is not a projection"
        )
        found = problem.prox(x, step)
        away, reach, here = x - found, NEARBY * _size(found), problem.nonsmooth_value(found)
        if _norm(problem.prox(found, 0.0) - found) > reach / 10:
            moved = "with a step of almost 0 it moves a point" if penalised else "it moves a point"
            self._find("prox", f"{fault}: {moved} that it returned")
        # At a penalty's kinks any random direction is worse, whatever the prox did to the other entries.
        directions = [
            *np.random.default_rng(0).standard_normal((DIRECTIONS if self._proves else 1, *x.shape)),
            found,
            away,
        ]
        for direction in filter(np.any, directions):
            for length in (reach, -reach):
                neighbour = problem.prox(found + length / _norm(direction) * direction, 0.0)
                move = neighbour - found
                # A penalty is held to convexity, which the theorems assume: its tangent lies below it.
                gain = np.vdot(away if penalised else away - move / 2, move)
                gain -= step * (problem.nonsmooth_value(neighbour) - here + NOISE * abs(here))
                # The margin leaves room for a prox that is found by iteration.
                if gain > TOLERANCE * (_norm(away) + reach) * reach:
                    missed = "or that is not convex" if penalised else "it misses the set's nearest point"
                    self._find("prox", f"{fault}{',' if penalised else ':'} {missed}")

    def _check_gradient(self, at: Evaluation, direction: np.ndarray) -> None:
        """Curvature and kinks bend the value away from its tangent on one side. A wrong slope crosses it."""
        here = self._smooth_value(at)
        for length, noise in DIFFERENCES:
            errors = []
            for side in (length, -length):
                claimed, measured, distance = self._rises(at, here, side * direction)
                errors.append(measured - claimed)
                if not TOLERANCE * abs(claimed) + noise * abs(at.objective) < abs(errors[-1]) < math.inf:
                    return
            if (errors[0] > 0) == (errors[1] > 0):
                return
        for length in FINER:
            ahead, behind = (self._rises(at, here, side * direction) for side in (length, -length))
            fall, found = ahead[0] - behind[0], ahead[1] - behind[1]
            if abs(fall) < OBJECTIVE_NOISE * abs(at.objective):
                break
            if abs(found - fall) < TOLERANCE * abs(fall):
                return
        self._find(
            "gradient",
            f"gradient does not match value: it gives a slope of {-claimed / distance:.4g} "
            f"where finite differences give {-measured / distance:.4g}",
        )

    def _rises(self, at: Evaluation, here: float, move: np.ndarray) -> tuple[float, float, float]:
        """Of the smooth part over a move, by the gradient and by values. Last, the move's feasible length."""
        point, bare = self.problem.prox(at.x + move, 0.0), self.problem.without_penalty()
        measured = bare.value(point, self._rows) - bare.nonsmooth_value(point) - here
        return float(np.vdot(at.gradient, point - at.x)), measured, _norm(point - at.x)
