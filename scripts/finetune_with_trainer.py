"""Fine-tune a crossdec folder with transformers' own Seq2SeqTrainer, and print BLEU before and after."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)

import crossdec


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("model", help="a folder from `crossdec train` or `crossdec convert`")
    parser.add_argument("train", help="the training corpus")
    parser.add_argument("valid", help="the validation corpus")
    parser.add_argument("output", type=Path, help="a new folder for the result")
    parser.add_argument("--source-lang", required=True)
    parser.add_argument("--target-lang", required=True)
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    args = parser.parse_args(argv)
    if args.output.exists():
        parser.error(f"{args.output} exists; choose another folder")

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSeq2SeqLM.from_pretrained(args.model)
    if model.config.language_token_ids:
        if len(model.config.language_pairs) != 1 or not hasattr(tokenizer, "src_lang"):
            parser.error("this model's tokenizer cannot add its language tags; use `crossdec train --from`")
        tokenizer.src_lang, tokenizer.tgt_lang = model.config.language_pairs[0]

    def tokenize(row: dict[str, Any]) -> Any:
        pair = row["translation"]
        return tokenizer(pair[args.source_lang], text_target=pair[args.target_lang])

    def load(path: str) -> Any:
        corpus = crossdec.load_corpus(path, source_lang=args.source_lang, target_lang=args.target_lang)
        encoded = corpus.map(tokenize, remove_columns=corpus.column_names)
        limit = model.config.max_position_embeddings
        kept = encoded.filter(lambda row: max(len(row["input_ids"]), len(row["labels"])) <= limit)
        print(f"{path}: {len(kept)} pairs; left out {len(encoded) - len(kept)} of over {limit} tokens")
        return kept

    train, valid = load(args.train), load(args.valid)
    longest = max(map(len, valid["labels"]))
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(
            output_dir=args.output,
            num_train_epochs=args.epochs,
            learning_rate=args.learning_rate,
            per_device_train_batch_size=16,
            per_device_eval_batch_size=32,
            label_smoothing_factor=0.1,
            predict_with_generate=True,
            generation_max_length=min(2 * longest, model.config.max_position_embeddings),
            save_strategy="no",
        ),
        data_collator=DataCollatorForSeq2Seq(tokenizer, model),  # label smoothing needs it to have the model
        train_dataset=train,
        eval_dataset=valid,
        processing_class=tokenizer,
        compute_metrics=crossdec.TranslationMetrics(tokenizer, target_lang=args.target_lang),
    )
    before = trainer.evaluate()["eval_bleu"]
    trainer.train()
    after = trainer.evaluate()["eval_bleu"]
    trainer.save_model()
    print(json.dumps({"bleu_before": before, "bleu_after": after}))


if __name__ == "__main__":
    main()
