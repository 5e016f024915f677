"""One rank of the job in test_two_processes.py: `python -m tests.loader.rank_script STAGE FOLDER PORT`."""

import json
import os
import sys
import warnings
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
import torch
import torch.distributed as distributed
from torch.nn.parallel import DistributedDataParallel

from blocks import DataBlock, DataError, DataWarning, EndSplitter, RegressionBlock, TextBlock
from blocks.sources import chunked
from tests.loader.sorted_table import from_shards, numbers_in
from tests.training import numbered, numbered_photos, numbered_texts, photos, rows_in, targets_in

EPOCHS, LAST_STEP_BEFORE_KILL = 3, (1, 2)


def in_step(loader):
    """The batches, with a collective at each, as in training: unequal counts would hang or fail."""
    for batch in loader:
        distributed.barrier()
        yield batch


def sorted_rows(folder, bs):
    """From shards that are read by chunks, although they are small."""
    chunked._BYTES_KEPT = chunked._BYTES_KEPT_OF_FILES = 100_000
    loader = from_shards(folder / "shards", bs=bs).train
    assert loader._dataset.chunks is not None
    return loader


def train(folder, *, killed=False, resumed=False):
    loader = photos(sorted((folder / "sound").iterdir()), bs=2, num_workers=0 if resumed else 2).train
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, 2))
    for parameter in model.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if resumed:
        for name, state in torch.load(folder / "checkpoint.pt").items():
            parts[name].load_state_dict(state)
    parallel = DistributedDataParallel(model)
    for epoch in range(loader.state_dict()["epoch"], EPOCHS):
        for step, (x, y) in enumerate(loader, 1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(parallel(x), y).backward()
            optimizer.step()
            if killed and (epoch, step) == LAST_STEP_BEFORE_KILL:
                if distributed.get_rank() == 0:
                    torch.save(
                        {name: part.state_dict() for name, part in parts.items()}, folder / "checkpoint.pt"
                    )
                distributed.barrier()
                psutil.Process().kill()
    return model[1].weight.tolist()


def sharding(folder, built_early):
    rank, found = distributed.get_rank(), {}
    if rank == 0:
        # The other rank is already at the barrier, so any waiting for it would never end.
        found["alone"] = rows_in(numbered(8).train)
    distributed.barrier()
    found["train"] = [rows_in(in_step(built_early.train)) for _ in range(2)]
    found["valid"] = rows_in(in_step(built_early.valid))
    found["valid indices"] = built_early.valid.indices
    found["vocab"] = list(built_early.vocab)
    texts = numbered_texts(bucket=True, weights=np.arange(45), drop_last=False)
    found["weights and buckets"] = targets_in(in_step(texts.train))
    damaged = numbered_photos(
        sorted((folder / "damaged").iterdir(), key=lambda f: int(f.stem)), on_error="skip"
    )
    found["skipping"] = [targets_in(in_step(loader)) for loader in damaged]
    found["skipping items"] = [int(file.stem) for file in damaged.valid.items]
    windowed = DataBlock(
        (TextBlock(max_len=4, stride=1), RegressionBlock), splitter=EndSplitter(0.5)
    ).dataloaders([("a b c d e f g h", float(number)) for number in range(8)], bs=2)
    try:
        windowed.valid.decode_preds([batch[-1] for batch in windowed.valid])
    except DataError as error:
        found["windows"] = str(error)
    try:
        list(numbered(22 + rank).train)
    except DataError as error:
        found["refusal"] = str(error)
    return found


def frameworks():
    from accelerate import Accelerator

    from tests.recorder import Recorder, quiet_trainer

    found = {}
    for name, convert in (
        ("lightning", lambda loader: loader),
        ("lightning to_torch", lambda loader: loader.to_torch()),
    ):
        dls, model = numbered(23, 9, drop_last=False), Recorder()
        trainer = quiet_trainer(devices=2, strategy="ddp", max_epochs=2, num_sanity_val_steps=0)
        trainer.fit(model, convert(dls.train), convert(dls.valid))
        found[name] = {
            "train": [model.trained[:3], model.trained[3:]],
            "valid": model.validated[:2],
            "predicted": trainer.predict(model, convert(dls.valid)),
        }
    accelerator, dls = Accelerator(cpu=True), numbered(24, 9)
    train, valid = accelerator.prepare(dls.train.to_torch(), dls.valid.to_torch())
    found["accelerate"] = {
        "train": [rows_in(train), rows_in(train)],
        "gathered": rows_in([accelerator.gather_for_metrics(batch) for batch in valid]),
    }
    return found


def main(stage, folder, port):
    warnings.simplefilter("ignore", DataWarning)
    rank = int(os.environ["RANK"])
    torch.manual_seed(len(stage) + rank)
    built_early = numbered(23, 9, labels=np.array(["b", "a"] * 16), drop_last=False)
    distributed.init_process_group(
        "gloo",
        store=distributed.TCPStore("127.0.0.1", port),
        rank=rank,
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    if stage == "first":
        found = sharding(folder, built_early) | {"weights": train(folder)}
        loader = sorted_rows(folder, 16)
        batches = in_step(loader)
        found |= {"rows": numbers_in(islice(batches, 9)), "state": loader.state_dict()}
    elif stage == "third":
        loader = sorted_rows(folder, 10)
        loader.load_state_dict(json.loads((folder / "first-0.json").read_text())["state"])
        found = {"rows": numbers_in(in_step(loader))}
    else:
        found = {"weights": train(folder, resumed=True)} | frameworks()
    (folder / f"{stage}-{rank}.json").write_text(json.dumps(found))
    if stage == "first":
        train(folder, killed=True)
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
