"""The layer of `CrossDecTrainer` that validates, with the fast search and a length limit for each batch."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from crossdec.system.devices import without_cudnn_attention
from crossdec.training.resuming import ResumingTrainer

TYPICAL_PLACE = 2 / 3  # in a set that is sorted by length, the batch here takes about the mean time


class EvaluatingTrainer(ResumingTrainer):
    compute_metrics: Any

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        in_the_loop = self.is_in_train and self.control.should_evaluate
        metrics = super().evaluate(*args, **kwargs)
        # A tie goes to the later step: BLEU is 0 throughout on short phrases, and the model still learns.
        name = f"eval_{(self.args.metric_for_best_model or '').removeprefix('eval_')}"
        if in_the_loop and name in metrics and metrics[name] == self.state.best_metric:
            self.state.best_metric = None
        return metrics

    def _rehearse_evaluation(self) -> float:
        """Evaluate one batch without reporting it. Returns how many batches a whole evaluation has."""
        sets = (
            list(self.eval_dataset.values()) if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        )
        rows = self.args.eval_batch_size * self.args.world_size
        if any(isinstance(each, torch.utils.data.IterableDataset) for each in sets) or len(sets[0]) <= rows:
            return 0.0
        start = int(TYPICAL_PLACE * (len(sets[0]) - rows))
        loader = self.get_test_dataloader(torch.utils.data.Subset(sets[0], range(start, start + rows)))
        compute_metrics, self.compute_metrics = self.compute_metrics, None
        try:
            self.evaluation_loop(loader, "Timing", prediction_loss_only=None if compute_metrics else True)
        finally:
            self.compute_metrics = compute_metrics
        return sum(map(len, sets)) / rows

    def prediction_step(
        self,
        model: nn.Module,
        inputs: dict[str, Any],
        prediction_loss_only: bool,
        ignore_keys: Any = None,
        **options: Any,
    ) -> Any:
        asked = {"max_length": self.args.generation_max_length, "num_beams": self.args.generation_num_beams}
        options = options or getattr(self, "_gen_kwargs", asked)
        options = {name: value for name, value in options.items() if value is not None}
        if "labels" in inputs:
            options = self._generation_options(inputs["labels"], options)
        # Seq2SeqTrainer writes transformers' defaults into the generation config, and they would be saved.
        generation_config = self.model.generation_config
        before = copy.copy(vars(generation_config))
        try:
            with full_precision(self.model), without_cudnn_attention():
                return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys, **options)
        finally:
            vars(generation_config).update(before)

    def _generation_options(self, labels: Tensor, given: dict[str, Any]) -> dict[str, Any]:
        config, options = self.model.config, dict(given)
        if self.args.generation_config is None and not {"max_length", "max_new_tokens"} & set(given):
            # A model that loops, as a young one does, would otherwise run to its last position.
            options["max_length"] = min(2 * labels.shape[1] + 10, config.max_position_embeddings)
        if config.language_token_ids and config.language_tag_position == "first_target":
            # Each row's first label is the tag of its own target language.
            start = torch.full_like(labels[:, :1], config.decoder_start_token_id)
            options["decoder_input_ids"] = torch.cat([start, labels[:, :1]], dim=1).to(self.args.device)
        return options


@contextmanager
def full_precision(model: nn.Module) -> Iterator[None]:
    """Lift the autocast that accelerate puts around `forward`, which would rule out the fast search."""
    original = vars(model).get("_original_forward")
    mixed = vars(model).pop("forward", None) if getattr(original, "__self__", None) is model else None
    try:
        yield
    finally:
        if mixed is not None:
            model.forward = mixed
