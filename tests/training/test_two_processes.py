"""Two processes train as one does, with and without sharding. Run as a script, this is one of the two."""

import sys
from pathlib import Path

import pytest
from forks import in_two_processes
from models import small_model
from safetensors.torch import load_file
from torch.nn import functional as F
from torch.testing import assert_close
from trainers import PLAIN_SGD, VOCABULARY, our_trainer

from crossdec import CrossDecTrainer


class MeanLoss(CrossDecTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        outputs = model(**inputs)
        loss = F.cross_entropy(outputs.logits.transpose(1, 2), inputs["labels"])
        return (loss, outputs) if return_outputs else loss


def train(folder, processes, **options):
    """A short run, and then a longer one from its peak in passes of a row or none."""
    options |= {"average_last": 0.9, "retain": 0.3, "eval_strategy": "steps", "eval_steps": 2}
    options |= PLAIN_SGD | {"lr_scheduler_type": "warmup_stable_decay", "keep_before_decay": True}
    for steps, tokens, resume in ((4, 30, None), (6, 8, folder / "before-decay")):
        batch = {"batch_tokens": 2 * tokens // processes, "batch_parts": 2 // processes}
        trainer = our_trainer(folder, small_model(**VOCABULARY), max_steps=steps, **options | batch)
        trainer.train(resume)
    trainer.save_model()


@pytest.mark.heavy
def test_averaging_a_users_loss_and_smaller_passes_are_the_same_in_two_processes(tmp_path):
    in_two_processes(__file__, tmp_path)
    train(tmp_path / "plain", 1)
    train(tmp_path / "own loss", 1, kind=MeanLoss)
    for two, one in {"sharded": "plain", "replicated": "own loss"}.items():
        assert_close(*(load_file(tmp_path / name / "model.safetensors") for name in (two, one)))


if __name__ == "__main__":
    train(Path(sys.argv[1], "sharded"), 2, shard=True)
    train(Path(sys.argv[1], "replicated"), 2, kind=MeanLoss)
