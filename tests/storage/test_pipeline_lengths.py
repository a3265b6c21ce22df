import pytest
from originals import save_original, save_ours

from crossdec.pipeline import TranslationPipeline
from crossdec.storage.loading import load_model


@pytest.mark.parametrize(("kind", "target"), [("ours", None), ("opus-multi", "fra"), ("mbart25", "fr_XX")])
def test_truncation_keeps_the_tags_and_the_end_token(kind, target, tmp_path):
    model, tokenizer = load_model(save_ours(tmp_path) if kind == "ours" else save_original(kind, tmp_path))
    translate = TranslationPipeline(model=model, tokenizer=tokenizer, tgt_lang=target, device="cpu")
    text, options = "the cat sleeps " * 40, {"max_new_tokens": 9}
    whole, cut = (
        translate.preprocess(text, tgt_lang=target, truncation=truncation)["input_ids"][0].tolist()
        for truncation in (False, True)
    )
    ending = 2 if kind == "mbart25" else 1
    assert cut == whole[: 64 - ending] + whole[-ending:]
    assert translate(text, truncation=True, **options) == translate(text * 2, truncation=True, **options)
    with pytest.raises(ValueError, match="max_position_embeddings"):
        translate(text, truncation=False, **options)


def test_a_model_without_a_length_limit_is_not_cut_at_transformers_default(tmp_path):
    model, tokenizer = load_model(save_ours(tmp_path))
    model.generation_config.update(max_length=None, suppress_tokens=[tokenizer.eos_token_id])
    translate = TranslationPipeline(model=model, tokenizer=tokenizer, device="cpu")
    assert translate("the cat") == translate("the cat", max_length=64) != translate("the cat", max_length=21)
