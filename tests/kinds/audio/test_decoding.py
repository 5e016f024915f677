"""Any file or array gives the declared rate and channels, or is refused with its cause."""

import itertools
import struct

import av
import numpy as np
import pytest
import scipy.io.wavfile
import soxr
import torch

from blocks import AudioBlock, DataError, DataWarning
from blocks.kinds.audio import decoding
from tests.recordings import alone, cut, tone, write_sound, write_video

RATES = (8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000, 96000)
FORMATS = {
    "a.wav": {},
    "a.flac": {},
    "a.aiff": {},
    "a.mp3": {},
    "a.ogg": {},
    "opus.ogg": {"subtype": "OPUS"},
    "a.m4a": {},
    "alac.m4a": {"codec": "alac"},
    "a.webm": {},
    "a.aac": {},
    "unmeasured.mp3": {"codec": "libmp3lame", "write_xing": "0"},
    "é.wav": {},
    "mp3.wav": {"codec": "libmp3lame"},
    "alac.caf": {"codec": "alac"},
    "flac.ogg": {"codec": "flac"},
    "a.wv": {"codec": "wavpack"},
}


def whole(items, rate, **arguments):
    (batch,) = alone(AudioBlock(rate, **arguments), items).one_batch()
    return [each[..., : mask.sum()].numpy() for each, mask in zip(*batch.values(), strict=True)]


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples * np.hanning(len(samples)))).argmax() * rate / len(samples)


@pytest.mark.parametrize("new", RATES)
def test_a_tone_keeps_its_pitch_and_one_above_the_new_limit_is_gone(new, tmp_path):
    files = [write_sound(tmp_path / f"{old}.wav", tone(1000, old, 0.4), old, "FLOAT") for old in RATES]
    for samples in whole(files, new):
        np.testing.assert_allclose(samples[400:-400], tone(1000, new, 0.4)[400:-400], atol=1e-3)
    above = [(tone(new * 0.52, old), old) for old in RATES if old > new * 1.05]
    for samples in whole(above, new) if above else ():
        assert np.abs(samples[400:-400]).max() < 1e-3


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_its_tone_from_a_path_and_from_bytes(name, tmp_path):
    file = write_sound(tmp_path / name, tone(440, 48000, 1), 48000, **FORMATS[name])
    data = file.read_bytes()
    first, *others = whole(
        [file, str(file), data, {"bytes": data, "path": name}, {"bytes": None, "path": str(file)}], 16000
    )
    assert all(np.array_equal(first, other) for other in others)
    # A format that does not state the encoder's padding keeps it.
    assert len(first) == pytest.approx(
        16000, abs=800 if name in ("unmeasured.mp3", "a.aac", "mp3.wav") else 20
    )
    assert pitch(first, 16000) == pytest.approx(440, abs=1)
    assert first[2000:-2000].std() == pytest.approx(0.5 / 2**0.5, rel=0.06)


@pytest.mark.parametrize("name", [name for name in FORMATS if name.isascii()])
def test_a_window_of_a_long_sound_is_that_part_of_the_whole_with_or_without_a_cache(name, tmp_path, capfd):
    seconds = np.arange(24000 * 6) / 24000
    rising = (0.5 * np.sin(2 * np.pi * (200 + 100 * seconds) * seconds)).astype(np.float32)
    file = write_sound(tmp_path / name, rising, 24000, **FORMATS[name])
    [everything] = whole([file], 16000)
    runs = [
        alone(AudioBlock(16000, 1.5), [file] * 4, train=True, cache=cache)
        for cache in (False, "auto", tmp_path / "c")
    ]
    first, *others = (torch.cat([batch for _ in range(2) for (batch,) in loader]) for loader in runs)
    assert all(torch.equal(first, other) for other in others)
    starts = set()
    for window in first.numpy():
        size = len(everything)
        starts.add(
            start := np.fft.irfft(np.fft.rfft(everything) * np.fft.rfft(window, size).conj(), size).argmax()
        )
        np.testing.assert_allclose(
            window,
            everything[start : start + 24000],
            atol=0.02 if name[-3:] in ("m4a", "ogg", "ebm") else 1e-4,
        )
    assert len(starts) == 8 and capfd.readouterr().err == ""


