"""Videos whose frames show their own number give exactly the frames that were asked for."""

import bisect
import itertools

import av
import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms import v2

from blocks import (
    Brightness,
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    Flip,
    ImageBlock,
    Normalize,
    RandomErasing,
    RandomResizedCrop,
    Resize,
    Rotate,
    VideoBlock,
    imagenet_stats,
)
from blocks.io import blob
from blocks.kinds.video import decoding
from tests.making import BACK_ENDS, first_batch, smooth
from tests.recordings import alone, cut, numbered, numbers_in, tone, write_sound, write_video

SIZE = (48, 80)
B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
FILES = {
    "plain.mp4": {"bf": "0"},
    "b_frames.mp4": B_FRAMES,
    "open_groups.mp4": {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"},
    "intra_refresh.mp4": {"x264-params": "intra-refresh=1:bframes=0"},
    "fragments.mp4": {**B_FRAMES, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
    "b_frames.mov": B_FRAMES,
    "hevc.mov": {
        "codec": "libx265",
        "preset": "ultrafast",
        "x265-params": "log-level=none:pools=none:keyint=12",
    },
    "b_frames.mkv": B_FRAMES,
    "vp9.webm": {"codec": "libvpx-vp9", "deadline": "realtime"},
    "live.webm": {"codec": "libvpx", "deadline": "realtime", "muxer": {"live": "1"}},
    "mpeg4.avi": {"codec": "mpeg4"},
    "b_frames.avi": {"codec": "mpeg4", "bf": "2"},
    "h264.avi": B_FRAMES,
    "mjpeg.avi": {"codec": "mjpeg"},
    "b_frames.flv": B_FRAMES,
    "mpeg1.mpg": {"codec": "mpeg1video"},
    "b_frames.mpg": {"codec": "mpeg2video", "bf": "2"},
    "b_frames.mts": B_FRAMES,
    "mpeg2.ts": {"codec": "mpeg2video", "bf": "2"},
    "a.wmv": {"codec": "wmv2"},
    "a.ogv": {"codec": "libvpx", "deadline": "realtime"},
}


def clip_of(item, frames, fps=None, size=SIZE, **arguments):
    return alone(VideoBlock(size, frames, fps, **arguments), [item]).one_batch()[0][0]


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "counting.mp4", 40, **B_FRAMES)


@pytest.mark.parametrize("name", FILES)
def test_every_format_gives_exactly_the_frames_asked_for(name, tmp_path):
    file = write_video(tmp_path / name, 181, 30, **FILES[name])
    assert numbers_in(clip_of(file, 181)) == list(range(181))
    assert numbers_in(clip_of(file.read_bytes(), 7)) == [0, 30, 60, 90, 120, 150, 180]
    assert numbers_in(clip_of(file, 5, 10)) == [84, 87, 90, 93, 96]
    clips = numbers_in(alone(VideoBlock(SIZE, 4, 15), [file] * 24, train=True, cache=False).one_batch()[0])
    assert all(clip == list(range(clip[0], clip[0] + 8, 2)) for clip in clips)
    assert len({clip[0] for clip in clips}) > 16


def test_every_start_comes_in_training(tmp_path):
    loader = alone(VideoBlock(SIZE, 3, 10), [write_video(tmp_path / "a.mp4", 6)] * 60, train=True)
    assert {tuple(clip) for clip in numbers_in(loader.one_batch()[0])} == {
        (0, 1, 2),
        (1, 2, 3),
        (2, 3, 4),
        (3, 4, 5),
    }


@pytest.mark.parametrize("name", ["b_frames.mp4", "b_frames.mkv", "vp9.webm"])
def test_a_varying_rate_is_sampled_by_time(name, tmp_path):
    times = [*range(0, 2000, 200), *range(2000, 3000, 20), *range(3000, 6001, 500)]
    file = write_video(tmp_path / name, len(times), times=times, **FILES[name])

    def shown(moments):
        return [bisect.bisect_right(times, moment) - 1 for moment in moments]

    assert numbers_in(clip_of(file, 13)) == shown(range(0, 6001, 500))
    assert numbers_in(clip_of(file, 26, 4)) == shown(range(0, 6500, 250))


def test_frames_that_an_edit_hides_are_left_out(tmp_path):
    file = write_video(tmp_path / "a.mp4", 20, times=list(range(-500, 1500, 100)), **B_FRAMES)
    assert numbers_in(clip_of(file, 15)) == list(range(5, 20))


@pytest.mark.parametrize(
    ("count", "fps", "expected"),
    [
        (3, 10, [0, 1, 2, 2, 2]),
        (3, None, [0, 1, 2, 2, 2]),
        (6, 5, [0, 2, 4, 5, 5]),
        (1, 5, [0] * 5),
        (1, None, [0] * 5),
    ],
)
def test_a_short_video_repeats_its_last_frame(count, fps, expected, tmp_path):
    assert numbers_in(clip_of(write_video(tmp_path / "a.mp4", count), 5, fps)) == expected


@pytest.mark.parametrize(("quarters", "mirrored"), list(itertools.product(range(4), [False, True])))
def test_a_turned_video_is_upright(quarters, mirrored, tmp_path):
    stored = [np.rot90(numbered(number)[:, :: -1 if mirrored else 1], -quarters) for number in range(8)]
    file = write_video(
        tmp_path / "a.mov",
        stored,
        prepare=lambda stream: stream.set_display_rotation(90 * quarters, hflip=mirrored),
        **B_FRAMES,
    )
    clip = clip_of(file, 8, size=(24, 40))
    assert numbers_in(clip) == list(range(8)) and (clip[0, :, 18, 8] * 255).tolist() == pytest.approx(
        [200, 40, 40], abs=6
    )


def write_with_palettes(file, palettes):
    """Uncompressed frames of 8 bits, as microscopes' programs save them. Each is filled with its own number."""
    with av.open(file, "w") as container:
        stream = container.add_stream("rawvideo", 10, height=48, width=80, pix_fmt="pal8")
        for number, colours in enumerate(palettes):
            palette = np.column_stack([np.full(256, 255), colours]).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray((np.full(SIZE, number, np.uint8), palette), "pal8")
            container.mux(stream.encode(frame))
    return file


def test_a_containers_palette_colours_every_frame(tmp_path):
    colours = np.random.default_rng(0).integers(256, size=(256, 3))
    (clips,) = alone(
        VideoBlock(SIZE, 3), [write_with_palettes(tmp_path / "a.avi", [colours] * 81)]
    ).one_batch()
    assert (255 * clips[0, :, :, 0, 0]).round().tolist() == colours[[0, 40, 80]].tolist()
    with pytest.raises(DataError, match="changes its palette"):
        alone(VideoBlock(SIZE, 3), [write_with_palettes(tmp_path / "b.avi", [colours, 255 - colours])])


def test_pixels_that_are_not_square_are_stretched(tmp_path):
    def prepare(stream):
        stream.codec_context.sample_aspect_ratio = 2

    file = write_video(tmp_path / "a.mp4", [numbered(number)[:, ::2] for number in range(4)], prepare=prepare)
    assert numbers_in(clip_of(file, 4)) == [0, 1, 2, 3]


@pytest.mark.parametrize(("matrix", "levels", "size"), list(itertools.product([1, 6, 9], [1, 2], [32, 16])))
def test_colours_follow_the_files_matrix_and_range(matrix, levels, size, tmp_path):
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix]
    colour = np.array([30, 200, 120])
    luma = colour @ [red, 1 - red - blue, blue]
    chroma = (colour[[2, 0]] - luma) / [2 - 2 * blue, 2 - 2 * red]
    planes = [luma, *(128 + chroma)] if levels == 2 else [16 + luma * 219 / 255, *(128 + chroma * 224 / 255)]
    file = write_planes(tmp_path / "a.mp4", planes, colorspace=matrix, color_range=levels)
    assert (clip_of(file, 1, size=size)[0, :, 8, 8] * 255).tolist() == pytest.approx(colour, abs=3)


