"""The baseline of benchmark_training.py: `MarianMTModel` under `Seq2SeqTrainer`, with nothing of crossdec's.

It takes the shape and the tokenizer of a crossdec model, and prints its figures as JSON. Its minutes count
only training steps, while those of `crossdec train` also count preparation and validation.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import datasets
import sacrebleu
import torch
import transformers

SHAPE = ("vocab_size", "d_model", "pad_token_id", "eos_token_id", "decoder_start_token_id")
SIDES = ("layers", "attention_heads", "ffn_dim")
UNTIMED_STEPS = 10
VALIDATIONS = 5
MAX_LENGTH = 512  # as in `crossdec train`


class Clock(transformers.TrainerCallback):
    """Counts the labels and the seconds of training steps, and ends the run on time."""

    def __init__(self, minutes: float) -> None:
        self.limit, self.seconds = 60 * minutes, 0.0
        self.tokens: Any = 0  # a tensor, so that counting does not wait for a GPU
        self.last = time.monotonic()

    def rate(self, step: int) -> float:
        """Up for a third of the time, then down to zero. A post-norm model needs a long warm-up."""
        share = self.seconds / self.limit
        return max(min(3 * share, 1.5 * (1 - share)), 0.0)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        now, before = time.monotonic(), self.seconds
        if state.global_step > UNTIMED_STEPS:
            self.seconds += now - self.last
        self.last = now
        control.should_training_stop = self.seconds >= self.limit
        self.passed_a_mark = VALIDATIONS * self.seconds // self.limit > VALIDATIONS * before // self.limit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds {train,valid,test}.jsonl from `crossdec corpus`")
    parser.add_argument("like", type=Path, help="the crossdec model")
    parser.add_argument("--minutes", type=float, required=True, help="in training steps")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bfloat16", action="store_true", help="on a CPU with eager attention, its fastest")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--batch-labels", type=int, help="target tokens in a mean batch (default: 96 pairs)")
    parser.add_argument("--workers", type=int, default=0, help="processes that collate the batches")
    parser.add_argument("--score", action="store_true", help="also validate, and score the test set")
    parser.add_argument("--beams", type=int, default=4, help="on the test set")
    parser.add_argument("--tokenize", default="13a", help="sacreBLEU's tokenizer")
    args = parser.parse_args()
    on_cpu = args.device == "cpu"
    torch.backends.cuda.enable_cudnn_sdp(False)  # as in crossdec, since it plans anew for each shape

    def read(split: str) -> Iterator[list[str]]:
        with (args.data / f"{split}.jsonl").open(encoding="utf-8", newline="\n") as file:
            yield from (list(json.loads(line)["translation"].values()) for line in file)

    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(args.like)
    ours = json.loads((args.like / "config.json").read_text("utf-8"))
    names = [*SHAPE, *(f"{side}_{name}" for side in ("encoder", "decoder") for name in SIDES)]
    config = transformers.MarianConfig(
        **{name: ours[name] for name in names},
        activation_function="relu",
        scale_embedding=True,
        forced_eos_token_id=None,
        attn_implementation="eager" if args.bfloat16 and on_cpu else None,
    )
    transformers.set_seed(args.seed)
    model = transformers.MarianMTModel(config).to(args.device)

    def bleu(split: str, beams: int) -> float:
        sources, references = zip(*sorted(read(split), key=lambda pair: len(pair[0])), strict=True)
        hypotheses, size = [], 64 if on_cpu else 512
        for start in range(0, len(sources), size):
            batch = tokenizer(list(sources[start : start + size]), padding=True, return_tensors="pt")
            limit = min(batch["input_ids"].shape[1] * 3 // 2 + 15, config.max_position_embeddings)
            ids = model.eval().generate(**batch.to(args.device), num_beams=beams, max_length=limit)
            hypotheses += tokenizer.batch_decode(ids, skip_special_tokens=True)
        return sacrebleu.corpus_bleu(hypotheses, [references], tokenize=args.tokenize, force=True).score

    def training_rows() -> datasets.Dataset:
        pairs, parts = read("train"), []
        while chunk := list(islice(pairs, 50_000)):
            sources, targets = (
                tokenizer(list(side), verbose=False)["input_ids"] for side in zip(*chunk, strict=True)
            )
            rows = [
                {"input_ids": source, "labels": target, "length": len(source)}
                for source, target in zip(sources, targets, strict=True)
                if max(len(source), len(target)) <= MAX_LENGTH
            ]
            parts.append(datasets.Dataset.from_list(rows))
        return datasets.concatenate_datasets(parts)

    clock, curve = Clock(args.minutes), []
    collator = transformers.DataCollatorForSeq2Seq(tokenizer, model=model)

    def collate(rows: list[dict[str, list[int]]]) -> Any:
        return collator([{name: row[name] for name in ("input_ids", "labels")} for row in rows])

    class Counting(transformers.Seq2SeqTrainer):
        def training_step(self, model: Any, inputs: Any, *others: Any) -> Any:
            if self.state.global_step >= UNTIMED_STEPS:
                clock.tokens = clock.tokens + (inputs["labels"] != -100).sum()
            return super().training_step(model, inputs, *others)

    class Validate(transformers.TrainerCallback):
        def on_step_end(self, *_: Any, **kwargs: Any) -> None:
            if args.score and clock.passed_a_mark:
                curve.append([round(clock.seconds / 60, 2), round(bleu("valid", beams=1), 2)])
                clock.last = time.monotonic()

    rows = training_rows()
    mean_labels = len(rows.data["labels"].combine_chunks().values) / len(rows)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    with tempfile.TemporaryDirectory() as scratch:
        Counting(
            model,
            transformers.Seq2SeqTrainingArguments(
                scratch,
                max_steps=10**9,
                per_device_train_batch_size=round(args.batch_labels / mean_labels)
                if args.batch_labels
                else 96,
                dataloader_num_workers=args.workers,
                dataloader_persistent_workers=args.workers > 0,
                train_sampling_strategy="group_by_length",
                remove_unused_columns=False,  # the sampler reads the lengths
                seed=args.seed,
                label_smoothing_factor=0.1,
                bf16=args.bfloat16,
                use_cpu=on_cpu,
                logging_nan_inf_filter=False,  # it would wait for a GPU in every step
                save_strategy="no",
                logging_strategy="no",
                disable_tqdm=True,
                report_to="none",
            ),
            collate,
            rows,
            optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, clock.rate)),
            callbacks=[clock, Validate()],
        ).train()
    tokens = int(clock.tokens)
    figures = {"target_tokens": tokens, "tokens_per_second": round(tokens / clock.seconds)}
    if args.score:
        figures |= {"test_bleu": round(bleu("test", args.beams), 2), "validation": curve}
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
