"""What the figures draw, read back from Matplotlib's own artists."""

import html
import io

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from descend import report
from descend.report import Run, Trial, charts

NAN = np.nan


def trial(status="budget", **history):
    length = len(next(iter(history.values())))
    return Trial({"passes": np.arange(length)} | history, status)


def draw(chart):
    axes = Figure(layout="constrained").subplots()
    report.plot(chart, axes).savefig(io.BytesIO(), format="svg")
    return axes


def convergence(*runs, against="passes"):
    return draw(report.convergence_chart(runs, against))


def test_all_runs_are_measured_from_the_best_lower_bound():
    loose = Run("loose", [trial(objective=[9, 5, 3], gap=[NAN, np.inf, 2.5], bound=[20, 10, 5])])
    sharp = Run("sharp", [trial(objective=[9, 2.1], gap=[50, 0.1])])
    axes = convergence(loose, sharp)
    first, second, bound = axes.lines
    assert_allclose(first.get_ydata(), [7, 3, 1])
    assert_allclose(second.get_ydata(), [7, 0.1])
    assert_allclose(bound.get_ydata(), [20, 10, 5])
    assert bound.get_linestyle() == "--"
    assert bound.get_color() == first.get_color() != second.get_color()
    assert (axes.get_yscale(), axes.get_ylabel()) == ("log", "objective above best lower bound")


def test_without_a_lower_bound_the_best_value_is_named_and_left_out():
    axes = convergence(Run("a", [trial(objective=[1, -2, -3])]))
    assert_allclose(axes.lines[0].get_xydata(), [[0, 4], [1, 1]])
    assert axes.get_ylabel() == "objective above best value seen"


def test_a_gap_of_zero_is_drawn_at_rounding_level():
    axes = convergence(Run("Newton", [trial(objective=[2, 1], gap=[NAN, 0])]))
    assert_allclose(axes.lines[0].get_ydata(), [1, np.finfo(float).eps])


@pytest.mark.parametrize("objective", [[NAN, NAN], [3, 2]])
def test_a_bound_on_the_squared_gradient_is_drawn_as_a_norm(objective):
    history = trial(objective=objective, gradient_norm=[2, 1], bound=[np.inf, 9])
    axes = convergence(Run("a", [history], bounds_gradient=True))
    assert axes.get_ylabel() == "gradient norm"
    assert_allclose(axes.lines[1].get_xydata(), [[1, 3]])


def test_seeds_that_record_at_different_times_and_stop_apart():
    early = trial(seconds=[0, 1], gradient_norm=[100, 2])
    late = trial(seconds=[0, 2], gradient_norm=[100, 1])
    axes = convergence(Run("a", [early, late]), against="seconds")
    assert_allclose(axes.lines[0].get_xydata(), [[0, 100], [1, (2 + 10) / 2], [2, (2 + 1) / 2]])
    band = {tuple(corner) for corner in axes.collections[0].get_paths()[0].vertices.round(9)}
    assert band == {(0, 100), (1, 2), (1, 10), (2, 1), (2, 2)}


@pytest.mark.filterwarnings("error", "ignore::DeprecationWarning")  # old Matplotlib, on a new pyparsing
def test_divergence_does_not_flatten_the_other_runs():
    blown = trial("diverged", objective=[1, 1e80, 1.7e308, np.inf, NAN])
    axes = convergence(Run("bad", [blown, blown]), Run("good", [trial(objective=[1, 1e-6], gap=[1, 1e-6])]))
    bottom, top = axes.get_ylim()
    assert 1e-7 < bottom < 1e-6
    assert 1 < top < 1e4


def test_a_very_loose_bound_is_given_in_the_legend_and_does_not_stretch_the_axis():
    axes = convergence(Run("a", [trial(objective=[1, 0.1], gap=[1, 0.1], bound=[1e12, 1e11])]))
    assert axes.get_ylim()[1] < 2
    assert "above the plot, at 1e+11" in axes.get_legend().get_texts()[1].get_text()


def test_one_lucky_seed_does_not_stretch_the_axis():
    seeds = [trial(gradient_norm=[1, dip, 0.1]) for dip in (1e-9, 0.4)]
    assert 0.01 < convergence(Run("a", seeds)).get_ylim()[0] < 0.1


def test_a_known_optimum_on_logarithmic_axes():
    run = Run("a", [trial(objective=[9, 4, 3.5, 3], gap=[9, 9, 9, 9])])
    axes = draw(report.convergence_chart([run], optimum=3, log_x=True))
    assert_allclose(axes.lines[0].get_xydata(), [[1, 1], [2, 0.5]])
    assert (axes.get_xscale(), axes.get_ylabel()) == ("log", "objective above the optimum")


