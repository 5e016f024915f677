"""Windows, padding, transforms, and a trained model's features."""

import numpy as np
import pytest
import torch
import transformers
from transformers import audio_utils

from blocks import (
    AddNoise,
    AudioBlock,
    BatchMix,
    CategoryBlock,
    DataBlock,
    DataError,
    Flip,
    Gain,
    ImageBlock,
    IndexSplitter,
    MelSpectrogram,
    Normalize,
    SpecAugment,
    TextBlock,
    TrainOnly,
)
from tests.making import BACK_ENDS, first_batch
from tests.recordings import alone, tone, write_sound

RAMP = (np.arange(1000, dtype=np.float32) / 1024, 1000)


def noise(count, seed=0):
    return np.random.default_rng(seed).uniform(-0.3, 0.3, count).astype(np.float32)


def places(batch):
    return (batch * 1024).round().long().tolist()


def test_a_window_is_anywhere_in_training_and_central_elsewhere():
    block = AudioBlock(1000, 0.99)
    assert places(alone(block, [RAMP]).one_batch()[0]) == [list(range(5, 995))]
    windows = places(alone(block, [RAMP] * 200, train=True).one_batch()[0])
    assert all(each == list(range(each[0], each[0] + 990)) for each in windows)
    assert {each[0] for each in windows} == set(range(11))


def test_a_short_sound_is_padded_with_silence():
    items = [(np.full(count, 0.5), 1000) for count in (2, 3)]
    assert alone(AudioBlock(1000, 0.004), items).one_batch()[0].tolist() == [
        [0.5, 0.5, 0, 0],
        [0.5, 0.5, 0.5, 0],
    ]
    loader = alone(AudioBlock(1000), items)
    (batch,) = loader.one_batch()
    assert {key: each.tolist() for key, each in batch.items()} == {
        "input_values": [[0.5, 0.5, 0], [0.5, 0.5, 0.5]],
        "attention_mask": [[1, 1, 0], [1, 1, 1]],
    }
    assert [len(sound) for (sound,) in loader.decode_batch((batch,))] == [2, 3]


def test_bucket_batches_sounds_of_like_length():
    items = [((np.zeros(count), 1000), "a") for count in [10, 500] * 8]
    dls = DataBlock((AudioBlock(1000), CategoryBlock), splitter=IndexSplitter([])).dataloaders(
        items, bs=4, bucket=True
    )
    assert all(batch["attention_mask"].all() for batch, _ in dls.train)


def test_a_target_has_its_inputs_window_and_none_of_its_noise():
    items = [(RAMP, (RAMP[0][:990], 1000))] * 8
    declared = DataBlock(
        (AudioBlock(1000, 0.1),) * 2, splitter=IndexSplitter([]), batch_tfms=AddNoise(70, 70)
    )
    noisy, clean = declared.dataloaders(items, bs=8, seed=1).one_batch()
    assert places(noisy.mean(dim=1) - clean.mean(dim=1)) == [0] * 8 and not torch.equal(noisy, clean)
    assert (clean.diff() == 1 / 1024).all()


def test_a_sound_with_a_transcript_is_cropped_only_on_request():
    items = [((noise(500), 1000), "short one"), ((noise(2000), 1000), "long one")]

    def build(block, items):
        return DataBlock((block, TextBlock), splitter=IndexSplitter([])).dataloaders(items, bs=1)

    message = "lasts 2 s, and all but 1 s would be cut from it but not from its transcript"
    with pytest.raises(DataError, match=f"row 1: It {message}"):
        build(AudioBlock(1000, 1), items)
    for verify in (True, False):
        with pytest.raises(DataError, match=message):
            build(AudioBlock(1000, 1), items[:1]).test_dl([items[1]], verify=verify).one_batch()
    assert build(AudioBlock(1000, 1, crop=True), items).one_batch()[0].shape == (1, 1000)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: AudioBlock(), "Nothing fixes the rate"),
        (lambda: AudioBlock(16), "such as 16000"),
        (lambda: AudioBlock(16000, 16000), "It counts seconds, not samples"),
        (lambda: AudioBlock(8000, like=transformers.WhisperFeatureExtractor()), "one channel at 16000 Hz"),
        (
            lambda: AudioBlock(duration=40, like=transformers.WhisperFeatureExtractor()),
            "the model's 30 seconds",
        ),
        (lambda: AudioBlock(like=len), "`like` must be the name"),
        (lambda: DataBlock(AudioBlock(8000), batch_tfms=SpecAugment()), r"Put MelSpectrogram\(\) before it"),
        (
            lambda: DataBlock(AudioBlock(8000), batch_tfms=[MelSpectrogram(), Gain()]),
            "Put it before MelSpectrogram",
        ),
        (lambda: DataBlock(AudioBlock(8000), batch_tfms=TrainOnly(MelSpectrogram())), "Unwrap it"),
        (lambda: DataBlock(AudioBlock(8000), batch_tfms=MelSpectrogram(80, 64)), "would hold no frequency"),
        (lambda: DataBlock(AudioBlock(8000), batch_tfms=MelSpectrogram(f_max=8000)), "hold 0 to 4000"),
        (lambda: DataBlock(AudioBlock(8000), batch_tfms=Normalize()), "Give the AudioBlock a `duration`"),
        (lambda: DataBlock(AudioBlock(8000), batch_tfms=Flip()), "Flip works on images"),
        (lambda: DataBlock(ImageBlock(8), batch_tfms=Gain()), "no block is an AudioBlock"),
        (
            lambda: DataBlock(
                AudioBlock(like=transformers.WhisperFeatureExtractor()), batch_tfms=MelSpectrogram()
            ),
            "leave MelSpectrogram out",
        ),
    ],
)
def test_a_declaration_that_cannot_work_is_refused(declare, message):
    with pytest.raises(DataError, match=message):
        declare()


