// 3: the shifted input above the labels, and each token's loss.

/** The first position at which the target differs from the translation, or -1. */
const parting = trace.target === null ? -1 : predictions.findIndex(({ label }, at) => label.id !== winner.ids[at]);

/** The step at which the search lost the target's prefix, in words. Empty if the target finished as a beam. */
function lostInWords() {
  const labels = predictions.map(({ label }) => label.id);
  const isTarget = (beam, token, step) => token === labels[step] && beam.ids.every((id, at) => id === labels[at]);
  const lost = search.steps.findIndex(
    ({ beams, candidates }, step) =>
      step < labels.length && !candidates.some((each) => survives(each) && isTarget(beams[each.beam], each.choice.id, step)),
  );
  return lost < 0 ? "" : ` The search dropped the target at step ${lost + 1}.`;
}

/** Where the target leaves the translation, and whether the model or the search is the reason. */
function partingInWords(losses) {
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
    el("b", `position ${parting + 1}`),
    parting < winner.ids.length ? [": the model wrote ", chip(winner.tokens[parting], "target")] : ": the translation was cut off",
    " where the target has ",
    chip(label.token, "chosen"),
    `, which the model ranks number ${rank} there.${lostInWords()} As a whole the target scores ` +
      `${fixed(score, 3)}, and the translation ${fixed(winner.score, 3)}. ${cause}`,
  ];
}

function drawForcing() {
  const losses = predictions.map(({ label }) => -logProbability(label));
  const tallest = Math.max(2, ...losses.filter(Number.isFinite));
  const row = (kind, title, cell) =>
    el(kind, el("th", { scope: "row" }, title), predictions.map((each, at) => el(at === parting ? "td.parting" : "td", cell(each, at))));
  const lossBar = (_, at) => [
    fixed(losses[at]),
    el("div.bar", { style: `height: ${64 * Math.min(1, losses[at] / tallest)}px` }),
  ];
  const table = el(
    "table.forcing",
    row("tr.note", "Position", (_, at) => String(at + 1)),
    row("tr.inputs", "Input", (_, at) => chip(decoder.tokens[at], "target")),
    row("tr.note", "", () => "↓"),
    row("tr.labels", "Label", ({ label }) => chip(label.token, "chosen")),
    row("tr", "p(label)", ({ label }) => percent(probability(label))),
    row("tr.losses", "Loss", lossBar),
    row("tr.note", "Best guess", ({ rank, likeliest }) => (rank === 1 ? "✓" : spelled(likeliest[0].token))),
  );
  const scroller = scrolling(table);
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
      scroller,
      trace.target !== null && el("p.verdict", partingInWords(losses)),
    ),
  );
  if (parting >= 0) scroller.scrollLeft = table.querySelector(".parting").offsetLeft - scroller.clientWidth / 2;
}

drawForcing();