@pytest.mark.parametrize("curve", [16, 18])
def test_the_mid_grey_of_high_dynamic_range_is_an_ordinary_mid_grey(curve, tmp_path):
    # ITU-R BT.2408 puts a grey card at 38% on both curves, which is 26 of white's 203 cd/m².
    file = write_planes(
        tmp_path / "a.mp4", [16 + 219 * 0.38, 128, 128], colorspace=9, color_range=1, color_trc=curve
    )
    assert clip_of(file, 1, size=16)[0, :, 8, 8].tolist() == pytest.approx(
        [(26 / 203) ** (1 / 2.4)] * 3, abs=0.015
    )


def write_planes(file, planes, **tags):
    with av.open(file, "w") as container:
        stream = container.add_stream("libx264", rate=10, options={"qp": "0"})
        stream.height = stream.width = 32
        frame = av.VideoFrame.from_ndarray(
            np.repeat(np.rint(planes), [1024, 256, 256]).astype(np.uint8).reshape(48, 32), "yuv420p"
        )
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
            setattr(frame, name, value)
        container.mux([*stream.encode(frame), *stream.encode()])
    return file


def test_a_clip_of_a_long_video_reads_and_decodes_only_what_it_needs(tmp_path, monkeypatch):
    noise = np.random.default_rng(0).integers(0, 256, (7, 32, 32, 3), np.uint8)
    file = write_video(
        tmp_path / "a.mp4", [noise[number % 7] for number in range(1500)], preset="ultrafast", qp="0"
    )
    loader, sizes, stamps = alone(VideoBlock(16, 4, 10), [file], cache=False), [], []
    loader.one_batch()
    read, decoded = blob.FileBlob.read, decoding.VideoFile._decoded
    monkeypatch.setattr(blob.FileBlob, "open", blob.Blob.open)
    monkeypatch.setattr(blob.FileBlob, "read", lambda *given: sizes.append(len(data := read(*given))) or data)
    monkeypatch.setattr(
        decoding.VideoFile,
        "_decoded",
        lambda *given: (stamps.append(each[0]) or each for each in decoded(*given)),
    )
    loader.one_batch()
    assert 4 <= len(stamps) <= 4 + 12 and 0 < sum(sizes) < file.stat().st_size / 3


