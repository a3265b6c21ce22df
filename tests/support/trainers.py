"""Sixteen pairs, and trainers of small models on them."""

import copy

import datasets
import torch
from models import small_model
from running import demo_pairs

from crossdec import CrossDecTrainer, CrossDecTrainingArguments, train_tokenizer

PAIRS = demo_pairs()[:16]
TOKENIZER = train_tokenizer([text for pair in PAIRS * 2 for text in pair], vocab_size=500)
VOCABULARY = {"vocab_size": len(TOKENIZER)}
DATASET = datasets.Dataset.from_list(
    [dict(TOKENIZER(source, text_target=target)) for source, target in PAIRS]
)
QUIET = {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "save_strategy": "no"}
PLAIN_SGD = {
    "optim": "sgd",
    "learning_rate": 0.5,
    "max_grad_norm": 0,
    "lr_scheduler_type": "constant",
    "weight_decay": 0,
}
# Pairs of one length, so that a batch of 64 tokens holds them all however it is cut.
EVEN = DATASET.map(
    lambda row: {"input_ids": row["input_ids"][:4], "labels": row["labels"][: 2 + row["labels"][0] % 3]},
    remove_columns="attention_mask",
)


def update_by_hand(model, batch, labels, smoothing):
    """One step of PLAIN_SGD. `labels` line up with the logits."""
    model = copy.deepcopy(model)
    logits = model(**batch).logits
    torch.nn.functional.cross_entropy(logits.transpose(1, 2), labels, label_smoothing=smoothing).backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()
    return model.state_dict()


def our_trainer(
    folder, model=None, callbacks=None, dataset=DATASET, kind=CrossDecTrainer, given=None, **options
):
    """`options` are training arguments, and `given` are the trainer's own."""
    batch = {} if "per_device_train_batch_size" in options else {"batch_tokens": 40}
    args = CrossDecTrainingArguments(output_dir=folder, **batch | QUIET | options)
    model = model or small_model(dropout=0.2, **VOCABULARY)
    return kind(model, args, train_dataset=dataset, eval_dataset=DATASET, callbacks=callbacks, **given or {})


def weights(trainer):
    """After training."""
    trainer.train()
    return trainer.model.state_dict()
