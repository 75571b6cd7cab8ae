"""Stochastic gradient descent that needs no learning rate, as a PyTorch optimiser.

SGD's theorem takes the step r / (B sqrt(K)), for gradients of size B. `step_size.py` gives r / sqrt(K).
Here the gradient is divided by its size as in Adam, with Nesterov's momentum, in the coordinates of
`eigenbasis.py`. No theorem covers the whole.

A step never reads a number from the device, and the tests run it on tensors that hold none.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from numbers import Integral
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from descend.torch import eigenbasis, step_size

# Squares are soon forgotten, so that steps keep their length where gradients fall by orders of magnitude.
MEAN_DECAY, SQUARE_DECAY = 0.9, 0.96
# Covariances change slowly, so these two costly operations are spaced out, after the first few steps.
OBSERVE_EVERY, RENEW_EVERY = 4, 20
EARLY_RENEWALS = (1, 2, 4, 8)
# Both are relative to the largest recent norm of the gradient, so the loss's unit does not matter. Unclipped,
# one huge gradient would stay in the mean squares, and stall the run, for a thousand steps.
CLIP, EPSILON = 4.0, 1e-9
NORM_DECAY = 0.99

Group = dict[str, Any]


class SGD(torch.optim.Optimizer):
    """Preconditioned SGD that chooses its own step sizes, warm-up and decay.

    `steps` is the planned number of calls of `step`, over which the step size falls to 0. Without it the
    result is usually worse. `lr` multiplies the step size, so leave it at 1. `weight_decay` is decoupled, as
    in AdamW. `params` takes the usual parameter groups, each of which may set all three.
    """

    def __init__(
        self, params: Iterable[Any], steps: int | None = None, *, lr: float = 1.0, weight_decay: float = 0.0
    ) -> None:
        if isinstance(params, torch.nn.Module):
            raise TypeError("params must be parameters, not a module: write SGD(model.parameters(), ...).")
        super().__init__(params, {"steps": steps, "lr": lr, "weight_decay": weight_decay})

    def add_param_group(self, param_group: Group) -> None:
        settings = self.defaults | param_group
        steps = settings["steps"]
        if steps is not None and (isinstance(steps, bool) or not isinstance(steps, Integral) or steps < 1):
            raise ValueError(f"steps must be the planned number of steps, an integer above 0, not {steps!r}.")
        for name in ("lr", "weight_decay"):
            if not 0 <= settings[name] < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {settings[name]}.")
        super().add_param_group(param_group | {"steps": steps and int(steps)})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        # torch has rounded the state to each parameter's dtype, which may be half precision.
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            for key, parameter in zip(saved["params"], group["params"], strict=True):
                if key in state_dict["state"]:
                    self.state[parameter] = _copy_for(parameter, state_dict["state"][key])

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Take one step. A `closure` is called once, to compute the gradients, and its loss is returned.

        If any gradient is not finite, no parameter moves.
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        parameters = [p for group in self.param_groups for p in group["params"] if _has_gradient(p)]
        if parameters:
            # An enclosing autocast block would rotate in half precision.
            with torch._C._DisableAutocast():
                self._start([p for p in parameters if not self.state[p]])
                self._descend({p: _gradient(p) for p in parameters})
        return loss

    def _start(self, starting: list[Tensor]) -> None:
        if not starting:
            return
        if any(p.is_complex() for p in starting):
            raise TypeError("SGD takes no complex parameters: store them as torch.view_as_real gives them.")
        idle = [p for group in self.param_groups for p in group["params"] if p not in self.state]
        for parameter, radius in zip(starting, step_size.first_radii(starting, idle), strict=True):
            mean = torch.zeros_like(_gradient(parameter))
            self.state[parameter] = {
                "step": 0,
                "radius": radius,
                "on_first_slope": torch.ones_like(radius),
                "start": step_size.sample(parameter),
                "mean": mean,
                "square": torch.zeros_like(mean),
                "basis": eigenbasis.standard_basis(mean) if mean.ndim == 2 else {},
            }
            if mean.dtype != parameter.dtype:
                self.state[parameter]["remainder"] = torch.zeros_like(parameter, dtype=mean.dtype)

    def _descend(self, gradients: dict[Tensor, Tensor]) -> None:
        # What belongs to the whole run is kept in the first group, so that state_dict() saves it.
        run = self.param_groups[0]
        run["steps_taken"] = run.get("steps_taken", 0) + 1
        factor = _clipping(run, list(gradients.values()))
        if run["steps_taken"] > 1 and run["steps_taken"] % RENEW_EVERY == 1:
            self._grow_radii(gradients.keys(), factor.device)
        for group in self.param_groups:
            if run["steps_taken"] - 1 == group["steps"]:
                warnings.warn(
                    f"SGD has taken its {group['steps']} planned steps, and goes on with short ones. "
                    "steps= counts the calls of step(), over all epochs.",
                    stacklevel=5,
                )
            # A foreach operation is one kernel only if its tensors are alike.
            alike = defaultdict(list)
            for parameter in group["params"]:
                if parameter in gradients:
                    alike[parameter.device, parameter.dtype].append(parameter)
            for (device, _), parameters in alike.items():
                clipped = torch._foreach_mul([gradients[p] for p in parameters], factor.to(device))
                for gradient in clipped:
                    gradient.nan_to_num_(0.0)
                directions = self._directions(parameters, clipped)
                self._move(parameters, directions, group, factor.to(device).sign())

    def _grow_radii(self, parameters: Collection[Tensor], device: torch.device) -> None:
        states = [self.state[p] for p in parameters]
        signal = sum(_squared_mean(state).sum().to(device) for state in states)
        total = sum(state["square"].sum().to(device) for state in states)
        holds: Tensor = signal > step_size.STEADY_SHARE * total
        for group in self.param_groups:
            for parameter in (p for p in group["params"] if p in parameters):
                state = self.state[parameter]
                state["on_first_slope"] *= holds.to(parameter.device)
                rate = float(group["lr"]) * step_size.growth_rate(state["step"], group["steps"])
                growth = state["on_first_slope"] * (RENEW_EVERY * rate)
                state["radius"] = step_size.grown(state["radius"], growth, state["start"], parameter)

    def _directions(self, parameters: list[Tensor], gradients: list[Tensor]) -> list[Tensor]:
        """The momentum over the root mean square, before Adam's corrections of their bias."""
        states = [self.state[p] for p in parameters]
        for state, gradient in zip(states, gradients, strict=True):
            state["step"] = step = state["step"] + 1
            if step % OBSERVE_EVERY == 0 or step in EARLY_RENEWALS:
                eigenbasis.observe(state["basis"], gradient, SQUARE_DECAY**OBSERVE_EVERY)
            if state["basis"] and (step % RENEW_EVERY == 0 or step in EARLY_RENEWALS):
                _renew_basis(state)
        rotated = [eigenbasis.rotate(s["basis"], g) for s, g in zip(states, gradients, strict=True)]
        means, squares = [s["mean"] for s in states], [s["square"] for s in states]
        torch._foreach_lerp_(means, rotated, 1 - MEAN_DECAY)
        torch._foreach_mul_(squares, SQUARE_DECAY)
        torch._foreach_addcmul_(squares, rotated, rotated, 1 - SQUARE_DECAY)
        torch._foreach_lerp_(rotated, means, MEAN_DECAY)
        sizes = torch._foreach_sqrt(squares)
        norm = self.param_groups[0]["largest_norm"].to(sizes[0])
        epsilon = (norm * EPSILON).clamp_(min=math.sqrt(torch.finfo(norm.dtype).tiny))
        # Without alpha, torch would read epsilon from the device as a number.
        torch._foreach_add_(sizes, epsilon, alpha=1)
        torch._foreach_div_(rotated, sizes)
        return [eigenbasis.rotate_back(s["basis"], d) for s, d in zip(states, rotated, strict=True)]

    def _move(self, parameters: list[Tensor], directions: list[Tensor], group: Group, finite: Tensor) -> None:
        states, step = [self.state[p] for p in parameters], self.param_groups[0]["steps_taken"]
        radii = (torch.stack([s["radius"] for s in states]) * finite).unbind()
        rates = [float(group["lr"]) * step_size.schedule(step, s["step"], group["steps"]) for s in states]
        shaped = [d if p.ndim <= 2 else d.view(p.shape) for d, p in zip(directions, parameters, strict=True)]
        # Half precision would round short steps away, so what it drops is kept for the next (Kahan's sum).
        remainders = [s["remainder"] for s in states if "remainder" in s]
        weights = remainders or parameters
        if remainders:
            torch._foreach_add_(remainders, parameters)
        if group["weight_decay"]:
            exponents = torch._foreach_mul(radii, [-rate * group["weight_decay"] for rate in rates])
            torch._foreach_mul_(weights, torch._foreach_exp(exponents))
        unbiased = [-rate * _bias_correction(s["step"]) for rate, s in zip(rates, states, strict=True)]
        torch._foreach_addcmul_(weights, shaped, radii, unbiased)
        if remainders:
            torch._foreach_copy_(parameters, remainders)
            torch._foreach_sub_(remainders, parameters)


