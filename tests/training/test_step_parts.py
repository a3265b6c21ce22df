"""The loss, the optimizer, dropout and the schedule, each against something independent."""

import copy
from types import SimpleNamespace

import evaluate
import pytest
import sacrebleu
import torch
from models import random_batch, small_model
from torch import nn
from torch.optim._muon import _zeropower_via_newtonschulz
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode
from transformers import TrainerControl, TrainerState

from crossdec import CrossDecTrainingArguments, TranslationMetrics
from crossdec.engines.cpu_tuning import round_up
from crossdec.training.budget import Budget, Progress, Tally
from crossdec.training.cpu import ROW_STEP, seeded_masks, tuned_layers
from crossdec.training.distributed import HostGroup
from crossdec.training.objective import Distillation, Objective
from crossdec.training.optimizer import MuonWithAdamW, orthogonalize


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("changes", [{}, {"output_bias": True, "tie_word_embeddings": False}])
def test_the_chunked_loss_equals_torchs(smoothing, changes):
    model, batch = small_model(**changes), random_batch(sources=[5] * 14, targets=[20, 25] * 7)
    parameters = list(model.parameters())
    output = model(**batch, loss_fn=Objective(smoothing))
    logits = model(**batch).logits.flatten(0, 1)
    expected = nn.functional.cross_entropy(logits, batch["labels"].flatten(), label_smoothing=smoothing)
    assert output.logits is None
    assert_close(output.loss, expected)
    assert_close(torch.autograd.grad(output.loss, parameters), torch.autograd.grad(expected, parameters))


@pytest.mark.parametrize("whole", [False, True])
def test_distillation_mixes_the_teachers_distribution_into_the_target(whole):
    noisy = {"dropout": 0.3, "attention_dropout": 0.3, "decoder_layerdrop": 0.5}
    model, teacher = small_model(output_bias=True), small_model(seed=1, d_model=16, **noisy)
    batch = random_batch(sources=[5] * 14, targets=[20, 25] * 7)
    objective = Objective(0.1, Distillation(copy.deepcopy(teacher), 0.3), batch, whole=whole)
    loss = model(**batch, loss_fn=objective).loss

    scored = batch["labels"] != -100
    logits, taught = (each(**batch).logits[scored] for each in (model, teacher))
    labelled = nn.functional.cross_entropy(logits, batch["labels"][scored], label_smoothing=0.1)
    expected = 0.7 * labelled + 0.3 * nn.functional.cross_entropy(logits, taught.detach().softmax(-1))
    parameters = list(model.parameters())
    assert_close(loss, labelled)
    assert_close(torch.autograd.grad(loss, parameters), torch.autograd.grad(expected, parameters))


def test_the_teacher_shares_the_autocast_that_accelerate_puts_around_the_student():
    model, teacher, batch, formats = small_model(), small_model(seed=1), random_batch(), []
    teacher.model.encoder.layers[0].fc1.register_forward_hook(lambda *call: formats.append(call[-1].dtype))
    objective = Objective(0.1, Distillation(teacher), batch)
    torch.autocast("cpu", torch.bfloat16)(model.forward)(**batch, loss_fn=objective)
    assert formats == [torch.bfloat16]


def test_a_step_in_bfloat16_has_nearly_the_gradient_of_float32():
    model, batch = small_model(), random_batch(sources=[5, 9, 1], targets=[7, 2, 4])

    def gradient(**options):
        gradients = torch.autograd.grad(model(**batch, **options).loss, list(model.parameters()))
        return torch.cat([each.flatten() for each in gradients])

    expected, loss = gradient(), model(**batch).loss
    with torch.autocast("cpu"):
        assert_close(model(**batch, loss_fn=Objective(0)).loss, loss, rtol=0.01, atol=0)
        assert 0 < (gradient(loss_fn=Objective(0)) - expected).norm() < 0.1 * expected.norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize(("smoothing", "lead"), [(0.1, 11), (0, 12), (0, 16)])