def test_a_cached_clip_opens_no_file_and_equals_an_uncached_one(counting, tmp_path, monkeypatch):
    loaders = [
        alone(
            VideoBlock(frames=4, fps=5),
            [counting] * 6,
            train=True,
            item_tfms=RandomResizedCrop(16),
            cache=cache,
        )
        for cache in (False, "auto", tmp_path)
    ]
    first, *others = (torch.cat([clips for _ in range(2) for (clips,) in loader]) for loader in loaders)
    assert all(torch.equal(first, other) for other in others)
    monkeypatch.delattr(av, "open")
    for loader in loaders[1:]:
        loader.set_epoch(1)
        assert torch.equal(loader.one_batch()[0], first[6:])


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    "transforms",
    [
        {
            "item_tfms": RandomResizedCrop(24),
            "batch_tfms": [Flip(), Rotate(30, p=1), Brightness(0.3, p=1), RandomErasing(p=1)],
        },
        {"item_tfms": [v2.RandomResizedCrop(24), v2.ColorJitter(0.5)], "batch_tfms": v2.RandomRotation(30)},
        {"item_tfms": [lambda frame: frame.roll(int(torch.randint(40, ())), 2), Resize(24)]},
    ],
    ids=["own", "torchvision", "function"],
)
def test_transforms_are_drawn_once_for_each_clip(transforms, back_end, tmp_path):
    for number in range(3):
        Image.fromarray(smooth(32, 40)).save(tmp_path / f"{number}.png")
    (clips,) = first_batch(alone(VideoBlock(frames=3), [tmp_path] * 4, train=True, **transforms), back_end)
    assert clips.shape == (4, 3, 3, 24, 24) and torch.allclose(clips, clips[:, :1], atol=1e-6)
    assert len({clip.numpy().tobytes() for clip in clips}) == 4


def test_a_frame_gets_what_an_image_would(tmp_path):
    Image.fromarray(smooth(32, 40)).save(file := tmp_path / "0.png")
    transforms = {
        "train": True,
        "item_tfms": RandomResizedCrop(24),
        "batch_tfms": [Rotate(30, p=1), Normalize(*imagenet_stats)],
    }
    (clips,), (images,) = (
        alone(*pair, **transforms).one_batch()
        for pair in [(VideoBlock(frames=1), [tmp_path]), (ImageBlock, [file])]
    )
    assert torch.equal(clips[:, 0], images)


