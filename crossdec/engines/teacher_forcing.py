"""Running a torch model on given pairs: their log-probabilities and their cross-attention."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.system.devices import without_cudnn_attention


def padded(rows: list[list[int]], device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids, and a mask that is True on real tokens, each (batch, length)."""
    longest = max(map(len, rows))
    ids = torch.tensor([row + [0] * (longest - len(row)) for row in rows], device=device)
    return ids, torch.arange(longest, device=device) < ids.new_tensor([len(row) for row in rows])[:, None]


@torch.inference_mode()
@without_cudnn_attention()
def log_probabilities(
    models: Sequence[CrossDecForConditionalGeneration],
    sources: list[list[int]],
    labels: list[list[int]],
    start: int,
    given: int,  # labels at the start of each row that do not count
    device: torch.device,
) -> list[float]:
    """The sum over each row's labels. An ensemble gives a token the mean of its models' probabilities."""
    (source_ids, real), (label_ids, counted) = padded(sources, device), padded(labels, device)
    inputs, _ = padded([[start, *ids[:-1]] for ids in labels], device)
    each = [
        model(source_ids, real, decoder_input_ids=inputs, use_cache=False)
        .logits.float()
        .log_softmax(dim=-1)
        .gather(2, label_ids[..., None])[..., 0]
        for model in models
    ]
    tokens = torch.stack(each).logsumexp(dim=0) - math.log(len(models))  # (batch, tgt_len)
    return tokens.masked_fill(~counted, 0)[:, given:].sum(dim=1).tolist()


@torch.inference_mode()
@without_cudnn_attention()
def cross_attention(
    model: CrossDecForConditionalGeneration,
    sources: list[list[int]],
    inputs: list[list[int]],  # the decoder's, from its start token
    device: torch.device,
) -> list[np.ndarray]:  # each (layers, heads, tgt_len, src_len)
    ids, real = padded(sources, device)
    output = model.model(
        attention_mask=real,
        encoder_outputs=model.get_encoder()(ids, real),
        decoder_input_ids=padded(inputs, device)[0],
        use_cache=False,
        output_attentions=True,
    )
    weights = torch.stack(output.cross_attentions, dim=1).float().cpu().numpy()
    return [
        each[:, :, : len(target), : len(source)]
        for each, source, target in zip(weights, sources, inputs, strict=True)
    ]
