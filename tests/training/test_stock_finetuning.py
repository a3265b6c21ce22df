import copy
import json
import runpy
from pathlib import Path

import pytest
import torch
from models import random_batch, random_ids, small_model
from originals import ENGLISH, FRENCH, save_ours
from peft import LoraConfig, PeftModel, get_peft_model

from crossdec import CrossDecForCausalLM, CrossDecForConditionalGeneration, CrossDecModel
from crossdec.storage.loading import load_model

SCRIPT = Path(__file__).parents[2] / "scripts" / "finetune_with_trainer.py"


def test_the_script_teaches_a_model_its_pairs(tmp_path, capsys):
    model, tokenizer = load_model(save_ours(tmp_path / "start"))
    fresh = CrossDecForConditionalGeneration(model.config)
    fresh.save_pretrained(tmp_path / "start")
    for language, lines in {"en": ENGLISH[:2], "fr": FRENCH[:2]}.items():
        (tmp_path / f"pairs.{language}").write_text("\n".join(lines) + "\n", encoding="utf-8")

    paths = [str(tmp_path / name) for name in ("start", "pairs", "pairs", "out")]
    flags = ["--source-lang", "en", "--target-lang", "fr", "--epochs", "120", "--learning-rate", "0.02"]
    runpy.run_path(str(SCRIPT))["main"]([*paths, *flags])
    scores = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert scores["bleu_before"] < 10
    assert scores["bleu_after"] == pytest.approx(100)

    model, tokenizer = load_model(tmp_path / "out")
    ids = model.generate(**tokenizer(ENGLISH[:2], padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(ids, skip_special_tokens=True) == FRENCH[:2]


@pytest.mark.parametrize(
    ("model_class", "task_type"),
    [
        (CrossDecForConditionalGeneration, "SEQ_2_SEQ_LM"),
        (CrossDecForConditionalGeneration, None),
        (CrossDecForCausalLM, "CAUSAL_LM"),
        (CrossDecModel, None),
    ],
)
def test_plain_lora_trains_generates_reloads_and_merges(model_class, task_type, tmp_path):
    inputs = {"input_ids": random_ids([5, 5])}
    if model_class is not CrossDecForCausalLM:
        inputs = {"input_ids": random_batch()["input_ids"], "decoder_input_ids": random_ids([4, 4, 4])}
    base = small_model(model_class)
    config = LoraConfig(
        task_type=task_type, r=2, target_modules=["self_attn.q_proj", "self_attn.v_proj", "fc1"]
    )
    model = get_peft_model(copy.deepcopy(base), config)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(trained, lr=0.1)
    for _ in range(2):
        optimizer.zero_grad()
        model(**inputs)[0][..., 0].sum().backward()
        optimizer.step()
    assert all(parameter.grad.any() for parameter in trained)

    adapted = model(**inputs)[0]
    assert not torch.allclose(adapted, base(**inputs)[0], atol=0.01)
    model.save_pretrained(tmp_path)
    merged = PeftModel.from_pretrained(base, tmp_path).merge_and_unload()
    torch.testing.assert_close(merged(**inputs)[0], adapted, atol=1e-4, rtol=0)
    if model_class is not CrossDecModel:
        for beams in (1, 2):
            options = {"input_ids": inputs["input_ids"], "num_beams": beams, "max_new_tokens": 6}
            assert model.generate(**options).tolist() == merged.generate(**options).tolist()
