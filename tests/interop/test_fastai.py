import pickle
import pickletools
import warnings

import matplotlib
import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib import pyplot
from torch import nn
from torchvision.transforms import v2

import blocks
from blocks import (
    BatchMix,
    BlocksError,
    CategoryBlock,
    DataBlock,
    DataError,
    FlipItem,
    ImageBlock,
    ImageDataLoaders,
    IndexSplitter,
    Normalize,
    TextDataLoaders,
    aug_transforms,
    imagenet_stats,
)
from tests.pipeline.saving.cases import CASES, NEW_ITEMS, SPLIT, pixels, table

with warnings.catch_warnings(action="ignore", category=FutureWarning):
    from fastai import collab as fastai_collab
    from fastai.tabular import all as fastai_tabular
    from fastai.text import all as fastai_text
    from fastai.vision import all as fastai

RESNET = "resnet18.a1_in1k"
COLOURS = {"red": (200, 20, 20), "green": (20, 200, 20), "blue": (20, 20, 200)}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    yield
    pyplot.close("all")


def swatch(colour):
    """Coloured on the left, black on the right."""
    image = np.zeros((8, 8, 3), np.uint8)
    image[:, :4] = COLOURS[colour]
    return image


def colours(bs=4, **declared):
    """18 rows to train on and 6 to validate, of which the last is blue but labelled red."""
    rows = [(swatch(colour), colour) for colour in [*COLOURS] * 8]
    rows[-1] = (swatch("blue"), "red")
    block = DataBlock((ImageBlock(8), CategoryBlock), splitter=IndexSplitter(range(18, 24)), **declared)
    return block.dataloaders(rows, bs=bs, seed=0, device="cpu")


def quiet(learn):
    learn.logger = lambda *line: None
    return learn.remove_cb(fastai.ProgressCallback)


def seeing_learner(dls, **arguments):
    """A learner whose model already names the colour on the left of an image."""
    layer = nn.Conv2d(3, 3, 8, bias=False)
    nn.init.zeros_(layer.weight)
    layer.weight.data[[2, 1, 0], [0, 1, 2], :, :4] = 0.2
    return quiet(fastai.Learner(dls, nn.Sequential(layer, nn.Flatten()), **arguments))


def linear_learner(dls, **arguments):
    model = nn.Sequential(nn.Flatten(), nn.Linear(dls.one_batch()[0][0].numel(), dls.c))
    return quiet(fastai.Learner(dls, model, **arguments))


def small_body(pretrained):
    return nn.Sequential(*(nn.Conv2d(width, 8, 3, 2, 1) for width in (3, 8, 8, 8)))


def titles():
    return [axes.get_title() for axes in pyplot.gcf().axes]


class Tagger(nn.Module):
    def __init__(self, dls, *, pooled=False):
        super().__init__()
        self.embedding, self.pooled = nn.Embedding(len(dls.vocabs[0]), dls.c), pooled

    def forward(self, x):
        scores = self.embedding(x["input_ids"])
        return (scores * x["attention_mask"][..., None]).sum(1) if self.pooled else scores


def test_a_pretrained_resnet_learns_ants_and_bees_in_a_script_that_adds_one_import(data, hub):
    hub(f"timm/{RESNET}")
    script = {"path": data / "ants_bees"}
    exec(
        f"""
from fastai.vision.all import *
from blocks import *

set_seed(0)
dls = ImageDataLoaders.from_folder(path, valid="val", item_tfms=Resize(192), batch_tfms=Flip(), bs=16)
learn = vision_learner(dls, "{RESNET}", metrics=accuracy, path=".")
learn.fine_tune(3)
label, number, probabilities = learn.predict(PILImage.create(dls.valid.items[0]))
""",
        script,
    )
    learn = script["learn"]
    assert isinstance(learn.dls, blocks.DataLoaders)
    assert learn.validate()[1] >= 0.75
    assert script["label"] == ["ants", "bees"][script["number"]]
    assert torch.allclose(script["probabilities"], learn.get_preds()[0][0], atol=1e-3)


