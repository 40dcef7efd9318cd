import csv
from dataclasses import replace

from PIL import Image

from modtr_jax.cli import main
from modtr_jax.config_files import load_config
from tests.runs import scores_of, write_run


def changed(config, seed=0, **groups):
    return replace(config, seed=seed, **{name: replace(getattr(config, name), **keys) for name, keys in groups.items()})


def report(folder):
    main(["report", str(folder)])
    with (folder / "report.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_seeds_are_averaged_and_nothing_else_is(tmp_path, capsys):
    base = load_config("flir_fcos")
    for seed, ap in enumerate([10, 12, 17]):
        write_run(tmp_path / f"a/{seed}", changed(base, seed), ap, rgb=scores_of(40))
        (tmp_path / f"a/{seed}/timing.json").write_text(f'{{"minutes": {seed + 1}}}')
    write_run(tmp_path / "b", changed(base, translator={"fusion": "sum"}), 20)
    write_run(tmp_path / "c", changed(base, report={"split": "val"}), 30)
    (write_run(tmp_path / "unfinished", changed(base, 9), 99) / "metrics.json").unlink()
    keys = "split", "translator.fusion", "runs", "AP mean", "AP std", "RGB AP mean", "minutes mean"
    assert [[row[key] for key in keys] for row in report(tmp_path)] == [
        ["test", "product", "3", "13", "3.6056", "40", "2"],
        ["test", "sum", "1", "20", "", "", ""],
        ["val", "product", "1", "30", "", "", ""],
    ]
    assert "| 3 | 13.00 ± 3.61 | 26.00 ± 7.21 |" in (tmp_path / "report.md").read_text(encoding="utf-8")
    assert r"& 3 & 13.00 $\pm$ 3.61 &" in (tmp_path / "report.tex").read_text()
    assert "1 unfinished" in capsys.readouterr().err
    assert len(Image.open(tmp_path / "curves.png").getcolors(2**24)) > 256


def test_two_stages_and_two_sets_find_their_rows(tmp_path):
    for seed in (0, 1):
        first = write_run(tmp_path / f"rgb{seed}", changed(load_config("hallucidet_rgb"), seed))
        write_run(tmp_path / f"ir{seed}", changed(load_config("hallucidet"), seed, detector={"weights": str(first)}))
    write_run(tmp_path / "both", load_config("one_detector"), 5, more_sets={"other/flir_aligned": scores_of(7)})
    assert [(row["set"], row["method"], row["runs"], row["AP mean"]) for row in report(tmp_path)] == [
        ("datasets/flir_aligned", "hallucidet", "2", "1.0"),
        ("datasets/flir_aligned", "hallucidet_rgb", "2", "1.0"),
        ("datasets/flir_aligned", "one_detector", "1", "5"),
        ("other/flir_aligned", "one_detector", "1", "7"),
    ]


def test_names_stay_text(tmp_path):
    name = r"=1+a|<b>$\x_$&%"
    write_run(tmp_path / "run", changed(load_config("demo"), data={"root": name}, report={"method": name}))
    assert report(tmp_path)[0]["set"] == f"'{name}"
    assert r"| =1+a\|\<b\>\$\\x\_\$\&% |" in (tmp_path / "report.md").read_text()
    latex = r"=1+a\textbar{}\textless{}b\textgreater{}\$\textbackslash{}x\_\$\&\% &"
    assert latex in (tmp_path / "report.tex").read_text()