def test_half_precision_keeps_the_gradient_of_confident_tokens(dtype, smoothing, lead):
    """The logits are exact in every format, and their sum is beyond float16."""
    torch.manual_seed(0)
    head, x, labels = nn.Linear(32, 4000, bias=False), torch.eye(32)[None], torch.arange(32)[None]
    head.weight.data = 20 + torch.randint(-4, 5, (4000, 32)) / 4 + lead * torch.eye(4000, 32)
    loss = nn.functional.cross_entropy(head(x)[0], labels[0], reduction="sum", label_smoothing=smoothing)
    with torch.autocast("cpu", dtype):
        ours = Objective(smoothing)(x, head, labels)
    assert_close(ours, loss, rtol=0, atol=32 * 0.02)
    found, expected = (torch.autograd.grad(each, head.weight)[0] for each in (ours, loss))
    assert_close(found.diagonal(), expected.diagonal(), rtol=0.02, atol=smoothing * 2**-8)  # its rounding


def test_a_loss_may_copy_the_model_or_run_it_in_inference_mode():
    model, batch = small_model(), random_batch()
    with torch.autocast("cpu"), torch.inference_mode():
        expected = model(**batch).logits
        with tuned_layers(model):
            assert torch.equal(model(**batch).logits, expected)
    with tuned_layers(model):
        copied = copy.deepcopy(model)
    assert list(map(type, copied.modules())) == list(map(type, model.modules()))
    assert torch.equal(copied(**batch).logits, model(**batch).logits)


