import json
import signal

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest

from modtr_jax import UsageError, hosts, runs
from modtr_jax.cli import main
from modtr_jax.detectors.architectures import ARCHITECTURES
from modtr_jax.method import load_run
from tests import sets
from tests.oracles import relative_error
from tests.processes import finish, logged, start, train_arguments, wait_until
from tests.yolov7_reference import write_seeded_yolov7

SMALL = {"detector.min_size": 64, "detector.max_size": 96, "train.batch_size": 4, "train.log_every": 1}

CONVERSATION = """
import json, jax
from modtr_jax import UsageError, hosts
from modtr_jax.config import TrainConfig
from modtr_jax.devices import data_mesh, prepare_runtime
from modtr_jax.terminal import note
from modtr_jax.train_step import host_slots

prepare_runtime(across_hosts=True)
me, poll = jax.process_index(), hosts.Poll(data_mesh(jax.device_count()))

@hosts.from_first
def refuse():
    raise UsageError(f"from {jax.process_index()}, in a crowd of {len(hosts.from_first(hosts.gather)(me))}")

try:
    refuse()
except UsageError as error:
    note("Only once.")
    votes = [poll.cast(vote * me) for vote in (0, 15, 0, 0)]
    slots = host_slots(TrainConfig(batch_size=4, accumulate=2))
    print("=", json.dumps([hosts.gather("ab" * me), hosts.from_first(lambda: me + 7)(), str(error), votes, slots]))
"""


def test_two_hosts_share_results_errors_and_votes_and_only_the_first_speaks():
    outputs = finish(start([], devices=2, hosts=2, program=("-c", CONVERSATION)))
    first, second = (json.loads(output.rpartition("= ")[2].partition("\n")[0]) for output in outputs)
    assert first[:4] == second[:4] == [["", "ab"], 7, "from 0, in a crowd of 1", [0, 0, 15, 0]]
    assert (first[4], second[4]) == ([0, 1, 4, 5], [2, 3, 6, 7])
    assert ["Only once." in output for output in outputs] == [True, False]


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, None),
        ({"SLURM_NTASKS": "8"}, None),  # a batch script that did not use srun
        ({"SLURM_STEP_NUM_TASKS": "8"}, {}),
        ({"JAX_COORDINATOR_ADDRESS": "127.0.0.1:5"}, {"process_id": 1, "coordinator_bind_address": "127.0.0.1:5"}),
    ],
)
def test_the_environment_says_whether_to_join(monkeypatch, environment, expected):
    calls = []
    monkeypatch.setattr(jax.distributed, "initialize", lambda **settings: calls.append(settings))
    for name, value in {"JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "1", **environment}.items():
        monkeypatch.setenv(name, value)
    hosts.join()
    assert calls == [] if expected is None else expected.items() <= calls[0].items()


def test_an_address_without_numbers_is_refused(monkeypatch):
    monkeypatch.setenv("JAX_COORDINATOR_ADDRESS", "127.0.0.1:5")
    with pytest.raises(UsageError, match="JAX_NUM_PROCESSES"):
        hosts.join()


# On maps this small, one ReLU that rounding flips moves the gradient by a percent. So its corner is rounded off.
SMOOTH_MODTR = """
import flax.linen as nn, jax
nn.relu = lambda x: (x + (x * x + 1e-4) ** 0.5) / 2
jax.config.update("jax_disable_most_optimizations", True)  # nearly all the time is compilation
from modtr_jax.cli import main
main()
"""


def first_gradient(workdir):
    """After one step without clipping, Adam's mean is a tenth of the gradient."""
    optimizer = ocp.StandardCheckpointer().restore(workdir / "checkpoints/1/optimizer")
    return 10 * np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(optimizer[1][0]["mu"])])


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_layout_of_devices_and_hosts_changes_no_result(name, official_file, tmp_path):
    if name not in ("detr", "yolov7"):
        official_file(name)
    train, test = sets.scenes(10), sets.scenes(7, 10)  # a number that no layout divides
    settings = SMALL | {"data.root": sets.write_flir_aligned(tmp_path / "set", train, test), "detector.name": name}
    settings |= {"translator.encoder": "resnet18", "train.steps": 1, "train.accumulate": 1, "train.lr": 1e-9}
    settings |= {"data.classes": "", "data.augment.flip": 0.5, "data.augment.noise": 0.05}
    if name == "yolov7":
        settings["detector.weights"] = write_seeded_yolov7(tmp_path / "yolov7.pth")
    one, *others = workdirs = [tmp_path / layout for layout in ("1", "4", "2x2")]

    def start_run(workdir, devices, hosts=1):
        return start(train_arguments(workdir, settings), devices, hosts, program=("-c", SMOOTH_MODTR))

    def train_on_one_host():
        for each in [start_run(workdir, int(workdir.name)) for workdir in workdirs[:2]]:
            finish(each)

    train_on_one_host()
    label_with_detections(one, tmp_path / "set", train, test)
    train_on_one_host()  # which only scores again
    finish(start_run(others[1], devices=2, hosts=2))

    expected, *results = (json.loads((workdir / "metrics.json").read_text()) for workdir in workdirs)
    assert expected["AP"] > 5
    for workdir, metrics in zip(others, results, strict=True):
        assert json.loads((workdir / "config.json").read_text())["device_count"] == 4
        errors = [relative_error(logged(workdir)[0]["loss"], logged(one)[0]["loss"])]
        errors.append(relative_error(first_gradient(workdir), first_gradient(one)))
        print(
            f"{name} on {workdir.name}: errors in loss and gradient {errors}, AP {metrics['AP']} for {expected['AP']}"
        )
        assert errors[0] < 1e-4
        assert errors[1] < 1e-2
        assert (metrics["AP"], metrics["images"]) == (pytest.approx(expected["AP"], abs=0.05), 7)
        assert metrics["zero_shot"]["AP"] == pytest.approx(expected["zero_shot"]["AP"], abs=0.05)


