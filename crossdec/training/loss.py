"""Label-smoothed cross-entropy that never holds the logits of a whole batch."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossdec.modeling import IGNORED

# Rows of logits at a time. On a CPU they should stay in its cache; a GPU wants few, large kernels.
CPU_CHUNK, GPU_CHUNK = 256, 4096
ROUND_ROWS = 16
CONSISTENCY = 1.5  # the weight of the other pass's probabilities, beside 1 for the label


@dataclass(frozen=True)
class SmoothedLoss:
    """A `loss_fn` for the models' `forward`.

    With `twice`, the batch's second half repeats its first under other dropout masks, and each is also drawn
    towards the other's probabilities (R-Drop, Liang et al., 2021). That shows in the gradient, not the value.
    """

    smoothing: float
    twice: bool = False

    def __call__(self, x: Tensor, lm_head: nn.Linear, labels: Tensor) -> Tensor:
        scored = labels != IGNORED
        x, labels = x[scored], labels[scored]
        if type(lm_head) is nn.Linear:
            x, labels = (each.unflatten(0, (1 + self.twice, -1)) for each in (x, labels))
            # Rows of zeros round the last chunk to one of a few shapes. Each adds only a known loss.
            extra = (
                -x.shape[1] % ROUND_ROWS if lm_head.bias is None and torch.is_autocast_enabled("cpu") else 0
            )
            x, labels = F.pad(x, (0, 0, 0, extra)), F.pad(labels, (0, extra))
            total = ChunkedLoss.apply(x, lm_head.weight, lm_head.bias, labels, self.smoothing)
            return total - len(x) * extra * math.log(len(lm_head.weight))

        logits = lm_head(x).float()  # an adapter or a quantised layer must run its own forward
        total = F.cross_entropy(logits, labels, reduction="sum", label_smoothing=self.smoothing)
        if self.twice:
            others = logits.detach().softmax(dim=-1).roll(len(logits) // 2, dims=0)
            pull = CONSISTENCY * F.cross_entropy(logits, others, reduction="sum")
            total = total + (pull - pull.detach())
        return total


class ChunkedLoss(torch.autograd.Function):
    """Works out each chunk's gradients while its logits exist, so that backward has only to scale them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,  # (passes, tokens, d_model)
        weight: Tensor,  # (vocab_size, d_model)
        bias: Tensor | None,
        labels: Tensor,  # (passes, tokens)
        smoothing: float,
    ) -> Tensor:
        total = torch.zeros((), device=x.device)
        grad_x = torch.empty_like(x)
        grad_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        grad_bias = torch.zeros_like(bias) if bias is not None and ctx.needs_input_grad[2] else None
        if torch.is_autocast_enabled(x.device.type):  # products in half precision, sums in full
            x, weight = (each.to(torch.get_autocast_dtype(x.device.type)) for each in (x, weight))

        passes, tokens, d_model = x.shape
        size = (CPU_CHUNK if x.is_cpu else GPU_CHUNK) // passes
        for start in range(0, tokens, size):
            rows = slice(start, start + size)
            chunk, right = x[:, rows].flatten(0, 1), labels[:, rows].reshape(-1, 1)
            log_probs = F.linear(chunk, weight, bias).float()
            torch.log_softmax(log_probs, dim=-1, out=log_probs)
            total -= (1 - smoothing) * log_probs.gather(1, right).sum() + smoothing * log_probs.mean(-1).sum()

            # d loss / d logits = the probabilities minus the smoothed target
            grad = log_probs.exp_().sub_(smoothing / len(weight))
            grad.scatter_(1, right, grad.gather(1, right) - (1 - smoothing))
            if passes == 2:
                first, second = grad.chunk(2)
                gap = first - second
                first.add_(gap, alpha=CONSISTENCY)
                second.sub_(gap, alpha=CONSISTENCY)

            if grad_bias is not None:
                grad_bias += grad.sum(dim=0)
            grad = grad.to(weight.dtype)
            grad_x[:, rows] = (grad @ weight).view(passes, -1, d_model)
            if grad_weight is not None:
                grad_weight += grad.T @ chunk
        ctx.gradients = (grad_x, grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if grad is None else grad * scale for grad in ctx.gradients), None, None)
