"""Line charts of latency, as files. Only a command that was asked for one imports matplotlib."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nfp_analyzer.errors import InputError

_SUFFIXES = (".svg", ".png", ".pdf")
_COLOURS = ("#d55e00", "#0072b2", "#009e73", "#666666")
"""Okabe and Ito's, which colour-blind readers can tell apart."""
SERIAL, PLAN, THIRD, GREY = range(len(_COLOURS))
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "sfc-nfp",
    "font.size": 9,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass(frozen=True, slots=True)
class Line:
    label: str
    points: Mapping[float, float]
    """Microseconds, by x."""
    colour: int
    dashed: bool = False
    measured: bool = False


@dataclass(frozen=True, slots=True)
class Panel:
    title: str
    lines: Sequence[Line]
    marks: Mapping[str, float] = field(default_factory=dict)
    """Named values of x."""


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    panels: Sequence[Panel]


def check(path: Path) -> None:
    """Refuse a file that cannot be written, before the work that would fill it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"{path}: the name of a plot must end in {', '.join(_SUFFIXES)}")
    if path.is_dir() or not path.parent.is_dir():
        raise InputError(f"{path}: a plot needs a file in a folder that exists")


def save(chart: Chart, path: Path) -> None:
    from matplotlib import rc_context, ticker
    from matplotlib.figure import Figure

    with rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure((max(7, 3.5 * len(chart.panels)), 4.2), layout="constrained")
        [row] = figure.subplots(1, len(chart.panels), sharey=True, squeeze=False)
        handles = {}
        for axes, panel in zip(row, chart.panels, strict=True):
            for line in panel.lines:
                [handles[line.label]] = axes.plot(
                    [*line.points],
                    [*line.points.values()],
                    color=_COLOURS[line.colour],
                    linestyle="--" if line.dashed else "-",
                    marker="o" if line.measured else "",
                    markersize=4,
                )
            for name, x in panel.marks.items():
                handles[name] = axes.axvline(x, color=_COLOURS[GREY], linestyle=":")
            axes.set(title=panel.title, xlabel=chart.x_label)
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
            axes.grid(alpha=0.25)
        values = [y for each in chart.panels for line in each.lines for y in line.points.values()]
        if values and min(values) > 0 and max(values) > 20 * min(values):
            row[0].set_yscale("log")
            row[0].yaxis.set_major_formatter("{x:,.10g}")
        else:
            row[0].set_ylim(bottom=-0.02 * max([1, *values]))
        row[0].set_ylabel(chart.y_label)
        figure.suptitle(chart.title)
        figure.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False)
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None, dpi=120)
