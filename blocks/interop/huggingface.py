"""The Hugging Face `Trainer`, for loaders. Importing this module imports transformers."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias, TypeGuard

from torch.utils.data import DataLoader

from blocks.core.errors import DataError, counted, listing
from blocks.core.extras import require_extra
from blocks.core.types import is_list
from blocks.interop.torch_loader import batch_size_of
from blocks.kinds.text.encoder import TokenEncoder
from blocks.kinds.text.isolation import check_packing, is_packed
from blocks.kinds.text.target import TargetEncoder
from blocks.loader.epoch import whole_batch_of
from blocks.pipeline.dataset import Dataset

require_extra("huggingface", "transformers", "accelerate")

import transformers  # noqa: E402

__all__ = ["Trainer"]

Batches: TypeAlias = DataLoader[object]

# What steers the Trainer's own loaders, and the loader option that does the same job.
_REPLACED = {
    "auto_find_batch_size": "bs",
    "dataloader_drop_last": "drop_last",
    "dataloader_num_workers": "num_workers",
    "data_seed": "seed",
    "train_sampling_strategy": "shuffle, weights or bucket",
}


class _Loader(Protocol):
    """The loader's class lies in a layer above this one."""

    bs: int
    _dataset: Dataset

    def _to_torch(self, arrange: Callable[[object], object], devices: int) -> Batches: ...


