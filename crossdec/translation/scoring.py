"""The log-probability that a model gives to a translation."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from crossdec.direction import Direction
from crossdec.modeling import IGNORED, CrossDecForConditionalGeneration


@torch.inference_mode()
def log_probabilities(
    model: CrossDecForConditionalGeneration,
    sources: list[list[int]],
    targets: list[list[int]],
    direction: Direction,
) -> list[float]:
    """The sum over each target's tokens and <eos>. A language tag is given, so it does not count."""

    def padded(rows: list[list[int]], value: int) -> Tensor:
        tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
        return pad_sequence(tensors, batch_first=True, padding_value=value).to(model.device)

    pad = model.config.pad_token_id
    start = [direction.start_token_id]
    logits = model(
        input_ids=padded(sources, pad),
        attention_mask=padded([[1] * len(ids) for ids in sources], 0),
        decoder_input_ids=padded([start + ids[:-1] for ids in targets], pad),
        use_cache=False,
    ).logits  # (batch, tgt_len, vocab)
    labels = padded(targets, IGNORED)
    labels[:, : len(direction.tag("first_target"))] = IGNORED
    losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return (-losses.view_as(labels).sum(dim=1)).tolist()