@pytest.mark.parametrize("before", [[], [lambda clips: clips.flip(1)]], ids=["alone", "after a function"])
def test_normalize_goes_by_channel_and_is_undone_for_showing(before, counting):
    loader = alone(VideoBlock(SIZE, 4), [counting], batch_tfms=[*before, Normalize()])
    (clips,) = loader.one_batch()
    std, mean = torch.std_mean(clips, dim=(0, 1, 3, 4))
    assert torch.allclose(mean, torch.zeros(3), atol=1e-3) and torch.allclose(std, torch.ones(3), atol=1e-3)
    [(frames,)] = loader.decode_batch((clips,))
    assert frames[0].getpixel((10, 40)) == pytest.approx((200, 40, 40), abs=6)
    assert (
        numbers_in(torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255)
        == [0, 13, 26, 39][:: -1 if before else 1]
    )


def test_a_folder_of_frames_goes_by_the_numbers_in_their_names(tmp_path):
    for number in range(12):
        Image.fromarray(numbered(number)).save(tmp_path / f"frame{number + 1}.png")
    assert numbers_in(clip_of(tmp_path, 12)) == list(range(12))
    assert numbers_in(clip_of(tmp_path, 3, 5, folder_fps=10)) == [4, 6, 8]
    with pytest.raises(DataError, match="Pass that as folder_fps="):
        clip_of(tmp_path, 3, 5)
    Image.fromarray(numbered(0, 20, 20)).save(tmp_path / "frame13.png")
    with pytest.raises(DataError, match="frames of different sizes"):
        clip_of(tmp_path, 3)
    Image.fromarray(numbered(0)).save(tmp_path / "poster.png")
    with pytest.raises(DataError, match="not one numbered series"):
        clip_of(tmp_path, 3)


@pytest.mark.parametrize(
    "names",
    [
        ["0.5", "1.04", "1.25", "1.5", "10.0"],
        ["cam1.8", "cam1.9", "cam1.10", "cam1.11", "cam1.12"],
        ["0.0.58.9", "0.0.59.25", "0.0.59.5", "0.1.0.0", "0.1.10.0"],
        ["0_58", "0_59", "1_0", "1_9", "1_10"],
    ],
)
def test_frames_may_be_named_for_their_times(names, tmp_path):
    for number, name in enumerate(names):
        Image.fromarray(numbered(number)).save(tmp_path / f"{name}.png")
    assert numbers_in(clip_of(tmp_path, 5)) == list(range(5))
    Image.fromarray(numbered(0)).save(tmp_path / f"{names[0]}.jpg")
    with pytest.raises(DataError, match="have the same number"):
        clip_of(tmp_path, 5)


