"""Recognises a data set's layout from its files."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from modtr_jax.data import DataError
from modtr_jax.data.config import DataConfig, SplitFiles
from modtr_jax.data.files import IMAGE_SUFFIXES, matching, walk
from modtr_jax.data.index import Listing
from modtr_jax.data.layouts import coco, exports, flir_adas, tfds, voc, yolo
from modtr_jax.data.layouts.layout import Layout

_LOOKED_FOR = """\
  COCO          annotations/instances_{split}.json, or {split}/_annotations.coco.json
  Pascal VOC    ImageSets/Main/{split}.txt with Annotations/ and JPEGImages/
  YOLO          a data.yaml with `names`
  LLVIP         infrared/{train,test}/ with Annotations/
  FLIR aligned  align_train.txt and align_validation.txt
  FLIR ADAS     {split}/thermal_annotations.json, or images_thermal_{split}/coco.json
  TFDS          dataset_info.json
  an export     images with one COCO JSON file, with XML files, or with YOLO labels and classes.txt"""


def recognise(config: DataConfig) -> Layout:
    if not config.root:
        raise DataError("No data set is named. Pass --config.data.root=FOLDER.")
    layout = tfds.recognise(config.root) or _recognise_folder(config)
    if config.modality == "thermal16" and not layout.is_16_bit:
        raise DataError(f"data.modality=thermal16 is for FLIR ADAS; {config.root} is {layout.name}. Leave it out.")
    usual = {split: layout.splits[split] for split in ("train", "val", "test") if split in layout.splits}
    return replace(layout, splits=usual | layout.splits)


def _recognise_folder(config: DataConfig) -> Layout:
    root = Path(config.root).expanduser()
    if not root.is_dir():
        raise DataError(f"There is no folder {root}. Point data.root at the data set: --config.data.root=FOLDER.")
    needs_labels = config.labels == "set"
    if named := [split for split in ("train", "val", "test") if getattr(config, split) != SplitFiles()]:
        read = partial(_read_named, root, needs_labels=needs_labels)
        return Layout("named splits", root, {split: partial(read, getattr(config, split)) for split in named})

    # An archive often unpacks into a folder of its own, or two.
    for pattern in ("", "*/", "*/*/"):
        folders = matching(root, pattern) if pattern else [root]
        found = [layout for folder in folders if (layout := _structured(folder, config))]
        if len(found) > 1:
            choices = ", ".join(str(layout.root) for layout in found)
            raise DataError(f"{root} holds several data sets: {choices}. Point data.root at one of them.")
        if found:
            return found[0]
    if layout := exports.recognise(root, needs_labels):
        return layout
    raise DataError(
        f"No data set was recognised in {root}. These layouts were looked for:\n{_LOOKED_FOR}\n"
        "For any other, set data.train.annotations and data.train.images, and the same for val and test. "
        "For frames with aligned RGB twins and no labels, use --method label_free."
    )


def _structured(root: Path, config: DataConfig) -> Layout | None:
    return (
        voc.recognise_flir_aligned(root)
        or voc.recognise_llvip(root)
        or flir_adas.recognise(root, config.modality)
        or coco.recognise(root)
        or voc.recognise(root)
        or yolo.recognise(root)
    )


def _read_named(root: Path, files: SplitFiles, needs_labels: bool) -> Listing:
    annotations, images = root / files.annotations, root / files.images
    if not (needs_labels or files.annotations):
        return exports.read_unlabelled(root, walk(images, IMAGE_SUFFIXES))
    if annotations.is_dir():
        return exports.read_folders(root, annotations, images)
    return coco.read(annotations, [images])
