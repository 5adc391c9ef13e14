"""`transformers.Trainer` on atdata's loader."""

from __future__ import annotations

import dataclasses
import inspect
import json
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint, has_length

import atdata
from atdata.errors import ArgumentError, AtdataWarning, CheckpointError, UnsupportedError
from atdata.torch import DataLoader
from atdata_torch._collating import as_dict, collated, from_columns
from atdata_torch._course import Course
from atdata_torch._drift import drifted, private_names_of
from atdata_torch._packed_rows import check_keeps_apart, collated_apart, is_packed, taken_by, takes_segments

STATE_NAME = "atdata_state.json"
_VERSION = 1
_RELIED_ON = ("_save_checkpoint", "_get_output_dir", "_get_dataloader", "get_resumed_dataloader")
_FOR_UNEVEN_EPOCHS = {
    "_init_training_state": {"num_update_steps_per_epoch"},
    "_run_epoch": {
        "epoch", "epochs_trained", "steps_trained_in_current_epoch", "steps_in_epoch",
        "num_update_steps_per_epoch", "train_dataloader",
    },
}  # fmt: skip
_AFRESH = "or pass ignore_data_skip=True to begin the epoch afresh"


class _Loader(DataLoader[Any]):
    finish: Callable[[Any], Any] | None = None

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return map(self.finish, super().__iter__()) if self.finish else super().__iter__()

    def set_epoch(self, epoch: int) -> None:
        if has_length(self):  # Without one, the Trainer counts from 0 after every resume.
            super().set_epoch(epoch)


