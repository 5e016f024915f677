"""Sounds and videos from folders, tables, archives and servers, through the loader, saving and the check."""

import json
import pickle
import re
import shutil
import tarfile
import time

import av
import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
import soxr
import torch
import transformers
from PIL import Image
from torchmetrics.text import WordErrorRate

import blocks
from blocks import (
    AddNoise,
    AudioBlock,
    AudioDataLoaders,
    CategoryBlock,
    DataBlock,
    DataError,
    Flip,
    ImageBlock,
    IndexSplitter,
    MelSpectrogram,
    Normalize,
    SpecAugment,
    VideoBlock,
    VideoDataLoaders,
    get_audio_files,
    parent_label,
)
from blocks.cli import main
from blocks.core.errors import KeywordError, StorageError
from examples import spoken_digits
from tests.making import same_batches
from tests.recordings import alone, cut, numbered, numbers_in, tone, write_sound, write_video

WHISPER, WAV2VEC2 = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
KINDS = {
    "sounds": (
        AudioDataLoaders,
        {
            "rate": 8000,
            "duration": 0.25,
            "batch_tfms": [AddNoise(), MelSpectrogram(16), Normalize(), SpecAugment()],
        },
    ),
    "videos": (VideoDataLoaders, {"size": 16, "frames": 3, "fps": 5, "batch_tfms": [Flip(), Normalize()]}),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("recordings")
    for number in range(12):
        name = f"{'valid' if number > 7 else 'train'}/{'ab'[number % 2]}/{number}"
        suffix = (".wav", ".flac", ".m4a")[number % 3]
        write_sound(root / f"sounds/{name}{suffix}", tone(200 + 50 * number, 16000, 0.3 + number / 10), 16000)
        frames = [numbered(20 * number + each) for each in range(10)]
        write_video(root / f"videos/{name}.mp4", frames, preset="ultrafast")
        (root / "frames" / name).mkdir(parents=True)
        for place, pixels in enumerate(frames[:3]):
            Image.fromarray(pixels).save(root / f"frames/{name}/{place}.png")
    return root


def from_folder(kind, path, **options):
    factory, arguments = KINDS[kind]
    return factory.from_folder(path, **arguments, **{"bs": 2, "seed": 0, "device": "cpu"} | options)


@pytest.mark.parametrize("kind", KINDS)
class TestEachKind:
    def test_workers_and_caches_change_no_batch(self, kind, root, tmp_path):
        options = [
            {"num_workers": 0, "cache": False},
            {"num_workers": 3, "cache": tmp_path},
            {"num_workers": 2, "worker_type": "process"},
        ]
        loaders = [from_folder(kind, root / kind, **each).train for each in options]
        first, *others = ([*loader, *loader] for loader in loaders)
        assert all(same_batches(first, other) for other in others) and not same_batches(first[:4], first[4:])

    def test_a_second_run_takes_headers_and_samples_from_the_cache_folder(
        self, kind, root, tmp_path, monkeypatch
    ):
        # The header of a file that has only just been written is read again.
        time.sleep(max(0, (root / "frames/valid/b/11").stat().st_ctime + 2.1 - time.time()))
        expected = list(from_folder(kind, root / kind, cache=tmp_path).valid)
        monkeypatch.delattr(soundfile, "SoundFile")
        monkeypatch.delattr(av, "open")
        assert same_batches(from_folder(kind, root / kind, cache=tmp_path).valid, expected)

    def test_a_state_resumes_and_a_pickle_goes_on(self, kind, root):
        first, second = (from_folder(kind, root / kind).train for _ in range(2))
        batches = iter(first)
        next(batches)
        second.load_state_dict(first.state_dict())
        assert same_batches(list(batches), list(pickle.loads(pickle.dumps(second))))

    def test_saved_loaders_give_what_validation_gets(self, kind, root, tmp_path):
        dls = from_folder(kind, root / kind)
        assert (dls.vocab, len(dls.train_ds), len(dls.valid_ds)) == (["a", "b"], 8, 4)
        dls.save(tmp_path / "saved.json")
        assert same_batches(
            blocks.load(tmp_path / "saved.json").test_dl(dls.valid.items), [batch[:1] for batch in dls.valid]
        )

    def test_an_archive_and_its_url_give_what_the_folder_does(self, kind, root, tmp_path, http_server):
        expected, archive = (
            list(from_folder(kind, root / kind).train),
            shutil.make_archive(tmp_path / kind, "zip", root / kind),
        )
        for place in (archive, http_server.upload(tmp_path / f"{kind}.zip")):
            assert same_batches(from_folder(kind, place).train, expected)

    def test_a_table_of_names_or_of_bytes_gives_what_the_folder_does(self, kind, root, tmp_path, capsys):
        expected, (factory, arguments) = from_folder(kind, root / kind), KINDS[kind]
        files = [*expected.train.items, *expected.valid.items]
        table = pd.DataFrame({"label": map(parent_label, files), "split": [file.parts[-3] for file in files]})
        name = "audio" if kind == "sounds" else "video"
        table.assign(**{name: [file.relative_to(root) for file in files]}).to_csv(
            root / f"{kind}.csv", index=False
        )
        table.assign(
            **{name: [{"bytes": file.read_bytes(), "path": file.name} for file in files]}
        ).to_parquet(tmp_path / "a.parquet")
        for source in (root / f"{kind}.csv", tmp_path / "a.parquet"):
            assert same_batches(
                factory.from_table(source, name, bs=2, device="cpu", **arguments).valid, expected.valid
            )
            status, report = checked(capsys, source)
            assert (status, report["splits"]) == (0, {"train": 8, "valid": 4})

    def test_the_summary_follows_a_sample_to_its_batch(self, kind, root, capsys):
        block = AudioBlock(8000, 0.25) if kind == "sounds" else VideoBlock(16, 3)
        declared = DataBlock(
            (block, CategoryBlock),
            get_items=blocks.get_files,
            get_y=parent_label,
            batch_tfms=KINDS[kind][1]["batch_tfms"],
        )
        declared.summary(root / kind, bs=2)
        assert (
            "audio float32 [2, 16, 26]" if kind == "sounds" else "video float32 [2, 3, 3, 16, 16]"
        ) in capsys.readouterr().out


def test_a_refused_login_is_no_bad_sound(root, tmp_path, http_server):
    shutil.make_archive(tmp_path / "sounds", "tar", root / "sounds")
    dls = from_folder("sounds", http_server.upload(tmp_path / "sounds.tar"), cache=False, on_error="skip")
    http_server.faults = [403] * 50
    with pytest.raises(StorageError):
        dls.one_batch()


@pytest.mark.parametrize("packed", [False, True])
def test_folders_of_frames_are_the_videos_of_their_class(packed, root, tmp_path):
    path = shutil.make_archive(tmp_path / "frames", "tar", root / "frames") if packed else root / "frames"
    clips, labels = VideoDataLoaders.from_folder(
        path, size=(48, 80), frames=3, device="cpu"
    ).valid.one_batch()
    assert numbers_in(clips) == [[20 * number + each for each in range(3)] for number in (10, 8, 11, 9)]
    assert labels.tolist() == [0, 0, 1, 1]


def test_hugging_faces_audio_column_is_read_at_the_declared_rate(root):
    files = get_audio_files(root / "sounds")
    rows = datasets.Dataset.from_dict(
        {
            "audio": [{"bytes": file.read_bytes(), "path": None} for file in files],
            "label": list(map(parent_label, files)),
        }
    )
    options = {"rate": 8000, "duration": 0.25, "valid_pct": 0.5, "seed": 0, "device": "cpu"}
    dls = AudioDataLoaders.from_table(
        rows.cast_column("audio", datasets.Audio()), "audio", "label", **options
    )
    assert same_batches(
        dls.valid, AudioDataLoaders.from_path_func(root, files, parent_label, **options).valid
    )


def test_a_table_gives_classes_or_transcripts_and_not_both(root):
    table = pd.DataFrame({"file": ["a.wav"], "label": ["a"], "text": ["a b"]})
    for arguments, message in [
        ({"label_col": "label", "text_col": "text"}, "use a DataBlock"),
        ({"text_col": "text"}, "need the model's `tokenizer`"),
        ({"tokenizer": WHISPER}, "Name their column with `text_col`"),
    ]:
        with pytest.raises(DataError, match=message):
            AudioDataLoaders.from_table(table, "file", rate=8000, **arguments)


def checked(capsys, *words):
    status = main(["check", *map(str, words), "--json"])
    return status, json.loads(capsys.readouterr().out)


def findings(report):
    return {each["headline"].split(": ", 1)[1]: " ".join(each["cases"]) for each in report["findings"]}


def test_the_check_finds_silence_clipping_damage_and_a_copy_in_another_format(root, tmp_path, capsys):
    folder = shutil.copytree(root / "sounds", tmp_path / "set")
    write_sound(folder / "train/a/silent.wav", np.zeros(8000), 16000)
    write_sound(folder / "train/a/loud.wav", tone(100, 16000, level=2).clip(-1, 1), 16000)
    write_sound(folder / "train/a/phone.wav", tone(100, 8000), 8000)
    write_sound(
        folder / "train/b/opposed.wav", np.stack([tone(100, 16000), -tone(100, 16000)], 1), 16000, "FLOAT"
    )
    cut(write_sound(folder / "train/b/cut.wav", tone(100, 16000), 16000))
    for name in ("train/b/first.wav", "valid/b/second.flac"):
        write_sound(folder / name, (tone(123, 16000) * 2**15).astype(np.int16), 16000)
    status, report = checked(capsys, folder, "--html", tmp_path / "page.html")
    found = "\n".join(f"{headline} {cases}" for headline, cases in findings(report).items())
    expected = [
        "silent.*silent.wav",
        "clipped.*loud.wav",
        "low rate.*phone.wav",
        "mixed.*opposed.wav",
        "cut.wav is cut short",
        "1 sound found in more than one split.*first.wav.*second.flac",
    ]
    assert status == 1 and [each for each in expected if not re.search(each, found)] == []
    assert "16000 Hz" in json.dumps(report["sections"]) and "AudioDataLoaders.from_folder" in report["code"]
    assert "data:image/jpeg" in (tmp_path / "page.html").read_text()


def test_the_check_finds_a_still_a_short_and_a_copied_video(root, tmp_path, capsys):
    folder = shutil.copytree(root / "videos", tmp_path / "set")
    write_video(folder / "train/a/still.mp4", [numbered(1)] * 10)
    write_video(folder / "train/a/short.mp4", 2)
    shutil.copy(folder / "train/a/0.mp4", folder / "valid/a/copy.mp4")
    status, report = checked(capsys, folder, "--frames", 4)
    found = "\n".join(f"{headline} {cases}" for headline, cases in findings(report).items())
    expected = [
        "still picture.*still.mp4",
        "too short.*short.mp4",
        "1 video found in more than one split.*copy.mp4",
    ]
    assert status == 1 and [each for each in expected if not re.search(each, found)] == []


@pytest.mark.parametrize("name", ["frames", "videos/train/a"])
def test_the_code_that_the_check_prints_loads_the_set(name, root, capsys):
    status, report = checked(capsys, root / name)
    exec(report["code"], names := {})
    assert status == 0 and names["dls"].train_ds[0][0].shape == (16, 3, 224, 224)


def test_the_example_learns_the_digits_of_a_speaker_that_it_has_not_heard(data):
    dls = spoken_digits.loaders(data / "spoken_digits", None)
    assert {*map(spoken_digits.speaker, dls.train.items)}.isdisjoint(
        map(spoken_digits.speaker, dls.valid.items)
    )
    assert spoken_digits.learn(dls, 10) > 0.4


@pytest.mark.parametrize("name", [WHISPER, WAV2VEC2])
def test_a_trained_model_gets_its_processors_features_and_labels_and_transcribes(name, data, hub, tmp_path):
    processor = transformers.AutoProcessor.from_pretrained(hub(name))
    reading = {"delimiter": "|", "header": None, "quoting": 3, "folder": "flac", "suff": ".flac"}
    dls = AudioDataLoaders.from_table(
        data / "ljspeech/metadata.csv",
        0,
        text_col=2,
        like=name,
        splitter=blocks.IndexSplitter([1]),
        bs=1,
        device="cpu",
        **reading,
    )
    file, text = data / "ljspeech/flac/LJ001-0002.flac", "in being comparatively modern."
    features, labels = dls.valid.one_batch()
    sound = soxr.resample(*soundfile.read(file, dtype="float32"), 16000)
    torch.testing.assert_close(
        features, dict(processor(sound, sampling_rate=16000, return_tensors="pt")), atol=1e-3, rtol=0
    )
    # Whisper's model puts the first token in front itself.
    ids = (
        processor.tokenizer(text).input_ids[1:]
        if name == WHISPER
        else processor.tokenizer(text[:-1].upper()).input_ids
    )
    assert labels.tolist() == [ids]

    dls.save(tmp_path / "saved.json")
    loader = blocks.load(tmp_path / "saved.json").test_dl(
        [file, data / "ljspeech/mp3/LJ001-0008.mp3"], bs=2, device="cpu"
    )
    with torch.no_grad():
        if name == WHISPER:
            model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
            outputs = [model.generate(**inputs, language="en") for (inputs,) in loader]
        else:
            model = transformers.Wav2Vec2ForCTC.from_pretrained(name)
            outputs = [model(**inputs).logits for (inputs,) in loader]
    heard = [re.sub(r"[^a-z ]", "", each.lower()) for each in loader.decode_preds(outputs)]
    assert WordErrorRate()(heard, [text[:-1], "has never been surpassed"]) < 0.15


@pytest.mark.parametrize("order", [1, -1])
def test_a_sound_and_its_video_show_the_same_time_in_training(order, tmp_path):
    video, clock = write_video(tmp_path / "a.mp4", 60), (np.arange(48000) / 8000, 8000)
    declared = DataBlock(
        (VideoBlock((48, 80), 11, 10), AudioBlock(8000, 1))[::order],
        n_inp=2,
        splitter=blocks.IndexSplitter([]),
    )
    clips, times = declared.dataloaders([(video, clock)[::order]] * 16, bs=16, device="cpu").one_batch()[
        ::order
    ]
    starts = [clip[0] / 10 for clip in numbers_in(clips)]
    assert times[:, 0].tolist() == pytest.approx(starts, abs=0.11) and np.ptp(starts) > 2


def write_film(file, *stretches):
    """Six seconds of numbered frames, and stretches of sound whose level is an eighth of the file's clock."""
    with av.open(write_video(file.with_name("mute.mp4"), 60)) as mute, av.open(file, "w") as film:
        picture, sound = film.add_stream_from_template(mute.streams.video[0]), film.add_stream("flac", 8000)
        sound.layout, sound.codec_context.options = "mono", {"frame_size": "400"}
        for packet in mute.demux():
            if packet.dts is not None:
                packet.stream = picture
                film.mux(packet)
        for start, stop in stretches:
            for ticks in np.arange(round(start * 8000), round(stop * 8000)).reshape(-1, 400):
                frame = av.AudioFrame.from_ndarray(
                    (ticks / 64000 * 32768).astype(np.int16)[None], "s16", "mono"
                )
                frame.sample_rate, frame.pts = 8000, int(ticks[0])
                film.mux(sound.encode(frame))
        film.mux(sound.encode())
    return file


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
@pytest.mark.parametrize(
    "track",
    [[(0, 6)], [(0, 3)], [(2.5, 6)], [(0, 7.9)], [(2.8, 3.3)], [(0, 0.2), (0.7, 2), (4, 6)]],
    ids=str,
)
def test_a_films_sound_is_that_of_its_clip_wherever_its_track_has_any(track, suffix, tmp_path):
    film = write_film(tmp_path / f"a{suffix}", *track)
    declared = DataBlock(
        (VideoBlock((48, 80), 10, 10), AudioBlock(8000, 1)), n_inp=2, splitter=IndexSplitter([0])
    )
    dls = declared.dataloaders([(film, film)] * 25, bs=24, seed=0, device="cpu")
    for clips, sounds in (dls.train.one_batch(), dls.valid.one_batch()):
        for frames, sound in zip(numbers_in(clips), sounds, strict=True):
            for frame, heard in zip(frames, (8 * sound[::800]).tolist(), strict=True):
                shown_from, shown_until = frame / 10 - 0.02, frame / 10 + 0.12
                if any(start < shown_from and shown_until < stop for start, stop in track):
                    assert shown_from < heard < shown_until
                elif all(shown_until < start or stop < shown_from for start, stop in track):
                    assert heard == 0


@pytest.mark.parametrize("seconds", [5.2, 6, 6.8])
@pytest.mark.parametrize("form", ["file", "array", "frames"])
def test_a_sound_of_its_own_starts_with_the_picture(seconds, form, tmp_path):
    clock = np.arange(round(seconds * 8000), dtype=np.float32) / 64000
    sound = (clock, 8000) if form == "array" else write_sound(tmp_path / "a.wav", clock, 8000)
    video = write_video(tmp_path / "a.mp4", 60)
    if form == "frames":
        (video := tmp_path / "frames").mkdir()
        for number in range(60):
            Image.fromarray(numbered(number)).save(video / f"{number}.png")
    clips = VideoBlock((48, 80), 10, 10, folder_fps=10 if form == "frames" else None)
    declared = DataBlock((clips, AudioBlock(8000, 1)), n_inp=2, splitter=IndexSplitter([0]))
    dls = declared.dataloaders([(video, sound)] * 25, bs=24, seed=0, device="cpu")
    for clips, sounds in (dls.train.one_batch(), dls.valid.one_batch()):
        for frames, window in zip(numbers_in(clips), sounds, strict=True):
            for frame, heard in zip(frames, (8 * window[::800]).tolist(), strict=True):
                if frame / 10 + 0.12 < seconds:
                    assert frame / 10 - 0.02 < heard < frame / 10 + 0.12
                elif frame / 10 - 0.02 > seconds:
                    assert heard == 0


def test_a_sound_of_quite_another_length_is_not_taken_for_the_videos(tmp_path):
    rows = [(write_video(tmp_path / "a.mp4", 60), write_sound(tmp_path / "a.wav", tone(500, 8000, 3), 8000))]

    def one_batch(duration):
        both = VideoBlock((48, 80), 10, 10), AudioBlock(8000, duration)
        return DataBlock(both, n_inp=2, splitter=IndexSplitter([])).dataloaders(rows, bs=1).one_batch()

    with pytest.raises(DataError, match=r"(?s)lasts 3 s, and its video 6 s.*another `duration`"):
        one_batch(1)
    assert one_batch(0.5)[1].std() > 0.3


def test_a_window_may_start_in_a_gap_of_a_browsers_recording(tmp_path):
    with av.open(file := tmp_path / "a.webm", "w") as recording:
        track = recording.add_stream("libopus", 48000, layout="mono")
        for second in (0, 4, 5):
            frame = av.AudioFrame.from_ndarray(tone(500, 48000, 1)[None], "flt", "mono")
            frame.pts, frame.rate = 48000 * second, 48000
            recording.mux(track.encode(frame))
        recording.mux(track.encode())
    (sounds,) = alone(AudioBlock(8000, 2.5), [file]).one_batch()
    assert not sounds[0, : 8000 * 2].any() and sounds[0, -1000:].std() > 0.3


@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "aac"), (".ts", "mp2"), (".mpg", "mp2")])
def test_an_mpeg_streams_sound_is_that_of_its_clip_wherever_its_clock_starts(suffix, codec, tmp_path):
    with av.open(file := tmp_path / f"a{suffix}", "w") as film:
        picture = film.add_stream("mpeg2video", 25, {"bf": "2"}, height=48, width=80)
        sound = film.add_stream(codec, 16000, layout="mono", bit_rate=64_000)
        for number in range(100):
            frame = av.VideoFrame.from_ndarray(numbered(number), "rgb24")
            # It grows louder with the frames' numbers.
            samples = av.AudioFrame.from_ndarray(tone(500, 16000, 0.04, number / 200)[None], "flt", "mono")
            frame.pts, samples.pts, samples.rate = 50 + number, 640 * (50 + number), 16000
            film.mux([*picture.encode(frame), *sound.encode(samples)])
        film.mux([*picture.encode(), *sound.encode()])
    declared = DataBlock(
        (VideoBlock((48, 80), 25, 25), AudioBlock(16000, 1)), n_inp=2, splitter=IndexSplitter([0])
    )
    clips, sounds = declared.dataloaders([(file, file)] * 9, bs=8, seed=0, device="cpu").one_batch()
    heard = 200 * 2**0.5 * sounds.view(8, 25, 640).std(dim=2)
    assert heard[:, 12].tolist() == pytest.approx(numbers_in(clips[:, 12]), abs=2.5)


