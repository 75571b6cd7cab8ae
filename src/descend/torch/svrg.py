"""Stochastic variance-reduced gradient as a PyTorch optimiser."""

import math
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from descend.torch.batches import count_rows, scaled_gradients, weighted_batches
from descend.torch.replay import evaluate, rehearsal, save_buffers


class GradientVariance(NamedTuple):
    """The variance of a batch's gradient, summed over coordinates, without and with the correction."""

    plain: float
    corrected: float


class SVRG(torch.optim.Optimizer):
    """SGD on the corrected gradient g(w) - coefficient * (g(snapshot) - full gradient at the snapshot).

    `g` is one batch's gradient. Call `snapshot` about once an epoch, and `step` for each batch.
    `lr`, `momentum` and `weight_decay` act as in `torch.optim.SGD`, which a `coefficient` of 0
    reproduces. `params` takes the usual parameter groups, each of which may set all four.
    Under DistributedDataParallel, `model` is the wrapper.
    """

    def __init__(
        self,
        model: nn.Module,
        lr: float,
        *,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        coefficient: float = 1.0,
        params: Iterable[Any] | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(
                f"model must be a torch.nn.Module, not {type(model).__name__}: SVRG needs its buffers too. "
                "Write SVRG(model, lr=...), with any parameter groups in params=."
            )
        self._model = model
        self._at_snapshot = False
        defaults = {"lr": lr, "momentum": momentum, "weight_decay": weight_decay, "coefficient": coefficient}
        super().__init__(model.parameters() if params is None else params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_model": self._model, "_at_snapshot": self._at_snapshot}

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        for name in ("lr", "momentum", "weight_decay", "coefficient"):
            value = param_group.get(name, self.defaults[name])
            if not 0 <= value < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {value}.")
        super().add_param_group(param_group)

    @torch.no_grad()
    def snapshot(
        self,
        loader: Iterable[Any],
        closure: Callable[[Any], Any],
        *,
        rows: Callable[[Any], float] = count_rows,
    ) -> None:
        """Remember the present parameters, and the gradient there over the whole of `loader`.

        `closure(batch)` calls backward on the batch's mean loss, and `rows(batch)` counts that mean's terms.
        """
        parameters = self._trainable()
        known = set(parameters)
        for name, parameter in self._model.named_parameters():
            # If something else moved it, the full gradient would go stale unnoticed.
            if parameter.requires_grad and parameter not in known:
                raise ValueError(
                    f"The parameter {name} is in no group of params: "
                    "add it to one, or freeze it with requires_grad_(False)."
                )
        moments = Moments()
        with rehearsal(self._model, parameters, {}):
            for batch, weight, factor in weighted_batches(loader, rows, self._model):
                with scaled_gradients(parameters, factor):
                    moments.add(evaluate(partial(closure, batch), parameters)[1], weight)
        self.zero_grad()
        for state in self.state.values():
            state.pop("snapshot", None)
            state.pop("full_gradient", None)
        for parameter in parameters:
            self.state[parameter]["snapshot"] = parameter.clone()
        for parameter, mean in moments.mean.items():
            self.state[parameter]["full_gradient"] = mean.to(parameter.dtype)
        self._at_snapshot = True

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step, and return the batch's loss at the parameters before it.

        `closure()` calls backward on one batch's mean loss and returns that loss. It runs twice.
        """
        if not callable(closure):
            raise TypeError(
                "SVRG takes each batch's gradient twice, so call step(closure) "
                "with a function that computes the loss, calls loss.backward() and returns the loss."
            )
        restore_buffers = save_buffers(self._model)
        try:
            loss, _, corrected = self._gradients(closure)
        except BaseException:
            restore_buffers()
            raise
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter in corrected:
                    self._update(parameter, corrected[parameter], group)
        self._at_snapshot = False
        return loss

    @torch.no_grad()
    def gradient_variance(
        self,
        loader: Iterable[Any],
        closure: Callable[[Any], Any],
        *,
        rows: Callable[[Any], float] = count_rows,
    ) -> GradientVariance:
        """Measure the gradient's variance over these batches, at the present parameters.

        The arguments are those of `snapshot`, and some dozens of batches are enough. Training is unaffected.
        """
        plain, corrected = Moments(), Moments()
        with rehearsal(self._model, self._trainable(), {}):
            for batch, weight, _ in weighted_batches(loader, rows, self._model):
                _, without_correction, with_correction = self._gradients(partial(closure, batch))
                plain.add(without_correction, weight)
                corrected.add(with_correction, weight)
        self.zero_grad()
        return GradientVariance(plain.variance, corrected.variance)

    def _trainable(self) -> list[Tensor]:
        return [p for group in self.param_groups for p in group["params"] if p.requires_grad]

    def _gradients(
        self, closure: Callable[[], Any]
    ) -> tuple[Any, dict[Tensor, Tensor], dict[Tensor, Tensor]]:
        """A batch's loss, plain gradient and corrected gradient."""
        parameters = self._trainable()
        coefficients = {
            parameter: group["coefficient"]
            for group in self.param_groups
            for parameter in group["params"]
            if parameter.requires_grad and group["coefficient"]
        }
        if not coefficients:
            loss, plain = evaluate(closure, parameters)
            return loss, plain, plain

        point = {
            parameter: state["snapshot"] for parameter, state in self.state.items() if "snapshot" in state
        }
        if any(parameter not in point for parameter in parameters):
            missing = (
                "A parameter was added or unfrozen after the snapshot" if point else "There is no snapshot"
            )
            raise RuntimeError(f"{missing}: call optimizer.snapshot(loader, closure) first.")
        with rehearsal(self._model, parameters, point):
            snapshot_loss, at_snapshot = evaluate(closure, parameters)
        loss, plain = evaluate(closure, parameters)
        if self._at_snapshot:
            _warn_unless_repeated(snapshot_loss, loss)

        corrected = dict(plain)
        for parameter, coefficient in coefficients.items():
            # In this order, two equal batch gradients cancel exactly.
            for term, sign in (
                (at_snapshot.get(parameter), -1),
                (self.state[parameter].get("full_gradient"), 1),
            ):
                if term is not None:
                    corrected[parameter] = torch.add(
                        corrected.get(parameter, 0), term, alpha=sign * coefficient
                    )
        return loss, plain, corrected

    def _update(self, parameter: Tensor, direction: Tensor, group: dict[str, Any]) -> None:
        if group["weight_decay"]:
            direction.add_(parameter, alpha=group["weight_decay"])
        if group["momentum"]:
            state = self.state[parameter]
            if "momentum_buffer" in state:
                direction = state["momentum_buffer"].mul_(group["momentum"]).add_(direction)
            state["momentum_buffer"] = direction
        parameter.add_(direction, alpha=-group["lr"])


def _warn_unless_repeated(first: Any, second: Any) -> None:
    """At the snapshot both calls of a closure must agree, but for nondeterministic rounding."""
    if first is None or second is None:
        return
    if not torch.allclose(torch.as_tensor(first), torch.as_tensor(second), rtol=1e-3, equal_nan=True):
        warnings.warn(
            "The closure gave two different losses at the same parameters, so SVRG will add variance. "
            "Fetch the batch outside the closure, and inside it draw only from torch's global generator.",
            stacklevel=2,
        )


class Moments:
    """Of batch gradients, by Welford's weighted update. An unused parameter has a gradient of zero."""

    def __init__(self) -> None:
        self.mean: dict[Tensor, Tensor] = {}
        self._weight = 0.0
        self._squares: dict[Tensor, Tensor] = {}

    def add(self, gradients: Mapping[Tensor, Tensor], weight: float) -> None:
        for parameter in gradients:
            if parameter not in self.mean:
                # Half precision would round the later batches away.
                dtype = torch.promote_types(parameter.dtype, torch.float32)
                self.mean[parameter] = torch.zeros_like(parameter, dtype=dtype)
        self._weight += weight
        share = weight / self._weight
        for parameter, mean in self.mean.items():
            deviation = gradients.get(parameter, 0) - mean
            mean.add_(deviation, alpha=share)
            square = weight * (1 - share) * torch.linalg.vector_norm(deviation) ** 2
            self._squares[parameter] = self._squares.get(parameter, 0) + square

    @property
    def variance(self) -> float:
        return sum(float(square) for square in self._squares.values()) / self._weight
