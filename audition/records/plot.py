"""Plots, as SVG that Prefect, a notebook and a web page all show as it is."""

import math
from collections.abc import Sequence

_WIDTH, _HEIGHT = 560, 320
_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 540, 32, 270
_INK, _GRID, _P50, _P90, _TARGET = "#333", "#e3e3e3", "#1f6fb5", "#c26a00", "#777"


def latency_plot(levels: Sequence[tuple[int, float, float, float]], target: float) -> str:
    """Each level is its concurrency, throughput, p50 and p90."""
    axes = _Axes(max(level[1] for level in levels), max(target, *(level[3] for level in levels)))
    x, y = axes.x, axes.y
    parts = axes.grid("throughput (replies a second)", "latency (s)")
    parts += [_line([(_LEFT, y(target)), (_RIGHT, y(target))], _TARGET, 'stroke-dasharray="6 4"')]
    for column, colour in ((3, _P90), (2, _P50)):
        points = [(x(level[1]), y(level[column])) for level in levels]
        parts += [_line(points, colour, 'stroke-width="2"')]
        parts += [f'<circle cx="{a}" cy="{b}" r="3.5" fill="{colour}"/>' for a, b in points]
    parts += [_text(x(at) + 7, y(p50) + 13, str(n), "start", _P50) for n, at, p50, _ in levels]
    parts += [
        _text(_LEFT, 20, "p50, with the requests at once", "start", _P50),
        _text(340, 20, "p90", colour=_P90),
        _text(_RIGHT, 20, f"target, {target:g} s", "end", _TARGET),
    ]
    return _svg(parts, "Latency against throughput")


def loss_plot(curve: Sequence[tuple[int, float]], steps: int) -> str:
    """Each point is a step and its training loss."""
    curve = [(step, loss) for step, loss in curve if math.isfinite(loss)]
    axes = _Axes(max(steps, 5), max((loss for _, loss in curve if loss > 0), default=1))
    points = [(axes.x(step), axes.y(loss)) for step, loss in curve]
    parts = [*axes.grid("step", "training loss"), _line(points, _P50, 'stroke-width="2"')]
    parts += [f'<circle cx="{a}" cy="{b}" r="3.5" fill="{_P50}"/>' for a, b in points[-1:]]
    return _svg(parts, "Training loss by step")


class _Axes:
    def __init__(self, most_across: float, most_up: float) -> None:
        self._across, self._up = _ticks(most_across), _ticks(most_up)

    def x(self, value: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * value / self._across[-1], 1)

    def y(self, value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * value / self._up[-1], 1)

    def grid(self, across: str, up: str) -> list[str]:
        x, y = self.x, self.y
        parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>']
        for tick in self._across:
            parts += [_line([(x(tick), _TOP), (x(tick), _BOTTOM)], _GRID)]
            parts += [_text(x(tick), _BOTTOM + 18, f"{tick:g}")]
        for tick in self._up:
            parts += [_line([(_LEFT, y(tick)), (_RIGHT, y(tick))], _GRID)]
            parts += [_text(_LEFT - 8, y(tick) + 4, f"{tick:g}", "end")]
        return [
            *parts,
            _text((_LEFT + _RIGHT) / 2, _HEIGHT - 10, across),
            f'<g transform="rotate(-90)">{_text(-(_TOP + _BOTTOM) / 2, 16, up)}</g>',
        ]


def _svg(parts: Sequence[str], label: str) -> str:
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" '
        f'width="{_WIDTH}" role="img" aria-label="{label}" '
        f'font-family="sans-serif" font-size="13">{"".join(parts)}</svg>'
    )


def _ticks(most: float) -> list[float]:
    """Round steps from zero to a little past `most`."""
    reach = 1.05 * most
    power = 10 ** math.floor(math.log10(reach / 5))
    step = next(n * power for n in (1, 2, 5, 10) if 6 * n * power >= reach)
    return [n * step for n in range(math.ceil(reach / step) + 1)]


def _line(points: Sequence[tuple[float, float]], colour: str, style: str = "") -> str:
    path = " ".join(f"{a},{b}" for a, b in points)
    return f'<polyline points="{path}" fill="none" stroke="{colour}" {style}/>'


def _text(x: float, y: float, words: str, anchor: str = "middle", colour: str = _INK) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{words}</text>'