def label_with_detections(run, root, train, test):
    """With some of what the run finds in the test frames, so that its AP is not zero."""
    record = runs.read_record(run)
    method, trained = load_run(run, record, record.config, record.scaling)
    frames = sets.open_set(root).checked("test").frames
    for scene, found in zip(test, method.predictor(trained).detect_all(frames), strict=True):
        named = [(record.head.classes[row], *box) for row, box in zip(found.rows, found.boxes.tolist(), strict=True)]
        scene.boxes[:] = [box for box in named if box[0] not in ("", "dog")][:20:2]
    sets.write_flir_aligned(root, train, test)


@pytest.fixture
def long_run(tmp_path):
    settings = SMALL | {"data.root": sets.write_flir_aligned(tmp_path / "set", sets.scenes(10), sets.scenes(3, 10))}
    settings |= {"detector.name": "detr", "translator.kind": "none", "detector.trainable": "class_labels_classifier.*"}
    return tmp_path / "run", settings | {"train.steps": 120, "train.validate_every": 120, "train.checkpoint_every": 10}


@pytest.mark.slow
def test_two_hosts_survive_a_signal_and_the_death_of_either_and_one_host_finishes(long_run):
    workdir, settings = long_run

    def run_past(step):
        both = start(train_arguments(workdir, settings), hosts=2)
        wait_until(lambda: len(logged(workdir)) > step, both[0])
        return both

    both = run_past(2)
    both[1].terminate()
    output, _ = finish(both, 128 + signal.SIGTERM)
    assert f"saved step {len(logged(workdir))}." in output
    for victim in (1, 0):
        both = run_past(len(logged(workdir)) + 25)
        both[victim].kill()
        both[1 - victim].communicate(timeout=120)
        assert both[1 - victim].returncode != 0
        both[victim].communicate()
    (output,) = finish(start(train_arguments(workdir, settings), devices=4))
    assert int(output.partition("Resuming after step ")[2].partition(".")[0]) >= 30
    assert [line["step"] for line in logged(workdir)] == list(range(1, 121))

    finish(start(["eval", "--workdir", workdir, "--out", workdir / "two"], hosts=2))
    main(["eval", "--workdir", str(workdir), "--out", str(workdir / "one")])
    assert json.loads((workdir / "two/metrics.json").read_text()) == json.loads(
        (workdir / "one/metrics.json").read_text()
    )
