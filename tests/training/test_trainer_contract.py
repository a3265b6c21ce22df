"""What works with `Seq2SeqTrainer` works with `CrossDecTrainer`, or is refused by name."""

import dataclasses
import inspect

import datasets
import pytest
import torch
import transformers
from models import small_model
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.nn import functional as F
from torch.testing import assert_close
from trainers import (
    DATASET,
    EVEN,
    PAIRS,
    PLAIN_SGD,
    TOKENIZER,
    VOCABULARY,
    our_trainer,
    update_by_hand,
    weights,
)
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments, Trainer

from crossdec import CrossDecError, CrossDecTrainer, CrossDecTrainingArguments, convert

ONE_UPDATE = {"max_steps": 1, "batch_tokens": 64, **PLAIN_SGD}
WHOLE = DataCollatorForSeq2Seq(TOKENIZER)(list(EVEN))


def expected_update(smoothing=0.1, **changes):
    return update_by_hand(small_model(**VOCABULARY), {**WHOLE, **changes}, WHOLE["labels"], smoothing)


def one_update(folder, dataset=EVEN, **options):
    return weights(our_trainer(folder, small_model(**VOCABULARY), dataset=dataset, **ONE_UPDATE | options))


@pytest.mark.filterwarnings("ignore:`gradient_checkpointing_enable` is deprecated")
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("how", ["method", "argument"])
def test_gradient_checkpointing_with_dropout_gives_the_true_gradients(how, reentrant, tmp_path):
    def train(recompute):
        model, asked = small_model(dropout=0.3, **VOCABULARY), {"use_reentrant": reentrant}
        options = {"activation_checkpointing": True, "activation_checkpointing_kwargs": asked}
        if how == "method":
            model.gradient_checkpointing_enable(asked)
        trainer = our_trainer(
            tmp_path, model, max_steps=2, **PLAIN_SGD | (options if how == "argument" else {})
        )
        if not recompute:  # the same masks, with every activation kept
            for layer in (*model.model.encoder.layers, *model.model.decoder.layers):
                layer.__class__ = type("Kept", (type(layer),), {"__call__": torch.nn.Module.__call__})
        return weights(trainer)

    assert_close(train(recompute=True), train(recompute=False))


def test_recomputing_that_the_trainer_cannot_see_is_refused(tmp_path):
    trainer = our_trainer(tmp_path, max_steps=1)
    layers = trainer.model.model.encoder.layers
    layers[0] = checkpoint_wrapper(layers[0])
    with pytest.raises(CrossDecError, match="activation_checkpointing=True"):
        trainer.train()


