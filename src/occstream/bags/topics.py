"""Choosing among a bag's topics."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from occstream.bags.reading import CAMERA_INFO, COMPRESSED_IMAGE, IMAGE, Bag, Message, frame_id
from occstream.data.frame import MAX_CAMERAS
from occstream.errors import InputError


class CameraTopics(NamedTuple):
    image: str
    info: str


def choose(found: Sequence[str], wanted: str | None, kind: str, option: str) -> str:
    """The one that is wanted, with or without its leading slash, or else the only one."""
    matches = [name for name in found if wanted is None or name.lstrip("/") == wanted.lstrip("/")]
    if len(matches) == 1:
        return matches[0]
    if wanted is None and found:
        raise InputError(f"has several {kind}s that fit; choose with {option}: {', '.join(found)}")
    raise InputError(
        f"has no {kind} {wanted or ''}".rstrip() + f"; choose with {option}: {', '.join(found)}" * bool(found)
    )


def choose_cameras(bag: Bag, wanted: Sequence[str]) -> tuple[dict[str, CameraTopics], list[str]]:
    """Each camera's topics by its name, and notes on the image topics that are left out."""
    images, infos = bag.topics(IMAGE, COMPRESSED_IMAGE), bag.topics(CAMERA_INFO)
    for kind, topics in (("Image or CompressedImage", images), ("CameraInfo", infos)):
        if not topics:
            raise InputError(f"has no {kind} messages; record them too. Its topics are {', '.join(sorted(bag.types))}")
    frames = {info: frame_id(bag.first(info)) for info in infos}
    if not wanted:
        pairs, notes = _find_cameras(bag, images, frames)
        return _with_names(pairs, [""] * len(pairs)), notes
    pairs, names = [], []
    for entry in wanted:
        name, _, topics_wanted = entry.rpartition("=")
        image, _, info = topics_wanted.partition(",")
        image = choose(images, image, "image topic", "--cameras")
        fitting = infos if info else _infos_of(image, bag.first(image), frames) or infos
        pairs.append(CameraTopics(image, choose(fitting, info or None, "CameraInfo topic", f"--cameras {image},INFO")))
        names.append(name)
    return _with_names(pairs, names), []


def _find_cameras(bag: Bag, images: list[str], frames: Mapping[str, str]) -> tuple[list[CameraTopics], list[str]]:
    by_info: dict[str, dict[str, str]] = {}
    notes = []
    # Of one picture in two transports the fuller topic wins, and then the compressed one, which needs no recoding.
    for image in sorted(images, key=lambda topic: (bag.counts[topic], bag.types[topic] == COMPRESSED_IMAGE)):
        first = bag.first(image)
        if _is_depth(image, first):
            notes.append(f"{image}: it holds depth")
        elif infos := _infos_of(image, first, frames):
            info = choose(infos, None, "CameraInfo topic", f"--cameras {image},INFO")
            by_info.setdefault(info, {})[_picture(image)] = image
        else:
            notes.append(f"{image}: no CameraInfo goes with it")
    if not by_info:
        raise InputError(
            f"has no camera ({'; '.join(notes)}); pair them with --cameras TOPIC,INFO, from {', '.join(frames)}"
        )
    groups = {info: sorted(pictures.values()) for info, pictures in sorted(by_info.items())}
    if any(len(group) > 1 for group in groups.values()):
        listed = "".join(f"\n  {info}: {' or '.join(group)}" for info, group in groups.items())
        raise InputError(f"has several image topics for one camera; give one of each line with --cameras:{listed}")
    return [CameraTopics(group[0], info) for info, group in groups.items()], notes


def _picture(topic: str) -> str:
    return topic.removesuffix("/compressed")


def _is_depth(topic: str, message: Message) -> bool:
    encoding = (message.encoding if message.__msgtype__ == IMAGE else message.format).lower()
    named = re.search("depth|disparity", topic.lower()) and encoding.startswith(("16uc1", "mono16"))
    return bool(named) or encoding.startswith(("32f", "64f")) or "compresseddepth" in encoding


def _infos_of(image: str, message: Message, frames: Mapping[str, str]) -> list[str]:
    """By ROS's convention those beside the image, and then those of its frame with the most alike names."""
    spaces = {_picture(image).rpartition("/")[0], _picture(image)}
    beside = [info for info in frames if info.rpartition("/")[0] in spaces]
    alike = [info for info in beside or frames if frames[info] and frames[info] == frame_id(message)]
    likeness = {info: len(set(info.split("/")) & set(image.split("/"))) for info in alike or beside}
    return [info for info in likeness if likeness[info] == max(likeness.values())]


def _with_names(pairs: list[CameraTopics], given: list[str]) -> dict[str, CameraTopics]:
    """A camera is named by the words of its topic that tell it from the others."""
    if len(pairs) > MAX_CAMERAS:
        raise InputError(f"has more cameras than the limit of {MAX_CAMERAS}; choose some with --cameras")
    words = [_picture(pair.image).strip("/").split("/") for pair in pairs]
    if len({tuple(own[:-1]) for own in words}) == len(words):
        words = [own[:-1] for own in words]
    shared = set.intersection(*map(set, words))
    cameras: dict[str, CameraTopics] = {}
    for pair, own, name in zip(pairs, words, given, strict=True):
        found = "_".join([word for word in own if word not in shared] or own) or "camera"
        name = name or re.sub(r"[^\w-]", "_", found)[-100:]
        if not re.fullmatch(r"[\w-]{1,100}", name):
            raise InputError(f"the camera name {name!r} names a folder; use up to 100 letters, digits, _ and -")
        if any(name.lower() == other.lower() or pair.image == taken.image for other, taken in cameras.items()):
            raise InputError(
                f"{pair.image} or its name {name!r} comes twice; give each once, with --cameras NAME=TOPIC"
            )
        cameras[name] = pair
    return cameras
