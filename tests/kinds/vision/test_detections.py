"""From COCO and YOLO files with masks and keypoints to a detector, and from its predictions to pycocotools."""

import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.models.detection import KeypointRCNN, MaskRCNN
from torchvision.models.detection.rpn import AnchorGenerator

import blocks
from blocks import CropPad, DataError, DetectionDataLoaders, FlipItem, Resize, to_detr, to_torchvision
from blocks.cli import main
from tests.annotated import HEIGHT, IN_ORDER, WIDTH, coco, everything, picture, write
from tests.loader.test_ranks import on_ranks

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

SIZE = (HEIGHT, WIDTH)
WHOLE = {"size": SIZE, "splitter": everything, **IN_ORDER}
RECTANGLE = [8, 4, 24, 4, 24, 12, 8, 12]
CAT = {"image_id": 0, "category_id": 7, "bbox": [8, 4, 16, 8], "segmentation": [RECTANGLE]}
POSED = CAT | {"keypoints": [10, 6, 2, 20, 8, 1, 0, 0, 0]}
CATEGORIES = [{"id": 7, "name": "cat", "keypoints": ["left_ear", "right_ear", "tail"]}]
PIXELS = np.pad(np.ones((8, 16), bool), [(4, 28), (8, 56)])
NAN = float("nan")


def coco_file(folder, annotations=(POSED,), categories=CATEGORIES, name="coco.json", images=("a.jpg",)):
    for image in images:
        picture(folder / image)
    return write(folder / name, coco(images, annotations, categories))


def yolo_file(folder, lines, more=""):
    picture(folder / "images" / "12.jpg")
    write(folder / "labels" / "12.txt", lines)
    return write(folder / "data.yaml", f"train: images\nnames: [dog, cat]\n{more}")


def pixel_points(points):
    return ((points + 1) * torch.tensor([WIDTH, HEIGHT]) / 2).numpy()


def test_coco_gives_masks_and_then_points_whose_sides_follow_their_names(tmp_path):
    dls = DetectionDataLoaders.from_coco(
        coco_file(tmp_path), masks=True, keypoints=True, item_tfms=FlipItem(p=1), **WHOLE
    )
    _, _, labels, masks, points = dls.one_batch()
    assert labels.tolist() == [[1]] and np.array_equal(masks[0, 0], PIXELS[:, ::-1])
    np.testing.assert_allclose(pixel_points(points[0, 0]), [[60, 8], [70, 6], [NAN, NAN]], atol=1e-4)


def test_a_crowds_run_lengths_are_loaded_on_request(tmp_path):
    counts = [8 * 40 + 4, *[8, 32] * 15, 8, 28 + 56 * 40]
    crowd = CAT | {"iscrowd": 1, "segmentation": {"size": SIZE, "counts": counts}}
    file = coco_file(tmp_path, [CAT, CAT, crowd])
    assert DetectionDataLoaders.from_coco(file, masks=True, **WHOLE).one_batch()[3].shape[1] == 2
    masks = DetectionDataLoaders.from_coco(file, masks=True, crowds=True, **WHOLE).one_batch()[3]
    assert np.array_equal(masks[0], [PIXELS] * 3)


def test_a_mask_may_be_a_list_of_run_lengths_and_gives_the_box_that_is_missing(tmp_path):
    halves = coco_mask.frPyObjects([[8, 4, 18, 4, 18, 12, 8, 12], [14, 4, 24, 4, 24, 12, 14, 12]], *SIZE)
    parts = [each | {"counts": each["counts"].decode()} for each in halves]
    file = coco_file(tmp_path, [CAT | {"bbox": []}, CAT | {"bbox": None, "segmentation": parts}])
    (target,) = to_torchvision(DetectionDataLoaders.from_coco(file, masks=True, **WHOLE).one_batch())[1]
    assert np.array_equal(target["masks"], [PIXELS] * 2)
    np.testing.assert_allclose(target["boxes"], [[8, 4, 24, 12]] * 2, atol=1e-4)


