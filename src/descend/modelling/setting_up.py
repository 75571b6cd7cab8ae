"""From data and the options to a problem, with what was chosen on the way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from descend.data.extras import require_extra
from descend.data.loading import require_smooth
from descend.files.flags import flag
from descend.files.wording import counted, label_text, listing
from descend.losses.deviances import NegativeBinomial, Poisson
from descend.losses.loss_term import LossTerm
from descend.losses.named import named_loss
from descend.modelling import labels, strengths
from descend.modelling.absorption import LeftOut, examined, finite_rows
from descend.modelling.design.matrix import dense_if_small, expanded
from descend.modelling.learning import Learnt, learn_from
from descend.modelling.model_file import MAX_COEFFICIENTS
from descend.modelling.options import KEYS, Data, Notify, Setup
from descend.modelling.parts.streaming import in_parts, open_parts
from descend.modelling.reading import read_prepared, scored_rows
from descend.modelling.scores import as_scored
from descend.modelling.shrinkage import Shrinkage
from descend.modelling.strengths import Prior
from descend.modelling.training import Training
from descend.penalties.constraints import Box
from descend.problems.linear import LinearProblem


def read_training(
    given: Data,
    setup: Setup,
    notify: Notify,
    inform: Notify,
    validate: Any = None,
    seed: int = 0,
    methods: Iterable[Any] = (),
    cross_validated: bool = False,
) -> Training:
    """Set up the problem that the options describe, and say what was chosen.

    `validate` is other data, or a share of the rows to draw with `seed`, that becomes `held_out`.
    Cross-validation, and SDCA among the `methods`, need l2 on every term.
    """
    loss = _given_loss(setup)  # a misspelling is found before a long read
    if estimates_alpha := isinstance(loss, NegativeBinomial) and loss.unknown:
        loss = NegativeBinomial(1.0)
    penalised = cross_validated or any(str(getattr(own, "name", own)).lower() == "sdca" for own in methods)
    share = validate if isinstance(validate, int | float) else None
    _check(given, setup, share, penalised)
    if setup.absorbs:
        setup = replace(setup, no_intercept=False)  # the effects hold one anyway
    as_penalised = replace(setup, l2=1.0) if penalised and setup.l2 is None else setup
    learnt = _learn(given, as_penalised, share, seed, notify)
    design = learnt.design
    loss = loss or named_loss(labels.default_loss(learnt.data, learnt.rows, learnt.recipe))
    classes, y = _target(learnt, setup, loss)
    doubts = [] if classes is None else list(_doubts(learnt, classes, y))
    learnt, left_out = _without_certain_rows(learnt._replace(data=replace(learnt.data, y=y)), loss)

    # Trials repeat a row. Another exposure that weighs it has a unit, such as days.
    has_unit = learnt.recipe is not None and learnt.recipe.rates and loss.dispersed
    prior = Prior(_problem(learnt, setup, loss, classes), repeats=not has_unit)
    training = _penalised(prior, learnt, setup, left_out)
    for line in _choices(learnt, setup, prior, classes):
        inform(line)
    for line in doubts:
        notify(f"warning: {line}")
    if classes is not None and not isinstance(given, Path) and set(classes.tolist()) == {"False", "True"}:
        classes = classes == "True"  # a frame's booleans were read as words

    held_out = learnt.held_out
    if validate is not None and share is None:
        prepared = read_prepared(validate, design, setup, notify)
        if (held_out := scored_rows(prepared, design, notify)) is None:
            raise ValueError(f"{prepared.data.places.path} has no targets to validate on")
    held_out = held_out and as_scored(held_out, loss, classes, design.multilabel, notify)
    return replace(training, classes=classes, held_out=held_out, estimates_alpha=estimates_alpha)


def _check(given: Data, setup: Setup, share: float | None, penalised: bool) -> None:
    """Before the data is read."""
    if setup.group_levels and not setup.l1:
        raise ValueError(f"{flag('group_levels', True)} changes what l1 does, so it needs {flag('l1')}")
    if setup.cv_group is not None and setup.cv_time is not None:
        raise ValueError(f"rows are held out by {flag('cv_group')} or by {flag('cv_time')}, not by both")
    if setup.absorbs and penalised:
        raise ValueError(
            f"{flag('absorb')} leaves its levels free, but SDCA and {flag('cv')} need l2 on every term"
        )
    if setup.absorbs and (setup.device or in_parts(given, setup)):
        others = f"{flag('memory')}, {flag('scheduler')} or {flag('device')}"
        raise ValueError(f"{flag('absorb')} needs one file that fits in memory, with no {others}")
    whole = [flag(option) for option in ("device", "monotone", *KEYS) if getattr(setup, option) is not None]
    if share is not None:
        whole.append(f"{flag('validate')} with a fraction")
    if whole and in_parts(given, setup):
        raise ValueError(
            f"{whole[0]} needs one file that fits in memory, with no {flag('memory')} or {flag('scheduler')}"
        )
    if setup.device is not None:
        require_extra("torch", flag("device"))
        from descend.data.tensors import check_device

        check_device(setup.device)


def _without_certain_rows(learnt: Learnt, loss: LossTerm) -> tuple[Learnt, list[LeftOut]]:
    """Those that only infinite fixed effects would fit."""
    if not learnt.design.absorbed.any() or (loss.link == "identity" and not loss.classifies):
        return learnt, []
    rows, left_out = finite_rows(learnt.design, learnt.data, loss)
    keys = {name: own[rows] for name, own in learnt.keys.items()}
    return learnt._replace(data=learnt.data.take(rows), keys=keys), left_out


def _problem(learnt: Learnt, setup: Setup, loss: LossTerm, classes: np.ndarray | None) -> LinearProblem:
    """Without its penalty."""
    design, data = learnt.design, learnt.data
    options: dict[str, Any] = {"intercept": not setup.no_intercept}
    if setup.group_levels:
        options["groups"] = design.level_groups()
    if (signs := design.by_feature(lambda term: term.signs(), float)).any():
        options["constraint"] = Box(np.where(signs > 0, 0.0, -np.inf), np.where(signs < 0, 0.0, np.inf))
    if learnt.pieces:
        problem = LinearProblem(learnt.pieces(classes), None, loss, **options)
    else:
        X = data.X if setup.absorbs else _placed(data.X, setup.device)
        problem = LinearProblem(X, data.y, loss, sample_weight=data.weights, offset=data.offset, **options)
    if learnt.recipe:
        problem.column_name = design.feature_name
    return problem


def _penalised(prior: Prior, learnt: Learnt, setup: Setup, left_out: Sequence[LeftOut]) -> Training:
    """The blocks of curves and random intercepts get the prior, until REML has spoken."""
    design, recipe, shrinkage = learnt.design, learnt.recipe, None
    exempt = np.zeros(design.features, bool)
    if setup.unpenalised:
        indices = [index.strip() for listed in setup.unpenalised for index in listed.split(",")]
        exempt = design.features_of(recipe.free if recipe else indices)
    blocks = strengths.declared_blocks(design, exempt & (setup.l2 != 0))
    # The group lasso needs one penalty for all of a term.
    declared = (strengths.numbered(blocks, design.features) >= 0) & (not setup.group_levels)
    l2, others = declared * (prior.l2 if blocks else 0.0), ~(exempt | declared | design.absorbed)
    if recipe and recipe.default_penalty:
        shrinkage = Shrinkage(prior, design, exempt, l2).before_fitting(learnt.shrunk)
        l2 = shrinkage.l2
    else:
        l2 += others * (prior.l2 if setup.l2 is None else setup.l2)
    l1 = others * setup.l1 if setup.l1 else 0.0
    absorption = examined(prior.problem, learnt, l2 + l1 == 0, left_out)
    if absorption.dropped.any():  # any l2 holds them at 0
        l2 = np.where(absorption.dropped, prior.l2, l2)
        shrinkage = shrinkage and replace(shrinkage, l2=l2)
    problem = prior.problem.with_penalty(l2, l1)
    return Training(problem, design, learnt.keys, learnt.histograms, prior, blocks, shrinkage, absorption)


def _given_loss(setup: Setup) -> LossTerm | None:
    if setup.loss is None:
        return None if setup.exposure is None else Poisson()
    loss = named_loss(setup.loss)
    if setup.exposure is not None and loss.score != "deviance":
        raise ValueError(
            f"{flag('exposure')} is for the Poisson, negative binomial, Gamma, Tweedie and binomial losses, "
            f"not {loss.name}"
        )
    return loss


def _learn(given: Data, setup: Setup, share: float | None, seed: int, notify: Notify) -> Learnt:
    if not in_parts(given, setup):
        return learn_from(given, setup, share, seed, notify)
    if setup.loss is not None:
        require_smooth("data in parts", named_loss(setup.loss), None)
    parts = open_parts(given, setup, notify)
    from descend.modelling.parts.learning import learn_from_parts

    return learn_from_parts(given, parts, setup, notify)


def _placed(X: Any, device: str | None) -> Any:
    if device is None:
        return dense_if_small(X)
    from descend.data.tensors import on_device

    return on_device(expanded(X), device)


def _target(learnt: Learnt, setup: Setup, loss: LossTerm) -> tuple[np.ndarray | None, np.ndarray]:
    data, absorbs = learnt.data, learnt.design.absorbed.any()
    classes: np.ndarray | None
    if not loss.classifies:
        classes, y = None, labels.numeric_target(data, loss)
    elif labels.are_lists(data.y):
        classes, y = labels.training_labels(data, loss)
    else:
        classes, y = labels.training_classes(data)
    outputs = 1 if classes is None or (len(classes) == 2 and y.ndim == 1) else len(classes)
    coefficients = data.X.shape[1] * outputs
    if coefficients > MAX_COEFFICIENTS:
        raise ValueError(
            f"{data.places.path} needs {coefficients:,} coefficients (features times classes), "
            f"above the limit of {MAX_COEFFICIENTS:,}"
        )
    given = {"offset": data.offset is not None, "absorb": absorbs, "monotone": setup.monotone}
    option = next((name for name in given if given[name]), None)
    if option and classes is not None and (outputs > 1 or loss.per_class):
        raise ValueError(
            f"{flag(option)} needs one margin a row, but the {loss.name} loss has one for each class "
            f"({len(classes):,} here); if the target is a number, give {flag('loss', 'squared')} or poisson"
        )
    if absorbs and not loss.smooth:
        raise ValueError(f"{flag('absorb')} needs a smooth loss, and the {loss.name} loss has a kink")
    return (classes, y) if setup.positive is None else labels.with_positive(setup.positive, classes, y)


def _choices(learnt: Learnt, setup: Setup, prior: Prior, classes: np.ndarray | None) -> Iterator[str]:
    """What was read, and what was made of it."""
    design, data, y = learnt.design, learnt.data, learnt.data.y
    size = f"{counted(learnt.rows, 'row')}, {counted(design.width, 'feature')}"
    named = f"target {learnt.recipe.roles.target}: " if learnt.recipe else ""
    if classes is None:
        kind = "rates" if learnt.recipe and learnt.recipe.rates else "values"
        found = f"{kind} from {y.min():g} to {y.max():g}"
    else:
        kind = "classes" if y.ndim == 1 else "labels"
        found = f"{len(classes):,} {kind} ({listing([label_text(label) for label in classes])})"
        found += ", of which a row has any number" * (y.ndim == 2)
    yield f"{data.places.path}: {size}, {named}{found}"
    yield from (f"  {note}" for note in learnt.notes)

    why = (
        "for counts over an exposure"
        if setup.exposure
        else f"chosen from the labels; {flag('loss')} overrides"
    )
    l1 = f", l1 = {setup.l1:.3g}" if setup.l1 else ""
    l1 += " on whole columns" * setup.group_levels
    free = f", except on {listing(setup.unpenalised)}" if setup.unpenalised else ""
    if learnt.recipe and learnt.recipe.default_penalty:
        penalty = ", with no penalty on a term that the data determine"
    else:
        penalty = f", l2 = {prior.l2 if setup.l2 is None else setup.l2:.3g}{l1}{free}"
    loss = named_loss(setup.loss or prior.problem.loss)
    yield f"{loss.spec} loss{'' if setup.loss else f' ({why})'}{penalty}"


def _doubts(learnt: Learnt, classes: np.ndarray, y: np.ndarray) -> Iterator[str]:
    """What looks amiss in the classes."""
    data = learnt.data
    declared = learnt.recipe is not None and learnt.recipe.categorical_target
    if not declared and (twins := labels.case_twins(classes)):
        yield f"these classes differ only in letter case: {listing(twins)}"
    if y.ndim == 2:
        if labels.may_be_decimals(data.y):
            yield "no row has over two labels; if 1,5 stands for a number, write it as 1.5"
    elif classes.dtype.kind == "f" and len(classes) > 2 and classes.min() >= 0 and classes.max() <= 1:
        yield f"the classes look like proportions, for which {flag('loss', 'binomial')} is meant"
    elif learnt.rows > 3 * len(classes) and (lone := labels.lone_classes(data, classes, y)):
        yield f"these classes have a single row, which may be a slip or a second header: {lone}"
