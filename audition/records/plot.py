"""Plots, as SVG that Prefect, a notebook and a web page all show as it is."""

import io
import math
import re
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# An open page asks for the same plots every few seconds.
@lru_cache(maxsize=64)
def latency_plot(levels: tuple[tuple[int, float, float, float], ...], target: float) -> str:
    """Plot latency against throughput. Each level is its concurrency, throughput, p50 and p90."""
    axes = _axes("throughput (replies a second)", "latency (s)")
    _, throughputs, p50s, p90s = zip(*levels, strict=True)
    axes.plot(throughputs, p50s, "o-", label="p50, with the requests at once", gid="p50")
    axes.plot(throughputs, p90s, "o-", label="p90", gid="p90")
    axes.axhline(target, color="grey", linestyle="--", label=f"target, {target:g} s")
    for callers, throughput, p50, _ in levels:
        axes.annotate(str(callers), (throughput, p50), (5, -10), textcoords="offset points")
    axes.legend()
    return _svg(_from_zero(axes), "Latency against throughput")


@lru_cache(maxsize=64)
def rating_plot(points: tuple[tuple[datetime, float, float, float], ...]) -> str:
    """Plot a rating against time. Each point is a moment, the rating and its interval's ends."""
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axes = _axes("time (UTC)", "rating")
    moments, ratings, lows, highs = zip(*points, strict=True)
    axes.fill_between(moments, lows, highs, alpha=0.2, linewidth=0)
    axes.plot(moments, ratings, "o-", markevery=slice(-1, None), gid="rating")
    ticks = AutoDateLocator(minticks=2, maxticks=6)
    axes.xaxis.set(major_locator=ticks, major_formatter=ConciseDateFormatter(ticks))
    return _svg(axes, "Rating over time")


def loss_plot(curve: Sequence[tuple[int, float]], steps: int) -> str:
    """Plot the loss so far in a run of `steps`. Each point is a step and its training loss."""
    curve = [(step, loss) for step, loss in curve if math.isfinite(loss)]
    axes = _axes("step", "training loss")
    axes.plot(
        [step for step, _ in curve], [loss for _, loss in curve], "o-", markevery=slice(-1, None)
    )
    axes.set_xlim(right=1.05 * max(steps, 5))
    return _svg(_from_zero(axes), "Training loss by step")


def _axes(across: str, up: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((6, 3.5), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.grid(alpha=0.3)
    return axes


def _from_zero(axes: "Axes") -> "Axes":
    axes.update_datalim([(0, 0)])
    axes.autoscale_view()
    axes.set(xlim=(0, None), ylim=(0, None))
    return axes


def _svg(axes: "Axes", label: str) -> str:
    from matplotlib import rc_context

    file = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.canvas.print_figure(file, format="svg")
    svg = f'<svg role="img" aria-label="{label}"' + file.getvalue().partition("<svg")[2]
    # The gateway's pages allow no inline style, so each becomes the attributes that mean the same.
    svg = re.sub(r"<(style|metadata)\b.*?</\1>", "", svg, flags=re.DOTALL)
    return re.sub(r'style="(.*?)"', lambda m: re.sub(r"([\w-]+): ([^;]+);?", r'\1="\2"', m[1]), svg)