def _has_gradient(parameter: Tensor) -> bool:
    return parameter.grad is not None and parameter.numel() > 0


def _gradient(parameter: Tensor) -> Tensor:
    """Dense, in float32 at least, and a matrix at most: a convolution has a row for each filter."""
    gradient = parameter.grad
    if gradient.layout != torch.strided:
        gradient = gradient.to_dense()
    if gradient.itemsize < 4:
        gradient = gradient.float()
    return gradient if gradient.ndim <= 2 else gradient.flatten(1)


def _copy_for(parameter: Tensor, state: dict[str, Any]) -> dict[str, Any]:
    dtype = step_size.working_dtype(parameter)
    return tree_map_only(Tensor, lambda tensor: tensor.to(parameter.device, dtype, copy=True), state)


def _clipping(run: Group, gradients: list[Tensor]) -> Tensor:
    """The factor that clips the gradients, or 0 if one is not finite. It updates the run's largest norm."""
    device = gradients[0].device
    norms = [norm if norm.device == device else norm.to(device) for norm in torch._foreach_norm(gradients)]
    norm = torch.linalg.vector_norm(torch.stack(norms))
    largest = run["largest_norm"].to(device) if "largest_norm" in run else torch.zeros_like(norm)
    # While the largest norm is 0 there is nothing to compare with, and no limit.
    limit = torch.where(largest.bool(), largest * CLIP, math.inf)
    factor = (limit / norm).clamp_(max=1).nan_to_num_(0.0)
    run["largest_norm"] = torch.fmax(largest * NORM_DECAY, factor * norm)
    return factor


def _renew_basis(state: dict[str, Any]) -> None:
    eigenbasis.renew(state["basis"], state["mean"], state["square"])
    # A mean square is at least the squared mean, or a step would have no bound.
    state["square"].clamp_(min=_squared_mean(state))


def _squared_mean(state: dict[str, Any]) -> Tensor:
    """With the same bias as the mean square."""
    return (state["mean"] * _bias_correction(state["step"])).square_()


def _bias_correction(step: int) -> float:
    return math.sqrt(1 - SQUARE_DECAY**step) / (1 - MEAN_DECAY ** (step + 1))