def test_occluded_keypoints_are_missing_on_request(tmp_path):
    options = {"keypoints": True, "occluded": False, **WHOLE}
    yolo = yolo_file(tmp_path / "yolo", "1 .2 .2 .2 .2 .125 .15 2 .25 .2 1 0 0 0", "kpt_shape: [3, 3]")
    for dls in (
        DetectionDataLoaders.from_coco(coco_file(tmp_path), **options),
        DetectionDataLoaders.from_yolo(yolo, **options),
    ):
        np.testing.assert_allclose(pixel_points(dls.one_batch()[3][0, 0])[:, 0], [10, NAN, NAN], atol=1e-4)
    with pytest.raises(DataError, match="1 may mean visible"):
        DetectionDataLoaders.from_coco(coco_file(tmp_path, [CAT | {"keypoints": [9, 5, 1] * 3}]), **options)


def test_ranks_share_the_instances_and_their_results_add_up(tmp_path):
    images = [f"{number}.png" for number in range(9)]
    own = [POSED | {"image_id": n, "keypoints": [10 + n, 6, 2, 20, 8, 1, 0, 0, 0]} for n in range(9)]
    file = coco_file(tmp_path, own, images=images)

    def work(rank):
        split = blocks.IndexSplitter(range(4, 9))
        dls = DetectionDataLoaders.from_coco(
            file, masks=True, keypoints=True, size=SIZE, splitter=split, item_tfms=blocks.Mosaic(), bs=2
        )
        ((_, _, labels, masks, _),) = dls.train
        assert torch.equal(masks.any(dim=(2, 3)), labels > 0)
        return dls.valid.to_coco(batch[1:] for batch in dls.valid)

    results = [each for share in on_ranks(2, work) for each in share]
    assert sorted((each["image_id"], each["keypoints"][0]) for each in results) == [
        (n, 10 + n) for n in range(4, 9)
    ]
    assert all(np.array_equal(coco_mask.decode(each["segmentation"]), PIXELS) for each in results)


def test_categories_with_other_keypoints_or_none_share_one_list(tmp_path):
    categories = [
        *CATEGORIES,
        {"id": 8, "name": "fish", "keypoints": ["tail", "fin"]},
        {"id": 9, "name": "bowl"},
    ]
    fish = CAT | {"category_id": 8, "keypoints": [9, 5, 2, 11, 7, 2]}
    file = coco_file(tmp_path, [POSED, fish, CAT | {"category_id": 9}], categories)
    points = pixel_points(DetectionDataLoaders.from_coco(file, keypoints=True, **WHOLE).one_batch()[3][0])
    np.testing.assert_allclose(points[..., 0], [[10, 20, NAN, NAN], [NAN, NAN, 9, 11], [NAN] * 4], atol=1e-4)


def test_a_folder_gives_the_files_that_have_what_is_asked_for(tmp_path):
    for split in ("train", "val"):
        picture(tmp_path / f"{split}2017" / f"{split}.jpg")
        for task, annotations in (("instances", [CAT] * 2), ("person_keypoints", [POSED])):
            write(
                tmp_path / "annotations" / f"{task}_{split}2017.json",
                coco([f"{split}.jpg"], annotations, CATEGORIES),
            )
    archive = shutil.make_archive(tmp_path.with_name("coco"), "zip", tmp_path)
    for source in (tmp_path, archive):
        assert DetectionDataLoaders.from_coco(source, size=8, masks=True).valid.one_batch()[3].shape == (
            1,
            2,
            8,
            8,
        )
        loader = DetectionDataLoaders.from_coco(source, size=8, keypoints=True).valid
        assert len(loader.to_coco(batch[1:] for batch in loader)[0]["keypoints"]) == 9


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"segmentation": []}, r"a box without a mask[\s\S]*coco\.json"),
        ({"segmentation": [[1, 2, 3]]}, r"annotation 1 in .* has the mask \[1, 2, 3\]"),
        ({"segmentation": "8,4,24,4"}, "neither polygons"),
        ({"segmentation": {"counts": [1]}}, 'without a "size"'),
        ({"keypoints": [10, 6, 2]}, "annotation 1 in .* has 1 keypoint, not 3"),
        ({"keypoints": [10, 6, 20, 8, 0, 0]}, "visibility of 0, 1 or 2"),
    ],
)
def test_a_faulty_annotation_is_named(tmp_path, changes, message):
    file = coco_file(tmp_path, [POSED, POSED | changes])
    with pytest.raises(DataError, match=message):
        DetectionDataLoaders.from_coco(file, masks=True, keypoints=True, **WHOLE)
    assert DetectionDataLoaders.from_coco(file, **WHOLE).one_batch()[2].tolist() == [[1, 1]]