@pytest.mark.parametrize(
    "declared",
    [
        {},
        {"batch_tfms": Normalize.from_stats(*imagenet_stats)},
        {"item_tfms": [v2.ToDtype(torch.float32, scale=True), v2.Normalize(*imagenet_stats)]},
    ],
)
def test_pretrained_normalisation_is_applied_exactly_once(declared, hub):
    hub(f"timm/{RESNET}")
    dls = colours(**declared)
    made_before = dls.test_dl([swatch("red")])
    for _ in range(2):
        fastai.vision_learner(dls, RESNET)

    mean, std = map(torch.tensor, imagenet_stats)
    expected = (torch.tensor(COLOURS["red"]) / 255 - mean) / std
    for loader in (dls.valid, dls.train.new(), made_before, dls.test_dl([swatch("red")])):
        assert torch.allclose(loader.one_batch()[0][0, :, 0, 0], expected, atol=1e-5)
    with pytest.raises(DataError, match="already normalised"):
        dls.add_tfms([fastai.Normalize.from_stats(*imagenet_stats)], "after_batch")


def test_a_model_that_is_not_pretrained_adds_no_normalisation():
    dls = colours()
    fastai.vision_learner(dls, fastai.resnet18, pretrained=False)
    assert dls.one_batch()[0].min() == 0


def test_validate_and_get_preds_cover_every_row_in_order():
    learn = seeing_learner(colours(batch_tfms=aug_transforms()), metrics=fastai.accuracy)
    assert learn.validate()[1] == pytest.approx(5 / 6)
    for asked in ({"ds_idx": 0}, {"dl": learn.dls.train}):
        probabilities, targets = learn.get_preds(**asked)
        assert targets.tolist() == probabilities.argmax(1).tolist() == [2, 1, 0] * 6
    loader = learn.dls.test_dl([swatch("blue"), swatch("red")])
    assert loader.decode_preds(learn.get_preds(dl=loader)[0]) == ["blue", "red"]
    assert "Conv2d" in learn.summary()


@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss()])
def test_predict_names_the_class(loss):
    assert seeing_learner(colours(), loss_func=loss).predict(swatch("green"))[0] == "green"


@pytest.mark.parametrize(
    ("declared", "callback"), [({}, fastai.MixUp), ({}, fastai.CutMix), ({"batch_tfms": BatchMix()}, None)]
)
def test_training_with_mixing_learns(declared, callback):
    learn = linear_learner(colours(**declared), cbs=callback, metrics=fastai.accuracy)
    learn.fit(6, 0.02)
    assert learn.final_record[-1] == pytest.approx(5 / 6)


