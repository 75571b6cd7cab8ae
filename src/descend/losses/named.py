"""The losses by name. A new loss is registered here."""

import dataclasses

from descend.losses.deviances import Binomial, Gamma, NegativeBinomial, Poisson, Tweedie
from descend.losses.loss_term import LossTerm
from descend.losses.multinomial import Multinomial
from descend.losses.nonsmooth_losses import Hinge, Quantile
from descend.losses.smooth_losses import Huber, Logistic, Squared, SquaredHinge

LOSSES = {
    loss.name: loss
    for loss in (
        Logistic,
        Multinomial,
        Squared,
        Poisson,
        Hinge,
        SquaredHinge,
        Huber,
        Quantile,
        Binomial,
        Gamma,
        Tweedie,
        NegativeBinomial,
    )
}


def named_loss(spec: str | LossTerm) -> LossTerm:
    """The loss that a name such as `logistic` or `huber:1.5` stands for."""
    if isinstance(spec, LossTerm):
        return spec
    if not isinstance(spec, str):
        raise TypeError(
            f"loss must be a name, Huber(delta), Quantile(tau), Tweedie(power) or Loss(...), not {spec!r}"
        )
    name, *parameters = spec.strip().lower().split(":")
    kind = LOSSES.get(name.replace("-", "_"))
    if kind is None:
        raise ValueError(f"unknown loss {spec!r}: choose from {', '.join(LOSSES)}")
    if len(parameters) > len(dataclasses.fields(kind)):
        raise ValueError(f"too many parameters in the loss {spec!r}")
    try:
        numbers = [float(parameter) for parameter in parameters]
    except ValueError:
        raise ValueError(f"the parameter of the loss {spec!r} must be a number, as in huber:1.5") from None
    return kind(*numbers)
