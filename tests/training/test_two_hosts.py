"""The commands on two hosts. Run as a script, this is the command, which also says what it prepares."""

import json
import re
import sys
from collections import Counter

import pytest
from hosts import two_hosts, wait_for
from running import DEMO, EN_FR, SMALL, demo_pairs, run
from safetensors.torch import load_file
from torch.testing import assert_close

from crossdec.training.recipe import cache

pytestmark = pytest.mark.heavy

DDP, FSDP = "--multi_gpu", "--use_fsdp"
OPTIONS = [*EN_FR, *SMALL, "--dropout", 0.1, "--threads", 1, "--device", "cpu"]
TRAIN = ["train", DEMO / "train.tsv", *OPTIONS, "--max-steps", 24, "--save-steps", 4]
PREPARED = "tmp/crossdec-*/corpus-*"
LOST = "Another process has stopped or cannot be reached"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def weights(folder):
    return load_file(folder / "model.safetensors")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with two_hosts(tmp_path_factory.mktemp("hosts")) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def unbroken(cluster):
    """Returns the folder of a run that nothing disturbs. That under DDP is the docs' command."""

    def train(mode):
        if not (folder := cluster.shared / mode.lstrip("-")).exists():
            cluster.run(
                "crossdec", *TRAIN, "--output", f"shared/{folder.name}", mode=mode, accelerate=mode == DDP
            )
        return folder

    return train


def assert_stopped(job, message):
    statuses, written = job.wait()
    assert statuses == {1} and message in written, written[-4000:]
    assert not re.search(r'File ".*/crossdec/', written)  # a launcher adds a traceback of its own


def test_two_hosts_train_as_one_process_does(unbroken, tmp_path):
    assert run(*TRAIN, "--output", tmp_path) == 0
    alone = json.loads((tmp_path / "train_results.json").read_text())
    for folder in map(unbroken, (DDP, FSDP)):
        results = json.loads((folder / "train_results.json").read_text())
        assert results["target_tokens"] == alone["target_tokens"]
        assert results["eval_loss"] == pytest.approx(alone["eval_loss"], rel=0.01)
        assert_close(weights(folder), weights(tmp_path), atol=0.01, rtol=0)


@pytest.mark.parametrize(("model", "accelerate"), [(DDP, False), slow("starter", True)])
def test_two_hosts_translate_and_evaluate_as_one_process_does(model, accelerate, cluster, unbroken, tmp_path):
    first, pairs = cluster.hosts[0].folder, demo_pairs("valid")[:5]
    (text := tmp_path / "text.en").write_text("".join(f"{source}\n" for source, _ in pairs), "utf-8")
    (corpus := tmp_path / "test.tsv").write_text("".join("\t".join(pair) + "\n" for pair in pairs), "utf-8")
    flags = ["--model", unbroken(model) if model == DDP else model, "--beams", 1, "--overwrite", "--output"]

    assert run("translate", "--input", text, *flags, tmp_path / "text.fr") == 0
    cluster.run("crossdec", "translate", "--input", text, *flags, "text.fr", accelerate=accelerate)
    assert (first / "text.fr").read_bytes() == (tmp_path / "text.fr").read_bytes()

    assert run("evaluate", corpus, *flags, tmp_path / "scores") == 0
    cluster.run("crossdec", "evaluate", corpus, *flags, "scores", accelerate=accelerate)
    for name in ("scores/hypotheses.txt", "scores/scores.json"):
        assert (first / name).read_bytes() == (tmp_path / name).read_bytes()


