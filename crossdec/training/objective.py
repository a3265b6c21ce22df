"""The training objective: label-smoothed cross-entropy and distillation, in chunks of tokens.

The gradient of a cross-entropy with respect to the logits is the model's probabilities minus the target
distribution. It is worked out in the logits' own memory, so a whole batch's logits never exist at once.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from crossdec.engines.cpu_tuning import pad_rows
from crossdec.modeling import IGNORED
from crossdec.training.cpu import ROW_STEP, PaddedLinear, compiles_kernels, linear, weight_gradient

# Rows of logits at a time. Each chunk reads all of the output layer's weights, so it should not be small.
CPU_CHUNK, GPU_CHUNK = 256, 4096
# The config's fields that make training random without a Dropout module.
RANDOM_FIELDS = ("attention_dropout", "encoder_layerdrop", "decoder_layerdrop")


@dataclass
class Distillation:
    """A teacher whose distribution over each next token is part of the target (Hinton et al., 2015)."""

    teacher: Any  # a model with the student's vocabulary; it is frozen and loses its dropout
    share: float = 0.5  # of the target distribution; the labels supply the rest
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
    def states(self, inputs: dict[str, Any]) -> Tensor:  # (batch, tgt_len, d_model)
        """Return the output of the teacher's decoder for a micro-batch."""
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

    def subtract_target(self, gradient: Tensor, states: Tensor) -> None:
        """Subtract the teacher's share of the target distribution from a chunk's gradient."""
        logits = self.teacher.lm_head(states)[..., : self.tokens]
        gradient[..., : self.tokens].sub_(logits.float().softmax(dim=-1), alpha=self.share)


@dataclass
class Objective:
    """A `loss_fn` for the models' `forward`, for the one micro-batch in `inputs`.

    Distillation shows in the gradient, and not in the reported loss. With `whole`, all logits are computed
    and left in `logits`.
    """

    smoothing: float
    distillation: Distillation | None = None
    inputs: Any = None
    whole: bool = False
    logits: Tensor | None = None

    def __call__(self, x: Tensor, lm_head: nn.Linear, labels: Tensor) -> Tensor:
        """Return the summed loss of the decoder's output `x`."""
        # Selecting the scored tokens would make the host wait for a GPU, so there the padding is masked.
        scored = labels != IGNORED if labels.is_cpu else None

        def tokens(each: Tensor, fill: int = 0) -> Tensor:  # (batch, tgt_len, size) -> (tokens, size)
            each = each.flatten(0, 1) if scored is None else each[scored]
            return pad_rows(each, ROW_STEP, fill) if compiles_kernels(x) else each

        labels = tokens(labels[..., None], IGNORED)
        # The teacher runs here, inside the student's forward pass, so that it shares its autocast.
        states = tokens(self.distillation.states(self.inputs)) if self.distillation else None
        if type(lm_head) in (nn.Linear, PaddedLinear) and not self.whole:  # an adapter must run its forward
            return ChunkedLoss.apply(tokens(x), lm_head.weight, lm_head.bias, labels, states, self)

        self.logits = lm_head(x)
        logits = tokens(self.logits).float()
        with torch.no_grad():
            loss, gradient = self.score(logits.clone(), labels, states)
        surrogate = (logits * gradient * (labels != IGNORED)).sum()  # it has that gradient
        return loss + (surrogate - surrogate.detach())

    def score(
        self,
        logits: Tensor,  # (tokens, vocab_size)
        labels: Tensor,  # (tokens, 1)
        teacher_states: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Return the summed loss, and its gradient, which overwrites the logits and is not 0 at padding."""
        scored, labels = labels != IGNORED, labels.clamp(min=0)
        # On a CPU, `mean` and `scatter_` would copy bfloat16 logits to float32.
        at_labels, size = (torch.arange(len(labels), device=labels.device), labels[:, 0]), logits.shape[-1]
        expected = torch.lerp(logits[at_labels].float(), logits.sum(dim=-1).float() / size, self.smoothing)
        highest = logits.amax(dim=-1).float()
        gradient = torch.softmax(logits, dim=-1, out=logits)
        loss = highest - gradient.amax(dim=-1).float().log() - expected  # log Σ exp, from the likeliest token

        share = 1 - self.distillation.share if self.distillation else 1.0
        gradient.sub_(share * self.smoothing / size)
        if self.distillation and teacher_states is not None:
            self.distillation.subtract_target(gradient, teacher_states)
        # A row sums to 0, which gives the label's gradient even where bfloat16 rounds its probability to 1.
        gradient[at_labels] = 0
        gradient[at_labels] = -gradient.sum(dim=-1).to(gradient.dtype)
        return (loss * scored[:, 0]).sum(), gradient


class ChunkedLoss(torch.autograd.Function):
    """Works out each chunk's gradients while its logits exist, so that backward has only to scale them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,  # (tokens, d_model)
        weight: Tensor,  # (vocab_size, d_model)
        bias: Tensor | None,
        labels: Tensor,  # (tokens, 1)
        teacher_states: Tensor | None,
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
            # The matmuls run in half precision, and the sums over chunks in full.
            x, weight = (each.to(torch.get_autocast_dtype(device)) for each in (x, weight))

        size = CPU_CHUNK if x.is_cpu else GPU_CHUNK
        for start in range(0, len(x), size):
            chunk = slice(start, start + size)
            rows = x[chunk]
            states = None if teacher_states is None else teacher_states[chunk]
            logits = linear(rows, weight, bias)
            if logits.dtype == torch.float16:  # whose range is too narrow for their sum
                logits = logits.float()
            loss, gradient = objective.score(logits, labels[chunk], states)
            total += loss
            if grad_bias is not None:
                grad_bias += (gradient * scored[chunk]).sum(dim=0, dtype=grad_bias.dtype)
            gradient = gradient.to(x.dtype)
            grad_x[chunk] = linear(gradient, weight.T)
            if grad_weight is not None:
                grad_weight += weight_gradient(gradient, rows)
        ctx.gradients = (grad_x.mul_(scored), grad_weight, grad_bias)
        return total

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (*(None if grad is None else grad * scale for grad in ctx.gradients), None, None, None)