def test_gain_is_drawn_for_each_sample_in_training_only():
    items = [(np.full(8, 0.1), 1000)] * 100
    (batch,) = alone(AudioBlock(1000, 0.008), items, train=True, batch_tfms=Gain(6)).one_batch()
    decibels = 20 * (batch / 0.1).log10()
    assert (decibels == decibels[:, :1]).all() and -6 <= decibels.min() < -5 and 5 < decibels.max() <= 6
    assert (alone(AudioBlock(1000, 0.008), items, batch_tfms=Gain(6)).one_batch()[0] == 0.1).all()


def test_noise_has_its_ratio_to_the_sound_and_leaves_the_padding_silent():
    sounds = [tone(440, 8000, seconds, level) for seconds, level in [(0.5, 0.5), (1, 0.01)]]
    loader = alone(
        AudioBlock(8000, 1), [(each, 8000) for each in sounds], train=True, batch_tfms=AddNoise(20, 20)
    )
    for sound, found in zip(sounds, loader.one_batch()[0].numpy(), strict=True):
        assert (found[: len(sound)] - sound).std() == pytest.approx(sound.std() / 10, rel=0.05)
        assert not found[len(sound) :].any()


@pytest.mark.parametrize("channels", [1, 2])
def test_the_mel_spectrogram_is_that_of_another_library(channels):
    sound = noise(4000)
    (batch,) = alone(
        AudioBlock(16000, 0.25, channels), [(sound, 16000)], batch_tfms=MelSpectrogram(40)
    ).one_batch()
    filters = audio_utils.mel_filter_bank(201, 40, 0, 8000, 16000, "slaney", "slaney")
    window = audio_utils.window_function(400)
    expected = audio_utils.spectrogram(
        sound, window, 400, 160, power=2, pad_mode="constant", mel_filters=filters, log_mel="dB"
    )
    assert batch.shape == (1, *[2] * (channels - 1), 40, 26)
    np.testing.assert_allclose(batch.reshape(-1, 40, 26)[-1], expected, atol=1e-3)


def test_spec_augment_covers_whole_bands_and_stretches_of_the_sound_itself():
    items = [(noise(count), 8000) for count in (2000, 8000) * 8]
    plain, covered = (
        alone(
            AudioBlock(8000),
            items,
            train=train,
            batch_tfms=[MelSpectrogram(20), SpecAugment(1, 1, 0.25, 0.2)],
        ).one_batch()[0]
        for train in (False, True)
    )
    assert plain["attention_mask"].sum(dim=1)[:2].tolist() == [26, 101]
    patterns = set()
    for before, after, length in zip(
        plain["input_values"], covered["input_values"], [26, 101] * 8, strict=True
    ):
        changed = (before != after)[:, :length]
        bands, frames = changed.all(dim=1), changed.all(dim=0)
        assert torch.equal(changed, bands[:, None] | frames) and torch.equal(
            before[:, length:], after[:, length:]
        )
        assert bands.sum() <= 5 and frames.sum() <= round(length / 5)
        assert torch.allclose(after[:, :length][changed], before[:, :length].mean())
        patterns.add(changed.numpy().tobytes())
    assert len(patterns) > 12


def test_a_sample_is_the_same_in_any_batch_and_on_either_back_end():
    items = [(noise(count), 8000) for count in (2000, 5000)]
    transforms = [Gain(), AddNoise(), MelSpectrogram(20), SpecAugment()]
    (single,) = alone(AudioBlock(8000), items, train=True, batch_tfms=transforms, bs=1).one_batch()
    for back_end in BACK_ENDS:
        (both,) = first_batch(alone(AudioBlock(8000), items, train=True, batch_tfms=transforms), back_end)
        assert torch.allclose(both["input_values"][:1, :, :26], single["input_values"], atol=1e-3)