def test_lr_find_breaks_off_an_epoch_and_training_goes_on():
    learn = linear_learner(colours(), metrics=fastai.accuracy)
    assert 1e-7 < learn.lr_find(num_it=50, show_plot=False).valley < 10
    learn.fit_one_cycle(4, 0.02)
    assert len(learn.recorder.losses) == 4 * (18 // 4)


def test_tta_draws_anew_on_each_pass_and_leaves_the_loader_as_it_was():
    learn = seeing_learner(colours(item_tfms=FlipItem(p=0.5)))
    loader = learn.dls.test_dl([swatch("red")] * 6)
    plain = learn.get_preds(dl=loader)[0]
    augmented, again = learn.tta(dl=loader, n=8, beta=None)[0]

    # A flipped image leaves the model at a third, so the mean tells how many of the eight were flipped.
    flips = 8 * (plain[:, 2] - augmented[:, 2]) / (plain[:, 2] - 1 / 3)
    assert torch.allclose(flips, flips.round(), atol=1e-3)
    assert ((flips > 0.5) & (flips < 7.5)).all()
    assert torch.equal(again, plain)
    assert torch.equal(learn.get_preds(dl=loader)[0], plain)
    assert learn.tta(n=1)[1].tolist() == [2, 1, 0, 2, 1, 2]


def test_an_exported_learner_predicts_without_its_data(tmp_path):
    learn = seeing_learner(colours(batch_tfms=[lambda x: x * 2, Normalize()]))
    learn.export()
    with pytest.warns(UserWarning, match="pickle"):
        loaded = fastai.load_learner("export.pkl")
    label, _, probabilities = loaded.predict(swatch("blue"))
    assert label == "blue"
    assert torch.equal(probabilities, learn.predict(swatch("blue"))[2])
    assert not hasattr(loaded.dls, "train")


def test_an_export_names_none_of_our_modules_and_is_checked_like_a_saved_file():
    pickled = pickle.dumps(colours(batch_tfms=aug_transforms()).new_empty(), protocol=2)
    named = {name for code, name, _ in pickletools.genops(pickled) if code.name == "GLOBAL"}
    assert named - {"_codecs encode"} == {"blocks _unpickle"}
    assert pickle.loads(pickled).vocab == ["blue", "green", "red"]
    with pytest.raises(DataError, match="newer version"):
        pickle.loads(pickled.replace(b'"version":1', b'"version":9'))


def test_show_results_and_interpretation_find_the_mislabelled_row(capsys):
    learn = seeing_learner(colours(bs=6))
    learn.show_results(shuffle=False)
    assert titles()[4:] == ["target=green, prediction=green", "target=red, prediction=blue"]
    learn.show_results(max_n=4)
    assert len(titles()) == 4

    interpretation = fastai.ClassificationInterpretation.from_learner(learn)
    assert interpretation.most_confused() == [("red", "blue", 1)]
    interpretation.plot_top_losses(2)
    assert titles()[0].startswith("blue/red")
    interpretation.show_results([5])
    assert titles() == ["target=red, prediction=blue"]
    interpretation.plot_confusion_matrix()
    assert [label.get_text() for label in pyplot.gca().get_xticklabels()] == ["blue", "green", "red"]
    interpretation.print_classification_report()
    assert "green" in capsys.readouterr().out


def test_several_labels_get_binary_cross_entropy():
    learn = linear_learner(CASES["multi_category"](None))
    learn.fit(20, 0.02)
    scores, targets = learn.get_preds()
    assert learn.validate()[0] == pytest.approx(
        nn.functional.binary_cross_entropy(scores, targets).item(), 1e-3
    )
    assert learn.predict(pixels(0))[0][-2:] == ["b", "ü"]
    fastai.Interpretation.from_learner(learn).plot_top_losses(2)
    assert titles()[0] == "Image 0"


def test_points_get_squared_error_and_come_back_as_pairs():
    learn = linear_learner(CASES["points"](None))
    found, targets = learn.get_preds()
    assert learn.validate()[0] == pytest.approx(((found - targets.flatten(1)) ** 2).mean().item())
    points, _, raw = learn.predict(pixels(0))
    assert torch.allclose(points, (raw.view(2, 2) + 1) * 4)
    learn.show_results(max_n=2)
    assert titles() == ["target, then prediction", ""] * 2
    with pytest.raises(DataError, match="interp.show_results"):
        fastai.Interpretation.from_learner(learn).plot_top_losses(2)


def test_a_unet_trains_on_masks_and_passes_over_ignored_pixels():
    mask = np.zeros((18, 24), np.uint8)
    mask[:6], mask[12:] = 1, 255
    block = DataBlock((ImageBlock(32), blocks.MaskBlock(["road", "car"], ignore_index=255)), **SPLIT)
    dls = block.dataloaders([(pixels(number), mask) for number in range(10)], bs=8, device="cpu")
    learn = quiet(fastai.unet_learner(dls, small_body, pretrained=False, cut=4))
    learn.fit(1)

    scores, targets = learn.get_preds(act=lambda logits: logits)
    expected = nn.functional.cross_entropy(scores, targets, ignore_index=255).item()
    assert learn.validate()[0] == pytest.approx(expected, 1e-4)
    assert torch.equal(learn.predict(pixels(8))[0], scores[0].argmax(0))
    learn.show_results(max_n=1)
    assert [len(axes.images) for axes in pyplot.gcf().axes] == [2, 2]
    fastai.SegmentationInterpretation.from_learner(learn).plot_top_losses(2)
    assert titles()[:2] == ["input", "target"]


def test_images_as_targets_need_a_loss_and_n_out():
    dls = DataBlock((ImageBlock(32), ImageBlock(32)), **SPLIT).dataloaders([pixels(n) for n in range(10)])
    assert dls.loss_func is None and not hasattr(dls, "vocab")
    with pytest.raises(AssertionError, match="n_out"):
        fastai.unet_learner(dls, small_body, pretrained=False)
    quiet(fastai.Learner(dls, nn.Conv2d(3, 3, 1), loss_func=fastai.MSELossFlat())).show_results(max_n=1)
    assert titles() == ["input, target, prediction", "", ""]


def test_a_tabular_learner_trains_and_predicts_one_row(capsys):
    dls, items = CASES["tabular"](None), NEW_ITEMS["tabular"]
    learn = quiet(fastai_tabular.tabular_learner(dls, layers=[8]))
    learn.fit(30, 0.05)
    assert [embedding.num_embeddings for embedding in learn.model.embeds] == dls.cardinalities
    assert learn.recorder.losses[-1] < learn.recorder.losses[0] / 2
    learn.show_results()
    assert capsys.readouterr().out.split()[:5] == ["colour", "7", "age", "target", "prediction"]

    with pytest.raises(DataError, match="decode_preds"):
        fastai.Learner(dls, learn.model).predict(items.iloc[0])
    loader = dls.test_dl(items)
    found = learn.get_preds(dl=loader)[0]
    assert loader.decode_preds(found) == pytest.approx(found.flatten().tolist())
    assert torch.allclose(learn.predict(items.iloc[0])[2], found[0], atol=1e-5)


def test_an_exported_tabular_learner_gives_the_row_with_its_date_and_class(capsys):
    days = pd.date_range("2024-01-01", periods=140)
    frame = pd.DataFrame(
        {"day": days.strftime("%d/%m/%Y"), "open": np.where(days.day_of_week < 5, "yes", "no")}
    )
    learn = quiet(
        fastai_tabular.tabular_learner(blocks.TabularDataLoaders.from_df(frame, y_names="open", bs=16), [])
    )
    learn.fit(15, 0.05)
    learn.export()
    with pytest.warns(UserWarning, match="pickle"):
        row, number, probabilities = fastai.load_learner("export.pkl").predict(
            pd.Series({"day": "03/02/2024"})
        )
    assert row.items.to_dict("records") == [{"day": pd.Timestamp(2024, 2, 3), "open": "no"}]
    assert number == probabilities.argmax() == 0
    row.show()
    assert "2024-02-03" in capsys.readouterr().out


def test_collab_learner_learns_movielens_as_well_as_on_fastais_loaders(data):
    ratings, losses = pd.read_csv(data / "movielens" / "ratings.csv"), []
    # By default fastai draws a table's rows with replacement, and learns less than when each comes once.
    for factory, options in (
        (fastai_collab.CollabDataLoaders, {}),
        (fastai_collab.CollabDataLoaders, {"dl_type": fastai_tabular.TabDataLoader}),
        (blocks.CollabDataLoaders, {}),
    ):
        dls = factory.from_df(ratings, seed=1, bs=512, num_workers=0, device="cpu", **options)
        learn = quiet(fastai_collab.collab_learner(dls, n_factors=10, y_range=(0, 5.5)))
        learn.fit_one_cycle(4, 0.015, wd=0.1)
        losses.append(learn.validate()[0])
    assert losses[2] < 1.03 * losses[0]
    assert losses[2] == pytest.approx(losses[1], rel=0.03)
    assert losses[2] < 0.85 * ratings.rating.var()

    row = dls.valid.items.iloc[0]
    assert learn.predict(row)[0] == pytest.approx([learn.get_preds()[0][0].item()], abs=1e-5)
    assert learn.model.bias([242]) == learn.model.i_bias.weight[dls.classes["itemId"].o2i[242]]
    assert len(quiet(fastai_collab.collab_learner(dls, use_nn=True)).predict(row)[0]) == 1


def test_a_learner_forecasts_a_series():
    frame = pd.DataFrame({"step": range(200), "level": np.sin(np.arange(200) / 3)})
    learn = linear_learner(blocks.SeriesDataLoaders.from_df(frame, "step", "level", 8, 2, bs=16))
    learn.fit(15, 0.03)
    loader = learn.dls.test_dl(frame)
    [forecast] = loader.decode_preds(learn.get_preds(dl=loader)[0])
    assert forecast == {"step": [200, 201], "level": pytest.approx(np.sin([200 / 3, 201 / 3]), abs=0.1)}
    learn.show_results(max_n=1)
    assert titles() == ["target, then prediction", ""]


def test_texts_and_tags_train_in_a_plain_learner(capsys):
    frame = table().assign(
        place=lambda rows: rows.text.str.contains("Lima").map({True: "Lima", False: "other"})
    )
    dls = TextDataLoaders.from_df(frame, text_col="text", label_col="place", **SPLIT)
    learn = quiet(fastai.Learner(dls, Tagger(dls, pooled=True)))
    learn.fit(40, 0.1)
    assert learn.predict("Lima is far")[0] == learn.predict(frame.iloc[1])[0] == "Lima"

    dls = CASES["tags"](None)
    learn = quiet(fastai.Learner(dls, Tagger(dls)))
    learn.fit(40, 0.1)
    learn.show_results()
    assert capsys.readouterr().out.count("saw Oslo[B-LOC]") == 2
    with pytest.raises(DataError, match="decode_preds"):
        learn.predict(NEW_ITEMS["tags"][0])


@pytest.mark.parametrize("make", [fastai_text.text_classifier_learner, fastai_text.language_model_learner])
def test_fastais_text_learners_are_refused_with_the_way(make):
    with pytest.raises(DataError, match=r"Learner\(dls, model\)"):
        make(CASES["text"](None), fastai_text.AWD_LSTM, pretrained=False)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda learn: learn.predict(swatch("red"), rm_type_tfms=1), "rm_type_tfms"),
        (lambda learn: learn.dls.test_dl([swatch("red")], process=False), "process"),
        (lambda learn: learn.dls.valid.new(shuffled=True), "shuffled"),
        (lambda learn: learn.dls.valid.new(drop_last=True), "drop_last"),
        (lambda learn: learn.dls.valid.new(get_idxs=lambda: [1]), "test_dl"),
        (lambda learn: learn.dls.valid.new(bs=2), "DataBlock.dataloaders"),
        (lambda learn: learn.dls.add_tfms([FlipItem()], "after_item"), "after_batch"),
        (lambda learn: learn.show_results(cmap="gray"), "cmap"),
        (lambda learn: learn.show_results(nrows=0), "nrows"),
        (lambda learn: learn.tta(item_tfms=[FlipItem()]), "block.new"),
        (lambda learn: learn.tta(dl=learn.dls.train), "ds_idx=0"),
    ],
)
def test_what_would_be_ignored_is_refused(call, message):
    with pytest.raises(BlocksError, match=message):
        call(seeing_learner(colours()))


