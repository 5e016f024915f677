"""A Lightning model that notes the rows it is given."""

import lightning
import torch

from tests.training import rows_in


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 2)
        for parameter in self.parameters():
            torch.nn.init.zeros_(parameter)
        self.trained, self.validated = [], []

    def training_step(self, batch):
        self.trained += rows_in([batch])
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])

    def validation_step(self, batch):
        self.validated += rows_in([batch])

    def predict_step(self, batch):
        return rows_in([batch])[0]

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def quiet_trainer(**options):
    quiet = dict.fromkeys(
        ["logger", "enable_progress_bar", "enable_model_summary", "enable_checkpointing"], False
    )
    return lightning.Trainer(accelerator="cpu", **quiet | options)
