"""Back-translation, distillation, and fine-tuning that keeps what the model knew."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from forks import in_two_processes
from originals import save_original, save_ours
from running import DEMO, EN_FR, SMALL, demo_pairs, run
from safetensors.torch import load_file
from torch.testing import assert_close

from crossdec import CrossDecTrainer, Translator
from crossdec.data.tokenizer import LANGUAGE_TAGS
from crossdec.storage.folder import TATOEBA_STARTER
from crossdec.training.objective import Distillation
from crossdec.training.recipe import synthetic
from crossdec.training.recipe.plan import RETAIN

PAIRS, OTHERS, VALID = demo_pairs()[::12], demo_pairs()[5::40], demo_pairs("valid")[:4]
QUICK = ["--threads", 1, "--dtype", "float32", "--no-shortlist"]


def write_lines(file, lines):
    file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return file


def read_pairs(file):
    return [tuple(json.loads(line)["translation"].values()) for line in file.read_text("utf-8").splitlines()]


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("little")
    train = write_lines(folder / "train.tsv", map("\t".join, PAIRS))
    valid = write_lines(folder / "valid.tsv", map("\t".join, VALID))
    return SimpleNamespace(
        command=["train", train, "--valid", valid, *EN_FR, *QUICK],
        train=train,
        # The last line would leak a validation target.
        french=write_lines(folder / "text.fr", [*(target for _, target in OTHERS), "", VALID[0][1]]),
        random=save_ours(folder / "random", decoder_layers=3),
    )


@pytest.fixture
def trainers(monkeypatch):
    """Each trainer that a command runs."""
    seen, train = [], CrossDecTrainer.train
    monkeypatch.setattr(CrossDecTrainer, "train", lambda self, *args: seen.append(self) or train(self, *args))
    return seen


def texts(trainer):
    decode = trainer.processing_class.decode
    return {(decode(row["input_ids"][:-1]), decode(row["labels"][:-1])) for row in trainer.train_dataset}


@pytest.mark.heavy
def test_monolingual_text_is_back_translated_tagged_and_kept_for_resuming(files, tmp_path, trainers, capsys):
    learns = [*SMALL, "--learning-rate", 0.02, "--dropout", 0, "--batch-tokens", 256]
    command = [*files.command, *learns, "--monolingual", files.french, "--output", tmp_path]
    assert run(*command, "--max-steps", 30) == 0
    reverse, forward = trainers
    real = {pair for pair in texts(forward) if not pair[0].startswith(LANGUAGE_TAGS[-1])}
    assert real
    assert real <= set(PAIRS)
    assert texts(reverse) == {pair[::-1] for pair in real}

    written = read_pairs(tmp_path / "back-translated.jsonl")
    assert [target for _, target in written] == [*(target for _, target in OTHERS), VALID[0][1]]
    backwards = Translator(reverse.model, tokenizer=reverse.processing_class)
    assert [source for source, _ in written] == backwards.translate([pair[1] for pair in written], beams=1)
    tagged = {
        (source.removeprefix(LANGUAGE_TAGS[-1]).strip(), target) for source, target in texts(forward) - real
    }
    assert len(tagged) > len(written) / 2
    assert tagged <= set(written[:-1])
    assert len(set(forward.train_dataset["weight"])) == 1  # the few synthetic pairs are not drawn more often
    assert not [entry for entry in tmp_path.iterdir() if entry.is_dir()]
    assert f"Training pairs: {len(real)}\n" in (tmp_path / "README.md").read_text("utf-8")

    assert run(*command, "--max-steps", 32, "--resume") == 0
    assert len(trainers) == 3  # no second reverse model
    assert texts(trainers[2]) == texts(forward)
    (tmp_path / "back-translated.jsonl").unlink()
    assert run(*command, "--max-steps", 34, "--resume") == 1
    assert "cannot go on with --monolingual" in capsys.readouterr().err


@pytest.mark.heavy
def test_a_student_learns_from_the_teachers_translations_and_distribution(files, tmp_path, trainers):
    command = [*files.command, *SMALL, "--max-steps", 2, "--output", tmp_path]
    assert run(*command, "--teacher", "starter-tatoeba") == 0
    written, (trainer,) = read_pairs(tmp_path / "distilled.jsonl"), trainers
    sources = [source for source, _ in written]
    assert [target for _, target in written] == Translator("starter-tatoeba", engine="torch").translate(
        sources
    )
    assert {source for source, _ in texts(trainer)} == set(sources)
    assert texts(trainer) - set(PAIRS)
    assert texts(trainer) <= {*PAIRS, *written}
    assert isinstance(trainer.distillation, Distillation)

    assert run(*command, "--max-steps", 0, "--overwrite") == 0
    assert not (tmp_path / "distilled.jsonl").exists()


def test_the_plan_counts_the_teachers_vocabulary(files, tmp_path, capsys):
    assert run(*files.command, "--teacher", "starter-tatoeba", "--dry-run", "--output", tmp_path) == 0
    assert "a vocabulary of 8,000," in capsys.readouterr().out


@pytest.mark.heavy
def test_a_teacher_of_another_family_gives_only_its_translations(files, tmp_path, trainers, capsys):
    teacher = save_original("opus", tmp_path / "original")
    corpus = write_lines(tmp_path / "few.tsv", map("\t".join, PAIRS[:3]))
    options = ["--teacher", teacher, "--max-steps", 1, "--output", tmp_path / "student"]
    assert run("train", corpus, *EN_FR, *SMALL, *QUICK, *options) == 0
    assert "has another vocabulary" in capsys.readouterr().err
    assert trainers[0].distillation is None
    assert len(read_pairs(tmp_path / "student" / "distilled.jsonl")) == 3


@pytest.mark.heavy
def test_each_direction_is_distilled_into_its_own_file(tmp_path, trainers, capsys):
    teacher = save_ours(tmp_path / "teacher", language_pairs=[])
    corpus = write_lines(tmp_path / "few.tsv", map("\t".join, [("en", "fr"), *PAIRS[:2]]))
    options = ["--pairs", "en-fr,fr-en", "--teacher", teacher, "--max-steps", 1, "--output", tmp_path / "new"]
    assert run("train", corpus, *SMALL, *QUICK, *options) == 0
    for side, name in enumerate(("distilled.jsonl", "distilled-2.jsonl")):
        assert [pair[0] for pair in read_pairs(tmp_path / "new" / name)] == [pair[side] for pair in PAIRS[:2]]
    assert "has other language tags" in capsys.readouterr().err
    assert trainers[0].distillation is None


@pytest.mark.heavy
def test_back_translation_needs_no_languages(tmp_path, trainers):
    corpus = write_lines(tmp_path / "numbers.tsv", ["source\ttarget", "1\tone", "2\ttwo"])
    options = ["--monolingual", write_lines(tmp_path / "words", ["three"]), "--output", tmp_path / "new"]
    assert run("train", corpus, "--task", "text2text", *SMALL, *QUICK, "--max-steps", 1, *options) == 0
    assert texts(trainers[0]) == {("one", "1"), ("two", "2")}
    assert [target for _, target in read_pairs(tmp_path / "new" / "back-translated.jsonl")] == ["three"]


@pytest.mark.heavy
def test_two_processes_share_the_translating(files, tmp_path):
    options = [*SMALL, "--monolingual", files.french, "--max-steps", 2, "--output", tmp_path]
    in_two_processes("crossdec", *files.command, *options, "--minutes", 10)
    assert "Timed steps" in (tmp_path / "training-log.txt").read_text("utf-8")
    targets = [target for _, target in read_pairs(tmp_path / "back-translated.jsonl")]
    assert sorted(targets) == sorted([*(target for _, target in OTHERS), VALID[0][1]])


def test_each_synthetic_pair_is_one_line_to_any_program(tmp_path):
    synthetic.write_pairs(tmp_path / "pairs.jsonl", ("en", "fr"), [("a\u2028b", "c\x85d")])
    (line,) = (tmp_path / "pairs.jsonl").read_text("utf-8").splitlines()
    assert json.loads(line) == {"translation": {"en": "a\u2028b", "fr": "c\x85d"}}


@pytest.mark.parametrize(("seconds", "count"), [(0, 16), (10, 1000), (100, 5000)])
def test_translating_uses_its_time_and_no_more(seconds, count, monkeypatch):
    done = []  # at 100 texts a second
    monkeypatch.setattr(synthetic, "time", SimpleNamespace(monotonic=lambda: len(done) / 100))
    for chunk in synthetic.until(seconds, iter(range(5000))):
        done += chunk
    assert count - 16 < len(done) <= count
    assert done == list(range(len(done)))


@pytest.mark.heavy
def test_fine_tuning_ends_between_the_original_and_the_tuned_weights(files, tmp_path, capsys):
    others = write_lines(tmp_path / "others.tsv", map("\t".join, OTHERS))
    command = ["train", files.train, "--valid", DEMO / "valid.tsv", "--valid", others, *QUICK]
    command += ["--from", "starter-tatoeba"]
    command += ["--max-steps", 1, "--batch-tokens", 64]
    assert run(*command, "--output", tmp_path / "default") == 0
    report = capsys.readouterr().err
    assert all(f"{name}.tsv: chrF" in report.partition("Kept step")[2] for name in ("valid", "others"))
    rate = json.loads((tmp_path / "default" / "settings.json").read_text())["plan"]["learning_rate"]
    assert run(*command, "--retain", 0, "--learning-rate", rate, "--output", tmp_path / "plain") == 0

    original, tuned = weights(Path(TATOEBA_STARTER)), weights(tmp_path / "plain")
    assert max((tuned[name] - original[name]).abs().max() for name in tuned) > 1e-4
    shares = {name: RETAIN**0.25 if "embed_tokens" in name or "lm_head" in name else RETAIN for name in tuned}
    mixed = {name: tuned[name].lerp(original[name].float(), share) for name, share in shares.items()}
    assert_close(weights(tmp_path / "default"), mixed)


@pytest.mark.heavy
def test_added_characters_are_retained_no_more_than_the_layers(tmp_path, trainers, monkeypatch):
    monkeypatch.setattr("crossdec.training.recipe.fitting.FAMILIAR_CHRF", 0)
    base, corpus = (
        save_original("opus", tmp_path / "base"),
        write_lines(tmp_path / "new.tsv", ["cat\tchat Ÿ"]),
    )
    options = ["--from", base, "--retain", 0.5, "--max-steps", 1, "--output", tmp_path / "tuned"]
    assert run("train", corpus, *EN_FR, *QUICK, "--extend-vocabulary", *options) == 0
    assert "Adding to the vocabulary" in (tmp_path / "tuned" / "training-log.txt").read_text("utf-8")
    assert (trainers[0].args.retain, trainers[0].args.retain_embeddings) == (0.5, None)


@pytest.mark.heavy
def test_a_model_that_cannot_translate_yet_is_not_retained(files, tmp_path, trainers):
    assert run(*files.command, "--from", files.random, "--max-steps", 1, "--output", tmp_path) == 0
    assert json.loads((tmp_path / "settings.json").read_text())["plan"]["retain"] == RETAIN
    assert json.loads((tmp_path / "train_results.json").read_text())["retain"] == 0
    assert trainers[0].args.retain_embeddings is None
    plain = ["--retain", 0, "--max-steps", 1, "--output", tmp_path / "plain"]
    assert run(*files.command, "--from", files.random, *plain) == 0
    assert [trainer.args.learning_rate for trainer in trainers] == pytest.approx(
        [0.005] * 2
    )  # as from scratch


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("options", "planned", "unplanned"),
    [
        (["--source-lang", "fr", "--target-lang", "en"], "3+3 layers", "retaining"),
        (
            ["--source-lang", "fr", "--target-lang", "en", "--retain", 0.2],
            "retaining 20%",
            "new vocabulary",
        ),
        ([], "Muon at 0.0013", "new vocabulary"),
        (["--retain", 0], "Muon at 0.0017", "retaining"),
        (["--source-lang", "fr", "--target-lang", "en", "--retain", 0], "Muon at 0.005", "retaining"),
    ],
)
def test_the_plan_keeps_only_what_the_model_knows(options, planned, unplanned, files, tmp_path, capsys):
    command = files.command
    if "--source-lang" in options:  # French first
        command = ["train", write_lines(tmp_path / "fr-en.tsv", (f"{fr}\t{en}" for en, fr in PAIRS)), *QUICK]
    assert run(*command, "--from", files.random, *options, "--dry-run", "--output", tmp_path / "new") == 0
    plan = capsys.readouterr().out
    assert planned in plan
    assert unplanned not in plan


@pytest.mark.heavy
def test_monolingual_text_in_the_source_language_is_warned_of(files, tmp_path, capsys):
    english = write_lines(tmp_path / "text.en", [source for source, _ in OTHERS])
    for file in (files.french, english, files.train):
        assert run(*files.command, "--monolingual", file, "--dry-run", "--output", tmp_path / "new") == 0
        assert ("--monolingual takes only fr" in capsys.readouterr().err) == (file != files.french)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--retain", 0], "--retain needs --from"),
        (["--from", "random", "--retain", 1], "--retain must be at least 0 and below 1"),
        (["--from", "random", "--decoder-layers", 2], "keeps its tokenizer and shape"),
        (["--monolingual", "absent.fr"], "cannot read absent.fr"),
        (["--monolingual", "blank.fr"], "blank.fr has no text"),
        (["--teacher", "./absent"], "absent"),
        (["--teacher", "random", "--target-lang", "de"], "translates en→fr, not en→de"),
        (["--teacher", "new/teacher"], "holds the model that --teacher names"),
    ],
)
def test_a_mistake_is_refused_before_any_training(options, message, files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(CrossDecTrainer, "train", lambda *_: pytest.fail("It trained."))
    shutil.copytree(files.random, "random")
    write_lines(tmp_path / "blank.fr", ["", " "])
    assert run(*files.command, *options, "--max-steps", 1, "--output", "new") == (
        2 if "must be" in message else 1
    )
    assert message in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