def test_a_set_without_what_is_asked_for_is_refused(tmp_path):
    file = coco_file(tmp_path, [CAT | {"segmentation": []}])
    for keywords, message in [
        ({"masks": True}, "Leave masks=True out"),
        ({"keypoints": True}, "person_keypoints"),
        ({"flip_pairs": []}, "keypoints=True"),
    ]:
        with pytest.raises(DataError, match=message):
            DetectionDataLoaders.from_coco(file, **keywords, **WHOLE)
    file = yolo_file(tmp_path / "yolo", "1 0.2 0.2 0.2 0.2")
    for keywords, message in [({"masks": True}, "without a mask"), ({"keypoints": True}, "kpt_shape")]:
        with pytest.raises(DataError, match=message):
            DetectionDataLoaders.from_yolo(file, **keywords, **WHOLE)


def test_yolo_polygons_are_filled_also_in_an_archive(tmp_path):
    file = yolo_file(tmp_path / "set", "1 0.1 0.1 0.3 0.1 0.3 0.3 0.1 0.3")
    for source in (file, shutil.make_archive(tmp_path / "set", "zip", file.parent)):
        loader = DetectionDataLoaders.from_yolo(source, masks=True, **WHOLE).train
        assert np.array_equal(loader.one_batch()[3][0, 0], PIXELS)
        (result,) = loader.to_coco(batch[1:] for batch in loader)
        assert (result["image_id"], result["category_id"]) == (12, 1)


@pytest.mark.parametrize(
    ("points", "more"),
    [
        ("0.125 0.15 2 0.25 0.2 1 0 0 0", "kpt_shape: [3, 3]\nflip_idx: [1, 0, 2]"),
        ("0.125 0.15 0.25 0.2 0 0", "kpt_shape: [3, 2]\nkpt_names:\n  0: [ear_l, ear_r, tail]"),
    ],
)
def test_yolo_poses_are_mirrored_as_their_file_says(tmp_path, points, more):
    file = yolo_file(tmp_path, f"1 0.2 0.2 0.2 0.2 {points}", more)
    batch = DetectionDataLoaders.from_yolo(file, keypoints=True, item_tfms=FlipItem(p=1), **WHOLE).one_batch()
    np.testing.assert_allclose(pixel_points(batch[3][0, 0]), [[60, 8], [70, 6], [NAN, NAN]], atol=1e-4)
    write(
        file,
        file.read_text().partition("]\nkpt_shape")[0]
        + "]\n"
        + more.splitlines()[0]
        + "\nflip_idx: [1, 2, 0]",
    )
    with pytest.raises(DataError, match="`flip_idx` must"):
        DetectionDataLoaders.from_yolo(file, keypoints=True, **WHOLE)


def test_the_command_checks_masks_and_keypoints_on_request(tmp_path, capsys):
    images = [f"{number}.png" for number in range(5)]
    file = coco_file(tmp_path, [POSED | {"image_id": number} for number in range(5)], images=images)
    for number, name in enumerate(images):
        Image.effect_noise((WIDTH, HEIGHT), 50 + number).save(tmp_path / name)
    assert main(["check", str(file), "--instance-masks", "--keypoints"]) == 0
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("masks=True", "keypoints=True", "Instance masks", "Keypoints"))


@pytest.fixture
def posed(tmp_path):
    file = coco_file(tmp_path, [POSED | {"image_id": 1}], images=("a.jpg", "b.jpg"))
    return DetectionDataLoaders.from_coco(file, masks=True, keypoints=True, **WHOLE)


def test_targets_have_the_forms_that_torchvision_and_detr_document(posed):
    batch = posed.one_batch()
    empty, target = to_torchvision(batch)[1]
    assert [list(empty[key].shape) for key in ("boxes", "masks", "keypoints")] == [
        [0, 4],
        [0, *SIZE],
        [0, 3, 3],
    ]
    assert target["masks"].dtype == torch.uint8 and np.array_equal(target["masks"], [PIXELS])
    np.testing.assert_allclose(target["keypoints"], [[[10, 6, 1], [20, 8, 1], [0, 0, 0]]], atol=1e-4)
    keywords = to_detr(batch)
    assert keywords["pixel_values"] is batch[0] and keywords["labels"][1]["class_labels"].tolist() == [1]
    np.testing.assert_allclose(keywords["labels"][1]["boxes"], [[0.2, 0.2, 0.2, 0.2]], atol=1e-6)


