"""The training objective: label-smoothed cross-entropy and further terms, without a whole batch's logits.

The gradient of a cross-entropy with respect to the logits is the model's probabilities minus the target
distribution. So a term is a small class that changes that gradient in place, a chunk of tokens at a time.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from crossdec.modeling import IGNORED
from crossdec.training.half_precision import rounded

# Rows of logits at a time. Each chunk reads all of the output layer's weights, so it should not be small.
CPU_CHUNK, GPU_CHUNK = 256, 4096
CPU_LOGITS = 2**23  # with a small vocabulary, a CPU's chunk grows to this many
CACHED_LOGITS = 2**18  # its softmax takes this many at a time, so that the several passes stay in its cache
# The config's fields that make training random without a Dropout module.
RANDOM_FIELDS = ("attention_dropout", "encoder_layerdrop", "decoder_layerdrop")


class Term:
    """An addition to the labels' cross-entropy. It shows in the gradient, and not in the reported loss."""

    share = 0.0  # of the target distribution, which the term supplies in the labels' place

    def features(self, inputs: dict[str, Any]) -> Tensor | None:  # (batch, tgt_len, size)
        """What the term needs to know about each target token of a micro-batch."""
        return None

    def project(self, features: Tensor) -> Tensor:  # (passes, tokens, size)
        """Work on a whole chunk, such as a matmul. `apply` gets the result a few rows at a time."""
        return features

    def apply(self, gradient: Tensor, features: Any) -> None:  # (tokens, vocab_size), (tokens, size)
        raise NotImplementedError


@dataclass
class Distillation(Term):
    """Learn the teacher's distribution over each next token (Hinton et al., 2015)."""

    teacher: Any  # a model with the same vocabulary, which the term takes over
    share: float = 0.5
    tokens: int | None = None  # the student's ids from here up were added later,
    unknown: int = 0  # and the teacher reads this one in their place

    def __post_init__(self) -> None:
        # In evaluation mode the model checks its ids, for which the host would have to wait for a GPU.
        self.teacher.train().requires_grad_(False)
        self.teacher.config.update(dict.fromkeys(RANDOM_FIELDS, 0.0))
        for module in self.teacher.modules():
            if isinstance(module, nn.Dropout):
                module.p = 0.0

    @torch.no_grad()
    def features(self, inputs: dict[str, Any]) -> Tensor:
        outputs = []

        def keep_decoder_output(x: Tensor, lm_head: nn.Module, labels: Tensor) -> Tensor:
            outputs.append(x)
            return x.new_zeros(())

        if self.tokens is not None:
            sides = ("labels",) if self.teacher.config.decoder_vocab_size else ("input_ids", "labels")
            inputs = inputs | {
                name: inputs[name].masked_fill(inputs[name] >= self.tokens, self.unknown) for name in sides
            }
        self.teacher(**inputs, loss_fn=keep_decoder_output)
        return outputs[0]

    def project(self, features: Tensor) -> Tensor:
        return self.teacher.lm_head(features)[..., : self.tokens]

    def apply(self, gradient: Tensor, logits: Tensor) -> None:
        gradient[:, : self.tokens].sub_(logits.float().softmax(dim=-1), alpha=self.share)


@dataclass
class Consistency(Term):
    """Draw two passes with different dropout masks towards each other (R-Drop, Liang et al., 2021).

    It must be the last term: the passes have the same targets, so their gradients then differ by just what
    their probabilities do.
    """

    weight: float = 1.5

    def apply(self, gradient: Tensor, features: None) -> None:
        first, second = gradient.chunk(2)
        gap = first - second
        first.add_(gap, alpha=self.weight)
        second.sub_(gap, alpha=self.weight)


