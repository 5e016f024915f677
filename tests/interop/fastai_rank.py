"""One rank of the job in test_fastai_ranks.py: `python -m tests.interop.fastai_rank FOLDER`."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path

import numpy as np
import torch
from fastai.callback.progress import ProgressCallback
from fastai.interpret import ClassificationInterpretation
from fastai.learner import Learner
from fastai.metrics import AccumMetric, F1Score, accuracy
from torch import distributed, nn

from tests.training import numbered

TRAIN = 16


def labels_of(count):
    return (np.arange(TRAIN + count) % 3 == 0).astype(int)


def learner(count, **arguments):
    """Its model says class 1 for the rows after 24."""
    model = nn.Linear(1, 2)
    model.weight.data, model.bias.data = torch.tensor([[0.0], [0.5]]), torch.tensor([0.0, -12.25])
    learn = Learner(numbered(TRAIN, count, labels=labels_of(count)), model, **arguments)
    learn.logger = lambda *line: None
    return learn.remove_cb(ProgressCallback)


def findings(count):
    row_of = lambda preds: (2 * (preds[:, 1] - preds[:, 0]) + 24.5).round().int().tolist()  # noqa: E731
    learn = learner(count, metrics=[accuracy, F1Score(), AccumMetric(lambda p, _: row_of(p), flatten=False)])
    valid, raw = learn.dls.valid, {"act": lambda logits: logits}
    found = {"validate": list(learn.validate()), "share": valid.indices}
    found["get_preds"] = [
        row_of(learn.get_preds(**asked, **raw)[0])
        for asked in ({"dl": valid, "reorder": False}, {}, {"dl": valid})
    ]
    found["paired"] = list(zip(valid.indices, valid.decode_preds(learn.get_preds()[0]), strict=True))
    found["confusion"] = ClassificationInterpretation.from_learner(learn).confusion_matrix().tolist()
    if distributed.get_rank() == 0:
        found["alone"] = learn.predict(np.array([30.0]))[0]
    # Of the first batches, only rank 1's has a row after 22.
    learn.model.bias.data[1] = -11.25
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        learn.show_results(dl=valid)
    found["shown"] = shown.getvalue()
    learn.model = nn.parallel.DistributedDataParallel(learn.model)
    learn.fit(2, 0.01)
    return found | {"fitted": list(learn.final_record[1:4]), "weight": learn.model.module.weight.tolist()}


if __name__ == "__main__":
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    distributed.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    (folder / f"{rank}.json").write_text(json.dumps({count: findings(count) for count in (21, 17)}))
    distributed.barrier()
    distributed.destroy_process_group()