def _check_uneven_epochs() -> None:
    for name, parameters in _FOR_UNEVEN_EPOCHS.items():
        method = getattr(transformers.Trainer, name, None)
        if method is None or not parameters <= inspect.signature(method).parameters.keys():
            raise UnsupportedError(
                f"Under budget and group_by, epochs differ in length, and transformers "
                f"{transformers.__version__} would cut them short: its Trainer.{name} is not the one that "
                "atdata knows. Install transformers 5.27, or use the dataset's pack method."
            )


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` that takes an `atdata.Dataset`. `arguments` and `options` are the usual ones.

    Each sample comes once an epoch, on any number of ranks, and a checkpoint resumes without reading what
    came before it. Any other kind of dataset is treated as usual. For training, a `budget` takes the place of
    `per_device_train_batch_size`, and `group_by` and `virtual_ranks` are as for the loader.

    A packed dataset gives the loss of its documents one by one, with any tokenizer or collator. A model that
    can't keep them apart is refused.
    """

    _resumed: Path | None = None
    _may_be_packed = _untried = False
    """The first is of the loader that is being made. The second says that the model is yet to be tried."""
    _course: Course | None = None
    """Set where epochs differ in length. transformers takes them all to be as long as the first."""

    def __init__(
        self,
        *arguments: Any,
        budget: atdata.Budget | None = None,
        group_by: str | None = None,
        virtual_ranks: int | None = None,
        **options: Any,
    ) -> None:
        if not isinstance(budget, atdata.Budget | None):
            raise ArgumentError(f"budget is as in atdata.Budget('input_ids', 16384), not {budget!r}.")
        self._budget, self._group_by, self._virtual_ranks = budget, group_by, virtual_ranks
        super().__init__(*arguments, **options)

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **options: Any) -> Any:
        folder = resume_from_checkpoint
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)
        self._resumed = Path(folder) if folder else None
        try:
            return super().train(resume_from_checkpoint, *arguments, **options)
        finally:
            self._resumed = None

    def get_train_dataloader(self) -> Any:
        dataset, args = self.train_dataset, self.args
        uneven = self._budget is not None or self._group_by is not None
        if not isinstance(dataset, atdata.Dataset):
            if uneven:
                raise ArgumentError(
                    f"budget and group_by need an atdata.Dataset, and train_dataset is a "
                    f"{type(dataset).__name__}. Convert it, or leave them out."
                )
            return super().get_train_dataloader()
        if gone := [name for name in _RELIED_ON if not hasattr(transformers.Trainer, name)]:
            raise drifted("transformers", f"its Trainer has no {', '.join(gone)}")
        self._check_arguments()
        self._expect(dataset)
        packed = self._may_be_packed and is_packed(getattr(dataset.sample_type, "__dataclass_fields__", ()))
        plain = self.data_collator is transformers.default_data_collator
        stacks = plain and not packed and dataclasses.is_dataclass(dataset.sample_type)
        collator: Any = self._get_collator_with_removed_columns(self.data_collator, description="Training")
        ordered = partial(
            _Loader,
            dataset,
            self._budget or self._train_batch_size,
            args.train_sampling_strategy == "random",
            seed=args.seed if args.data_seed is None else args.data_seed,
            drop_last=args.dataloader_drop_last,
            rank=args.process_index // self._sharing,
            world_size=args.world_size // self._sharing,
            virtual_ranks=self._virtual_ranks,
            group_by=self._group_by,
        )
        if uneven:
            _check_uneven_epochs()
            self._course = Course(ordered(), args.gradient_accumulation_steps)
        loader = ordered(
            collate_fn=None if stacks else partial(collated, collator),
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type not in ("cpu", "mps"),
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
        )
        if stacks:
            loader.finish = partial(
                from_columns, self._signature_columns if args.remove_unused_columns else None
            )
        if self._resumed:
            self._load_position(loader, self._resumed)
        return loader

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Loader):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        usual = super().set_initial_training_values(args, dataloader)
        if not self._course:
            return usual
        epochs, first_updates, examples, samples, *others, updates = usual
        if args.max_steps > 0:  # As for a loader without a length, the Trainer stops by counting updates.
            epochs, samples = sys.maxsize, round(examples * updates / first_updates)
        else:
            updates = self._course.updates(args.num_train_epochs)
        return epochs, first_updates, examples, samples, *others, updates

    def _init_training_state(self, *arguments: Any, **options: Any) -> Any:
        usual = super()._init_training_state(*arguments, **options)
        if not self._course:
            return usual
        if self.state.global_step >= self.state.max_steps:
            return self.state.num_train_epochs, 0
        epochs, steps = self._course.place(self.state.global_step)
        return epochs, 0 if self.args.ignore_data_skip else steps

    def _run_epoch(self, *arguments: Any, **options: Any) -> Any:
        if self._course:
            epoch, done = options["epoch"], options["steps_trained_in_current_epoch"]
            # On other ranks than before, an epoch's last batches may be cut otherwise.
            inside = done and epoch == options["epochs_trained"]
            steps = done + options["train_dataloader"].steps_left if inside else self._course.steps(epoch)
            options.update(steps_in_epoch=steps, num_update_steps_per_epoch=max(self._updates(steps), 1))
        return super()._run_epoch(*arguments, **options)

    def _get_dataloader(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        """Evaluation keeps the usual loader, which gives predictions in the dataset's order."""
        self._expect(dataset)
        rows = dataset.map(as_dict) if isinstance(dataset, atdata.Dataset) else dataset
        return super()._get_dataloader(rows, *arguments, **options)

    def _expect(self, dataset: Any) -> None:
        """After a `map`, only the rows themselves tell whether they are packed."""
        self._may_be_packed = isinstance(dataset, atdata.Dataset) and not takes_segments(self.model)
        self._untried |= self._may_be_packed

    def _get_collator_with_removed_columns(self, data_collator: Any, description: str | None = None) -> Any:
        usual = super()._get_collator_with_removed_columns(data_collator, description=description)
        return partial(collated_apart, data_collator, usual) if self._may_be_packed else usual

    def training_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        return super().training_step(model, self._fitted(model, inputs), *arguments, **options)

    def prediction_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        return super().prediction_step(model, self._fitted(model, inputs), *arguments, **options)

    def _fitted(self, wrapped: Any, inputs: Any) -> Any:
        """The model is tried at its first packed batch, when it has been wrapped and moved to its device."""
        if not (isinstance(inputs, dict) and "cu_seq_lens_q" in inputs):
            return inputs
        if self._untried:
            check_keeps_apart(self.model, wrapped, self.args.device)
            self._untried = False
        return taken_by(self.model, inputs, "labels")

    def _check_arguments(self) -> None:
        args = self.args
        if args.train_sampling_strategy not in ("random", "sequential"):
            raise ArgumentError(
                f"An atdata.Dataset is read in random or sequential order, not by "
                f"{args.train_sampling_strategy!r}. To waste less on padding, give the Trainer a budget, or "
                "use the dataset's pack method."
            )
        if self.get_total_train_batch_size(args) != self._train_batch_size * self._batches_an_update:
            raise ArgumentError(
                "atdata's Trainer can tell which ranks share a batch under tensor and context parallelism, "
                "but not under others, such as sequence parallelism. Use transformers.Trainer with "
                "ds.to_hf()."
            )

    @property
    def _sharing(self) -> int:
        """How many neighbouring ranks get the same batch."""
        with private_names_of("transformers"):
            return int(self.get_tp_size() * self.get_cp_size())

    @property
    def _batches_an_update(self) -> int:
        return int(self.args.gradient_accumulation_steps * (self.args.world_size // self._sharing))

    @property
    def _global_batch(self) -> int:
        return self._batches_an_update * (1 if self._budget else self._train_batch_size)

    def _updates(self, steps: int) -> int:
        return math.ceil(steps / self.args.gradient_accumulation_steps)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        # It comes first, so that no checkpoint that looks whole is without it.
        loader = self.callback_handler.train_dataloader
        if isinstance(loader, _Loader) and self.args.should_save:
            step = self.state.global_step
            folder = Path(self._get_output_dir(trial=trial), f"{PREFIX_CHECKPOINT_DIR}-{step}")
            folder.mkdir(parents=True, exist_ok=True)
            facts = {"version": _VERSION, "step": step, "global_batch": self._global_batch}
            (folder / STATE_NAME).write_text(json.dumps(facts | {"loader": loader.state_dict()}))
        super()._save_checkpoint(model, trial)

    def _load_position(self, loader: _Loader, folder: Path) -> None:
        if self.args.ignore_data_skip:
            message = "With ignore_data_skip, the epoch begins afresh. atdata resumes at once without it."
            warnings.warn(message, AtdataWarning, stacklevel=2)
            return
        path = folder / STATE_NAME
        try:
            saved = json.loads(path.read_text())
            if saved["version"] > _VERSION:
                raise CheckpointError(f"{path} was written by a newer release. Upgrade atdata.")
            step, global_batch, state = saved["step"], saved["global_batch"], saved["loader"]
        except (FileNotFoundError, json.JSONDecodeError, KeyError, TypeError) as error:
            raise CheckpointError(
                f"{path} is missing or damaged ({error}), so the samples that were trained on are unknown. "
                f"Resume from a checkpoint of atdata's Trainer, {_AFRESH}."
            ) from None
        loader.load_state_dict(state)
        if global_batch != self._global_batch:
            unit, factor = ("batches", "") if self._budget else ("samples", "batch size x ")
            raise CheckpointError(
                f"{folder} was trained with {global_batch} {unit} an update, and this run has "
                f"{self._global_batch}. The Trainer finds its place by counting updates, so keep "
                f"{factor}gradient accumulation x ranks the same, {_AFRESH}."
            )
        if has_length(loader):
            epochs, course = loader.epoch + 1, self._course
            end = course.updates(epochs) if course else epochs * max(self._updates(len(loader)), 1)
            if end - self._updates(loader.steps_left) != step:
                raise CheckpointError(
                    f"{folder} is at update {step}, which with these ranks and options is not where its data "
                    f"had got to. Keep the batch size or Budget, the ranks and dataloader_drop_last, "
                    f"{_AFRESH}."
                )
