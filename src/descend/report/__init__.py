"""Plots and the HTML page, from plain arrays.

Describe each method's seeds as a `Run`. Then `plot(convergence_chart(runs))` gives a Matplotlib figure, as
does any other chart, and `html_page(runs, title=...)` the whole report.
"""

from descend.report.charts import convergence_chart
from descend.report.drawing import plot, plot_path
from descend.report.page import html_page
from descend.report.runs import Run, Trial

__all__ = ["Run", "Trial", "convergence_chart", "html_page", "plot", "plot_path"]