@pytest.mark.parametrize(
    ("declared", "advice"),
    [
        ({"item_tfms": fastai.Resize(8)}, "Use blocks.Resize:"),
        ({"item_tfms": fastai.RatioResize(8)}, 'blocks.Resize.size, "pad"'),
        ({"item_tfms": fastai.ToTensor}, "Leave it out"),
        ({"item_tfms": fastai.Transform(abs)}, "plain function"),
        ({"item_tfms": type("Mine", (fastai.Transform,), {})()}, "plain function"),
        ({"batch_tfms": fastai.aug_transforms()}, "Use blocks.Flip:"),
        ({"batch_tfms": fastai.aug_transforms}, "Use blocks.aug_transforms:"),
        ({"batch_tfms": fastai.Normalize.from_stats(*imagenet_stats)}, "Use blocks.Normalize:"),
        ({"blocks": (fastai.ImageBlock, CategoryBlock)}, "Use blocks.ImageBlock:"),
        ({"blocks": (fastai.ImageBlock(fastai.PILImageBW), CategoryBlock)}, "Use blocks.ImageBlock:"),
        ({"blocks": (ImageBlock, fastai.CategoryBlock())}, "Use blocks.CategoryBlock:"),
        ({"blocks": (ImageBlock, fastai.MaskBlock(["a"]))}, "Use blocks.MaskBlock:"),
        ({"blocks": (ImageBlock, fastai.PointBlock)}, "Use blocks.PointBlock:"),
        ({"blocks": (ImageBlock, fastai.BBoxBlock)}, "Use blocks.BBoxBlock:"),
    ],
)
def test_fastais_own_transforms_and_blocks_are_refused_by_naming_ours(declared, advice):
    with pytest.raises(DataError, match=advice):
        DataBlock(**{"blocks": (ImageBlock(8), CategoryBlock)} | declared)


