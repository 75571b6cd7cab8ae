"""From data and the options to a problem, with what was chosen on the way."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from descend.data.extras import require_extra
from descend.data.loading import require_smooth
from descend.files.examples import Examples
from descend.files.flags import flag
from descend.files.wording import counted, label_text, listing
from descend.losses.deviances import NegativeBinomial, Poisson
from descend.losses.loss_term import LossTerm
from descend.losses.named import named_loss
from descend.modelling import labels, strengths
from descend.modelling.absorption import Absorption, with_codes
from descend.modelling.design.matrix import dense_if_small, expanded
from descend.modelling.design.table import TableDesign
from descend.modelling.inference.terms import absorbed_spans
from descend.modelling.learning import Learnt, learn_from
from descend.modelling.model_file import MAX_COEFFICIENTS
from descend.modelling.options import KEYS, Data, Notify, Setup
from descend.modelling.parts.streaming import in_parts, open_parts
from descend.modelling.penalty import Prior, exempt_features
from descend.modelling.reading import read_prepared, scored_rows
from descend.modelling.scores import as_scored
from descend.modelling.shrinkage import Shrinkage
from descend.modelling.splitting import clusters_of
from descend.modelling.strengths import FeatureBlock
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
    if setup.group_levels and not setup.l1:
        raise ValueError(f"{flag('group_levels', True)} changes what l1 does, so it needs {flag('l1')}")
    if setup.cv_group is not None and setup.cv_time is not None:
        raise ValueError(f"rows are held out by {flag('cv_group')} or by {flag('cv_time')}, not by both")
    if setup.absorbs:
        _check_absorbing(given, setup, penalised)
        setup = replace(setup, no_intercept=False)  # the effects hold one anyway
    share = validate if isinstance(validate, int | float) else None
    as_penalised = replace(setup, l2=1.0) if penalised and setup.l2 is None else setup
    learnt = _learn(given, as_penalised, share, seed, notify)
    design, data = learnt.design, learnt.data
    loss = loss or named_loss(labels.default_loss(data, learnt.rows, learnt.recipe))
    classes, y = _target(data, loss)
    if setup.positive is not None:
        classes, y = labels.with_positive(setup.positive, classes, y)
    absorption = None
    if isinstance(design, TableDesign) and absorbed_spans(design):
        data, keys = replace(data, X=with_codes(data.X, design), y=y), learnt.keys
        absorption = _absorption(design, data, loss, classes)
        if (rows := absorption.rows) is not None:
            data, keys = data.take(rows), {name: own[rows] for name, own in keys.items()}
        learnt, y = learnt._replace(data=data, keys=keys), data.y
    # Trials repeat a row. Another exposure that weighs it has a unit, such as days.
    has_unit = learnt.recipe is not None and learnt.recipe.rates and loss.dispersed
    prior = Prior(_problem(learnt, setup, loss, classes, y), repeats=not has_unit)
    problem, blocks, shrinkage = _penalised(prior, learnt, setup, absorption)
    for line in _choices(learnt, setup, prior, classes, y):
        inform(line)
    if classes is not None:
        for line in _doubts(learnt, classes, y):
            notify(f"warning: {line}")
        if not isinstance(given, Path) and set(classes.tolist()) == {"False", "True"}:
            classes = classes == "True"  # a frame's booleans were read as words

    held_rows = learnt.held_out
    if validate is not None and share is None:
        prepared = read_prepared(validate, design, setup, notify)
        if (held_rows := scored_rows(prepared, design, notify)) is None:
            raise ValueError(f"{prepared.data.places.path} has no targets to validate on")
    held_out = None if held_rows is None else as_scored(held_rows, loss, classes, design.multilabel, notify)
    return Training(
        problem,
        held_out,
        design,
        classes,
        learnt.keys,
        learnt.histograms,
        prior,
        blocks,
        shrinkage,
        estimates_alpha,
        absorption,
    )


def _problem(
    learnt: Learnt, setup: Setup, loss: LossTerm, classes: np.ndarray | None, y: np.ndarray
) -> LinearProblem:
    """Without its penalty."""
    design, data = learnt.design, learnt.data
    options: dict[str, Any] = {"intercept": not setup.no_intercept}
    if setup.group_levels and isinstance(design, TableDesign):
        options["groups"] = design.level_groups()
    if (
        isinstance(design, TableDesign)
        and (signs := np.hstack([term.signs() for term in design.terms])).any()
    ):
        if classes is not None and y.ndim == 1 and (len(classes) > 2 or loss.per_class):
            raise ValueError(
                f"{flag('monotone')} needs one margin a row, but the {loss.name} loss has one for each class"
            )
        options["constraint"] = Box(np.where(signs > 0, 0.0, -np.inf), np.where(signs < 0, 0.0, np.inf))
    if learnt.pieces:
        problem = LinearProblem(learnt.pieces(classes), None, loss, **options)
    else:
        X = data.X if setup.absorbs else _placed(data.X, setup.device)
        problem = LinearProblem(X, y, loss, sample_weight=data.weights, offset=data.offset, **options)
    if isinstance(design, TableDesign):
        problem.column_name = design.feature_name
    return problem


def _check_absorbing(given: Data, setup: Setup, penalised: bool) -> None:
    if penalised:
        raise ValueError(
            f"{flag('absorb')} leaves its levels free, but SDCA and {flag('cv')} need l2 on every term"
        )
    if setup.device or in_parts(given, setup):
        others = f"{flag('memory')}, {flag('scheduler')} or {flag('device')}"
        raise ValueError(f"{flag('absorb')} needs one file that fits in memory, with no {others}")


def _absorption(
    design: TableDesign, data: Examples, loss: LossTerm, classes: np.ndarray | None
) -> Absorption:
    if classes is not None and (data.y.ndim == 2 or len(classes) > 2 or loss.per_class):
        raise ValueError(
            f"{flag('absorb')} needs one margin a row, but the {loss.name} loss has one for each of "
            f"{len(classes):,} classes; if the target is a number, give {flag('loss', 'squared')} or poisson"
        )
    if not loss.smooth:
        raise ValueError(f"{flag('absorb')} needs a smooth loss, and the {loss.name} loss has a kink")
    return Absorption(design, data, loss)


def _penalised(
    prior: Prior, learnt: Learnt, setup: Setup, absorption: Absorption | None
) -> tuple[LinearProblem, list[FeatureBlock], Shrinkage | None]:
    """The blocks of curves and random intercepts get the prior, until REML has spoken."""
    design, exempt = learnt.design, exempt_features(learnt, setup)
    absorbed = absorption.features if absorption else np.zeros(design.features, bool)
    blocks = strengths.declared_blocks(design, exempt & (setup.l2 != 0))
    # The group lasso needs one penalty for all of a term.
    declared = (strengths.numbered(blocks, design.features) >= 0) & (not setup.group_levels)
    l2, others, shrinkage = declared * (prior.l2 if blocks else 0.0), ~(exempt | declared | absorbed), None
    if learnt.recipe and learnt.recipe.default_penalty and isinstance(design, TableDesign):
        shrinkage = Shrinkage(prior, design, exempt, l2, absorbed).before_fitting(learnt.shrunk)
        l2 = shrinkage.l2
    else:
        l2 += others * (prior.l2 if setup.l2 is None else setup.l2)
    l1 = others * setup.l1 if setup.l1 else 0.0
    if absorption:
        absorption.examine(prior.problem, l2 + l1 == 0, clusters_of(learnt.keys))
    if absorption and absorption.dropped.any():  # any l2 holds them at 0
        l2 = np.where(absorption.dropped, prior.l2, l2)
        shrinkage = shrinkage and replace(shrinkage, l2=l2)
    return prior.problem.with_penalty(l2, l1), blocks, shrinkage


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


def _learn(path: Data, setup: Setup, share: float | None, seed: int, notify: Notify) -> Learnt:
    if in_parts(path, setup):
        return _learn_in_parts(path, setup, share, notify)
    if setup.device is not None:
        require_extra("torch", flag("device"))
        from descend.data.tensors import check_device

        check_device(setup.device)
    return learn_from(path, setup, share, seed, notify)


def _learn_in_parts(path: Path, setup: Setup, share: float | None, notify: Notify) -> Learnt:
    whole = [flag(option) for option in ("device", "monotone", *KEYS) if getattr(setup, option) is not None]
    if whole or share is not None:
        option = whole[0] if whole else f"{flag('validate')} with a fraction"
        raise ValueError(
            f"{option} needs one file that fits in memory, with no {flag('memory')} or {flag('scheduler')}"
        )
    if setup.loss is not None:
        require_smooth("data in parts", named_loss(setup.loss), None)
    parts = open_parts(path, setup, notify)
    from descend.modelling.parts.rows import read_parts

    return read_parts(path, parts, setup, notify)


def _placed(X: Any, device: str | None) -> Any:
    if device is None:
        return dense_if_small(X)
    from descend.data.tensors import on_device

    return on_device(expanded(X), device)


def _target(data: Examples, loss: LossTerm) -> tuple[np.ndarray | None, np.ndarray]:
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
    if data.offset is not None and classes is not None and (len(classes) > 2 or loss.per_class):
        raise ValueError(
            f"{flag('offset')} needs one margin a row, but the {loss.name} loss has one for each of "
            f"{len(classes):,} classes; if the target is a number, give {flag('loss', 'squared')} or poisson"
        )
    return classes, y


def _choices(
    learnt: Learnt, setup: Setup, prior: Prior, classes: np.ndarray | None, y: np.ndarray
) -> Iterator[str]:
    """What was read, and what was made of it."""
    design, data = learnt.design, learnt.data
    size = f"{counted(learnt.rows, 'row')}, {counted(design.width, 'feature')}"
    named = f"target {design.roles.target}: " if isinstance(design, TableDesign) else ""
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
