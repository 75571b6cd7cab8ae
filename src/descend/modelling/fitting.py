"""From data and the options to a fitted model: what `descend.fit` and the command both do."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from descend.files.flags import flag
from descend.files.output import check_outputs
from descend.files.wording import listing
from descend.kernels.threads import using_threads
from descend.modelling import splitting
from descend.modelling.accumulators import loss_as_score
from descend.modelling.checkpoint import Checkpoint
from descend.modelling.inference.errors import Inferred, infer
from descend.modelling.model import Model
from descend.modelling.model_file import require_storable, save_model
from descend.modelling.model_view import model_view, path_chart
from descend.modelling.options import Data, Job, Notify, Setup
from descend.modelling.parts.streaming import in_parts
from descend.modelling.predictor import Inference
from descend.modelling.reporting import loss_columns, validation, write_report
from descend.modelling.setting_up import read_training
from descend.modelling.training import Training
from descend.modelling.weights import feature_totals
from descend.report.charts import Chart, cross_validation_chart
from descend.solve.compare import minimize_with
from descend.solve.cross_validation import held_out
from descend.solve.history import Row
from descend.solve.minimize import Fit
from descend.solve.path import path
from descend.solve.result import Interrupted, Result, SearchInterrupted, Status

STRENGTHS = 25  # that cross-validation tries


@dataclass(frozen=True)
class Fitted:
    model: Model
    result: Result
    interrupted: bool  # by Ctrl-C, so that the model is the best point until then
    figures: dict[str, Any]  # for JSON, beside the model's


def fit_model(data: Data, setup: Setup, job: Job, notify: Notify, show: Notify | None = None) -> Fitted:
    """Read, prepare, choose the penalty if asked, fit, and write what the job names.

    The choices become the model's notes. `show` gets each as it is made, and the progress.
    """
    notes: list[str] = []
    progress = show or (lambda line: None)

    def inform(line: str) -> None:
        notes.append(line)
        progress(line)

    _check(data, setup, job)
    split = [job.validate, job.seed] if isinstance(job.validate, float) else None
    saved = Checkpoint(job.checkpoint, data, setup, validate=split) if job.checkpoint else None
    with using_threads(job.threads):
        training = read_training(
            data, setup, notify, inform, job.validate, job.seed, [job.method], job.cv is not None
        )
    charts: list[Chart] = []
    if job.cv is not None:
        training, charts = _cross_validated(training, job.cv, job, notify, inform, progress)

    training, result, interrupted = _solved(training, job, saved, progress)
    result = training.absorption.completed(training.problem, result)
    remarks = training.penalty_notes()
    for line in remarks:
        inform(line)
    model = training.model(result)
    try:
        with using_threads(job.threads):
            inferred = infer(training, result, cross_validated=job.cv is not None)
    except KeyboardInterrupt:  # the fit is still worth saving
        inferred, interrupted = Inferred(Inference(["no standard errors: they were interrupted"])), True
    figures: dict[str, Any] = validation(training, [result], inform)
    remarks += inferred.figures.remarks
    if setup.group_levels:
        remarks.append("l1 keeps or drops each column whole")
    if setup.unpenalised:
        remarks.append(f"no penalty acts on {listing(setup.unpenalised)}")
    model = replace(
        model,
        inference=replace(inferred.figures, remarks=remarks),
        notes=tuple(notes),
        covariances=inferred.covariances,
        level_variances=inferred.level_variances,
        totals=feature_totals(training.design, training.problem),
        histograms=training.histograms,
    )
    if job.output:
        save_model(model, job.output)
    if job.report and len(result.history["steps"]):
        view = model_view(model, training.held_out, charts)
        write_report(job.report, data, training, {result.method.name: [result]}, view)
        progress(f"wrote {job.report}")
    if traffic := getattr(training.problem.data, "traffic", None):
        figures["rounds"] = traffic.rounds
    return Fitted(model, result, interrupted, figures)


def _check(data: Data, setup: Setup, job: Job) -> None:
    """Before the data is read."""
    Fit(**job.solver_options)  # which checks them
    outputs = {"a model": job.output, "a report": job.report, "a checkpoint": job.checkpoint}
    check_outputs(outputs, data, job.validate)
    if job.output or job.checkpoint:
        require_storable(setup.loss)
    if job.cv is not None and (in_parts(data, setup) or setup.device or job.checkpoint):
        raise ValueError(
            f"{flag('cv')} needs one file in memory, "
            f"with no {flag('memory')}, {flag('scheduler')}, {flag('device')} or {flag('checkpoint')}"
        )
    if job.checkpoint and not isinstance(data, Path):
        raise ValueError(f"{flag('checkpoint')} needs data in a file, by which it knows its problem again")
    if job.cv is None and job.cv_rule != "min":
        raise ValueError(f"{flag('cv_rule')} needs {flag('cv')}")
    for option in ("cv_group", "cv_time"):
        if getattr(setup, option) is not None and job.cv is None and not isinstance(job.validate, float):
            raise ValueError(f"{flag(option)} needs {flag('cv')}, or {flag('validate')} with a fraction")


def _cross_validated(
    training: Training, count: int, job: Job, notify: Notify, inform: Notify, progress: Notify
) -> tuple[Training, list[Chart]]:
    """The training with the penalty that `count` folds choose, and for a report the charts that show why."""
    # The folds scale curves and random intercepts too, so they start at their best.
    training = training.tuned()
    found = held_out(
        training.problem,
        STRENGTHS,
        splitting.folds(count, job.seed, training.keys),
        job.cv_rule,
        on_fold=lambda fold: progress(f"cross-validating: fold {fold + 1} of {count}"),
        **job.solver_options,
    )
    problem = training.problem.scaled(found.strength)
    weights = replace(training, problem=problem).weights
    chosen = ", ".join(f"{name} = {weight:.3g}" for name, weight in weights.items() if weight)
    chosen += " by the one-standard-error rule" * (job.cv_rule == "1se")
    ends = {found.strengths[0]: ", the strongest tried", found.strengths[-1]: ", the weakest tried"}
    # The loss adds up over a row's labels, and a score is their mean.
    labels = problem.data.outputs[0] if training.design.multilabel else 1
    name, score = loss_as_score(problem.loss, found.loss / labels)
    inform(f"cross-validation chose {chosen}{ends.get(found.strength, '')}: held-out {name} {score:.5g}")
    if found.uncertified:
        notify(
            f"warning: {found.uncertified} of cross-validation's {found.losses.size} fits were not certified"
        )

    charts = []
    if job.report:
        weight = weights["l1"] or weights["l2"]
        axis = found.strengths / found.strength * weight
        scores = loss_as_score(problem.loss, found.losses / labels)[1]
        charts.append(cross_validation_chart(axis, scores, chosen=weight, score_name=f"held-out {name}"))
        if weights["l1"] and not problem.data.outputs:
            fits = path(training.problem, found.strengths, **job.solver_options)
            charts.append(path_chart(training.design, axis, fits.coef, weight))
    return replace(training, problem=problem), charts


def _solved(
    training: Training, job: Job, saved: Checkpoint | None, progress: Notify
) -> tuple[Training, Result, bool]:
    """The training with its penalty settled, the result, and whether Ctrl-C ended it."""
    started, interrupted = time.perf_counter(), False
    latest = training

    def solve(own: Training, callback: Callable[[Row], None] | None) -> Result:
        nonlocal latest
        latest = own
        options: dict[str, Any] = job.solver_options | {"progress": job.progress}
        options["callback"] = saved.recording(own.problem, callback) if saved else callback
        x0 = saved.start(own, progress) if saved else None
        if x0 is None and not job.report:  # a report's curve is of a whole run
            return own.solve(**options)
        return minimize_with(loss_columns(own) if job.report else {}, own.problem, x0=x0, **options)

    try:
        with using_threads(job.threads):
            if job.method == "auto":
                result = training.settled(solve, tol=job.tol, max_passes=job.max_passes)[1]
            else:
                result = solve(training.for_any_method(), None)
    except Interrupted as interruption:
        result, interrupted = interruption.result, True
    except SearchInterrupted as search:
        latest = replace(latest, problem=search.problem, strengths=None, start=search.x)
        result = replace(latest.solve(max_steps=0), status=Status.BUDGET, message="interrupted")
        interrupted, saved = True, None  # a checkpoint may hold a better point
    result = replace(result, seconds=time.perf_counter() - started)  # the whole wait, monitoring included
    if saved:
        saved.save(result.x, result.objective)
    return latest, result, interrupted