@pytest.mark.parametrize("step", [blocks.Categorify, blocks.FillMissing, Normalize])
def test_our_steps_are_refused_by_fastais_table_which_would_leave_them_out(step):
    with pytest.raises(DataError, match=f"from fastai.tabular.all import {step.__name__}"):
        fastai_tabular.TabularPandas(table(), [step], cont_names=["age"])


def test_fastais_own_loaders_are_sent_to_its_own_class():
    loader = fastai.DataLoader([1, 2], bs=1)
    with pytest.raises(DataError, match="from fastai.data.core import DataLoaders"):
        blocks.DataLoaders(loader, loader)


def test_fastais_getters_and_splitters_work_as_they_are(tmp_path):
    CASES["classes"](tmp_path)
    block = DataBlock(
        (ImageBlock(8), CategoryBlock),
        get_items=fastai.get_image_files,
        get_y=fastai.Pipeline([fastai.attrgetter("name"), fastai.RegexLabeller(r"_(.)")]),
        splitter=fastai.RandomSplitter(seed=0),
    )
    assert block.dataloaders(tmp_path).vocab == ["x", "y"]
    assert ImageDataLoaders.from_dblock(block, tmp_path).c == 2


def test_predict_and_decode_preds_agree_on_several_labels():
    learn = linear_learner(CASES["multi_category"](None))
    loader = learn.dls.test_dl([pixels(number) for number in range(4)])
    expected = [list(learn.predict(item)[0]) for item in loader.items]
    for told, asked in (({"logits": False}, {}), ({"logits": True}, {"act": lambda scores: scores})):
        assert (
            list(map(list, loader.decode_preds(learn.get_preds(dl=loader, **asked)[0], **told))) == expected
        )


