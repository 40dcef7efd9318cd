"""What labelling tools export: images with one COCO file, with XML files, or with YOLO labels."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from modtr_jax.data import DataError
from modtr_jax.data.files import IMAGE_SUFFIXES, walk
from modtr_jax.data.index import Annotated, Listing
from modtr_jax.data.layouts import coco, voc, yolo
from modtr_jax.data.layouts.layout import Layout, split_name

_CLASS_LISTS = ("classes.txt", "obj.names")


def recognise(root: Path, needs_labels: bool = True) -> Layout | None:
    """All is `train`, but for what lies in a folder or file that is named after another split."""
    files = walk(root, (*IMAGE_SUFFIXES, ".json", ".xml", *_CLASS_LISTS))
    images, documents, xmls = (_ending_in(files, suffixes) for suffixes in (IMAGE_SUFFIXES, (".json",), (".xml",)))
    if not images:
        return None
    if documents := [path for path in documents if _is_coco(path)]:
        named = [(path.stem if split_name(path.stem) else _split_of(path, root), path) for path in documents]
        return coco.layout_of("COCO export", root, named)
    images_by_split = _by_split(images, root)
    splits: dict[str, Callable[[], Listing]]
    if xmls:
        # The images' folders decide the splits, unless the XML files are sorted into splits too.
        xmls_by_split = _by_split(xmls, root)
        splits = {
            split: partial(_read_xml, xmls_by_split.get(split, []) if len(xmls_by_split) > 1 else xmls, found, images)
            for split, found in images_by_split.items()
        }
        return Layout("VOC export", root, splits)
    if class_lists := [path for path in files if path.name in _CLASS_LISTS]:
        names = yolo.read_class_names(class_lists[0])
        splits = {split: partial(_read_yolo, root, found, names) for split, found in images_by_split.items()}
        return Layout("YOLO export", root, splits)
    splits = {split: partial(read_unlabelled, root, found) for split, found in images_by_split.items()}
    return None if needs_labels else Layout("images without labels", root, splits)


def read_unlabelled(root: Path, images: list[Path]) -> Listing:
    return Listing([Annotated(os.path.relpath(image, root), image, ()) for image in images], {})


def read_folders(root: Path, annotations: Path, images: Path) -> Listing:
    """One split, from a folder of XML files or YOLO labels and a folder of images."""
    files = walk(images, IMAGE_SUFFIXES)
    if xmls := walk(annotations, (".xml",)):
        return _read_xml(xmls, files, walk(root, IMAGE_SUFFIXES) + files)
    class_lists = [path for folder in (annotations, root) for name in _CLASS_LISTS if (path := folder / name).exists()]
    if not class_lists:
        raise DataError(f"{annotations} has no XML files, and for YOLO labels it or {root} needs a classes.txt.")
    pairs = ((annotations / image.relative_to(images).with_suffix(".txt"), image) for image in files)
    return yolo.read(pairs, yolo.read_class_names(class_lists[0]))


def _read_xml(xmls: list[Path], images: list[Path], all_images: list[Path]) -> Listing:
    """An image without an XML file was never labelled, so it is left out; the reverse is a missing image."""
    stems = {image.stem for image in all_images}
    pairs = [(xml, xml.with_suffix(".jpg")) for xml in xmls if xml.stem not in stems]
    partners = _partners(images, xmls)
    listing = voc.read(pairs + [(xml, image) for image, xml in partners.items()])
    return listing._replace(left_out=Counter({"images without an XML file were left out": len(images) - len(partners)}))


def _read_yolo(root: Path, images: list[Path], names: dict[int, str]) -> Listing:
    labels = {image: yolo.label_file(image) for image in images}
    if not any(map(Path.exists, labels.values())):  # the labels are in a folder of another name
        labels |= _partners(images, walk(root, (".txt",)))
    return yolo.read(((label, image) for image, label in labels.items()), names)


def _partners(images: list[Path], annotations: list[Path]) -> dict[Path, Path]:
    """Each image's annotation file: the one beside it, or else the only one of its name."""
    beside = {path.with_suffix(""): [path] for path in annotations}
    by_stem = defaultdict(list)
    for path in annotations:
        by_stem[path.stem].append(path)
    partners: dict[Path, Path] = {}
    taken: dict[Path, Path] = {}
    for image in images:
        candidates = beside.get(image.with_suffix("")) or by_stem[image.stem]
        if candidates:
            if len(candidates) > 1 or taken.setdefault(candidates[0], image) != image:
                raise DataError(
                    f"Several images or annotation files are named {image.stem}, so they cannot be paired. Name "
                    "the folders with data.train.annotations and data.train.images."
                )
            partners[image] = candidates[0]
    return partners


def _is_coco(path: Path) -> bool:
    content = path.read_bytes().replace(b"\0", b"")
    return b'"images"' in content and (b'"categories"' in content or b'"annotation' in content)


def _ending_in(files: list[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [path for path in files if path.name.lower().endswith(suffixes)]


def _split_of(path: Path, root: Path) -> str:
    return next(filter(None, map(split_name, path.parts[len(root.parts) : -1])), "train")


def _by_split(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[_split_of(path, root)].append(path)
    return groups
