"""`modtr report`: mean ± standard deviation over seeds, as Markdown, CSV and LaTeX, with curves."""

import csv
import io
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from modtr_jax import UsageError
from modtr_jax.curves import draw_curves
from modtr_jax.storage import write_whole
from modtr_jax.summary import Group, find_runs, summarise
from modtr_jax.terminal import note

_COUNT = "trained parameters"
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "[": "{[}",  # after a row's end it would start an argument
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
}


def report(folders: Sequence[Path], out: Path) -> None:
    finished, unfinished = find_runs(folders)
    if not finished:
        raise UsageError(f"There is no finished run in {', '.join(map(str, folders))}.")
    if unfinished:
        note(f"{len(unfinished)} unfinished runs are left out, such as {unfinished[0]}.")
    groups = summarise(finished)
    present = dict.fromkeys(name for group in groups for result in group.results for name in result.scores)
    scores = sorted(present, key=lambda name: (name == _COUNT, name == "minutes", name == "RGB AP"))
    rows = [
        [*groups[0].labels, "runs", *scores],
        *(
            [*group.labels.values(), str(len(group.results)), *(_cell(group, name) for name in scores)]
            for group in groups
        ),
    ]
    label_count = len(groups[0].labels)
    tables = {"md": _markdown(rows, label_count), "tex": _latex(rows, label_count), "csv": _csv(groups, scores)}
    for suffix, text in tables.items():
        write_whole(out / f"report.{suffix}", text.encode("utf-8-sig" if suffix == "csv" else "utf-8"))
    draw_curves(groups).savefig(out / "curves.png", dpi=110)
    print(tables["md"])
    note(f"Wrote report.md, report.csv, report.tex and curves.png to {out}")


def _cell(group: Group, score: str) -> str:
    values = group.values(score)
    if not values:
        return ""
    if score == _COUNT:
        return f"{statistics.mean(values):,.0f}"
    return f"{statistics.mean(values):.2f}" + (f" ± {statistics.stdev(values):.2f}" if values[1:] else "")


def _markdown(rows: Sequence[Sequence[str]], label_count: int) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\|*`<>\[\]&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))

    header, *body = ([escape(cell) for cell in row] for row in rows)
    rule = ["---" if column < label_count else "---:" for column in range(len(header))]
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *body))


def _latex(rows: Sequence[Sequence[str]], label_count: int) -> str:
    header, *body = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows)
    columns = ("l" * label_count).ljust(len(rows[0]), "r")
    lines = rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"
    return "\n".join(lines) + "\n"


def _csv(groups: Sequence[Group], scores: Sequence[str]) -> str:
    def as_text(label: str) -> str:
        """A spreadsheet would run a cell that starts like a formula."""
        return f"'{label}" if label.lstrip().startswith(("=", "+", "-", "@")) else label

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*groups[0].labels, "runs", *(f"{name} {what}" for name in scores for what in ("mean", "std"))])
    for group in groups:
        numbers = []
        for values in map(group.values, scores):
            numbers.append(round(statistics.mean(values), 4) if values else None)
            numbers.append(round(statistics.stdev(values), 4) if values[1:] else None)
        writer.writerow([*map(as_text, group.labels.values()), len(group.results), *numbers])
    return text.getvalue()