@pytest.mark.parametrize("name", ["fragments.mp4", "b_frames.flv"])
def test_a_file_that_states_no_size_and_ends_within_a_frame_is_refused_while_building(name, tmp_path):
    file = write_video(tmp_path / name, 240, **FILES[name])
    with av.open(file) as container:
        place, size = [(packet.pos, packet.size) for packet in container.demux()][228]
    file.write_bytes(file.read_bytes()[: place + size // 2])
    with pytest.raises(DataError, match="(?s)1 of 1 rows.*cut short"):
        alone(VideoBlock(8), [file])


def test_a_transport_stream_may_start_anywhere_but_its_clock_may_not_jump(tmp_path):
    data = write_video(tmp_path / "a.ts", 36, bf="0", sc_threshold="0").read_bytes()
    with av.open(tmp_path / "a.ts") as container:
        fifth = [packet.pos for packet in container.demux()][5]
    assert numbers_in(clip_of(data[fifth:], 24)) == list(range(12, 36))
    with pytest.raises(DataError, match="clock jumps.*-c copy"):
        alone(VideoBlock(8), [data + data])


def test_empty_cut_and_wrong_files_are_listed_together_or_skipped(counting, tmp_path):
    names = ["b_frames.mp4", "vp9.webm", "mpeg4.avi"]
    bad = {cut(write_video(tmp_path / name, 90, **FILES[name]), 0.8): "cut short" for name in names}
    bad[cut(write_video(tmp_path / "web.mp4", 90, muxer={"movflags": "faststart"}), 0.9)] = "cut short"
    for name, content, cause in [("empty.mp4", b"", "is empty"), ("page.mp4", b"<html>" * 50, "is no video")]:
        (tmp_path / name).write_bytes(content)
        bad[tmp_path / name] = cause
    bad[write_sound(tmp_path / "sound.m4a", tone(440, 16000), 16000)] = "has no video track"
    bad[tmp_path / "absent.mp4"] = "does not exist"
    with pytest.raises(DataError, match="8 of 9 rows cannot be read as videos"):
        alone(VideoBlock(8), [*bad, counting])
    with pytest.warns(DataWarning):
        skipped = alone(VideoBlock(8), [*bad, counting], train=True, on_error="skip").skipped
    assert [cause in each.reason for each, cause in zip(skipped, bad.values(), strict=True)] == [True] * 8


def test_damage_within_a_video_is_an_error_and_no_smeared_frame(counting, tmp_path):
    file = write_video(tmp_path / "damaged.mp4", [smooth(48, 80, seed) for seed in range(30)], bf="0")
    with av.open(file) as container:
        place, size = [(packet.pos, packet.size) for packet in container.demux()][15]
    data = bytearray(file.read_bytes())
    data[place + size // 3 : place + size] = b"\xff" * (size - size // 3)
    file.write_bytes(data)
    with pytest.raises(DataError, match="damaged.mp4 is cut short or damaged"):
        clip_of(file, 30)
    loader = alone(VideoBlock(SIZE, 30), [counting, file], train=True, on_error="skip")
    with pytest.warns(DataWarning, match="damaged.mp4"):
        [(clips,)] = loader
    assert torch.equal(clips[0], clips[1])


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ({"max_pixels": 3000}, "80 x 48 pixels, over the limit of 3,000.*max_pixels=3840"),
        ({"max_duration": 3}, "lasts 4 s.*max_duration=4"),
    ],
)
def test_a_video_past_a_limit_is_refused_with_the_way_out(limit, message, counting):
    with pytest.raises(DataError, match=message):
        clip_of(counting, 2, **limit)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: DataBlock((VideoBlock, CategoryBlock)), r"(?s)of the frames.*VideoBlock\(size=224\)"),
        (
            lambda: DataBlock(VideoBlock(8), batch_tfms=[lambda clips: clips, Flip()]),
            "Put it before that function",
        ),
        (lambda: VideoBlock(8, fps=0), "`fps` must be a number above 0"),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(declare, message):
    with pytest.raises(DataError, match=message):
        declare()


def test_show_batch_draws_a_strip_of_frames_from_first_to_last(counting):
    [axes] = alone(VideoBlock(SIZE, 40), [counting]).show_batch(show=False).axes
    frames = torch.from_numpy(np.stack(np.split(np.array(axes.images[0].get_array()), 8, axis=1)))[:, :, :80]
    assert numbers_in(frames.permute(0, 3, 1, 2) / 255) == [0, 6, 11, 17, 22, 28, 33, 39]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_a_thumbnail_in_the_first_track_is_not_the_video(name, counting, tmp_path):
    thumbnail = write_video(tmp_path / "thumbnail.mkv", 1, codec="mjpeg")
    with av.open(thumbnail) as first, av.open(counting) as second, av.open(tmp_path / name, "w") as both:
        tracks = [both.add_stream_from_template(each.streams.video[0]) for each in (first, second)]
        for source, track in zip((first, second), tracks, strict=True):
            for packet in [each for each in source.demux() if each.size]:
                packet.stream = track
                both.mux(packet)
    assert numbers_in(clip_of(tmp_path / name, 4)) == [0, 13, 26, 39]


def test_tags_that_are_not_utf8_do_not_matter(tmp_path):
    stored = write_video(
        tmp_path / "a.avi", 5, codec="mpeg4", prepare=lambda s: s.metadata.update(title="Cafe!")
    )
    assert (data := stored.read_bytes()).count(b"Cafe!") == 1
    assert numbers_in(clip_of(data.replace(b"Cafe!", "Café!".encode("cp1252")), 5)) == [0, 1, 2, 3, 4]
