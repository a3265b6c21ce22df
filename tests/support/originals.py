"""Small random models of transformers' own families, with real tokenizers trained on a few sentences."""

import io
import json

import sentencepiece
import torch
import transformers
from models import SHAPE, random_batch, random_ids, shake, small_config
from transformers import AutoModelForSeq2SeqLM
from transformers.convert_slow_tokenizer import generate_merges

from crossdec import CrossDecForConditionalGeneration, train_tokenizer

ENGLISH = [
    "the cat sleeps on the warm bread",
    "we are good friends",
    "Your text. Is it quick, lazy or just mad?",
]
FRENCH = [
    "le chat dort sur le pain chaud",
    "nous sommes de bons amis",
    "Votre texte est très vif, déjà fini ?",
]
CLASSES = {
    "marian": transformers.MarianMTModel,
    "bart": transformers.BartForConditionalGeneration,
    "mbart": transformers.MBartForConditionalGeneration,
    "m2m_100": transformers.M2M100ForConditionalGeneration,
    "pegasus": transformers.PegasusForConditionalGeneration,
}
IDS = {
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 2,
    "decoder_start_token_id": 2,
    "forced_eos_token_id": 2,
}
# Kind of tokenizer: the family, and its codes for English and French.
KINDS = {
    "opus": ("marian", "en", "fr"),
    "opus-multi": ("marian", "en", "fra"),
    "mbart25": ("mbart", "en_XX", "fr_XX"),
    "mbart50": ("mbart", "en_XX", "fr_XX"),
    "m2m100": ("m2m_100", "en", "fr"),
    "nllb": ("m2m_100", "eng_Latn", "fra_Latn"),
}


def original_model(family, seed=0, **changes):
    torch.manual_seed(seed)
    model_class = CLASSES[family]
    model = model_class(model_class.config_class(**{**SHAPE, **IDS, "scale_embedding": True, **changes}))
    fixed = {name: p.clone() for name, p in model.named_parameters() if "embed_positions" in name}
    shake(model, seed, size=0.3)
    if family in ("marian", "pegasus"):
        model.load_state_dict(fixed, strict=False)
    if hasattr(model, "final_logits_bias"):
        model.final_logits_bias.normal_(std=0.3)
    # No trained model writes padding, and M2M100 would give it no position.
    model.generation_config.update(bad_words_ids=[[model.config.pad_token_id]], max_length=12)
    model.generation_config.update(no_repeat_ngram_size=2, min_length=8)  # or it repeats one token
    return model


@torch.no_grad()
def assert_same_function(ours, theirs):
    inputs = random_batch()
    del inputs["labels"]
    targets = random_ids([6, 6, 6], seed=1)
    logits = [model(**inputs, decoder_input_ids=targets).logits for model in (ours, theirs)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
    for beams in (1, 3):
        ids = [model.generate(**inputs, num_beams=beams, max_length=10).tolist() for model in (ours, theirs)]
        assert ids[0] == ids[1]


def saved_and_loaded(model, folder):
    model.save_pretrained(folder)
    loaded, report = AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return loaded


def change_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def train_pieces(texts, path, model_type="unigram"):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts * 5),
        model_writer=proto,
        model_type=model_type,
        vocab_size=70,
        hard_vocab_limit=False,
        character_coverage=1.0,
        minloglevel=2,
        num_threads=1,
    )
    path.write_bytes(proto.getvalue())
    model = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())
    return [(model.id_to_piece(index), model.get_score(index)) for index in range(3, len(model))]


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def marian_tokenizer(folder, tags=(), source_lang="en", target_lang="fr"):
    pieces = train_pieces(ENGLISH, folder / "s.spm") + train_pieces(FRENCH, folder / "t.spm")
    vocab = numbered(["</s>", "<unk>", *tags, *(piece for piece, _ in pieces), "<pad>"])
    (folder / "v.json").write_text(json.dumps(vocab))
    files = (str(folder / name) for name in ("s.spm", "t.spm", "v.json"))
    return transformers.MarianTokenizer(*files, source_lang=source_lang, target_lang=target_lang)