def test_a_learner_goes_on_with_new_loaders_from_the_epoch_of_the_old():
    learn = linear_learner(colours())
    learn.fit(2)
    old, learn.dls = learn.dls, colours(bs=6)
    learn.dls.train.set_epoch(old.train.epoch)
    learn.fit(1)
    assert learn.dls.train.epoch == 3


def test_interpretation_reads_the_rows_of_a_table_from_their_own_folder(tmp_path):
    for split, shown in (("train", [*COLOURS] * 3), ("test", ["red"] * 9)):
        (tmp_path / split).mkdir()
        for number, colour in enumerate(shown):
            fastai.Image.fromarray(swatch(colour)).save(tmp_path / split / f"{number}.png")
    frame = pd.DataFrame({"file": [f"{number}.png" for number in range(9)], "label": [*COLOURS] * 3})
    dls = ImageDataLoaders.from_df(frame, tmp_path, folder="train", size=8, splitter=IndexSplitter([6, 7, 8]))
    interpretation = fastai.ClassificationInterpretation.from_learner(seeing_learner(dls))
    assert interpretation[[1, 2]][3].tolist() == [1, 0]
    assert len(interpretation.top_losses(2, items=True)[2]) == 2


def one_score_learner(target, label, loss):
    """Every score of its model is the logit 2."""
    rows = [(swatch("red"), label(number)) for number in range(10)]
    dls = DataBlock((ImageBlock(8), target), **SPLIT).dataloaders(rows, device="cpu")
    is_mask = isinstance(target, blocks.MaskBlock)
    layer = nn.Conv2d(3, dls.c if target is blocks.MultiCategoryBlock else 1, 1 if is_mask else 8)
    nn.init.zeros_(layer.weight), nn.init.constant_(layer.bias, 2)
    return quiet(
        fastai.Learner(dls, layer if is_mask else nn.Sequential(layer, nn.Flatten()), loss_func=loss)
    )


@pytest.mark.parametrize(
    ("target", "label", "yes"),
    [
        (CategoryBlock, lambda number: "ab"[number % 2], "b"),
        (blocks.MultiCategoryBlock, lambda number: ["ab"[number % 2]], ["a", "b"]),
        (blocks.MaskBlock(["sky", "sea"]), lambda number: np.eye(8, dtype=np.uint8), [[1] * 8] * 8),
    ],
)
def test_one_score_for_each_answer_needs_a_loss_that_decodes(target, label, yes):
    learn = one_score_learner(target, label, fastai.BCEWithLogitsLossFlat())
    assert np.asarray(learn.predict(swatch("red"))[0]).tolist() == yes
    learn.show_results(max_n=1)
    learn = one_score_learner(target, label, lambda scores, targets: scores.mean())
    for call in (lambda: learn.predict(swatch("red")), learn.show_results):
        with pytest.raises(DataError, match="BCEWithLogitsLossFlat"):
            call()


def test_missing_points_get_no_loss_that_would_be_nan():
    rows = [(swatch("red"), [[1, 2], [3, np.nan if number == 4 else 4]]) for number in range(10)]
    dls = DataBlock((ImageBlock(8), blocks.PointBlock), **SPLIT).dataloaders(rows)
    with pytest.raises(AssertionError, match="pass a loss function"):
        linear_learner(dls)


def test_normalisation_is_not_added_over_a_function_that_normalises_nor_after_saving():
    added = [fastai.Normalize.from_stats(*imagenet_stats)], "after_batch"
    with pytest.raises(DataError, match="normalize=False"):
        colours(batch_tfms=lambda x: x * 2 - 1).add_tfms(*added)
    colours(batch_tfms=lambda x: 1 - x).add_tfms(*added)
    dls = colours()
    dls.save("early.json")
    with pytest.raises(DataError, match="dls.save after the learner"):
        dls.add_tfms(*added)
    fastai.Path("early.json").unlink()
    dls.add_tfms(*added)
