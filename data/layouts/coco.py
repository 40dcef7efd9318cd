"""COCO JSON, and the near misses that other sets and tools write."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from modtr_jax.data import DataError
from modtr_jax.data.files import ImageFinder, matching, reading, with_slashes
from modtr_jax.data.index import Annotated, Box, Id, Listing
from modtr_jax.data.layouts.layout import Layout, split_name

_FILE_NAME_KEYS = ("file_name", "filename", "im_name")


class Document(NamedTuple):
    images: list[dict[str, Any]]
    boxes: list[list[Box]]
    """For each image."""
    category_ids: dict[str, Id]


class _Annotation(NamedTuple):
    image_id: Id
    category_id: Id
    x: float
    y: float
    width: float
    height: float
    is_ignored: bool


def recognise(root: Path) -> Layout | None:
    files = [(path.parent.name, path) for path in matching(root, "*/_annotations.coco.json")]
    if not files:
        paths = matching(root, "annotations/instances_*.json") or matching(root, "annotations/*.json")
        files = [(path.stem, path) for path in paths if split_name(path.stem)]
    return layout_of("COCO", root, files) if any(split_name(name) for name, _ in files) else None


def layout_of(name: str, root: Path, files: Sequence[tuple[str, Path]]) -> Layout:
    """A layout from annotation files, each with the name that tells its split."""
    splits: dict[str, Callable[[], Listing]] = {}
    chosen: dict[str, Path] = {}
    for label, path in files:
        split = split_name(label) or label
        if chosen.setdefault(split, path) != path:
            raise DataError(
                f"Both {chosen[split]} and {path} could be the {split} split. "
                f"Choose with data.{split}.annotations and data.{split}.images."
            )
        folder = label.removeprefix("instances_")
        nearby = [base / part for base in (root, root / "images") for part in (folder, split)]
        splits[split] = partial(read, path, [*nearby, path.parent, path.parent / "images", root / "images", root])
    return Layout(name, root, splits)


def read(path: Path, folders: Sequence[Path], rename: Callable[[str], str] = str) -> Listing:
    """The images are in the first of `folders` that holds any of them, after `rename`."""
    with reading(path):
        images, boxes, category_ids = parse(path.read_bytes())
        files = _locate([rename(_file_name(image)) for image in images], folders)
        annotated = [
            Annotated(image["id"], file, own, _stated_size(image))
            for image, file, own in zip(images, files, boxes, strict=True)
        ]
        return Listing(annotated, category_ids)


def parse(text: bytes) -> Document:
    document = json.loads(text, object_hook=_compact)
    if not isinstance(document, dict) or "images" not in document:
        raise ValueError('it has no "images" list, so it is not COCO JSON')
    names = _by_id(document["categories"], "category", lambda category: str(category["name"]))
    images = _by_id(document["images"], "image", lambda image: image)

    boxes = defaultdict(list)
    annotations = document.get("annotations", document.get("annotation", []))
    while annotations:  # emptied as it is read, so that the boxes are not in memory twice
        annotation = annotations.pop()
        if not isinstance(annotation, _Annotation):
            raise ValueError(f"an annotation has no bbox: {str(annotation)[:100]}")
        image_id, category_id, x, y, width, height, is_ignored = annotation
        for kind, key, known in (("image", image_id, images), ("category", category_id, names)):
            if _id_key(key) not in known:
                raise ValueError(f"an annotation refers to {kind} {key!r}, which is not listed")
        boxes[_id_key(image_id)].append(Box(names[_id_key(category_id)], x, y, x + width, y + height, is_ignored))

    category_ids = {str(category["name"]): category["id"] for category in document["categories"]}
    return Document(list(images.values()), [boxes[key][::-1] for key in images], category_ids)


def _compact(entry: dict[str, Any]) -> Any:
    """Shrinks each annotation as it is parsed; a large set's outlines would not fit in memory."""
    if "bbox" not in entry or "image_id" not in entry:
        return entry
    if len(entry["bbox"]) != 4:
        raise ValueError(f"a bbox of image {entry['image_id']!r} is {entry['bbox']}, not x, y, width, height")
    is_ignored = bool(int(entry.get("iscrowd") or 0) or int(entry.get("ignore") or 0))
    x, y, width, height = map(float, entry["bbox"])
    return _Annotation(entry["image_id"], entry["category_id"], x, y, width, height, is_ignored)


def _id_key(identifier: Id | float) -> str:
    """Tools that pass through a table write one id as 7, "7" and 7.0."""
    return str(int(identifier) if isinstance(identifier, float) and identifier.is_integer() else identifier)


def _by_id(entries: list[dict[str, Any]], kind: str, value: Callable[[dict[str, Any]], Any]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for entry in entries:
        if values.setdefault(_id_key(entry["id"]), value(entry)) != value(entry):
            raise ValueError(f"the {kind} id {entry['id']!r} is used twice")
    return values


def _file_name(image: dict[str, Any]) -> str:
    return with_slashes(image[next((key for key in _FILE_NAME_KEYS if key in image), _FILE_NAME_KEYS[0])])


def _stated_size(image: dict[str, Any]) -> tuple[int, int]:
    return int(float(image.get("height") or 0)), int(float(image.get("width") or 0))


def _locate(names: list[str], folders: Sequence[Path]) -> list[Path]:
    """Tries the names as written, then without the folders of the machine that they were labelled on."""
    finder = ImageFinder()
    for spelling in (names, [name.rpartition("/")[2] for name in names]):
        for folder in folders:
            if any(finder.find(folder, name) for name in spelling[:20]):
                return [finder.expect(folder, name) for name in spelling]
    return [folders[0] / name for name in names]
