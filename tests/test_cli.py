import json
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from modtr_jax.cli import main
from tests import sets


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("train --config demo --config.train.lrr=1", "--config.train.lr"),
        ("train --config demo --config.train.lr=fast", "--config.train.lr"),
        ("train --config demo --config.train.batch_size=0", "config.train.batch_size"),
        ("train --config demo --config.train.batch_size=3", "--config.train.batch_size=4"),
        ("train --config demo --config.translator.fusion=add", "product"),
        ("train --config dmeo", "demo"),
        ("train --config broken.py", "broken.py, line 2"),
        ("train", "--config"),
        ("train --config msrs_detr", "--config.data.root=FOLDER"),
        ("train --config msrs_detr --config.data.root=nowhere", "no folder nowhere"),
        ("eval --config msrs_detr --config.data.root=set --config.detector.name=dtr", "retinanet, detr"),
        ("eval --config msrs_detr --config.data.root=set --config.detector.weights=w.pth", "no weights file"),
        ("eval --config msrs_detr --config.data.root=set --split tset", "It has: train, val, test"),
        ("eval --workdir set", "not a run"),
        ("predict set --out out", "--model RUN"),
        ("predict nowhere.jpg --detector detr --out out", "nowhere.jpg"),
        ("predict set --model broken.py --out out", "is not a bundle"),
        ("predict set --model nowhere --out out", "no run or bundle"),
        ("predict set --detector detr --canvas 640 --out out", "WIDTHxHEIGHT"),
        ("predict set --detector detr --batch_size 0 --out out", "1 or more"),
        ("export set --out broken.py", "exists already"),
        ("export set --out new", "not a run"),
        ("serve --port 0", "--translator NAME=RUN_OR_BUNDLE"),
        ("serve --translator set", "NAME=RUN_OR_BUNDLE"),
        ("serve --detector detr --watch nowhere", "no folder nowhere"),
        ("serve --detector detr --max_requests 0", "--max_requests"),
        ("serve --detector detr --host 0.0.0.0", "MODTR_TOKEN"),
        ("convert detr --out broken.py", "exists already"),
        ("train --config demo --method fine", "finetune_head"),
        ("train --config demo --method hallucidet", "--method hallucidet_rgb first"),
        ("train --config msrs_detr --config.data.root=set --config.detector.weights=set", "not a run"),
        ("train --config msrs_detr --config.data.root=set --config.detector.trainable=haed", "stem, backbone, head"),
        ("train --config msrs_detr --config.data.root=set --config.report.rgb_root=nowhere", "report.rgb_root"),
        ("sweep --config demo --out runs --grid train.lrr=1,2", "--config.train.lr"),
        ("sweep --config demo --out runs --grid train.lr", "KEY=VALUE,VALUE"),
        ("sweep --config demo --out runs --grid train.lr=1,-1", "config.train.lr"),
        ("report set", "no finished run"),
        ("trian", "train"),
    ],
)
def test_a_mistake_ends_with_status_2_and_its_remedy(tmp_path, capsys, arguments, remedy):
    sets.write(tmp_path / "broken.py", "from modtr_jax.config import Config\nconfig = Config(sede=1)")
    sets.write_coco(tmp_path / "set")
    with pytest.raises(SystemExit) as ending:
        main(arguments.split())
    message = capsys.readouterr().err
    assert ending.value.code == 2
    assert remedy in message
    assert len(message.splitlines()) < 20
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize(
    "name", ["train", "eval", "predict", "serve", "export", "convert", "sweep", "report", "inspect", "prepare"]
)
def test_help_does_not_import_jax(name):
    code = "import sys\nfrom modtr_jax.cli import main\ntry: main()\nfinally: print('jax' in sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code, name, "--help"], text=True)
    assert f"modtr {name}" in output
    assert output.endswith("False\n")


@pytest.mark.parametrize("override", [["--config.data.classes=a b,c"], ["--config.data.classes", "a b", "c"]])
def test_overrides_reach_the_config_and_choose_the_default_folder(monkeypatch, override):
    calls = []
    monkeypatch.setattr("modtr_jax.training.train", lambda *arguments: calls.append(arguments))
    main(["train", "--config=flir_retinanet"])
    main(["train", *override, "--config", "flir_retinanet", "--config.train.patience=None", "--config.train.lr=3e-4"])
    (_, default_folder), (config, folder) = calls
    assert (config.data.classes, config.train.patience, config.train.lr) == (("a b", "c"), None, 3e-4)
    assert config.train.accumulate == 2
    assert folder != default_folder


def test_inspect_reports_problems_draws_a_sheet_and_keeps_names_as_text(tmp_path, capsys):
    train = [scene._replace(boxes=[*scene.boxes, ("[red]deer:cat:", 9, 9, 1, 1)]) for scene in sets.SPLITS["train"]]
    nearly = train[0]._replace(name="nearly", pixels=train[0].pixels + 5)
    sets.write_voc(tmp_path / "set", {"train": train, "test": [nearly, *sets.SPLITS["test"]]})
    main(["inspect", "set", "--out", "sheet.png"])
    output = capsys.readouterr().out
    for expected in (
        "96×64",
        "8-bit grey",
        "[red]deer:cat:",
        "no such class",
        "8 boxes with reversed",
        "1 of the frames in test",
    ):
        assert expected in output
    assert len(Image.open("sheet.png").getcolors(2**24)) > 256


def test_inspect_lists_every_faulty_image(tmp_path, capsys):
    sets.write_coco(tmp_path / "set")
    shutil.rmtree(tmp_path / "set/val2017")
    with pytest.raises(SystemExit, match="2"):
        main(["inspect", "set"])
    assert capsys.readouterr().err.count("is missing") == 4


@pytest.mark.parametrize(
    ("folder", "images", "boxes"),
    [
        ("msrs/infrared", {"train": 756, "val": 124, "test": 240}, 3975 + 620 + 1110),
        ("hit_uav", {"train": 254, "test": 97}, 1528 + 844 + 625 + 15 + 20),
        ("LLVIP", {"train": 16, "test": 8}, 100),
        ("coco64", {"val": 64}, 440),
    ],
)
def test_inspect_counts_the_real_sets(real_data, capsys, folder, images, boxes):
    main(["inspect", str(real_data / folder), "--json"])
    counts = json.loads(capsys.readouterr().out)
    assert {split: each["images"] for split, each in counts.items()} == images
    assert sum(count for each in counts.values() for count in each["boxes"].values()) == boxes
