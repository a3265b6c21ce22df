import json
import re

import pytest
from explained_models import SOURCE, TARGET, loaded, saved

from crossdec import trace
from crossdec.cli import main
from crossdec.explain import page


def data_of(html):
    return json.loads(re.search(r'id="trace">(.*?)</script>', html, re.DOTALL)[1])


def layers_of(html, stack="decoder"):
    return [number for number, layer in enumerate(data_of(html)[stack]["layers"], start=1) if layer]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("model"), max_position_embeddings=256)


def test_the_command_writes_the_page_and_prints_the_translation(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = ["--target", TARGET, "--layers", "2,3", "--beams", "2", "--beam-threshold", "off"]
    assert main(["explain", SOURCE, "--model", folder, *flags]) == 0
    expected = trace(SOURCE, model=folder, target=TARGET, beams=2, beam_threshold=None)
    html = (tmp_path / "explanation.html").read_text("utf-8")
    assert html == expected.to_html(layers=[2, 3])
    assert (layers_of(html, "encoder"), layers_of(html)) == ([2, 3], [2])
    assert folder not in html
    assert capsys.readouterr().out == f"{expected.translation}\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([SOURCE, "--layers", "0"], "no layer 0; choose from 1 to 3"),
        ([SOURCE, "--layers", "3"], "needs a layer of the decoder"),
        ([SOURCE, "--output", "."], "is a folder"),
        (["the " * 130], "at most 128"),
    ],
)
def test_a_mistake_gets_a_sentence_and_leaves_the_old_page(folder, tmp_path, capsys, arguments, words):
    output = tmp_path / "page.html"
    output.write_text("old")
    assert main(["explain", "--model", folder, "--output", str(output), *arguments]) == 1
    assert words in capsys.readouterr().err
    assert output.read_text() == "old"


@pytest.mark.heavy
def test_a_page_that_would_be_too_large_keeps_fewer_layers_or_is_refused(caplog, monkeypatch):
    size = {"d_model": 512, "encoder_layers": 6, "decoder_layers": 6, "max_position_embeddings": 64}
    traced = trace(" ".join([SOURCE] * 8), target=" ".join([TARGET] * 7), beams=1, **loaded(**size))
    html = traced.to_html()
    kept = layers_of(html)
    assert len(html.encode()) < 5_000_000
    assert {1, 6} <= set(kept) and len(kept) < 6
    assert f"layers {','.join(map(str, kept))} of 6" in caplog.text
    with pytest.raises(ValueError, match=r"over its limit of 5 MB.*fewer `layers"):
        traced.to_html(layers=range(1, 7))
    monkeypatch.setattr(page, "MAX_BYTES", 500_000)
    with pytest.raises(ValueError, match="even with one layer"):
        traced.to_html()