@pytest.mark.parametrize("form", ["pair", "record", "parquet", "frames", "frames.zip"])
def test_copies_of_arrays_and_of_folders_of_frames_stay_in_one_split(form, root, tmp_path):
    if form.startswith("frames"):
        for number, folder in enumerate(sorted(root.glob("frames/*/*/*")) * 2):
            shutil.copytree(folder, tmp_path / f"frames/{folder.parent.name}/{folder.name}_{number}")
        shutil.make_archive(tmp_path / "frames", "zip", tmp_path / "frames")
        dls = VideoDataLoaders.from_folder(tmp_path / form, size=8, frames=1, valid_pct=0.5, seed=0)
        train, valid = ({item.name.split("_")[0] for item in each.items} for each in (dls.train, dls.valid))
    else:
        sounds = [(tone(200 + 50 * (row % 12), 8000, 0.1), 8000) for row in range(24)]
        if form != "pair":
            sounds = [{"array": array, "sampling_rate": rate, "path": None} for array, rate in sounds]
        table = pd.DataFrame({"audio": sounds, "label": ["a", "b"] * 12})
        if form == "parquet":
            table.to_parquet(table := tmp_path / "a.parquet")
        dls = AudioDataLoaders.from_table(table, "audio", rate=8000, valid_pct=0.5, seed=0)
        train, valid = ({row % 12 for row in each.indices} for each in (dls.train, dls.valid))
    assert (len(train), len(valid), train & valid) == (6, 6, set())


