"""The picture of a run: its losses and validation scores, step by step."""

import io

PANELS = {
    "loss": {"loss": "training, smoothed labels", "eval_loss": "validation"},
    "validation score": {"eval_bleu": "BLEU", "eval_chrf": "chrF"},
}


def draw_curves(history: list[dict[str, float]]) -> str:
    """An SVG picture of Trainer's `log_history`."""
    from matplotlib.figure import Figure  # takes half a second to import

    figure = Figure(figsize=(9, 3.4))
    figure.subplots_adjust(left=0.07, right=0.98, bottom=0.15, top=0.96)
    for axes, (title, curves) in zip(figure.subplots(1, 2, sharex=True), PANELS.items(), strict=True):
        for key, label in curves.items():
            entries = [entry for entry in history if key in entry]
            steps, values = ([entry[name] for entry in entries] for name in ("step", key))
            axes.plot(steps, values, "-" if key == "loss" else "o-", label=label, gid=key)
        axes.set(xlabel="step", ylabel=title)
        axes.grid(alpha=0.3)
        axes.legend()
    picture = io.StringIO()
    figure.savefig(picture, format="svg")
    return picture.getvalue()