class Objective:
    """A `loss_fn` for the models' `forward`, for the one micro-batch in `inputs`.

    With `twice`, the micro-batch's second half repeats its first, and `Consistency` joins the terms. With
    `keep_logits`, the whole logits are computed after all and left in `logits`.
    """

    def __init__(
        self,
        smoothing: float,
        terms: Sequence[Term] = (),
        inputs: dict[str, Any] | None = None,
        *,
        twice: bool = False,
        keep_logits: bool = False,
    ) -> None:
        self.smoothing, self.passes, self.keep_logits = smoothing, 1 + twice, keep_logits
        self.terms = [*terms, Consistency()] if twice else terms
        self.features = [term.features(inputs or {}) for term in self.terms]
        self.logits: Tensor | None = None

    def __call__(self, x: Tensor, lm_head: nn.Linear, labels: Tensor) -> Tensor:
        if self.keep_logits:
            x = self.logits = lm_head(x)
        # Selecting the scored tokens would make the host wait for a GPU, so there the padding is masked.
        scored = labels != IGNORED if labels.is_cpu else None
        chunked = type(lm_head) is nn.Linear and not self.keep_logits  # an adapter must run its own forward

        def tokens(each: Tensor, fill: int = 0) -> Tensor:  # (batch, tgt_len, size) -> (passes, tokens, size)
            each = (each.flatten(0, 1) if scored is None else each[scored]).unflatten(0, (self.passes, -1))
            if torch.is_autocast_enabled("cpu"):
                each = F.pad(each, (0, 0, 0, rounded(each.shape[1]) - each.shape[1]), value=fill)
            return each

        x, labels = tokens(x), tokens(labels[..., None], IGNORED)
        features = [None if each is None else tokens(each) for each in self.features]
        if chunked:
            return ChunkedLoss.apply(x, lm_head.weight, lm_head.bias, labels, features, self)

        logits = (x if self.keep_logits else lm_head(x)).float()
        with torch.no_grad():
            gradient = logits.clone()
            loss = self.score(gradient, labels, features)
        surrogate = (logits * gradient * (labels != IGNORED)).sum()  # it has that gradient
        return loss + (surrogate - surrogate.detach())

    def score(self, logits: Tensor, labels: Tensor, features: list[Tensor | None]) -> Tensor:
        """The summed loss. Its gradient, unmasked at padding, replaces the logits."""
        passes, tokens, vocab_size = logits.shape
        features = [
            None if each is None else term.project(each)
            for term, each in zip(self.terms, features, strict=True)
        ]
        size = max(CACHED_LOGITS // (passes * vocab_size) if logits.is_cpu else tokens, 1)
        total = torch.zeros((), device=logits.device)
        for start in range(0, tokens, size):
            part = slice(start, start + size)
            loss, gradient = self.score_rows(
                logits[:, part].flatten(0, 1).to(torch.float32, copy=True),
                labels[:, part].flatten(0, 1),
                [None if each is None else each[:, part].flatten(0, 1) for each in features],
            )
            logits[:, part] = gradient.view(passes, -1, vocab_size)
            total += loss
        return total

    def score_rows(self, logits: Tensor, labels: Tensor, features: list[Any]) -> tuple[Tensor, Tensor]:
        scored, labels = labels != IGNORED, labels.clamp(min=0)
        log_probs = torch.log_softmax(logits, dim=-1, out=logits)
        loss = -torch.lerp(log_probs.gather(1, labels), log_probs.mean(dim=-1, keepdim=True), self.smoothing)

        share = 1 - sum(term.share for term in self.terms)
        gradient = log_probs.exp_().sub_(share * self.smoothing / logits.shape[1])
        gradient.scatter_(1, labels, gradient.gather(1, labels) - share * (1 - self.smoothing))
        for term, each in zip(self.terms, features, strict=True):
            term.apply(gradient, each)
        return (loss * scored).sum(), gradient


class ChunkedLoss(torch.autograd.Function):
    """Works out each chunk's gradients while its logits exist, so that backward has only to scale them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,  # (passes, tokens, d_model)
        weight: Tensor,  # (vocab_size, d_model)
        bias: Tensor | None,
        labels: Tensor,  # (passes, tokens, 1)
        features: list[Tensor | None],
        objective: Objective,
    ) -> Tensor:
        total = torch.zeros((), device=x.device)
        grad_x = torch.empty_like(x)
        grad_weight = torch.zeros_like(weight) if ctx.needs_input_grad[1] else None
        grad_bias = torch.zeros_like(bias) if bias is not None and ctx.needs_input_grad[2] else None
        scored = labels != IGNORED
        x = x * scored  # so that padding adds nothing to the weight's gradient
        device = x.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            # The matmuls run in half precision, and the sums in full.
            x, weight = (each.to(torch.get_autocast_dtype(device)) for each in (x, weight))

        passes, tokens, d_model = x.shape
        cpu_chunk = CPU_CHUNK * max(CPU_LOGITS // (CPU_CHUNK * len(weight)), 1)
        size = (cpu_chunk if x.is_cpu else GPU_CHUNK) // passes
        for start in range(0, tokens, size):
            chunk = slice(start, start + size)
            rows = x[:, chunk].flatten(0, 1)
            gradient = F.linear(rows, weight, bias)  # the logits, until they are scored
            total += objective.score(
                gradient.view(passes, -1, len(weight)),
                labels[:, chunk],
                [None if each is None else each[:, chunk] for each in features],
            )
            if grad_bias is not None:
                grad_bias += (gradient * scored[:, chunk].flatten(0, 1)).sum(dim=0, dtype=torch.float32)
            grad_x[:, chunk] = (gradient @ weight).view(passes, -1, d_model)
            if grad_weight is not None:
                grad_weight += gradient.T @ rows
        ctx.gradients = (grad_x.mul_(scored), grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if grad is None else grad * scale for grad in ctx.gradients), None, None, None)