class Trainer(transformers.Trainer):
    """`transformers.Trainer`, which also takes a loader wherever it takes a data set.

    `Trainer(model, args, train_dataset=dls.train, eval_dataset=dls.valid)` trains on the loaders' own batches, with
    their batch size, order and transforms. `evaluate` and `predict` take a loader too. A batch that is a dict goes
    to the model as it is. The members of a tuple are named like this:

    - A text that is an input gives `input_ids`, `attention_mask` and, where there are any, `token_type_ids`.
    - One other input is the model's `main_input_name`, such as `pixel_values`.
    - Several inputs, or one for a plain `nn.Module`, are the first arguments of `forward`, in order.
    - Targets are `labels`, or the `label_names` of the arguments, in order. A text gives its `input_ids`.

    The loader's batch size is the size per device, so under `DataParallel` a batch holds `bs` rows for each GPU.
    Settings that a loader would make idle are refused: another `per_device_train_batch_size` or
    `per_device_eval_batch_size` (the default, 8, counts as not set), `data_collator`, `dataloader_num_workers`,
    `dataloader_drop_last`, `data_seed`, `train_sampling_strategy` and `auto_find_batch_size`.

    For texts, `save_model` and every checkpoint hold the loaders' tokenizer, with its added tokens and its chat
    template, unless you pass a `processing_class`. Packed chats are tried on the model before training starts.
    Preferences need a loss that compares the two halves of a batch: `compute_loss_func`, or `compute_loss` in a
    subclass. A model with two separate texts needs a loop of your own.
    """

    def train(self, *args: Any, **keywords: Any) -> Any:
        loader: object = self.train_dataset
        size = loader.bs if _is_loader(loader) else None
        if _is_loader(loader):
            self._require_fitting_model(loader)
        self._train_batch_size = size * self._devices if size else self._train_batch_size
        with self._batch_size("per_device_train_batch_size", size):
            return super().train(*args, **keywords)

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """With the loaders' tokenizer, unless the Trainer was given a `processing_class` to save."""
        super().save_model(output_dir, _internal_call)
        loader: object = self.train_dataset
        if _is_loader(loader) and self.processing_class is None and self.args.should_save:
            encoders = [each for each in loader._dataset.pipeline.encoders if isinstance(each, TokenEncoder)]
            # A CTC model's letters are saved with its processor.
            if encoders and not (isinstance(encoders[0], TargetEncoder) and not encoders[0].ends):
                _transformers_tokenizer(encoders[0]).save_pretrained(str(output_dir or self.args.output_dir))

    def evaluation_loop(self, dataloader: Batches, *args: Any, **keywords: Any) -> Any:
        size = batch_size_of(dataloader)
        with self._batch_size("per_device_eval_batch_size", size and size // self._devices):
            return super().evaluation_loop(dataloader, *args, **keywords)

    def get_train_dataloader(self) -> Batches:
        loader = self.train_dataset
        return self._prepared(loader) if _is_loader(loader) else super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Batches:
        own: Any = self.eval_dataset
        chosen = own[eval_dataset] if isinstance(eval_dataset, str) else eval_dataset
        loader = own if chosen is None else chosen
        return self._prepared(loader) if _is_loader(loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Batches:
        if _is_loader(test_dataset):
            return self._prepared(test_dataset)
        return super().get_test_dataloader(test_dataset)

    def _prepare_inputs(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """A loss outside the model takes away the labels, from which the model would make its decoder's inputs."""
        inputs = super()._prepare_inputs(inputs)
        shift = getattr(self.model, "prepare_decoder_input_ids_from_labels", None)
        if shift and "labels" in inputs and (self.label_smoother or self.compute_loss_func):
            return {"decoder_input_ids": shift(labels=inputs["labels"]), **inputs}
        return inputs

    @property
    def _devices(self) -> int:
        """Under DataParallel one batch feeds several GPUs."""
        return max(1, int(self.args.n_gpu))

    def _require_fitting_model(self, loader: _Loader) -> None:
        dataset, model = loader._dataset, self.model
        assert model is not None
        has_own_loss = (
            self.compute_loss_func or type(self).compute_loss is not transformers.Trainer.compute_loss
        )
        if dataset.pipeline.encoders[0].stacks and not has_own_loss:
            raise DataError(
                "A batch of preferences holds the rejected answers too, which the model's own loss would teach. "
                "Give the Trainer a loss that compares its two halves: `compute_loss_func`, or `compute_loss` in "
                "a subclass."
            )
        if is_packed(dataset.table.columns[0]):
            with self.accelerator.autocast():
                check_packing(dataset.table.columns[0], model, loader.bs)

    def _prepared(self, loader: _Loader) -> Batches:
        self._refuse_unused_settings()
        batches = loader._to_torch(self._keywords(loader._dataset), self._devices)
        prepared: Batches = self.accelerator.prepare(batches)
        return prepared

    def _keywords(self, dataset: Dataset) -> "_Keywords":
        pipeline = dataset.pipeline
        if pipeline.keys:
            return _Keywords()
        inputs = pipeline.input_members
        targets = pipeline.slots[len(dataset.table.columns) - 1].stop - inputs
        try:
            return _Keywords((*self._input_names(inputs), *self._label_names(targets)), inputs)
        except DataError:
            if whole_batch_of(dataset):
                # Its function may name the members itself.
                return _Keywords()
            raise

    def _input_names(self, count: int) -> list[str]:
        model: Any = self.model
        if count == 1 and hasattr(model, "main_input_name"):
            return [model.main_input_name]
        parameters = inspect.signature(model.forward).parameters.values()
        names = [
            each.name
            for each in parameters
            if each.kind is each.POSITIONAL_OR_KEYWORD and each.name not in self.label_names
        ]
        if len(names) < count:
            raise DataError(
                f"A batch has {counted(count, 'input')}, but the model's forward names {len(names)}. Give "
                "forward one named argument for each, in the order of the blocks."
            )
        return names[:count]

    def _label_names(self, count: int) -> list[str]:
        names: list[str] = self.label_names or ["labels"]
        if count not in (0, len(names)):
            raise DataError(
                f"A batch has {counted(count, 'target')}, but the Trainer's label names are {listing(names)}. "
                "Name one for each, in the order of the blocks: TrainingArguments(label_names=[...])."
            )
        return names[:count]

    def _refuse_unused_settings(self) -> None:
        for name, option in _REPLACED.items():
            if self._is_stated(name):
                raise DataError(
                    f"TrainingArguments({name}=...) has no effect on a loader, which makes its own batches. "
                    f"Leave it out, and set {option} where the loaders are built."
                )
        is_default = self.data_collator is transformers.default_data_collator
        if not (is_default or type(self.data_collator) is transformers.DataCollatorWithPadding):
            raise DataError(
                "A loader pads and stacks its own batches, so `data_collator` is not used. Drop it."
            )

    def _is_stated(self, name: str) -> bool:
        default = getattr(transformers.TrainingArguments, name, None)
        return bool(getattr(self.args, name, default) != default)

    @contextmanager
    def _batch_size(self, name: str, size: int | None) -> Iterator[None]:
        """The Trainer counts samples and weighs losses by the size in its arguments, so that must be the loader's."""
        stated = getattr(self.args, name)
        if size not in (None, stated) and self._is_stated(name):
            raise DataError(
                f"TrainingArguments has {name}={stated}, but the loader's batches hold {size}. Leave it out, "
                f"or build the loaders with that batch size."
            )
        setattr(self.args, name, size or stated)
        try:
            yield
        finally:
            setattr(self.args, name, stated)


@dataclass(frozen=True)
class _Keywords:
    """Turns a batch into a model's keywords. A text that is an input brings names of its own."""

    names: tuple[str, ...] = ()
    inputs: int = 0

    def __call__(self, batch: object) -> dict[str, object]:
        if isinstance(batch, Mapping):
            return dict(batch)
        if not is_list(batch) or len(batch) != len(self.names):
            raise DataError(
                "The Trainer cannot name what WholeBatch returned. Return a dict of the model's keywords."
            )
        named: dict[str, object] = {}
        for place, (name, member) in enumerate(zip(self.names, batch, strict=True)):
            if not isinstance(member, dict):
                added = {name: member}
            else:
                added = member if place < self.inputs else {name: member["input_ids"]}
            if twice := named.keys() & added.keys():
                raise DataError(
                    f"Two members of a batch would both reach the model as {listing(sorted(twice))}. For two "
                    "texts use one TextBlock(pair=True), or train with a loop of your own."
                )
            named |= added
        return named


def _transformers_tokenizer(encoder: TokenEncoder) -> transformers.PreTrainedTokenizerFast:
    known, backend = encoder.tokenization, encoder.tokenization.for_user()
    templates, sides = dict(known.chat_templates), ("right", "left")
    named = dict(known.named_tokens) | {"pad_token": backend.id_to_token(known.pad_id)}
    backend.no_padding()
    backend.no_truncation()
    return transformers.PreTrainedTokenizerFast(  # type: ignore[no-untyped-call]
        tokenizer_object=backend,
        chat_template=templates if len(templates) > 1 else templates.get("default"),
        model_max_length=known.limit,
        model_input_names=list(encoder.keys or ("input_ids", "attention_mask")),
        padding_side=sides[known.pads_left],
        truncation_side=sides[known.cuts_left],
        split_special_tokens=known.splits_specials,
        **named,
    )


def _is_loader(value: object) -> TypeGuard[_Loader]:
    return hasattr(type(value), "_to_torch")
