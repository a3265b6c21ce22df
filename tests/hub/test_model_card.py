import ast
import re

import pytest
import transformers
from huggingface_hub import ModelCard
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from packaging.specifiers import SpecifierSet

from crossdec import CrossDecConfig, TranslationMetrics
from crossdec.hub.card import Card, base_and_license


def write_card(folder, config=None, **facts):
    Card(config or CrossDecConfig(), **facts).write(folder, folder)


def test_the_hub_client_reads_back_the_facts(tmp_path):
    scores = TranslationMetrics().compute(
        predictions=["le chat dort ici bien"], references=["le chat dort ici"]
    )
    write_card(
        tmp_path,
        CrossDecConfig(language_pairs=[["eng_Latn", "nob_Latn"], ["en", "no"], ["en", "pirate-speak"]]),
        train_pairs=2358,
        scores={"en-no": scores},
        license="CC-BY-4.0",
        base_model="lab/base",
        max_tokens=256,
    )
    card = ModelCard.load(tmp_path / "README.md")
    assert (card.data.pipeline_tag, card.data.license) == ("translation", "cc-by-4.0")
    assert (card.data.language[0], card.data.language[-1]) == ("en", "no")  # not YAML's `false`
    assert [result.metric_value for result in card.data.eval_results] == [
        round(scores[name], 2) for name in ("bleu", "chrf")
    ]
    assert all(text in card.text for text in (scores["signature"], "2,358", "256 tokens"))
    assert base_and_license(tmp_path) == ("lab/base", "cc-by-4.0")


def test_a_text_to_text_model_is_not_filed_under_text_generation():
    card = ModelCard(Card(CrossDecConfig(task="text2text")).text())
    assert (card.data.pipeline_tag, card.data.tags) == (None, ["crossdec", "text2text-generation"])


@pytest.mark.parametrize("stock", [False, True])
def test_the_card_names_releases_of_transformers_that_include_this_one(stock):
    (needed,) = re.findall(r"`transformers([<>=][^`]*)`", Card(CrossDecConfig(), is_stock=stock).text())
    assert transformers.__version__ in SpecifierSet(needed) and "4.57" not in SpecifierSet(needed)


def test_a_licence_that_the_hub_does_not_list_is_filed_under_other(tmp_path):
    write_card(tmp_path, license="Acme Internal 2")
    assert ModelCard.load(tmp_path / "README.md").data.license == "other"
    assert base_and_license(tmp_path) == (None, "acme-internal-2")


@pytest.mark.parametrize("base", ["/srv/models/base", "../base", "base", "models/base"])
def test_a_local_path_is_never_base_and_license(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    (tmp_path / "README.md").write_text(f"---\nbase_model: {base}\nlicense: [mit]\n---\n")
    assert base_and_license(tmp_path) == (None, "mit")
    assert base_and_license("models") == (None, None)


def test_only_an_untouched_card_is_replaced(tmp_path):
    path = tmp_path / "README.md"
    write_card(tmp_path, train_pairs=111)
    write_card(tmp_path, train_pairs=222)
    card = path.read_bytes()
    assert b"pairs: 222" in card
    for own in (card.replace(b"222", b"223"), card + b"More.\n", b"Mine \xff"):
        path.write_bytes(own)
        write_card(tmp_path)
        assert path.read_bytes() == own


def structure(text):
    """The kinds of Markdown element, and of Python node, in a card whose every free field is `text`."""
    config = CrossDecConfig(language_pairs=[[text, text]], language_token_ids={text: 5})
    scores = {text: {"bleu": 1.0, "chrf": 2.0, "exact": 3.0, "signature": text, "chrf_signature": text}}
    card = ModelCard(Card(config, scores=scores, license=text, base_model=f"/{text}").text())
    assert card.data.eval_results[0].dataset_name.endswith(text)
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(card.text)
    code = next(block.content for block in blocks if block.type == "fence")
    elements = [token.type for block in blocks for token in [block, *(block.children or [])]]
    return elements, [type(node) for node in ast.walk(ast.parse(code))]


MARKUP = [
    "<b>",
    "[a](b)",
    "```",
    "\n",
    "\n---\n",
    "# ",
    "|",
    "**",
    "_",
    "a",
    '"',
    "\\",
    "~~",
    "é",
    " ",
    "-->",
]


@pytest.mark.heavy
@given(st.lists(st.sampled_from(MARKUP), max_size=8).map("".join))
def test_users_text_stays_text(text):
    assert structure(f"x{text}x") == structure("plain")
