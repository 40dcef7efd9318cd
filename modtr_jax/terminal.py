"""What a person sees: notes, progress bars and the closing table. Users' text is never read as markup."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import PurePath
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

results = Console(markup=False, emoji=False, highlight=False)
_messages = Console(markup=False, emoji=False, highlight=False, stderr=True)

_SECONDS_BETWEEN_LOG_LINES = 30


def silence() -> None:
    results.quiet = _messages.quiet = True


def note(text: str, style: str | None = None) -> None:
    _messages.print(text, style=style, soft_wrap=True)


@contextmanager
def progress(
    description: str, total: int, unit: str, done: int = 0, compiles: bool = True
) -> Iterator[Callable[..., None]]:
    """A bar with rate and time left; in a log file, a line now and then. Yields `advance(count, remark)`.

    The first advance is left out of the rate, since it may wait for compilation.
    """
    columns = (
        TextColumn(description, markup=False),
        BarColumn(20),
        MofNCompleteColumn(),
        TextColumn("{task.description}"),
    )
    compiling = "compiling: a minute or two the first time, then cached" if compiles else ""
    first: tuple[float, int] | None = None
    last_line = time.monotonic()

    def advance(count: int = 1, remark: str = "") -> None:
        nonlocal done, first, last_line
        done, now = done + count, time.monotonic()
        first = first or (now, done)
        if now > first[0]:
            rate = (done - first[1]) / (now - first[0])
            remark = f"{rate:.2f} {unit}/s, {timedelta(seconds=round(max(total - done, 0) / rate))} left  {remark}"
        bar.update(task, completed=done, description=remark)
        if not _messages.is_terminal and (now - last_line >= _SECONDS_BETWEEN_LOG_LINES or done == total):
            note(f"{description}: {done}/{total}  {remark}".rstrip())
            last_line = now

    with Progress(*columns, console=_messages, transient=True, disable=not _messages.is_terminal) as bar:
        task = bar.add_task(compiling, total=total, completed=done)
        if compiles and not _messages.is_terminal:
            note(f"{description}: {compiling}")
        yield advance


def show_metrics(metrics: dict[str, Any], name: str, published_ap: float | None = None) -> None:
    """The contents of a `metrics.json`, as a table for each set. `name` heads the column of its own scores."""

    def columns(scores: dict[str, Any]) -> dict[str, dict[str, Any]]:
        return ({"zero-shot": scores["zero_shot"]} if "zero_shot" in scores else {}) | {name: scores}

    _show_table("", columns(metrics), published_ap)
    for root, scores in metrics.get("more_sets", {}).items():
        _show_table(f"{PurePath(root).name}: ", columns(scores))
    if rgb := metrics.get("rgb"):
        before, after = ({**scores, "per_class": {}} for scores in (rgb["zero_shot"], rgb))
        _show_table("The detector on RGB: ", {"before": before, "after": after})


def _show_table(prefix: str, columns: dict[str, dict[str, Any]], published_ap: float | None = None) -> None:
    rows: dict[str, list[float | None]] = {}
    for scores in columns.values():
        values = {key: scores[key] for key in ("AP", "AP50", "AP75")}
        values |= {f"AP, {name.replace('_', ' ')}": other["AP"] for name, other in scores["protocols"].items()}
        values |= {f"  AP of {name}": value for name, value in scores["per_class"].items()}
        for label, value in values.items():
            rows.setdefault(label, []).append(value)

    is_comparison = len(columns) == 2
    table = Table(f"{prefix}{scores['split']}, {scores['images']} images")
    for heading in [*columns, *["change"] * is_comparison]:
        table.add_column(heading, justify="right")
    for label, row in rows.items():
        cells = ["–" if value is None else f"{value:.2f}" for value in row]
        if is_comparison and row[0] is not None and row[1] is not None:
            cells.append(f"{row[1] - row[0]:+.2f}")
        table.add_row(label, *cells, style="bold" if label == "AP" else None)
    if published_ap is not None:
        table.add_row("AP, published for ModTr", *[""] * (len(columns) - 1), f"{published_ap:.2f}")
    results.print(table)
