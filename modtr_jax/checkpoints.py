"""A run's Orbax checkpoints: the latest, to resume from, and the best, to use."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import jax
import numpy as np
import orbax.checkpoint as ocp

from modtr_jax import UsageError, hosts
from modtr_jax.detectors.structures import Variables
from modtr_jax.storage import Location, is_remote, locate
from modtr_jax.train_step import TrainState


@dataclass
class History:
    """What the training loop must remember besides the weights."""

    step: int = 0
    best_step: int | None = None
    best_score: float | None = None
    validations_since_best: int = 0
    skipped_steps: int = 0
    skipped_in_a_row: int = 0
    seconds: float = 0.0
    """Spent in the loop up to this step, over all starts."""


class _LatestAndBest:
    best_step: int | None = None

    def should_preserve(self, checkpoints: Sequence[Any], *, context: object) -> list[bool]:
        return [checkpoint.step in (self.best_step, checkpoints[-1].step) for checkpoint in checkpoints]


class Checkpoints:
    """Every host has the whole state, so the first one saves it alone."""

    def __init__(self, workdir: Location, *, read_only: bool = False) -> None:
        self._folder = (locate(workdir) if is_remote(workdir) else locate(workdir).resolve()) / "checkpoints"
        self._policy = _LatestAndBest()
        if not hosts.is_first():
            return
        if read_only and not self._folder.is_dir():
            raise self._missing()
        alone = ocp.options.MultiprocessingOptions(active_processes={0} if jax.distributed.is_initialized() else None)
        options = ocp.CheckpointManagerOptions(create=False, multiprocessing_options=alone)
        if not read_only:
            self._folder.mkdir(parents=True, exist_ok=True)
            options = replace(options, preservation_policy=self._policy, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(self._folder, options=options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if hosts.is_first():
            with self._writing():
                self._manager.close()

    def save(self, state: TrainState, history: History) -> None:
        """Returns once the state is copied; the writing goes on in the background."""
        if not hosts.is_first():
            return
        # Real copies: on the CPU Orbax would keep views of buffers that the next step overwrites.
        arrays = {name: ocp.args.StandardSave(jax.tree.map(np.array, tree)) for name, tree in _items(state).items()}
        items = ocp.args.Composite(**arrays, history=ocp.args.JsonSave(asdict(history)))
        self._policy.best_step = history.best_step
        with self._writing():
            self._manager.save(history.step, args=items, force=True)

    @hosts.from_first
    def wait(self) -> None:
        with self._writing():
            self._manager.wait_until_finished()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise UsageError(
                f"A checkpoint could not be written to {self._folder} ({_cause(error)}). The earlier ones are whole: "
                "make room there, and run the same command again."
            ) from error

    @hosts.from_first
    def are_none(self) -> bool:
        self.wait()
        return self._manager.latest_step() is None

    @hosts.from_first
    def resume(self, fresh: TrainState) -> tuple[TrainState, History]:
        """The latest state, or `fresh` if there is none."""
        if self.are_none():
            return fresh, History()
        history = self._history()
        like = {name: ocp.args.StandardRestore(jax.tree.map(np.asarray, tree)) for name, tree in _items(fresh).items()}
        saved = self._restore(history.step, **like)
        if fresh.average:
            return TrainState(saved.unaveraged, saved.optimizer, saved.variables), history
        return TrainState(saved.variables, saved.optimizer), history

    @hosts.from_first
    def best_variables(self) -> Variables:
        """The trained variables with the best validation score, or the latest before any validation."""
        if self.are_none():
            raise self._missing()
        history = self._history()
        return self._restore(history.best_step or history.step, variables=ocp.args.StandardRestore()).variables

    def _history(self) -> History:
        return History(**self._restore(self._manager.latest_step(), history=ocp.args.JsonRestore()).history)

    def _restore(self, step: int, **items: Any) -> Any:
        try:
            return self._manager.restore(step, args=ocp.args.Composite(**items))
        except (OSError, ValueError, KeyError) as error:
            raise UsageError(
                f"{self._folder / str(step)} is damaged or incomplete ({_cause(error)}). Copy it again."
            ) from error

    def _missing(self) -> UsageError:
        return UsageError(f"{self._folder.parent} has no checkpoint yet. Run its training command again to finish it.")


def _items(state: TrainState) -> dict[str, Any]:
    unaveraged = {"unaveraged": state.variables} if state.average else {}
    return {"variables": state.result, "optimizer": state.optimizer, **unaveraged}


def _cause(error: Exception) -> str:
    """TensorStore's messages run to pages."""
    text = str(error)
    of_system = re.search(r"OS error [^\]]*", text)
    return of_system[0] if of_system else text.partition("\n")[0][:200]
