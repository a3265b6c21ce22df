import pytest
from fake_models import SENTENCES, in_every_translator, rewriting, save_model

from crossdec.cli import main


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def corpus(tmp_path):
    for language, lines in (("en", SENTENCES[::2]), ("fr", SENTENCES[1::2])):
        (tmp_path / f"test.{language}").write_text("\n".join(lines), encoding="utf-8")
    return str(tmp_path / "test")


@pytest.fixture
def answering(monkeypatch):
    def use(function):
        in_every_translator(monkeypatch, rewriting(function))

    use("[{}]".format)
    return use


@pytest.fixture
def run(model, capsys):
    def run(command, *arguments, status=0):
        assert main([command, "--model", model, *map(str, arguments)]) == status
        captured = capsys.readouterr()
        return captured.err if status else captured.out

    return run
