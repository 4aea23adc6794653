"""A probe's figures as a table and as a plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from rich.console import Console
from rich.table import Table

from stream_sr.live.probe import LOOP, TOTAL
from stream_sr.outputs import whole_file


def print_table(report: dict[str, Any]) -> None:
    console, table = Console(markup=False, highlight=False, emoji=False), Table("latency, ms")
    for heading in report["latency_ms"][TOTAL]:
        table.add_column(heading, justify="right")
    for name, figures in report["latency_ms"].items():
        table.add_row(name, *(f"{ms:.1f}" for ms in figures.values()), style="bold" if name in (TOTAL, LOOP) else None)
    console.print("{source}, {size}; {path}, {cores} cores\n{settings}".format(**report), table, sep="\n")
    console.print("{frames} frames at {frames_per_second:.1f} a second; {dropped} dropped".format(**report))
    console.print(
        "memory: {start:.0f} MiB at the start, {end:.0f} at the end, {peak:.0f} at most".format(**report["memory_mib"])
    )


def save_plot(report: dict[str, Any], series_ms: dict[str, list[float]], path: Path) -> None:
    figure = Figure((11, 4), layout="constrained")
    over_time, parts = figure.subplots(1, 2, width_ratios=(3, 2))
    over_time.plot(series_ms[TOTAL], linewidth=0.8)
    over_time.axhline(
        p99 := report["latency_ms"][TOTAL]["p99"], color="tab:red", linestyle="--", label=f"p99: {p99:.1f} ms"
    )
    over_time.set(xlabel="frame", ylabel=f"{TOTAL}, ms", ylim=(0, None))
    over_time.legend(loc="lower right")
    names = [name.replace("$", r"\$") for name in report["latency_ms"]]
    for figure_name, shade in (("p99", "lightsteelblue"), ("p50", "tab:blue")):
        parts.barh(names, [row[figure_name] for row in report["latency_ms"].values()], color=shade, label=figure_name)
    parts.set(xlabel="ms")
    parts.invert_yaxis()
    parts.legend()
    figure.suptitle("{size}, {path}, {frames_per_second:.1f} frames a second, {dropped} dropped".format(**report))
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=110)