def separate_marian_tokenizer(folder):
    for name, texts in (("s", ENGLISH), ("t", FRENCH)):
        pieces = [piece for piece, _ in train_pieces(texts, folder / f"{name}.spm")]
        (folder / f"{name}.json").write_text(json.dumps(numbered(["</s>", "<unk>", "<pad>", *pieces])))
    files = (str(folder / name) for name in ("s.spm", "t.spm", "s.json", "t.json"))
    return transformers.MarianTokenizer(*files, source_lang="en", target_lang="fr", separate_vocabs=True)


def original_tokenizer(kind, folder):
    if kind == "opus-separate":
        return separate_marian_tokenizer(folder)
    if kind == "opus":
        return marian_tokenizer(folder)
    if kind == "opus-multi":
        return marian_tokenizer(folder, [">>spa<<", ">>fra<<"], target_lang="roa")
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    pieces = train_pieces(ENGLISH + FRENCH, folder / "p.model", "unigram" if "mbart" in kind else "bpe")
    vocab = numbered([*special, *(piece for piece, _ in pieces)])
    if kind == "m2m100":
        (folder / "v.json").write_text(json.dumps(vocab))
        return transformers.M2M100Tokenizer(str(folder / "v.json"), str(folder / "p.model"))
    if kind == "nllb":
        return transformers.NllbTokenizer(vocab=vocab, merges=generate_merges(vocab, dict(pieces)))
    if kind == "mbart25":
        return transformers.MBartTokenizer(vocab=[(token, 0.0) for token in special] + pieces)
    return transformers.MBart50Tokenizer(vocab=[(token, 0.0) for token in special[:3]] + pieces)


def save_original(kind, parent):
    """A folder laid out like that family's repositories on the Hub."""
    (parent / "pieces").mkdir(parents=True)
    tokenizer = original_tokenizer(kind, parent / "pieces")
    ids = {"vocab_size": len(tokenizer) + (108 if kind == "m2m100" else 0), "max_position_embeddings": 64}
    family = KINDS[kind.removesuffix("-separate")][0]
    if kind == "opus-separate":
        ids |= {
            "share_encoder_decoder_embeddings": False,
            "decoder_vocab_size": len(tokenizer.target_encoder),
        }
    if family == "marian":
        pad = tokenizer.pad_token_id
        ids |= {
            "pad_token_id": pad,
            "decoder_start_token_id": pad,
            "eos_token_id": 0,
            "forced_eos_token_id": 0,
        }
    if kind == "mbart25":
        ids["decoder_start_token_id"] = None
    original_model(family, **ids).save_pretrained(parent / kind)
    tokenizer.save_pretrained(parent / kind)
    return parent / kind


def save_t5(parent):
    """A T5 that has a task prefix for English→French."""
    prefix = "translate English to French: "
    pieces = train_pieces([*ENGLISH, *FRENCH, prefix], parent / "t5.model")
    special = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    tokenizer = transformers.T5Tokenizer([*special, *pieces], extra_ids=0)
    shape = {"vocab_size": len(tokenizer), "d_model": 16, "d_kv": 5, "d_ff": 14, "num_layers": 1}
    tasks = {"translation_en_to_fr": {"prefix": prefix}}
    config = transformers.T5Config(**shape, decoder_start_token_id=0, task_specific_params=tasks)
    transformers.T5ForConditionalGeneration(config).save_pretrained(parent / "t5")
    tokenizer.save_pretrained(parent / "t5")
    return parent / "t5"


def save_ours(folder, seed=0, **changes):
    """A model like those that `crossdec train` makes."""
    tokenizer = train_tokenizer(ENGLISH + FRENCH, vocab_size=330)
    fields = {"vocab_size": len(tokenizer), "normalize_before": True, "language_pairs": [["en", "fr"]]}
    torch.manual_seed(seed)
    config = small_config(**{**fields, "max_position_embeddings": 64, **changes})
    model = shake(CrossDecForConditionalGeneration(config), size=0.3)
    model.generation_config.update(max_length=12, no_repeat_ngram_size=1)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
