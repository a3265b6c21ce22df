"""How `CrossDecTrainer` validates: by the fast search, within a length, and at a cost that is known."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.utils.data import IterableDataset, Subset
from transformers import Seq2SeqTrainer

from crossdec.data.batches import Inputs
from crossdec.system.devices import without_cudnn_attention
from crossdec.training import batching

TYPICAL_PLACE = 2 / 3  # in a set that is sorted by length, the batch here takes about the mean time


class ValidatingTrainer(Seq2SeqTrainer):
    """The part of `CrossDecTrainer` that evaluates and predicts."""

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
        """Evaluate one batch without reporting it. Return how many batches a whole evaluation has."""
        sets = [*self.eval_dataset.values()] if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        rows = self.args.eval_batch_size * self.args.world_size
        if any(isinstance(each, IterableDataset) for each in sets) or len(sets[0]) <= rows:
            return 0.0
        start = int(TYPICAL_PLACE * (len(sets[0]) - rows))
        loader = self.get_test_dataloader(Subset(sets[0], range(start, start + rows)))
        compute_metrics, self.compute_metrics = self.compute_metrics, None
        try:
            self.evaluation_loop(loader, "Timing", prediction_loss_only=None if compute_metrics else True)
        finally:
            self.compute_metrics = compute_metrics
        return sum(map(len, sets)) / rows

    def prediction_step(
        self,
        model: nn.Module,
        inputs: Inputs,
        prediction_loss_only: bool,
        ignore_keys: Any = None,
        **given: Any,
    ) -> Any:
        args, config = self.args, self.model.config
        asked = {"max_length": args.generation_max_length, "num_beams": args.generation_num_beams}
        given = given or getattr(self, "_gen_kwargs", asked)
        options = {name: value for name, value in given.items() if value is not None}
        if (labels := inputs.get("labels")) is not None:
            if args.generation_config is None and not {"max_length", "max_new_tokens"} & set(options):
                # A model that loops, as a young one does, would otherwise run to its last position.
                options["max_length"] = min(2 * labels.shape[1] + 10, config.max_position_embeddings)
            if config.language_token_ids and config.language_tag_position == "first_target":
                # Each row's first label is the tag of its own target language.
                start = torch.full_like(labels[:, :1], config.decoder_start_token_id)
                options["decoder_input_ids"] = torch.cat([start, labels[:, :1]], dim=1).to(args.device)
        if self._has_own_loss():
            inputs = batching.with_decoder_inputs(inputs, self.model)
        with ready_to_generate(self.model), without_cudnn_attention():
            return super().prediction_step(model, inputs, prediction_loss_only, ignore_keys, **options)


@contextmanager
def ready_to_generate(model: Any) -> Iterator[None]:
    """Lift accelerate's autocast around `forward`, which rules out the fast search, and guard the settings.

    Seq2SeqTrainer writes transformers' defaults into the generation config, and they would be saved.
    """
    settings = copy.copy(vars(model.generation_config))
    original = vars(model).get("_original_forward")
    mixed = vars(model).pop("forward", None) if getattr(original, "__self__", None) is model else None
    try:
        yield
    finally:
        vars(model.generation_config).update(settings)
        if mixed is not None:
            model.forward = mixed
