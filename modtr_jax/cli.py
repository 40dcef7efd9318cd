"""The `modtr` command: which subcommand runs, and how it ends."""

import io
import os
import sys
import traceback
from collections.abc import Callable, Sequence

from modtr_jax import UsageError
from modtr_jax.arguments import parse
from modtr_jax.commands import experiments, models, sets
from modtr_jax.data import DataError
from modtr_jax.detectors import WeightsError
from modtr_jax.stopping import Stopped

_COMMANDS: dict[str, Callable[..., None]] = {
    "train": experiments.train_command,
    "eval": experiments.eval_command,
    "predict": models.predict_command,
    "serve": models.serve_command,
    "export": models.export_command,
    "convert": models.convert_command,
    "sweep": experiments.sweep_command,
    "report": experiments.report_command,
    "inspect": sets.inspect_command,
    "prepare": sets.prepare_command,
}


def main(argv: Sequence[str] | None = None) -> None:
    """A user's mistake ends with status 2 and one message."""
    name, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: any name prints in any locale
    try:
        if name in ("-h", "--help"):
            summaries = (f"  {key:9}{(command.__doc__ or '').splitlines()[0]}" for key, command in _COMMANDS.items())
            print("usage: modtr COMMAND [--help] ...", "", *summaries, sep="\n")
        elif name not in _COMMANDS:
            raise UsageError(f"There is no command {name!r}. Choose from: {', '.join(_COMMANDS)}.")
        elif name in ("train", "eval", "sweep", "serve"):  # these parse their own arguments
            _COMMANDS[name](rest, f"modtr {name}")
        else:
            parse(_COMMANDS[name], rest, f"modtr {name}")
    except (UsageError, DataError, WeightsError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        _leave_other_hosts(2)
        sys.exit(2)
    except Stopped as stop:
        sys.exit(stop.exit_status)
    except KeyboardInterrupt:
        _leave_other_hosts(130)
        sys.exit(130)
    except Exception:
        _leave_other_hosts(1, traceback.format_exc())
        raise


def _leave_other_hosts(status: int, last_words: str = "") -> None:
    """An ordinary exit would wait minutes for hosts that are themselves waiting for this one."""
    if "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized():
        print(last_words, end="", file=sys.stderr, flush=True)
        os._exit(status)
