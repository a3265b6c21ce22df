"""The engine that runs the model in torch."""

import math

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from crossdec.direction import Direction
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.translation.engine import Hypothesis


class TorchEngine:
    def __init__(self, model: CrossDecForConditionalGeneration) -> None:
        self.model = model

    def search(
        self, sources: list[list[int]], max_lengths: list[int], direction: Direction, beams: int, n_best: int
    ) -> list[list[Hypothesis]]:
        config, device = self.model.config, self.model.device
        options = direction.generate_options()
        forced = options.get("forced_bos_token_id", self.model.generation_config.forced_bos_token_id)
        start = 1 + (forced is not None)
        limits = (torch.tensor(max_lengths, device=device) + start).repeat_interleave(beams)

        def end_at_limit(ids: Tensor, scores: Tensor) -> Tensor:
            others = torch.arange(scores.shape[1], device=device) != config.eos_token_id
            return scores.masked_fill((limits <= ids.shape[1])[:, None] & others, -math.inf)

        rows = [torch.tensor(ids, device=device) for ids in sources]
        output = self.model.generate(
            pad_sequence(rows, batch_first=True, padding_value=config.pad_token_id),
            num_beams=beams,
            num_return_sequences=n_best,
            max_length=min(max(max_lengths) + start + 1, config.max_position_embeddings),
            logits_processor=[end_at_limit],
            return_dict_in_generate=True,
            output_scores=True,
            **options,
        )
        texts = [[*ids, config.eos_token_id] for ids in output.sequences[:, start:].tolist()]
        texts = [ids[: ids.index(config.eos_token_id)] for ids in texts]
        if beams > 1:
            scores = output.sequences_scores.tolist()
        else:
            steps = self.model.compute_transition_scores(
                output.sequences, output.scores, normalize_logits=True
            )
            scores = [float(row[: start + len(ids)].mean()) for row, ids in zip(steps, texts, strict=True)]
        found = [Hypothesis(ids, score) for ids, score in zip(texts, scores, strict=True)]
        return [found[index : index + n_best] for index in range(0, len(found), n_best)]