def test_a_sound_in_a_videos_container_is_a_row_unless_it_has_been_extracted(root, tmp_path):
    path = shutil.copytree(root / "sounds", tmp_path / "sounds")
    for name in ("0.mp4", "memo.mp4"):
        write_sound(path / "train/a" / name, tone(440, 8000), 8000, codec="aac")
    names = {file.name for file in from_folder("sounds", path).train.items}
    assert {"0.wav", "memo.mp4"} < names and len(names) == 9


def test_a_shard_of_sounds_in_several_formats_is_one_column_with_its_labels(root, tmp_path, capsys):
    files = get_audio_files(root / "sounds")
    with tarfile.open(shard := tmp_path / "shard.tar", "w") as archive:
        for file in files:
            (tmp_path / "label").write_text(file.parent.name)
            archive.add(file, file.name)
            archive.add(tmp_path / "label", f"{file.stem}.cls")
    dls = AudioDataLoaders.from_table(
        shard, 0, "cls", rate=8000, duration=1.5, valid_pct=0, bs=12, shuffle=False
    )
    sounds, labels = dls.one_batch()
    assert torch.equal(sounds, dls.test_dl([files[row] for row in dls.train.indices]).one_batch()[0])
    assert [dls.vocab[each] for each in labels] == [files[row].parent.name for row in dls.train.indices]
    assert main(["check", str(shard)]) == 0 and "AudioDataLoaders.from_table" in capsys.readouterr().out


