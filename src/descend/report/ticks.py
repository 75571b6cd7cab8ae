"""Ticks as plain numbers, such as 0.02, 1,000 and 1e-6: no powers of ten, and no offset in a corner."""

from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, MaxNLocator, NullLocator

# An axis of up to so many decades has labels between the powers of ten. Side by side, they need more room.
MINOR_DECADES = {"x": 1, "y": 2}
# Within this factor, as ratios often are, a logarithmic y axis has evenly stepped labels.
NARROW = 4


def plain(value: float, place: float | None = None) -> str:
    if not value or 1e-4 <= abs(value) < 1e7:
        return f"{value + 0.0:,.12g}"  # adding 0 removes the sign of -0.0
    digits, _, exponent = f"{value:.11e}".partition("e")
    return f"{float(digits):.12g}e{int(exponent)}"


class _PlainLog(LogFormatter):
    """Matplotlib still chooses which ticks of a logarithmic axis have room for a label."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        return super().__call__(x, pos) and plain(x)


def use_plain_ticks(axes: Axes) -> None:
    """Call it once the scales and the y range are set."""
    for name, axis in (("x", axes.xaxis), ("y", axes.yaxis)):
        low, high = axis.get_view_interval()
        if axis.get_scale() == "log" and (name == "x" or high > NARROW * low):
            axis.set_major_formatter(plain)
            axis.set_minor_formatter(_PlainLog(minor_thresholds=(MINOR_DECADES[name], 0.4)))
        else:
            axis.set_minor_locator(NullLocator())
            axis.set_major_locator(MaxNLocator(nbins=6, steps=[1, 2, 5, 10]))
            axis.set_major_formatter(plain)
