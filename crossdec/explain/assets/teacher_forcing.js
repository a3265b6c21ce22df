// 3: the shifted input above the labels, and each token's loss.

/** The first position at which the target differs from the translation, or -1. */
const parting = trace.target === null ? -1 : predictions.findIndex(({ label }, at) => label.id !== winner.ids[at]);

/** What the search made of the target, with a link to the step that dropped it. */
function lostInWords() {
  if (dropped) {
    const link = { href: hashFor("steps", addressOf(dropped)), click: following("steps", addressOf(dropped)) };
    return ["The search dropped the target at ", el("a", link, `step ${dropped.step + 1}`), ": ", lossInWords(dropped)];
  }
  const last = nodes.flat().findLast(({ isTarget }) => isTarget);
  const isWhole = last.step === predictions.length - 1;
  return isWhole
    ? "The search found the target, but did not choose it."
    : `The search stopped after step ${nodes.length}, before the target's end.`;
}

/** Where the target leaves the translation, and whether the model or the search is the reason. */
function partingInWords(losses, worst, position) {
  if (parting < 0) return el("p", "The target is exactly what the model wrote.");
  const { label, rank } = predictions[parting];
  const score = -sum(losses.slice(search.forced ? 1 : 0)) / losses.length ** search.length_penalty;
  const cause =
    score > winner.score
      ? `The model prefers the target, so the search missed it or was not allowed to write it: try more --beams${search.threshold === null ? "" : ", with --beam-threshold off"}.`
      : "The model prefers its own, so a wider search would not choose the target.";
  return [
    el(
      "p",
      "The target leaves the model's translation at ",
      position(parting),
      parting < winner.ids.length
        ? [": the model wrote ", chip(winner.tokens[parting], "target")]
        : ": the translation was cut off",
      " where the target has ",
      chip(label.token, "chosen"),
      `, which the model ranks number ${rank} there. `,
      worst === parting
        ? "That is also its worst position."
        : ["Its worst is ", position(worst), ", ", chip(predictions[worst].label.token, "chosen"), "."],
    ),
    el("p", lostInWords()),
    el("p", `As a whole the target scores ${fixed(score, 3)}, and the translation ${fixed(winner.score, 3)}. ${cause}`),
  ];
}

function drawForcing() {
  const losses = predictions.map(({ label }) => -logProbability(label));
  const tallest = Math.max(2, ...losses.filter(Number.isFinite));
  const first = search.forced ? 1 : 0; // a dictated tag is no prediction
  const worst = losses.indexOf(Math.max(...losses.slice(first)), first);
  const marked = (at) => `td${at === parting ? ".parting" : ""}${at === worst ? ".worst" : ""}`;
  const row = (kind, title, cell) =>
    el(
      kind,
      el("th", { scope: "row" }, title),
      predictions.map((each, at) => el(marked(at), cell(each, at))),
    );
  const lossBar = (_, at) => [
    fixed(losses[at]),
    el("div.bar", { style: `height: ${64 * Math.min(1, losses[at] / tallest)}px` }),
  ];
  const table = el(
    "table.forcing",
    row("tr.note", "Position", (_, at) => [String(at + 1), at === worst ? ", worst" : at === parting && ", differs"]),
    row("tr.inputs", "Input", (_, at) => chip(decoder.tokens[at], "target")),
    row("tr.note", "", () => "↓"),
    row("tr.labels", "Label", ({ label }) => chip(label.token, "chosen")),
    row("tr", "p(label)", ({ label }) => percent(probability(label))),
    row("tr.losses", "Loss", lossBar),
    row("tr.note", "Best guess", ({ rank, likeliest }) => (rank === 1 ? "✓" : spelled(likeliest[0].token))),
  );
  const scroller = scrolling(table);
  const scrollTo = (at) => {
    const [heading, cell] = [table.rows[0].cells[0], table.rows[0].cells[at + 1]];
    scroller.scrollLeft = cell.offsetLeft + cell.offsetWidth / 2 - (scroller.clientWidth + heading.offsetWidth) / 2;
  };
  const position = (at) => el("button.link", { click: () => scrollTo(at) }, `position ${at + 1}`);
  const whose =
    trace.target === null
      ? "No target was given, so the model's own translation stands in for it, here and below. " +
        "Pass --target to score another."
      : "The sections below follow this pass over the given target.";
  const part =
    trace.target !== null &&
    trace.sentences.length > 1 &&
    ` The model read the source in ${trace.sentences.length} parts, and these labels are scored against ` +
      `“${trace.sentences[trace.sentence - 1]}” alone. If they translate more, give only that part's translation.`;
  section("forcing").append(
    el(
      "div.card",
      formula("loss = −ln p(label)", `mean loss = ${fixed(sum(losses) / losses.length, 3)}`),
      el("p.note", whose, part),
      scroller,
      trace.target !== null && el("div.verdict", partingInWords(losses, worst, position)),
    ),
  );
  if (parting >= 0) scrollTo(worst);
}

drawForcing();
