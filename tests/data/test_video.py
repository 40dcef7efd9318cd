import numpy as np
import pytest

from modtr_jax.data import DataError
from modtr_jax.data.video import VideoReader
from tests import sets
from tests.videos import write_video

FRAMES = [scene.pixels for scene in sets.scenes(30)]
CODECS = {"mp4": "libx264", "mov": "libx264", "mkv": "libx264", "avi": "mpeg4", "ts": "libx264", "wmv": "wmv2"}


def frames_of(path):
    with VideoReader(path) as video:
        return [(seconds, frame.image.pixels) for seconds, frame in video]


@pytest.mark.parametrize(("pixel_format", "offset"), [("gray", 0), ("gray12le", 3000), ("gray16le", 7000)])
def test_grey_video_keeps_the_sensors_numbers(tmp_path, pixel_format, offset):
    frames = [each + np.uint16(offset) if offset else each for each in FRAMES[:3]]
    read = frames_of(write_video(tmp_path / "raw.mkv", frames, pixel_format=pixel_format))
    np.testing.assert_array_equal([pixels[..., 0] for _, pixels in read], frames, strict=True)


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    path = write_video(tmp_path / "clip.avi", FRAMES[:3])
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    assert len(frames_of(path)) == 3


@pytest.mark.parametrize("suffix", CODECS)
def test_each_container_gives_every_frame_at_its_time(tmp_path, suffix):
    read = frames_of(write_video(tmp_path / f"10:30 clip.{suffix}", FRAMES, CODECS[suffix], "yuv420p"))
    np.testing.assert_allclose([seconds for seconds, _ in read], np.arange(30) / 10, atol=1e-3)
    assert np.abs(np.array([pixels[..., 1] for _, pixels in read], float) - FRAMES).mean() < 15


def test_a_phones_rotation_is_applied(tmp_path):
    ((_, pixels),) = frames_of(write_video(tmp_path / "phone.mp4", FRAMES[:1], "libx264", "yuv420p", rotation=-90))
    assert np.abs(pixels[..., 1].astype(float) - np.rot90(FRAMES[0], -1)).mean() < 15


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi"])
def test_a_cut_video_is_reported(tmp_path, suffix):
    path = write_video(tmp_path / f"cut.{suffix}", FRAMES, CODECS[suffix], "yuv420p")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(DataError, match=r"cut\..* is (truncated|damaged)"):
        frames_of(path)


def test_a_damaged_frame_is_reported_after_all_the_others(tmp_path):
    path, read = write_video(tmp_path / "clip.avi", FRAMES, "png"), []
    parts = path.read_bytes().split(b"IHDR")
    path.write_bytes(b"IHDR".join(parts[:9]) + b"junk" + b"IHDR".join(parts[9:]))
    with pytest.raises(DataError, match="1 of its frames"), VideoReader(path) as video:
        read.extend(frame.image.pixels[..., 0] for _, frame in video)
    np.testing.assert_array_equal(read, FRAMES[:8] + FRAMES[9:])


def test_a_stream_may_start_between_key_frames(tmp_path):
    path = write_video(tmp_path / "clip.ts", FRAMES, "libx264", "yuv420p")
    whole = path.read_bytes()
    path.write_bytes(whole[188 * (len(whole) // 376) :] + whole)
    assert len(frames_of(path)) >= len(FRAMES)


def test_a_playlist_is_not_followed(tmp_path):
    write_video(tmp_path / "other.mkv", FRAMES[:2])
    with pytest.raises(DataError, match="not a video"):
        frames_of(sets.write(tmp_path / "list.mp4", "ffconcat version 1.0\nfile other.mkv\n"))