def test_only_the_window_of_a_long_file_is_decoded(tmp_path, monkeypatch):
    file = write_sound(tmp_path / "long.wav", np.zeros(8000 * 300), 8000)
    loader, counts, stored = alone(AudioBlock(16000, 2), [file]), [], decoding.stored
    monkeypatch.setattr(
        decoding, "stored", lambda *given: counts.append(given[3] - given[2]) or stored(*given)
    )
    loader.one_batch()
    assert 2 * 8000 <= sum(counts) < 3.5 * 8000


def test_resampling_is_that_of_soxr():
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 12345).astype(np.float32)
    assert np.array_equal(whole([(samples, 22050)], 16000)[0], soxr.resample(samples, 22050, 16000))


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ULAW"])
def test_every_depth_has_one_scale(subtype, tmp_path):
    file = write_sound(tmp_path / "a.wav", tone(440, 8000), 8000, subtype)
    np.testing.assert_allclose(whole([file], 8000)[0], tone(440, 8000), atol=0.02)


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        ([0.2, 0.6], [0.4]),
        ([0.2], [0.2, 0.2]),
        ([0.2, 0.6], [0.2, 0.6]),
        ([0, 0.3, 0.6], [0.2, 0.4]),
        ([0.1] * 5 + [0.7], [0.2]),
    ],
)
def test_channels_are_mixed_to_those_declared(levels, expected, tmp_path):
    file = write_sound(tmp_path / "a.wav", np.tile(levels, (100, 1)), 8000, "FLOAT")
    (batch,) = alone(AudioBlock(8000, 0.01, len(expected)), [file]).one_batch()
    assert batch.shape == ((1, 80) if len(expected) == 1 else (1, 2, 80))
    assert batch[0, ..., 0].reshape(-1).tolist() == pytest.approx(expected)


def test_an_array_comes_with_its_rate_in_any_usual_form():
    samples = tone(440, 8000)
    stereo = np.stack([samples * 1.5, samples * 0.5])
    forms = [
        {"array": samples.astype(np.float64), "sampling_rate": 8000, "path": "a.wav"},
        (samples, 8000),
        (8000, (samples * 2**15).astype(np.int16)),
        (torch.from_numpy(stereo), 8000),
        (stereo.T, np.int64(8000)),
        (samples.tolist(), 8000.0),
    ]
    for found in whole(forms, 8000):
        np.testing.assert_allclose(found, samples, atol=1e-4)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.zeros(100), "does not say at what rate"),
        ((np.full(100, 9000.0), 8000), "reach 9000, but floats run from -1 to 1"),
        ((np.full(100, np.nan), 8000), "holds NaN or infinity"),
        ((np.zeros(100, np.int64), 8000), "no known full scale"),
        ((np.zeros((100, 100)), 8000), "is no sound"),
        ((np.zeros(100), 22.05), "A rate is a whole number"),
        (None, "The file name is empty"),
    ],
)
def test_an_array_that_cannot_be_understood_is_refused(value, message):
    with pytest.raises(DataError, match=message):
        whole([value], 8000)


def test_empty_cut_and_wrong_files_are_listed_together_or_skipped(tmp_path):
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, 48000).astype(np.float32)
    names = ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.m4a", "a.webm", "a.aiff"]
    bad = {cut(write_sound(tmp_path / name, noise, 24000)): "cut short" for name in names}
    for name, content, cause in [
        ("empty.wav", b"", "is empty"),
        ("page.mp3", b"<html>" * 50, "is no sound"),
        ("text.wav", b"Not found", "is no sound"),
    ]:
        (tmp_path / name).write_bytes(content)
        bad[tmp_path / name] = cause
    bad[write_sound(tmp_path / "nothing.wav", noise[:0], 8000)] = "has no samples"
    bad[write_video(tmp_path / "mute.mp4", 2)] = "has no sound track"
    bad[tmp_path / "absent.wav"] = "does not exist"
    files = [*bad, write_sound(tmp_path / "good.wav", noise, 8000)]
    with pytest.raises(DataError, match="13 of 14 rows cannot be read as sounds"):
        alone(AudioBlock(8000), files)
    with pytest.warns(DataWarning):
        skipped = alone(AudioBlock(8000), files, train=True, on_error="skip").skipped
    assert [cause in each.reason for each, cause in zip(skipped, bad.values(), strict=True)] == [True] * 13