@pytest.mark.parametrize(
    ("mode", "fault", "accelerate"),
    [
        (DDP, "kill the first", False),
        (FSDP, "cut the link", False),
        slow(FSDP, "kill the second", True),
        slow(DDP, "cut the link", True),
    ],
)
def test_the_other_host_stops_and_the_run_resumes(mode, fault, accelerate, cluster, unbroken):
    expected, output = weights(unbroken(mode)), cluster.shared / f"{fault} {mode}"
    command, launch = ["crossdec", *TRAIN, "--output", output], {"mode": mode, "accelerate": accelerate}
    # A closed connection is noticed at once, so only a cut link has to wait for the timeout.
    timeout = {"CROSSDEC_PEER_TIMEOUT": "10" if fault == "cut the link" else "3600"}
    earlier = [set(host.folder.glob(PREPARED)) for host in cluster.hosts]
    with cluster.start(*command, env=timeout, **launch) as jobs:
        wait_for(output / "checkpoint-8", jobs)
        if fault == "cut the link":
            cluster.hosts[1].link("down")
            survivors = [0, 1]
        else:
            survivors = [1] if fault == "kill the first" else [0]
            cluster.hosts[1 - survivors[0]].kill()
        for number in survivors:
            assert_stopped(jobs[number], f"{LOST}; see each machine's output, and go on with --resume.")
            assert set(cluster.hosts[number].folder.glob(PREPARED)) == earlier[number]
    assert not (output / "model.safetensors").exists()

    first, _ = cluster.run(*command, "--resume", **launch)
    assert "a new one starts" not in first
    assert_close(weights(output), expected, atol=0, rtol=0)


def test_a_refusal_on_the_first_host_stops_the_second(cluster):
    (cluster.shared / "letter.fr").write_text("Chère Marie,\n", "utf-8")
    with cluster.start("crossdec", "translate", "Dear Mary,", "--output", "shared/letter.fr") as jobs:
        assert_stopped(jobs[0], "holds text that crossdec has no record of writing")
        assert_stopped(jobs[1], LOST)


def test_only_the_first_host_needs_the_text_to_translate(cluster, tmp_path):
    (text := cluster.hosts[0].folder / "own.txt").write_text("Dear Mary,\nI am good.\n", "utf-8")
    assert run("translate", "--input", text, "--output", tmp_path / "own.fr") == 0
    cluster.run("crossdec", "translate", "--input", "own.txt", "--output", "own.fr")
    assert text.with_suffix(".fr").read_bytes() == (tmp_path / "own.fr").read_bytes()


@pytest.mark.slow
def test_a_host_that_never_joins_is_not_awaited_for_long(cluster):
    joining = "from crossdec.cli import main\nraise SystemExit(main(['translate', 'Dear Mary,']))"
    for host, script in zip(cluster.hosts, [joining, ""], strict=True):
        (host.folder / "own.py").write_text(script, "utf-8")
    with cluster.start("own.py", env={"CROSSDEC_PEER_TIMEOUT": "1"}) as jobs:
        assert_stopped(jobs[0], LOST)


def test_an_output_folder_that_the_hosts_do_not_share_is_refused_at_the_start(cluster):
    with cluster.start("crossdec", "train", "never-read.tsv", *OPTIONS, "--output", "own") as jobs:
        for job in jobs:
            assert_stopped(
                job, "own is not the same folder on every machine; give --output one that they share"
            )
    assert not any((host.folder / "own").exists() for host in cluster.hosts)


def test_hosts_whose_corpora_differ_are_refused(cluster):
    pairs = demo_pairs()[:60]
    for host, last in zip(cluster.hosts, [("A cat", "Un chat"), ("A cat", "Une chatte")], strict=True):
        (host.folder / "own.tsv").write_text("".join(f"{en}\t{fr}\n" for en, fr in [*pairs, last]), "utf-8")
    command = ["train", "own.tsv", "--valid", DEMO / "valid.tsv", *OPTIONS, "--output", "shared/differing"]
    with cluster.start("crossdec", *command) as jobs:
        for job in jobs:
            assert_stopped(job, "The machines differ in the training data; give all the same")


@pytest.mark.parametrize("flags", [[], ["--no-cache"]], ids=["cache", "no cache"])
def test_a_host_prepares_the_corpus_once(flags, cluster):
    command = [
        "train",
        DEMO / "train.tsv",
        *OPTIONS,
        "--max-steps",
        0,
        "--output",
        f"shared/once{len(flags)}",
    ]
    for written in cluster.run(__file__, *command, *flags, each=2):
        made = Counter(re.findall(r"Preparing the (\w+)\.", written))
        assert set(made) >= {"corpus", "audit", "tokenizer", "ids"}
        assert set(made.values()) == {1}


if __name__ == "__main__":
    from crossdec.cli import main

    def new_folder(folder, real=cache.new_folder):
        print(f"Preparing the {folder.name.partition('-')[0]}.", flush=True)
        return real(folder)

    cache.new_folder, cache.SMALLEST = new_folder, 0
    sys.exit(main(sys.argv[1:]))