class MeanLoss(CrossDecTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        loss = F.cross_entropy(outputs.logits.transpose(1, 2), labels)
        return (loss, outputs) if return_outputs else loss


class SummedLoss(CrossDecTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        return model(**inputs, num_items_in_batch=num_items_in_batch).loss


class ExtendedLoss(CrossDecTrainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss, outputs = super().compute_loss(model, inputs, True, num_items_in_batch)
        return (loss + F.cross_entropy(outputs.logits.transpose(1, 2), inputs["labels"])) / 2


def summed(outputs, labels, num_items_in_batch):
    return F.cross_entropy(outputs.logits.transpose(1, 2), labels, reduction="sum") / num_items_in_batch


@pytest.mark.parametrize("accumulation", [1, 2])
@pytest.mark.parametrize(
    ("options", "smoothing"),
    [
        ({"kind": MeanLoss}, 0),
        ({"kind": SummedLoss}, 0),
        ({"kind": ExtendedLoss}, 0.05),
        ({"given": {"compute_loss_func": summed}}, 0),
    ],
)
def test_a_users_loss_counts_once(options, smoothing, accumulation, tmp_path):
    cut = {"gradient_accumulation_steps": accumulation, "batch_tokens": 64 // accumulation}
    assert_close(one_update(tmp_path, **options | cut), expected_update(smoothing))


@pytest.mark.parametrize("options", [{"given": {"compute_loss_func": summed}}, {"kind": MeanLoss}])
def test_a_users_loss_also_evaluates(options, tmp_path):
    plain, own = our_trainer(tmp_path), our_trainer(tmp_path, **options)
    assert own.evaluate()["eval_loss"] == pytest.approx(plain.evaluate()["eval_loss"])


def test_columns_that_the_model_takes_reach_it(tmp_path):
    def add(row):
        return {
            "attention_mask": [1, 0, 1, 1],
            "decoder_input_ids": [7] * len(row["labels"]),
            "note": "unused",
        }

    decoder_inputs = torch.where(WHOLE["labels"] == -100, 1, 7)
    mask = torch.tensor([[1, 0, 1, 1]] * len(EVEN))
    expected = expected_update(attention_mask=mask, decoder_input_ids=decoder_inputs)
    assert_close(one_update(tmp_path, EVEN.map(add)), expected)


def test_other_columns_reach_a_users_loss_when_they_are_kept(tmp_path):
    seen = []

    class Reading(CrossDecTrainer):
        def compute_loss(self, model, inputs, **options):
            seen.extend(zip(inputs.pop("number").tolist(), inputs.pop("note"), strict=True))
            return super().compute_loss(model, inputs, **options)

    dataset = EVEN.map(lambda _, index: {"number": index, "note": f"row {index}"}, with_indices=True)
    assert_close(one_update(tmp_path, dataset, kind=Reading, remove_unused_columns=False), expected_update())
    assert sorted(seen) == [(index, f"row {index}") for index in range(len(EVEN))]


@pytest.mark.parametrize("remove", [True, False])
def test_a_transform_runs_in_every_epoch(remove, tmp_path):
    calls = []

    def encode(rows):
        calls.extend(rows["source"])
        return TOKENIZER(rows["source"], text_target=rows["target"])

    texts = datasets.Dataset.from_list([{"source": source, "target": target} for source, target in PAIRS])
    options = {"num_train_epochs": 2, "remove_unused_columns": remove}
    lazy = our_trainer(tmp_path, dataset=texts.with_transform(encode), **options)
    assert_close(weights(lazy), weights(our_trainer(tmp_path, **options)), atol=0, rtol=0)
    assert len(calls) > 3 * len(PAIRS)  # once to plan the batches, and once an epoch


@pytest.mark.parametrize("dataset", [EVEN.with_format("torch"), list(EVEN)], ids=["tensors", "list"])
def test_other_kinds_of_dataset_train_alike(dataset, tmp_path):
    assert_close(one_update(tmp_path, dataset), expected_update())


def test_a_batch_size_in_rows_uses_trainers_loader_and_equals_it(tmp_path):
    options = {
        "max_steps": 3,
        "per_device_train_batch_size": 5,
        "train_sampling_strategy": "sequential",
        "dataloader_drop_last": True,
        "label_smoothing_factor": 0.1,
        "include_num_input_tokens_seen": "non_padding",
        **PLAIN_SGD,
    }
    ours, model = our_trainer(tmp_path, small_model(**VOCABULARY), **options), small_model(**VOCABULARY)
    arguments = Seq2SeqTrainingArguments(
        tmp_path, use_cpu=True, save_strategy="no", disable_tqdm=True, **options
    )
    stock = Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(TOKENIZER, model=model), DATASET)
    assert_close(weights(ours), weights(stock))
    assert ours.state.num_input_tokens_seen == stock.state.num_input_tokens_seen > 0


@pytest.mark.parametrize(
    ("options", "name"),
    [({}, "MuonWithAdamW"), ({"optim": "adamw_torch_fused"}, "AdamW"), ({"optim": "adafactor"}, "Adafactor")],
)
def test_an_optimizer_that_the_user_names_is_used(options, name, tmp_path):
    trainer = our_trainer(tmp_path, **options)
    assert type(trainer.create_optimizer()).__name__ == name
    assert dataclasses.replace(trainer.args, seed=1).muon == trainer.args.muon


# Every field of Seq2SeqTrainingArguments is in one of four groups.
REFUSED = {
    "deepspeed": "config.json",
    "parallelism_config": object(),
    "use_liger_kernel": True,
    "liger_kernel_config": {"rope": True},
    "sortish_sampler": True,
    # With batches of tokens only:
    "per_device_train_batch_size": 3,
    "train_sampling_strategy": "sequential",
    "length_column_name": "size",
    "dataloader_drop_last": True,
    "dataloader_persistent_workers": True,
    "dataloader_prefetch_factor": 2,
    "dataloader_multiprocessing_context": "spawn",
    "dataloader_in_order": False,
    # With `muon=True` only:
    "optim": "sgd",
    "optim_args": "momentum=0.5",
    "optim_target_modules": ["fc1"],
}
# The trainer has its own code for these, and another value must give other weights.
CHANGE_THE_WEIGHTS = {
    "num_train_epochs": {"num_train_epochs": 0.2, "max_steps": -1},
    "max_steps": 2,
    "learning_rate": 0.001,
    "lr_scheduler_type": "cosine",
    "lr_scheduler_kwargs": {"num_decay_steps": 1},
    "warmup_steps": 0.9,
    "weight_decay": 0.5,
    "adam_beta1": 0.5,
    "adam_beta2": 0.5,
    "adam_epsilon": 0.1,
    "gradient_accumulation_steps": 2,
    "max_grad_norm": 0,
    "label_smoothing_factor": 0.3,
    "neftune_noise_alpha": 5,
    "seed": 1,
    "data_seed": 1,
    "bf16": True,
}
# The trainer's own code reads these too, and they need more than one value to show.
ELSEWHERE = """
    activation_checkpointing activation_checkpointing_kwargs
    gradient_checkpointing gradient_checkpointing_kwargs
    auto_find_batch_size include_num_input_tokens_seen remove_unused_columns label_names use_cache
    torch_empty_cache_steps dataloader_pin_memory dataloader_num_workers
    average_tokens_across_devices fsdp fsdp_config
    generation_max_length generation_num_beams generation_config predict_with_generate
    save_only_model save_total_limit load_best_model_at_end metric_for_best_model enable_jit_checkpoint
    ignore_data_skip restore_callback_states_from_checkpoint eval_delay
    logging_strategy logging_steps eval_strategy eval_steps save_strategy save_steps push_to_hub
"""
# Trainer's own code reads these, or they are for users' scripts, and no override stands in their way.
LEFT_TO_TRAINER = """
    output_dir fp16 bf16_full_eval fp16_full_eval tf32 torch_compile torch_compile_backend torch_compile_mode
    logging_first_step log_on_each_node logging_nan_inf_filter log_level log_level_replica disable_tqdm
    report_to run_name project trackio_space_id trackio_bucket_id trackio_static_space_id
    per_device_eval_batch_size prediction_loss_only eval_on_start eval_do_concat_batches
    eval_use_gather_object eval_accumulation_steps include_for_metrics batch_eval_metrics
    save_on_each_node greater_is_better
    hub_token hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision
    full_determinism use_cpu accelerator_config debug skip_memory_metrics local_rank
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend
    ddp_timeout do_train do_eval do_predict resume_from_checkpoint
"""


def test_every_field_has_been_considered():
    """A field that a new transformers adds fails here, until someone has checked that it works."""
    known = [*REFUSED, *CHANGE_THE_WEIGHTS, *ELSEWHERE.split(), *LEFT_TO_TRAINER.split()]
    assert sorted(known) == sorted(
        each.name for each in dataclasses.fields(Seq2SeqTrainingArguments) if each.init
    )


@pytest.mark.parametrize("name", REFUSED)
def test_a_field_that_cannot_work_is_refused_by_name(name, tmp_path):
    workers = {"dataloader_num_workers": 1} if name.startswith("dataloader_") else {}
    with pytest.raises(CrossDecError, match=f"`{name}`"):
        our_trainer(tmp_path, muon=True, batch_tokens=40, **workers | {name: REFUSED[name]}).train()


@pytest.fixture(scope="module")
def by_default(tmp_path_factory):
    return weights(our_trainer(tmp_path_factory.mktemp("default"), max_steps=3))["lm_head.weight"]


@pytest.mark.parametrize("name", CHANGE_THE_WEIGHTS)
def test_a_field_of_the_update_changes_the_weights(name, by_default, tmp_path):
    value = CHANGE_THE_WEIGHTS[name]
    options = value if name == "num_train_epochs" else {name: value}
    assert not torch.equal(
        weights(our_trainer(tmp_path, **{"max_steps": 3} | options))["lm_head.weight"], by_default
    )


@pytest.fixture(scope="module")
def after_two_steps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    our_trainer(folder, max_steps=3, save_strategy="steps", save_steps=2).train()
    return folder / "checkpoint-2"


@pytest.mark.parametrize("name", [name for name in CHANGE_THE_WEIGHTS if name != "bf16"])
def test_a_run_does_not_resume_with_another_value_of_such_a_field(name, after_two_steps, tmp_path):
    value = CHANGE_THE_WEIGHTS[name]
    options = value if name == "num_train_epochs" else {name: value}
    with pytest.raises(CrossDecError, match=f"{name} was"):
        our_trainer(tmp_path, **{"max_steps": 3} | options).train(after_two_steps)


def test_the_fields_of_generation_are_honoured(tmp_path):
    def width(**options):
        trainer = our_trainer(tmp_path, predict_with_generate=True, **options)
        return int((trainer.predict(DATASET).predictions > 2).sum(axis=1).max())

    config = small_model(**VOCABULARY).generation_config
    config.max_length = 5
    assert width() > 10
    assert width(generation_max_length=4) == 3
    assert width(generation_config=config) == 4


def test_the_fields_of_saving_are_honoured(tmp_path):
    options = {"save_only_model": True, "save_total_limit": 2, "use_cache": False}
    trainer = our_trainer(tmp_path, max_steps=3, save_strategy="steps", save_steps=1, **options)
    trainer.train()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["checkpoint-2", "checkpoint-3"]
    assert not list(tmp_path.rglob("optimizer*"))
    assert not trainer.model.config.use_cache
    assert our_trainer(tmp_path).model.config.use_cache


def test_eval_delay_holds_under_a_time_budget(tmp_path):
    options = {"max_minutes": 1e-9, "eval_strategy": "steps", "eval_steps": 0.5, "eval_delay": 5}
    trainer = our_trainer(tmp_path, **options)
    trainer.train()
    assert not any("eval_loss" in entry for entry in trainer.state.log_history)


# What the trainer still needs of transformers' private names. No public hook can make a checkpoint atomic, or
# swap the model for its sharded copy.
OVERRIDDEN = {
    "_save_checkpoint": ["model", "trial"],
    "_prepare_for_training": ["max_steps", "train_dataloader", "resume_from_checkpoint"],
    "_finalize_training": ["trial", "num_train_samples", "start_time"],
}
CALLED = {"_get_output_dir": ["trial"], "_push_from_checkpoint": ["checkpoint_folder"]}
READ = ["_created_lr_scheduler", "is_distributed_loading_by_transformers", "_gen_kwargs", "_internal_call"]


def test_the_private_names_of_trainer_that_are_used_have_not_changed():
    private = {name for name in vars(CrossDecTrainer) if name[0] == "_" and not name.endswith("__")}
    assert {name for name in private if hasattr(Seq2SeqTrainer, name)} == set(OVERRIDDEN)

    source = "".join(inspect.getsource(inspect.getmodule(each)) for each in (Trainer, Seq2SeqTrainer))
    for name, parameters in (OVERRIDDEN | CALLED).items():
        assert f"self.{name}(" in source, f"Trainer no longer calls {name}; see crossdec/training."
        found = list(inspect.signature(getattr(Seq2SeqTrainer, name)).parameters)[1:]
        assert found == parameters, f"Trainer.{name} takes other arguments now; see crossdec/training."
    for name in READ:
        assert name in source, f"Trainer no longer has {name}; see crossdec/training."


@pytest.mark.parametrize(
    "options",
    [
        {"max_minutes": float("inf")},
        {"max_minutes": float("nan")},
        {"retain": 1},
        {"decay_share": 2},
        {"batch_parts": 0},
        {"batch_tokens": 0},
        {"decay_share": 0, "lr_scheduler_type": "linear"},
        {"keep_before_decay": True, "save_only_model": True},
        {"shard": True, "auto_find_batch_size": True},
        {"max_minutes": 1, "lr_scheduler_kwargs": {"num_decay_steps": 1}},
        {"keep_before_decay": True, "lr_scheduler_type": "cosine"},
    ],
)
def test_a_value_that_cannot_work_is_refused_by_name(options, tmp_path):
    with pytest.raises(CrossDecError, match=f"`{next(iter(options))}`"):
        CrossDecTrainingArguments(tmp_path, **options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"dataset": EVEN.add_column("weight", [-1.0] * len(EVEN))}, "weight column"),
        ({"dataset": EVEN.add_column("weight", [float("nan")] * len(EVEN))}, "weight column"),
        ({"dataset": EVEN.add_column("weight", [2] * len(EVEN)), "per_device_train_batch_size": 2}, "weight"),
        ({"dataset": EVEN.remove_columns("labels")}, "input_ids and labels"),
        ({"optim": "lomo"}, "`optim`"),
    ],
)
def test_what_would_silently_train_otherwise_is_refused(options, named, tmp_path):
    with pytest.raises(CrossDecError, match=named):
        our_trainer(tmp_path, max_steps=1, **options).train()


def test_another_familys_model_is_refused_with_a_remedy_that_works(tmp_path):
    shape = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "decoder_start_token_id": 0, **VOCABULARY}
    t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(**shape))
    with pytest.raises(TypeError, match=r"is a T5ForConditionalGeneration; convert it .* crossdec\.convert"):
        our_trainer(tmp_path, t5)
    trained = weights(our_trainer(tmp_path, convert(t5, tokenizer=TOKENIZER), max_steps=2))
    assert not torch.equal(trained["lm_head.weight"], t5.lm_head.weight)

    long_t5 = transformers.LongT5ForConditionalGeneration(transformers.LongT5Config(**shape))
    with pytest.raises(TypeError, match="use transformers' Seq2SeqTrainer"):
        our_trainer(tmp_path, long_t5)