def test_a_playlist_cannot_have_another_file_read(tmp_path):
    write_sound(tmp_path / "other.wav", tone(440, 8000), 8000)
    (tmp_path / "list.m4a").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(DataError, match="is no sound in a known format"):
        whole([tmp_path / "list.m4a"], 8000)


@pytest.mark.parametrize("size", [0xFFFFFFFF, 0x7FFFF000, 0])
def test_a_streamed_wav_states_no_length_and_is_whole(size, tmp_path):
    data = bytearray(write_sound(tmp_path / "a.wav", tone(440, 8000), 8000).read_bytes())
    data[4:8] = data[40:44] = struct.pack("<I", size)
    assert len(whole([data], 8000)[0]) == 4000


def test_a_length_past_the_limit_is_refused_with_the_way_out(tmp_path):
    file = write_sound(tmp_path / "a.wav", np.zeros(601 * 200), 200)
    with pytest.raises(DataError, match="lasts 601 s, over the limit of 600 s. Pass max_duration=601"):
        whole([file], 200)
    assert len(whole([file], 200, max_duration=601)[0]) == 601 * 200


@pytest.mark.parametrize(("verify", "cache"), list(itertools.product([True, False], ["auto", "folder"])))
def test_a_file_that_changes_is_read_anew(verify, cache, tmp_path):
    file = write_sound(tmp_path / "a.wav", tone(440, 8000), 8000)
    loader = alone(
        AudioBlock(8000, 0.5), [file], verify=verify, cache=tmp_path / "c" if cache == "folder" else cache
    )
    assert pitch(loader.one_batch()[0][0].numpy(), 8000) == 440
    write_sound(file, tone(880, 16000), 16000)
    assert pitch(loader.one_batch()[0][0].numpy(), 8000) == 880


@pytest.mark.parametrize(
    ("dtype", "message"),
    [("float32", "reach 9000, but floats run from -1 to 1"), ("int64", "no known full scale")],
)
def test_a_file_whose_samples_have_no_usual_scale_is_refused_while_building(dtype, message, tmp_path):
    scipy.io.wavfile.write(file := tmp_path / "a.wav", 8000, np.full(800, 9000, dtype))
    with pytest.raises(DataError, match=f"(?s)1 of 1 rows.*a.wav .*{message}"):
        alone(AudioBlock(8000), [file])


def test_joined_files_give_all_their_parts_or_are_refused(tmp_path):
    def joined(name, **arguments):
        parts = (write_sound(tmp_path / name, tone(hz, 16000, 2), 16000, **arguments) for hz in (400, 900))
        return b"".join(file.read_bytes() for file in parts)

    [samples] = whole([data := joined("a.mp3", codec="libmp3lame")], 16000)
    assert len(samples) / 16000 == pytest.approx(4, abs=0.2)
    assert [pitch(samples[start : start + 16000], 16000) for start in (8000, 44000)] == [400, 900]
    windows = alone(AudioBlock(16000, 0.5), [data] * 8, train=True, cache=False).one_batch()[0]
    assert {round(pitch(each.numpy(), 16000), -2) for each in windows} == {400, 900}
    with pytest.raises(DataError, match="holds several Ogg streams"):
        whole([joined("a.ogg")], 16000)


def test_a_telephones_gsm_in_which_libsndfile_cannot_seek_is_read(tmp_path):
    [samples] = whole([write_sound(tmp_path / "a.wav", tone(400, 8000, 2), 8000, "GSM610")], 8000)
    assert (len(samples), pitch(samples, 8000)) == (16000, 400)


def test_of_several_tracks_the_default_one_is_read(tmp_path):
    with av.open(file := tmp_path / "a.mp4", "w") as container:
        streams = {hz: container.add_stream("aac", rate=16000, layout="mono") for hz in (300, 700)}
        streams[700].disposition = av.stream.Disposition.default
        for hz, stream in streams.items():
            frame = av.AudioFrame.from_ndarray(tone(hz, 16000, 1)[None], format="fltp", layout="mono")
            frame.rate, frame.pts = 16000, 0
            container.mux([*stream.encode(frame), *stream.encode()])
    assert pitch(whole([file], 16000)[0], 16000) == pytest.approx(700, abs=1)
