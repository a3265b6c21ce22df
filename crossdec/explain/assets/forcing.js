// 3: the shifted input above the labels, and each token's loss.

/** Whether the model or the search is the reason that the target was not written. */
function blame(losses) {
  const parting = predictions.findIndex(({ label }, at) => label.id !== winner.ids[at]);
  if (parting < 0) return "The target is exactly what the model wrote.";
  const { label, rank } = predictions[parting];
  const score = -sum(losses.slice(search.forced ? 1 : 0)) / losses.length ** search.length_penalty;
  const cause =
    score > winner.score
      ? "The model prefers the target, so the search missed it or was not allowed to write it: " +
        "try more --beams, with --beam-threshold off."
      : "The model prefers its own, so a wider search would not choose the target.";
  return [
    "The target leaves the model's translation at ",
    chip(label.token, "chosen"),
    `, which the model ranks number ${rank} there. As a whole the target scores ${fixed(score, 3)}, and the ` +
      `translation ${fixed(winner.score, 3)}. ${cause}`,
  ];
}

function drawForcing() {
  const losses = predictions.map(({ label }) => -logProbability(label));
  const tallest = Math.max(2, ...losses.filter(Number.isFinite));
  const row = (kind, title, cell) =>
    el(kind, el("th", { scope: "row" }, title), predictions.map((each, at) => el("td", cell(each, at))));
  const lossBar = (_, at) => [
    fixed(losses[at]),
    el("div.bar", { style: `height: ${64 * Math.min(1, losses[at] / tallest)}px` }),
  ];
  const table = el(
    "table.forcing",
    row("tr.inputs", "Input", (_, at) => chip(decoder.tokens[at], "target")),
    row("tr.note", "", () => "↓"),
    row("tr.labels", "Label", ({ label }) => chip(label.token, "chosen")),
    row("tr", "p(label)", ({ label }) => percent(probability(label))),
    row("tr.losses", "Loss", lossBar),
    row("tr.note", "Best guess", ({ rank, likeliest }) => (rank === 1 ? "✓" : spelled(likeliest[0].token))),
  );
  const whose =
    trace.target === null
      ? "No target was given, so the model's own translation stands in for it, here and below. " +
        "Pass --target to score another."
      : "The sections below follow this pass over the given target.";
  section("forcing").append(
    el(
      "div.card",
      formula("loss = −ln p(label)", `mean loss = ${fixed(sum(losses) / losses.length, 3)}`),
      el("p.note", whose),
      scrolling(table),
      trace.target !== null && el("p.verdict", blame(losses)),
    ),
  );
}

drawForcing();