@pytest.mark.parametrize(("values", "scale"), [([4, 2], "log"), ([4, -2], "linear")])
def test_any_column_is_drawn_as_it_is(values, scale):
    axes = draw(report.convergence_chart([Run("a", [trial(objective=[2, 1], mine=values)])], column="mine"))
    assert_allclose(axes.lines[0].get_ydata(), values)
    assert (axes.get_yscale(), axes.get_ylabel()) == (scale, "mine")


@pytest.mark.parametrize("values", [[1e3, 1e-9], [0.6, 0.2], [1e6 + 0.2, 1e6], [5, -2e4]])
def test_ticks_are_plain_numbers_that_equal_their_places(values):
    axis = draw(report.convergence_chart([Run("a", [trial(mine=values)])], column="mine")).yaxis
    labels = [label for label in axis.get_ticklabels(which="both") if label.get_text()]
    assert len(labels) >= 3
    for label in labels:
        assert float(label.get_text().replace(",", "")) == pytest.approx(label.get_position()[1], rel=1e-11)
    assert not axis.get_offset_text().get_text()


def test_a_long_history_is_thinned_and_keeps_its_ends():
    norms = 1 / np.arange(1, 200_001)
    points = convergence(Run("a", [trial(gradient_norm=norms)])).lines[0].get_xydata()
    assert len(points) < 1000
    assert_allclose(points[[0, 1, -1]], [[0, 1], [1, 0.5], [199_999, norms[-1]]])


def test_many_runs_have_distinct_colours():
    axes = convergence(*(Run(str(index), [trial(gradient_norm=[2, 1])]) for index in range(15)))
    assert len({line.get_color() for line in axes.lines}) == 15


def test_a_run_keeps_its_colour_where_others_have_no_data():
    runs = [
        Run("GD", [trial(gradient_norm=[2, 1])]),
        Run("SGD", [trial(gradient_norm=[2, 1], variance=[4, 3])]),
    ]
    (variance,) = draw(charts.variance_chart(runs)).lines
    assert_allclose(variance.get_ydata(), [4, 3])
    assert variance.get_color() == convergence(*runs).lines[1].get_color()


@pytest.mark.parametrize(
    ("extra", "label", "values"),
    [({}, "a, training objective", [3, 2]), ({"training_loss": [3, -1]}, "a, training", [3, -1])],
)
def test_training_beside_held_out_loss(extra, label, values):
    axes = draw(charts.held_out_chart([Run("a", [trial(objective=[3, 2], held_out_loss=[4, 5], **extra)])]))
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["a, held out", label]
    assert_allclose([line.get_ydata() for line in axes.lines], [[4, 5], values])


def test_cross_validation_marks_the_pick():
    axes = draw(charts.cross_validation_chart([1, 0.1, 0.01], [[5, 1, 2], [7, 3, 4]], chosen=0.1))
    curve, pick = axes.lines
    assert_allclose(curve.get_xydata(), [[0.01, 3], [0.1, 2], [1, 6]])
    assert_allclose(pick.get_xydata(), [[0.1, 2]])
    assert axes.get_xscale() == "log"


@pytest.mark.parametrize("name", ["$5 to $10", r"$\nonsense{$", "_hidden", "<script>"])
def test_names_stay_text(name):
    def rendered(chart):
        picture = io.StringIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            report.plot(chart, Figure().subplots()).savefig(picture, format="svg")
        return picture.getvalue().count(f">{html.escape(name)}</text>")

    assert rendered(report.convergence_chart([Run(name, [trial(gradient_norm=[2, 1])])])) == 1
    assert rendered(charts.cross_validation_chart([1, 2], [[1, 2]], chosen=1, score_name=name)) == 2


def test_only_a_plot_without_axes_opens_a_pyplot_figure():
    pyplot.switch_backend("agg")
    runs = [Run("a", [trial(gradient_norm=[2, 1])])]
    before = pyplot.get_fignums()
    convergence(*runs)
    figure = report.plot(report.convergence_chart(runs))
    assert pyplot.get_fignums() == [*before, figure.number]
    pyplot.close(figure)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: trial(objective=[1, 2], gap=[1]), "equally long"),
        (lambda: trial(objective=[]), "non-empty"),
        (lambda: Run("a", []), "at least one trial"),
        (lambda: convergence(Run("a", [trial(objective=[NAN])])), "nothing to plot"),
        (lambda: convergence(Run("a", [trial(objective=[1])]), against="time"), "against must be"),
        (lambda: report.convergence_chart([Run("a", [trial(gap=[1])])], column="gab"), "one of passes, gap"),
        (lambda: charts.cross_validation_chart([1, 2], [[1, 2, 3]], chosen=1), "do not fit"),
        (lambda: charts.cross_validation_chart([0, 2], [[1, 2]], chosen=2), "positive"),
        (lambda: report.html_page([], title="a"), "at least one run"),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
