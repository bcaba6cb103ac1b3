"""Plots, as SVG that Prefect, a notebook and a web page all show as it is."""

import io
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def latency_plot(levels: Sequence[tuple[int, float, float, float]], target: float) -> str:
    """Plot latency against throughput. Each level is its concurrency, throughput, p50 and p90."""
    axes = _axes("throughput (replies a second)", "latency (s)")
    _, throughputs, p50s, p90s = zip(*levels, strict=True)
    axes.plot(throughputs, p50s, "o-", label="p50, with the requests at once", gid="p50")
    axes.plot(throughputs, p90s, "o-", label="p90", gid="p90")
    axes.axhline(target, color="grey", linestyle="--", label=f"target, {target:g} s")
    for callers, throughput, p50, _ in levels:
        axes.annotate(str(callers), (throughput, p50), (5, -10), textcoords="offset points")
    axes.legend()
    return _svg(axes, "Latency against throughput")


def loss_plot(curve: Sequence[tuple[int, float]], steps: int) -> str:
    """Plot the loss so far in a run of `steps`. Each point is a step and its training loss."""
    curve = [(step, loss) for step, loss in curve if math.isfinite(loss)]
    axes = _axes("step", "training loss")
    axes.plot(
        [step for step, _ in curve], [loss for _, loss in curve], "o-", markevery=slice(-1, None)
    )
    axes.set_xlim(right=1.05 * max(steps, 5))
    return _svg(axes, "Training loss by step")


def _axes(across: str, up: str) -> "Axes":
    from matplotlib.figure import Figure

    axes = Figure((6, 3.5), layout="constrained").add_subplot(xlabel=across, ylabel=up)
    axes.update_datalim([(0, 0)])
    axes.grid(alpha=0.3)
    return axes


def _svg(axes: "Axes", label: str) -> str:
    from matplotlib import rc_context

    axes.set(xlim=(0, None), ylim=(0, None))
    file = io.StringIO()
    with rc_context({"svg.fonttype": "none"}):
        axes.figure.canvas.print_figure(file, format="svg")
    svg = f'<svg role="img" aria-label="{label}"' + file.getvalue().partition("<svg")[2]
    # The gateway's pages allow no inline style, so each becomes the attributes that mean the same.
    svg = re.sub(r"<(style|metadata)\b.*?</\1>", "", svg, flags=re.DOTALL)
    return re.sub(r'style="(.*?)"', lambda m: re.sub(r"([\w-]+): ([^;]+);?", r'\1="\2"', m[1]), svg)