def test_rounding_leaves_few_sizes_and_adds_few_rows():
    assert len({round_up(rows, ROW_STEP) for rows in range(1, 4097)}) == 40
    assert all(rows <= round_up(rows, ROW_STEP) < max(1.125 * rows, rows + 32) for rows in range(10_000))


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("shape", [(7, 5), (2, 16), (1,), (0, 3)])
def test_a_padded_matmul_equals_autocasts_own(shape, bias, frozen):
    torch.manual_seed(0)
    layer, x = nn.Linear(24, 40, bias), torch.randn(24, *shape).movedim(0, -1).requires_grad_()
    layer.weight.requires_grad_(not frozen)
    inputs = [each for each in (x, *layer.parameters()) if each.requires_grad]
    gradient = torch.randn(*shape, 40)
    with torch.autocast("cpu"):
        expected = layer(x).neg_()
        with tuned_layers(layer), FlopCounterMode(display=False) as counter:
            padded = layer(x)
    assert counter.get_total_flops() == 2 * round_up(x.numel() // 24, ROW_STEP) * 24 * 40
    ours, theirs = ((y, torch.autograd.grad(y, inputs, gradient)) for y in (padded.neg_(), expected))
    assert_close(ours, theirs, rtol=0.02, atol=0.01)


@pytest.mark.parametrize("between", ["nothing", "a change in place", "a pass without gradients"])
def test_layers_that_read_the_same_input_give_torchs_output_and_gradient(between):
    torch.manual_seed(0)
    layers, leaf = nn.ModuleList(nn.Linear(8, 8) for _ in range(2)), torch.randn(3, 5, 8, requires_grad=True)

    def run():
        x = leaf * 2
        with torch.autocast("cpu"):
            with torch.set_grad_enabled(between != "a pass without gradients"):
                first = layers[0](x)
            y = first + layers[1](x.add_(1) if between == "a change in place" else x)
        return y, torch.autograd.grad(y.sum(), leaf)

    with tuned_layers(layers):
        ours = run()
    assert_close(ours, run(), rtol=0.02, atol=0.01)


@pytest.mark.parametrize("changes", [{}, {"use_bias": False}, {"output_bias": True}])
def test_onednn_gives_torchs_loss_and_gradients(monkeypatch, changes):
    model, batch = small_model(**changes), random_batch(sources=[5, 9] * 7, targets=[20, 25] * 7)
    parameters, loss = list(model.parameters()), model(**batch).loss
    monkeypatch.setattr("crossdec.training.cpu.AMD", True)
    with (
        tuned_layers(model),
        FlopCounterMode(display=False) as counter,
    ):  # which does not know oneDNN's operator
        ours = model(**batch, loss_fn=Objective(0)).loss
        gradients = torch.autograd.grad(ours, parameters)
    ran = {operator for counts in counter.get_flop_counts().values() for operator in counts}
    assert not ran & {torch.ops.aten.mm, torch.ops.aten.addmm}
    assert_close((ours, gradients), (loss, torch.autograd.grad(loss, parameters)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(16, 40), (40, 16), (128, 128)])
def test_orthogonalizing_is_as_near_the_exact_result_as_torchs_five_iterations(shape, dtype):
    matrices = torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    u, _, vh = torch.linalg.svd(matrices, full_matrices=False)
    ours, theirs = ((each - u @ vh).norm() for each in (orthogonalize(matrices, dtype), torchs(matrices)))
    assert ours < 1.2 * theirs
    assert not orthogonalize(torch.zeros(1, *shape), dtype).any()


def torchs(matrices, dtype=None):
    coefficients = (3.4445, -4.775, 2.0315)
    return torch.stack(
        [_zeropower_via_newtonschulz(each, coefficients, 5, 1e-7) for each in matrices]
    ).float()


def test_the_optimizer_equals_torchs_muon_and_adamw(monkeypatch):
    monkeypatch.setattr("crossdec.training.optimizer.orthogonalize", torchs)
    ours = small_model()
    theirs, before = copy.deepcopy(ours), copy.deepcopy(ours)
    shared = {"lr": 0.01, "weight_decay": 0.1}
    matrices = [p for name, p in theirs.named_parameters() if p.ndim == 2 and ".layers." in name]
    vectors = {"params": [p for p in theirs.parameters() if p.ndim == 1], "weight_decay": 0}
    optimizers = [
        MuonWithAdamW(ours, CrossDecTrainingArguments(learning_rate=0.01, use_cpu=True)),
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([{"params": [theirs.lm_head.weight]}, vectors], betas=(0.9, 0.98), **shared),
    ]
    torch.manual_seed(0)
    for _ in range(3):
        for mine, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for mine, other, start in zip(ours.parameters(), theirs.parameters(), before.parameters(), strict=True):
        tolerance = (
            0.05 if any(other is matrix for matrix in matrices) else 1e-4
        )  # torch's Muon works in bf16
        assert (mine - other).norm() < tolerance * (other - start).norm()


def test_byte_dropout_drops_its_share_and_keeps_the_mean():
    model, ones = nn.Sequential(nn.Dropout(0.25)), torch.ones(301, 331)
    with tuned_layers(model):
        with seeded_masks([1]):
            first, second = model(ones), model(ones)
        with seeded_masks([1]):
            assert torch.equal(model(ones), first)
    assert not torch.equal(first, second)
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.005)
    assert_close(first.unique(), torch.tensor([0, 4 / 3]))
    assert type(model[0]) is nn.Dropout


def default_budget():
    return Budget(CrossDecTrainingArguments(use_cpu=True), HostGroup(1), rehearse=lambda: 0)


def test_the_rate_rises_holds_and_falls_with_steps_or_time():
    budget = default_budget()
    rates = [budget.rate(step, 2000) for step in (0, 49, 99, 600, 1300, 2000)]
    assert rates == pytest.approx([0.01, 0.5, 1, 1, 0.5, 0])
    assert budget.rate(9, 100) == pytest.approx(1)  # a short run still reaches its peak
    budget.tally.time_share = 0.65
    assert budget.rate(500, 10**9) == pytest.approx(0.5)