@pytest.mark.parametrize("suffix", ["", ".flac"])
def test_the_check_and_a_refusal_find_a_tables_files_in_a_folder_beside_it(suffix, tmp_path, capsys):
    for number in range(12):
        write_sound(tmp_path / f"clips/s{number}.flac", tone(200 + 50 * number, 8000), 8000)
    names = [f"s{number}.flac".removesuffix(suffix) for number in range(12)]
    pd.DataFrame({"file": names, "label": ["a", "b"] * 6}).to_csv(table := tmp_path / "a.csv", index=False)
    assert main(["check", str(table)]) == 0
    assert 'folder="clips"' in capsys.readouterr().out
    with pytest.raises(DataError, match='folder="clips"' + f'.*suff="{suffix}"' * bool(suffix)):
        AudioDataLoaders.from_table(table, "file", rate=8000)


@pytest.mark.parametrize(
    ("factory", "keyword", "ours"),
    [(AudioDataLoaders, "sample_rate", "`rate`"), (VideoDataLoaders, "duration", "`frames` or `fps`")],
)
def test_another_librarys_keyword_is_answered_with_ours(factory, keyword, ours):
    with pytest.raises(KeywordError, match=f"here is {ours}"):
        factory.from_folder(".", **{keyword: 1})


def test_transcripts_that_were_not_named_are_pointed_to_text_col():
    table = pd.DataFrame({"audio": ["a.wav"] * 20, "text": [f"now say number {each}" for each in range(20)]})
    with pytest.raises(DataError, match="For transcripts, name theirs with `text_col`"):
        AudioDataLoaders.from_table(table, "audio", rate=8000)


