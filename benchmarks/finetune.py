"""Fine-tuning a pretrained ResNet-18 on our loaders and on fastai's own: `python -m benchmarks.finetune FOLDER`.

FOLDER holds `train/` and `val/`, each with a folder per class. Both sides run the same script, in a process of
their own; ours takes its names from blocks. A time covers building the loaders and `fine_tune`.
"""

import argparse
import importlib
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

MODEL = "resnet18.a1_in1k"
SIDES = {"blocks": "blocks", "fastai": "fastai.vision.all"}


def fine_tune(module: str, folder: Path, size: int, seeds: int) -> list[tuple[float, float]]:
    """The accuracy and the seconds for each seed, on the loaders of `module`."""
    from fastai.vision.all import accuracy, set_seed, vision_learner

    # A spawned process spawns its own children too, which would cost fastai's workers an import each epoch.
    multiprocessing.set_start_method(None, force=True)
    data = importlib.import_module(module)
    results = []
    for seed in range(seeds):
        set_seed(seed)
        start = time.perf_counter()
        dls = data.ImageDataLoaders.from_folder(
            folder,
            valid="val",
            item_tfms=data.Resize(size),
            batch_tfms=data.Flip(),
            bs=16,
        )
        building = time.perf_counter() - start
        learn = vision_learner(dls, MODEL, metrics=accuracy)
        with learn.no_bar(), learn.no_logging():
            start = time.perf_counter()
            learn.fine_tune(3)
        results.append((float(learn.final_record[-1]), building + time.perf_counter() - start))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--size", type=int, default=192, help="the side of the images that the model sees")
    parser.add_argument("--seeds", type=int, default=3)
    asked = parser.parse_args()
    for side, module in SIDES.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            results = process.submit(fine_tune, module, asked.folder, asked.size, asked.seeds).result()
        accuracies, seconds = zip(*results, strict=True)
        each = ", ".join(f"{accuracy:.1%}" for accuracy in accuracies)
        print(
            f"{side:7} accuracy {statistics.mean(accuracies):.1%} ({each}), {statistics.mean(seconds):.1f} s a run",
            flush=True,
        )


if __name__ == "__main__":
    main()
