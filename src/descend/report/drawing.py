"""Any chart, or a regularisation path, in Matplotlib, which is imported on first use."""

from __future__ import annotations

import io
import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from descend.report.charts import Chart
from descend.report.curves import colour, y_range

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Dollar signs and backslashes in a user's label are not mathematics.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
FEW_POINTS = 25
BARS_HEIGHT = 0.25  # as a share of the plot's
LONGEST_LEVEL = 16  # characters of its name
ROOM_FOR_LEVELS = 45  # characters that fit side by side
LABELLED = 6  # the largest coefficients of a path, which get a colour and a name
MOST_LINES = 2000  # more would only fill the picture in


def plot(chart: Chart, axes: Axes | None = None) -> Figure:
    """Draw on `axes`, or on a new pyplot figure that shows in a notebook and with `pyplot.show()`."""
    if not chart.lines:
        raise ValueError(f"nothing to plot: no {chart.y_label} was recorded")
    axes = axes or _new_axes()
    entries = _draw(chart, axes)
    axes.set_title(chart.title, **LITERAL)
    # The labels are set afterwards because a legend may drop those that start with an underscore.
    legend = axes.legend(list(entries), [""] * len(entries), fontsize="small")
    for text, label in zip(legend.get_texts(), entries.values(), strict=True):
        text.set(text=textwrap.fill(label, 40, max_lines=3), **LITERAL)
    return axes.figure.figure


def plot_path(strengths: np.ndarray, coef: np.ndarray, axes: Axes | None = None) -> Figure:
    """Each coefficient against the strength, which falls from left to right. `coef` has a row for each."""
    from descend.report.ticks import use_plain_ticks

    order = [k for k in np.argsort(-strengths) if strengths[k] > 0]
    if not order:
        raise ValueError("nothing to plot: a logarithmic axis needs a strength above 0")
    axes = axes or _new_axes()
    flat = coef[order].reshape(len(order), -1)
    sizes = np.abs(flat).max(axis=0)
    largest = np.argsort(-sizes, kind="stable")[: min(MOST_LINES, np.count_nonzero(sizes))]
    marker = "." if len(order) == 1 else ""
    if len(largest) > LABELLED:
        axes.plot(strengths[order], flat[:, largest[LABELLED:]], color="0.7", linewidth=0.6, marker=marker)
    for rank, place in enumerate(largest[:LABELLED]):
        *output, column = np.unravel_index(place, coef.shape[1:])
        label = f"column {column}" + (f", output {output[0]}" if output else "")
        axes.plot(strengths[order], flat[:, place], color=colour(rank), label=label, marker=marker)
    axes.axhline(0, color="0.3", linewidth=0.6)
    axes.set(xscale="log", xlabel="penalty strength", ylabel="coefficient", title="Regularisation path")
    use_plain_ticks(axes)
    axes.xaxis.set_inverted(True)
    axes.spines[["top", "right"]].set_visible(False)
    if len(largest):
        axes.legend(fontsize="small", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return axes.figure.figure


def _new_axes() -> Axes:
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def svg(chart: Chart) -> bytes:
    """The picture without title or legend, which a page sets as text. The user's style has no say in it."""
    from matplotlib import style
    from matplotlib.figure import Figure

    picture = io.BytesIO()
    with style.context(["default", {"svg.hashsalt": "descend", "font.size": 10.5}]):
        figure = Figure(figsize=(4.8, 3.4), layout="constrained")
        _draw(chart, figure.subplots())
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return picture.getvalue()


def _draw(chart: Chart, axes: Axes) -> dict[Artist, str]:
    """Draw everything but the title and the legend, and return the legend's entries."""
    from descend.report.ticks import use_plain_ticks

    axes.set(xscale="log" if chart.log_x else "linear", yscale="log" if chart.log_y else "linear")
    bottom, top = y_range(chart.lines, logarithmic=chart.log_y)
    axes.set_ylim(bottom, top)
    use_plain_ticks(axes)
    entries: dict[Artist, str] = {}
    if chart.levels:
        _name_levels(chart, axes)
    for line in chart.lines:
        curve = line.curve
        if chart.levels:
            axes.vlines(curve.x, curve.low, curve.high, color=line.colour)
            entries[axes.plot(curve.x, curve.mean, "o", color=line.colour, markersize=4)[0]] = line.label
            continue
        marker = "." if line.style != "dashed" and len(curve.x) <= FEW_POINTS else ""
        (drawn,) = axes.plot(curve.x, curve.mean, color=line.colour, linestyle=line.style, marker=marker)
        entries[drawn] = line.label
        if line.style != "dashed" and (curve.low < curve.high).any():
            axes.fill_between(curve.x, curve.low, curve.high, color=line.colour, alpha=0.18, linewidth=0)
    if chart.weights is not None and chart.weights.any():
        entries[_draw_weights(chart, chart.weights, axes)] = "weight"
    if chart.floor > bottom > 0:
        strip = axes.axhspan(bottom, chart.floor, color="0.5", alpha=0.2, linewidth=0)
        entries[strip] = "possible slack of the lower bound"
    if chart.marked_x is not None:
        curve = chart.lines[0].curve
        height = np.interp(np.log(chart.marked_x), np.log(curve.x), curve.mean)
        axes.plot(chart.marked_x, height, "o", color="black", markersize=11, fillstyle="none")
    axes.set_xlabel(chart.x_label, **LITERAL)
    axes.set_ylabel(chart.y_label, **LITERAL)
    axes.grid(color="0.5", alpha=0.2, linewidth=0.6)
    axes.spines[["top", "right"]].set_visible(False)
    return entries


def _name_levels(chart: Chart, axes: Axes) -> None:
    names = [own if len(own) <= LONGEST_LEVEL else own[: LONGEST_LEVEL - 1] + "…" for own in chart.levels]
    crowded = len(names) * (1 + max(map(len, names))) > ROOM_FOR_LEVELS
    axes.set_xticks(range(len(names)), names, rotation=90 * crowded, fontsize="small", **LITERAL)
    axes.set_xlim(-0.6, len(names) - 0.4)


def _draw_weights(chart: Chart, weights: np.ndarray, axes: Axes) -> Artist:
    """In a strip below the lines. A bar's area is its weight, as the values may be unevenly spaced."""
    scale = axes.yaxis.get_transform()
    bottom, top = scale.transform(np.array(axes.get_ylim()))
    axes.set_ylim(*scale.inverted().transform(np.array([top - (top - bottom) / (1 - BARS_HEIGHT), top])))
    scale = axes.xaxis.get_transform()
    x = scale.transform(chart.lines[0].curve.x)
    gaps = np.pad(np.diff(x), 1, "edge") if len(x) > 1 else np.ones(2)
    left, right = x - gaps[:-1] / 2, x + gaps[1:] / 2
    heights = np.divide(weights, right - left, out=0 * x, where=right > left)
    heights *= 0.9 * BARS_HEIGHT / (heights.max() or 1.0)
    left, right = (x - 0.4, x + 0.4) if chart.levels else map(scale.inverted().transform, (left, right))
    style: dict[str, Any] = {"color": "0.75", "linewidth": 0, "transform": axes.get_xaxis_transform()}
    return axes.bar(left, heights, right - left, align="edge", **style)[0]
