"""Label-smoothed cross-entropy that never holds the logits of a whole batch."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossdec.modeling import IGNORED

# Rows of logits at a time. On a CPU they should stay in its cache; a GPU wants few, large kernels.
CPU_CHUNK, GPU_CHUNK = 128, 4096


@dataclass(frozen=True)
class SmoothedLoss:
    """A `loss_fn` for the models' `forward`."""

    smoothing: float

    def __call__(self, x: Tensor, lm_head: nn.Linear, labels: Tensor) -> Tensor:
        scored = labels != IGNORED
        x, labels = x[scored], labels[scored]
        if type(lm_head) is not nn.Linear:  # an adapter or a quantised layer must run its own forward
            return F.cross_entropy(
                lm_head(x).float(), labels, reduction="sum", label_smoothing=self.smoothing
            )
        return ChunkedLoss.apply(x, lm_head.weight, lm_head.bias, labels, self.smoothing)


class ChunkedLoss(torch.autograd.Function):
    """Works out each chunk's gradients while its logits exist, so that backward has only to scale them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,  # (tokens, d_model)
        weight: Tensor,  # (vocab_size, d_model)
        bias: Tensor | None,
        labels: Tensor,  # (tokens,)
        smoothing: float,
    ) -> Tensor:
        total = torch.zeros((), device=x.device)
        grad_x = torch.empty_like(x)
        grad_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        grad_bias = torch.zeros_like(bias) if bias is not None and ctx.needs_input_grad[2] else None
        size = CPU_CHUNK if x.is_cpu else GPU_CHUNK
        for start in range(0, len(x), size):
            rows = slice(start, start + size)
            right = labels[rows, None]
            log_probs = F.linear(x[rows], weight, bias).float()
            torch.log_softmax(log_probs, dim=-1, out=log_probs)
            total -= (1 - smoothing) * log_probs.gather(1, right).sum() + smoothing * log_probs.mean(-1).sum()

            # d loss / d logits = the probabilities minus the smoothed target
            grad = log_probs.exp_().sub_(smoothing / len(weight))
            grad = grad.scatter_(1, right, grad.gather(1, right) - (1 - smoothing)).to(weight.dtype)
            grad_x[rows] = grad @ weight
            if grad_weight is not None and torch.is_autocast_enabled(x.device.type):
                grad_weight += grad.T @ x[rows]  # the product in half precision, the sum in full
            elif grad_weight is not None:
                grad_weight.addmm_(grad.T, x[rows])
            if grad_bias is not None:
                grad_bias += grad.sum(dim=0)
        ctx.gradients = (grad_x, grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if grad is None else grad * scale for grad in ctx.gradients), None, None)
