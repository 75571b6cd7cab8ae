"""The penalty's strength, chosen by cross-validation."""

from dataclasses import replace

from descend.modelling import splitting
from descend.modelling.accumulators import loss_as_score
from descend.modelling.model_view import path_chart
from descend.modelling.options import Job, Notify
from descend.modelling.training import Training
from descend.report.charts import Chart, cross_validation_chart
from descend.solve.cross_validation import held_out
from descend.solve.path import path

STRENGTHS = 25


def tuned(
    training: Training, count: int, job: Job, notify: Notify, inform: Notify, progress: Notify
) -> tuple[Training, list[Chart]]:
    """The training with the penalty that `count` folds choose, and for a report the charts that show why."""
    training = (
        training.tuned()
    )  # the folds scale curves and random intercepts too, so they start at their best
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