@pytest.mark.parametrize(("before", "axes"), [([], (0, 1)), ([MelSpectrogram(8)], (0, 2))])
def test_normalize_is_measured_over_all_of_time_and_undone_for_showing(before, axes):
    items = [(noise(800, seed) + 0.2, 8000) for seed in range(4)]
    plain, loader = (
        alone(AudioBlock(8000, 0.1), items, batch_tfms=[*before, *after]) for after in ([], [Normalize()])
    )
    (raw,), (batch,) = plain.one_batch(), loader.one_batch()
    expected = (raw - raw.mean(axes, keepdim=True)) / raw.std(axes, correction=0, keepdim=True)
    assert torch.allclose(batch, expected, atol=1e-3)
    assert torch.allclose(loader.decode_batch((batch,))[0][0], raw[0], atol=1e-3)


def test_functions_get_one_sound_or_the_batch_and_mixup_blends():
    loader = alone(
        AudioBlock(1000, 1),
        [RAMP],
        item_tfms=lambda sound: sound[::2],
        batch_tfms=lambda batch: batch[:, None],
    )
    assert places(loader.one_batch()[0]) == [[[*range(0, 1000, 2), *[0] * 500]]]
    items = [((np.full(4, float(level)), 1000), level) for level in (0, 1)] * 2
    declared = DataBlock(
        (AudioBlock(1000, 0.004), CategoryBlock), splitter=IndexSplitter([]), batch_tfms=BatchMix(cutmix=0)
    )
    sounds, weights = declared.dataloaders(items, bs=4, seed=0).one_batch()
    assert torch.allclose(sounds[:, 0], weights[:, 1])


@pytest.mark.parametrize(
    "extractor",
    [
        transformers.WhisperFeatureExtractor(),
        transformers.WhisperFeatureExtractor(128, chunk_length=2),
        transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True),
        transformers.Wav2Vec2FeatureExtractor(do_normalize=False),
        transformers.SeamlessM4TFeatureExtractor(),
        transformers.ASTFeatureExtractor(max_length=200, num_mel_bins=40),
    ],
    ids=lambda each: type(each).__name__,
)
@pytest.mark.parametrize("as_folder", [False, True])
def test_like_gives_the_extractors_dict(extractor, as_folder, tmp_path):
    sounds = [noise(count, count) * np.hanning(count).astype(np.float32) for count in (7001, 31_800, 32_000)]
    files = [write_sound(tmp_path / f"{len(each)}.wav", each, 16000, "FLOAT") for each in sounds]
    pads = {"padding": True} if isinstance(extractor, transformers.Wav2Vec2FeatureExtractor) else {}
    expected = extractor(sounds, sampling_rate=16000, return_tensors="pt", **pads)
    extractor.save_pretrained(tmp_path)
    loader = alone(AudioBlock(like=tmp_path if as_folder else extractor), files)
    for _ in range(2):
        torch.testing.assert_close(loader.one_batch()[0], dict(expected), atol=1e-3, rtol=0)


def test_transforms_go_around_a_models_features():
    block, items = (
        AudioBlock(like=transformers.WhisperFeatureExtractor(chunk_length=1)),
        [(noise(8000), 16000)] * 4,
    )
    plain, louder, covered = (
        alone(block, items, train=True, batch_tfms=each).one_batch()[0]["input_features"]
        for each in (None, Gain(20), SpecAugment())
    )
    # A gain moves all of Whisper's levels alike, by a fortieth of its decibels.
    shifts = (louder - plain).flatten(1)
    assert (shifts.std(dim=1) < 1e-4).all() and 0.05 < shifts.abs().max() <= 0.5
    assert (covered != plain)[..., :50].any() and torch.equal(covered[..., 50:], plain[..., 50:])


def test_a_sound_past_the_models_limit_is_a_window_for_a_class_and_otherwise_refused():
    block, sound = (
        AudioBlock(like=transformers.WhisperFeatureExtractor(chunk_length=1)),
        (noise(48000), 16000),
    )
    with pytest.raises(DataError, match="all but 1 s would be cut"):
        alone(block, [sound])
    dls = DataBlock((block, CategoryBlock), splitter=IndexSplitter([1])).dataloaders([(sound, "a")] * 2, bs=1)
    (centre,) = alone(block, [(sound[0][16000:32000], 16000)]).one_batch()
    assert torch.equal(dls.valid.one_batch()[0]["input_features"], centre["input_features"])


def test_show_batch_draws_a_waveform_against_seconds_or_a_spectrogram():
    items = [(tone(440, 8000, 0.5, 0.25), 8000)]
    [axes] = alone(AudioBlock(8000), items).show_batch(show=False).axes
    assert axes.get_xlim() == (0, 0.5) and axes.lines[0].get_ydata().max() == pytest.approx(0.25, abs=1e-3)
    [axes] = alone(AudioBlock(8000), items, batch_tfms=MelSpectrogram(20)).show_batch(show=False).axes
    # Band 3 of 20 peaks at 446 Hz.
    assert axes.images[0].get_array().mean(axis=1).argmax() == 3