def test_the_check_knows_ids_with_sentences_and_no_header_for_transcripts(tmp_path, capsys):
    for number in range(4):
        write_sound(tmp_path / f"wavs/LJ-{number}.wav", tone(200 + 50 * number, 8000), 8000)
    lines = [f"LJ-{number}|It is 1 of {number}|It is one of {word}\n" for number, word in enumerate("abcd")]
    (table := tmp_path / "metadata.csv").write_text("".join(lines))
    assert main(["check", str(table)]) == 2 and "table of sounds" in capsys.readouterr().err


def test_the_summary_shows_the_item_transforms_of_a_video_and_of_its_sound(root, capsys):
    def halved(sound):
        return sound[::2]

    blocks_ = VideoBlock(frames=3), AudioBlock(8000, 0.25, item_tfms=halved)
    declared = DataBlock(blocks_, n_inp=2, item_tfms=blocks.Resize(16), splitter=blocks.IndexSplitter([]))
    declared.summary([(root / "videos/train/a/0.mp4", root / "sounds/train/a/0.wav")])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    start = lines.index("Item transforms, on the sample") + 1
    assert lines[start : start + 4] == [
        "decode video uint8 [3, 48, 80]",
        "Resize video uint8 [3, 16, 16]",
        "decode audio float32 [2000]",
        "halved audio float32 [1000]",
    ]


def test_normalize_beside_two_kinds_of_input_goes_to_the_one_that_is_left_or_is_refused():
    rows = [((np.full(800, 0.25, np.float32), 8000), np.full((4, 4, 3), 255, np.uint8))] * 2

    def batch(**own):
        blocks = AudioBlock(8000, 0.1, **own), ImageBlock(4)
        declared = DataBlock(blocks, n_inp=2, batch_tfms=Normalize(0.5, 0.25), splitter=IndexSplitter([]))
        return declared.dataloaders(rows, bs=2).one_batch()

    with pytest.raises(
        DataError, match="Normalize in `batch_tfms` could be meant for the audio or the image"
    ):
        batch()
    sounds, images = batch(batch_tfms=[])
    assert (sounds.unique().tolist(), images.unique().tolist()) == ([0.25], [2.0])