def test_predicted_masks_and_points_go_back_to_the_original(tmp_path):
    framing = {"item_tfms": [Resize((80, 160)), CropPad(100)], "splitter": everything, **IN_ORDER}
    loader = DetectionDataLoaders.from_coco(coco_file(tmp_path), **framing).train
    # The batch shows columns 15 to 65 of the original, twice as large and 10 pixels down.
    scores = torch.full((1, 1, 100, 100), 0.3)
    scores[..., 18:34, :18] = 0.7
    points = torch.tensor([[[10.0, 26, 1], [0, 0, 0]]])
    given = {
        "boxes": torch.tensor([[0.0, 18, 18, 34]]),
        "labels": ["cat"],
        "masks": scores,
        "keypoints": points,
    }
    expected = PIXELS & (np.arange(WIDTH) >= 15)
    for preds, logits in [(given, False), (given | {"masks": scores[:, 0, ::2, ::2].logit()}, True)]:
        (found,) = loader.decode_preds([preds], logits=logits)
        assert found["labels"] == ["cat"] and np.array_equal(found["masks"], [expected])
        np.testing.assert_allclose(found["keypoints"], [[[20, 8], [NAN, NAN]]], atol=1e-4)
        (result,) = json.loads(json.dumps(loader.to_coco([preds], logits=logits)))
        assert np.array_equal(coco_mask.decode(result.pop("segmentation")), expected)
        assert result == {
            "image_id": 0,
            "category_id": 7,
            "bbox": [15, 4, 9, 8],
            "keypoints": [20, 8, 1, 0, 0, 0],
            "score": 1,
        }
    for decode in (loader.decode_preds, loader.to_coco):
        with pytest.raises(DataError, match="logits=True .* or logits=False"):
            decode([given])


def test_results_have_the_ids_of_each_splits_own_file(tmp_path):
    for split, number in (("train", 7), ("valid", 3)):
        coco_file(tmp_path / split, [CAT | {"category_id": number}], [{"id": number, "name": "cat"}])
    write(tmp_path / "test" / "coco.json", coco(["a.jpg"], [], CATEGORIES).replace('"id": 0', '"id": "x"'))
    picture(tmp_path / "test" / "a.jpg")
    dls = DetectionDataLoaders.from_coco(tmp_path, size=8)
    preds = [{"boxes": torch.ones(3, 4), "labels": ["cat", "Cat", "zebra"], "scores": torch.ones(3)}]
    for loader, ids in ((dls.valid, (0, 3)), (dls.test, ("x", 7))):
        assert [(each["image_id"], each["category_id"]) for each in loader.to_coco(preds)] == [ids] * 2
    dls.save(tmp_path / "saved.json")
    loaded = blocks.load(tmp_path / "saved.json").test_dl(dls.valid.items)
    assert loaded.to_coco(preds, annotations=tmp_path / "valid" / "coco.json") == dls.valid.to_coco(preds)
    picture(tmp_path / "new.jpg")
    for loader in (loaded, new := dls.test_dl([tmp_path / "new.jpg"])):
        with pytest.raises(DataError, match="annotations="):
            loader.to_coco(preds)
    with pytest.raises(DataError, match="lists no image called"):
        new.to_coco(preds, annotations=tmp_path / "valid" / "coco.json")
    with pytest.raises(DataError, match="post_process_object_detection"):
        dls.valid.to_coco([{"logits": torch.ones(1, 5, 3), "pred_boxes": torch.ones(1, 5, 4)}])


def on_coco_val(data, task, count=None, **keywords):
    """The loaders, one over the first `count` images, and the file."""
    file = data / "coco_val" / "annotations" / f"{task}_val2017.json"
    dls = DetectionDataLoaders.from_coco(file, valid_pct=0, bs=4, **IN_ORDER, **keywords)
    return dls, dls.test_dl(dls.train.items[:count], with_labels=True), file


def average_precision(file, results, kind, images=None):
    truth = COCO(file)
    scoring = COCOeval(truth, truth.loadRes([dict(each) for each in results]), kind)
    scoring.params.imgIds = images or scoring.params.imgIds
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    return scoring.stats[0]


@pytest.mark.parametrize(
    ("task", "parts", "least"),
    [
        ("instances", {"masks": True}, {"bbox": 0.99, "segm": 0.9}),
        ("person_keypoints", {"keypoints": True}, {"bbox": 0.99, "keypoints": 0.99}),
    ],
)
def test_the_true_targets_of_coco_score_as_true(data, task, parts, least):
    _, loader, file = on_coco_val(data, task, size=640, **parts)
    results = loader.to_coco(to_torchvision(batch)[1] for batch in loader)
    for kind, wanted in least.items():
        assert average_precision(file, results, kind) >= wanted


