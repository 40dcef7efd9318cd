"""`modtr inspect` and `prepare`."""

from dataclasses import replace
from pathlib import Path

from modtr_jax.data.config import DataConfig


def inspect_command(root: str, /, json: bool = False, out: Path | None = None, data: DataConfig = DataConfig()) -> None:
    """Describe a data set, and look for problems in it.

    Args:
        root: The set's folder.
        json: Print only the counts of images and boxes, as JSON.
        out: The contact sheet's file. Default: runs/NAME-contact-sheet.jpg.
    """
    from modtr_jax.inspection import inspect

    inspect(replace(data, root=root), json, out)


def prepare_command(root: str, /, out: str, data: DataConfig = DataConfig()) -> None:
    """Write a data set as tensorflow-datasets ArrayRecord shards, which data.root accepts.

    Args:
        root: The set's folder.
        out: A new folder for the shards.
    """
    from modtr_jax.data.dataset import Dataset
    from modtr_jax.data.shards import write_shards
    from modtr_jax.terminal import note

    counts = write_shards(Dataset(replace(data, root=root)), out)
    note(f"Wrote {out}; images: {', '.join(f'{split} {count}' for split, count in counts.items())}")