@pytest.mark.parametrize(("max_steps", "left"), [(10**9, "08:00"), (200, "01:00")])
def test_the_time_left_is_that_of_the_budget_that_ends_first(max_steps, left, capsys):
    budget, args = default_budget(), SimpleNamespace(max_minutes=10)
    progress, state = Progress(budget), TrainerState(max_steps=max_steps)
    progress.on_train_begin(args, state, None)
    progress.began -= 60
    budget.tally, state.global_step = Tally(seconds=120, time_share=0.05), 100
    progress.on_step_end(args, state, TrainerControl(should_training_stop=True))
    assert f"| {left} left, step 100" in capsys.readouterr().err


def test_a_stalled_step_costs_a_run_only_its_own_time():
    budget = default_budget()
    budget.spend(1, 2400)
    budget.pace_at_pause = budget.pace
    budget.tally = Tally(seconds=1320, time_share=0.5, pause=15, closing=5)
    budget.spend(120, 2400)
    assert budget.tally.time_share == pytest.approx(1320 / 2400, abs=0.01)


@pytest.mark.parametrize(
    ("language", "tokenize"), [("fr", "13a"), ("zh-TW", "zh"), ("jpn_Jpan", "char"), (None, "13a")]
)
def test_the_metrics_equal_sacrebleus(language, tokenize):
    hypotheses = ["Le chat dort sur le lit.", "我今天很高兴。", "Oui"]
    references = ["Le chat dort sur le tapis.", "我今天很开心。", "Oui"]
    scores = TranslationMetrics(target_lang=language).compute(predictions=hypotheses, references=references)
    assert scores["bleu"] == sacrebleu.corpus_bleu(hypotheses, [references], tokenize=tokenize).score
    assert scores["chrf"] == sacrebleu.corpus_chrf(hypotheses, [references]).score
    assert scores["exact"] == pytest.approx(100 / 3)
    assert f"tok:{tokenize}|" in scores["signature"]


def test_several_references_score_as_in_sacrebleu_in_either_layout():
    hypotheses = ["Le chat dort sur le lit.", "Il pleut très fort ce soir.", "Oui"]
    first, second = (
        ["Le chat dort sur le tapis.", "Il pleut fort.", "Si"],
        ["Un chat sur le lit.", None, "Oui"],
    )
    metrics = TranslationMetrics()
    for streams, exact in (([first], 0), ([first, second], 100 / 3)):
        rows = [[text for text in row if text] for row in zip(*streams, strict=True)]
        results = [metrics.compute(predictions=hypotheses, references=each) for each in (streams, rows)]
        for hypothesis, row in zip(hypotheses, rows, strict=True):
            metrics.add(prediction=hypothesis, reference=row)
        for scores in (*results, metrics.compute()):
            assert scores["bleu"] == sacrebleu.corpus_bleu(hypotheses, streams).score
            assert scores["chrf"] == sacrebleu.corpus_chrf(hypotheses, streams).score
            assert scores["exact"] == pytest.approx(exact)
    for references in (first[:2], [first[:2]], [["a"], [], ["b"]], [1, 2, 3], "abc", None):
        with pytest.raises(ValueError, match="does not match the 3 predictions"):
            metrics.compute(predictions=hypotheses, references=references)


def test_the_metrics_take_evaluates_other_ways_of_adding_and_refuse_what_is_no_text():
    texts = {"predictions": "Le chat dort sur le lit.", "references": "Le chat dort sur le tapis."}
    expected = sacrebleu.corpus_chrf([texts["predictions"]], [[texts["references"]]]).score
    metrics, combined = TranslationMetrics(), evaluate.combine([TranslationMetrics()])
    metrics.add(**texts)
    combined.add(*texts.values())
    assert metrics.compute()["chrf"] == combined.compute()["chrf"] == expected
    for predictions in ("a", None, [None], [[4, 5]]):
        with pytest.raises(ValueError, match="must be a list of strings"):
            metrics.compute(predictions=predictions, references=["a"])
    with pytest.raises(ValueError, match="nothing to score"):
        metrics.compute(predictions=[], references=[])