def detr_scores(data, name, count, size):
    """The AP of a pretrained DETR behind this library, and behind its own processor at the same size."""
    from transformers import AutoImageProcessor, AutoModelForObjectDetection

    model = AutoModelForObjectDetection.from_pretrained(name).eval()
    processor = AutoImageProcessor.from_pretrained(name, size={"height": size, "width": size})
    _, loader, file = on_coco_val(data, "instances", count, size=size, like=name)

    @torch.no_grad()
    def detect(images, sizes):
        return processor.post_process_object_detection(model(images), threshold=0, target_sizes=sizes)

    found = [each for images, *_ in loader for each in detect(images, [(size, size)] * len(images))]
    ours = loader.to_coco(
        each | {"labels": [model.config.id2label[number] for number in each["labels"].tolist()]}
        for each in found
    )
    theirs, ids = [], [int(path.stem) for path in loader.items]
    for path, number in zip(loader.items, ids, strict=True):
        image = Image.open(path).convert("RGB")
        (each,) = detect(processor(image, return_tensors="pt")["pixel_values"], [image.size[::-1]])
        for (x, y, right, bottom), label, score in zip(
            *(each[key].tolist() for key in ("boxes", "labels", "scores")), strict=True
        ):
            theirs.append(
                {
                    "image_id": number,
                    "category_id": label,
                    "bbox": [x, y, right - x, bottom - y],
                    "score": score,
                }
            )
    return [average_precision(file, results, "bbox", ids) for results in (ours, theirs)]


def test_a_pretrained_detr_scores_as_behind_its_own_processor(data, hub):
    hub("facebook/detr-resnet-50")
    ours, theirs = detr_scores(data, "facebook/detr-resnet-50", 3, 320)
    assert theirs > 0.1 and ours == pytest.approx(theirs, abs=0.02)


def small_rcnn(kind, classes):
    backbone = torch.nn.Conv2d(3, 8, 8, 8)
    backbone.out_channels = 8
    few = {"rpn_post_nms_top_n_train": 8, "rpn_post_nms_top_n_test": 2, "box_batch_size_per_image": 8}
    anchors = AnchorGenerator(((16, 32),), ((1.0,),))
    return kind(
        backbone, classes, min_size=64, max_size=64, rpn_anchor_generator=anchors, box_score_thresh=0, **few
    )


def assert_a_step_changes(parameter, loss):
    before, optimizer = parameter.clone(), torch.optim.SGD([parameter], 0.1)
    loss.backward()
    optimizer.step()
    assert loss.isfinite() and not torch.equal(parameter, before)


@pytest.mark.parametrize(
    ("kind", "part", "key"), [(MaskRCNN, "masks", "segmentation"), (KeypointRCNN, "keypoints", "keypoints")]
)
def test_an_rcnn_takes_a_training_step_and_its_output_is_decoded(data, kind, part, key):
    dls, loader, _ = on_coco_val(data, "person_keypoints", 2, size=64, item_tfms=FlipItem(), **{part: True})
    torch.manual_seed(0)
    model = small_rcnn(kind, dls.c)
    batch = next(batch for batch in dls.train if (batch[2] > 0).sum() > 4)
    losses = model(*to_torchvision(batch))
    assert losses[f"loss_{part[:-1]}"] > 0
    assert_a_step_changes(model.backbone.weight, sum(losses.values()))
    results = loader.to_coco((model.eval()(list(images)) for images, *_ in loader), logits=False)
    assert results and all(key in each for each in results)


def test_detr_takes_a_training_step(data):
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    dls, *_ = on_coco_val(data, "instances", size=64)
    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_features=["stage4"])
    small = {
        "d_model": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    model = DetrForObjectDetection(DetrConfig(backbone_config=backbone, num_labels=dls.c, **small))
    assert_a_step_changes(model.class_labels_classifier.weight, model(**to_detr(dls.one_batch())).loss)


def test_a_batch_of_new_images_has_no_targets(posed):
    batch = posed.test_dl(posed.train.items).one_batch()
    images, targets = to_torchvision(batch)
    assert torch.equal(torch.stack(images), batch[0]) and targets is None
    assert to_detr(batch) == {"pixel_values": batch[0]}
