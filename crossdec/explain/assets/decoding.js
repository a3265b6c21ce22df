// 2: the search, a step at a time.

const winner = search.finished[0];
const startToken = decoder.tokens[0];
const cutLength = search.finished.find(({ cut }) => cut)?.ids.length;
const survives = ({ fate }) => fate === "kept" || fate === "finished";

/** The candidate of this step that became part of the translation, if that was still being written. */
function winning(step) {
  const { candidates } = search.steps[step];
  return candidates.find(({ beam, choice }) => beam === winner.path[step] && choice.id === winner.ids[step]);
}

/** Every surviving candidate, in a column for each step, joined to the beam that it continues. */
function searchTree(current, go) {
  const [ROW, TOP, GAP] = [46, 20, 22];
  const root = { choice: { token: startToken }, fate: "kept" };
  const columns = [[root], ...search.steps.map(({ candidates }) => candidates.filter(survives))];
  const height = TOP + ROW * Math.max(...columns.map((column) => column.length)) - 10;
  const [edges, nodes] = [[], []];
  let [x, parents, band] = [4, [], null];

  columns.forEach((column, at) => {
    const step = at - 1;
    const width = 14 + Math.max(30, ...column.map(({ choice }) => textWidth(dotted(choice.token), 13)));
    const later = step > current ? " later" : "";
    if (step === current) band = svg("rect", { class: "now", x: x - 7, width: width + 14, height, rx: 8 });
    const running = [];
    column.forEach((candidate, row) => {
      const y = TOP + ROW * row;
      const tone = at === 0 || candidate === winning(step) ? "chosen" : "target";
      if (at > 0) edges.push(svg("path", { class: tone + later, d: curve(...parents[candidate.beam], x, y) }));
      if (candidate.fate === "kept") running.push([x + width, y]);
      const figure = () => (search.beams > 1 ? fixed(candidate.total) : percent(probability(candidate.choice)));
      nodes.push(
        svg(
          "g",
          { class: tone + later + (candidate.fate === "finished" ? " ends" : ""), click: () => go(step) },
          svg("rect", { x, y: y - 12, width, height: 24, rx: 6 }),
          svg("text", { x: x + width / 2, y }, dotted(candidate.choice.token)),
          at > 0 && svg("text", { class: "total", x: x + width / 2, y: y + 21 }, figure()),
        ),
      );
    });
    [x, parents] = [x + width + GAP, running];
  });
  const attributes = { class: "tree", width: x - GAP + 8, height, role: "img", "aria-label": "The search's tree" };
  return svg("svg", attributes, band, edges, nodes);
}

function choiceInWords(step, beam, won) {
  const last = step === winner.ids.length - 1;
  if (!won) return "The translation has ended already. The search goes on, in case another beam ends better.";
  const token = chip(won.choice.token, "chosen");
  if (step === 0 && search.forced) return [token, " is not a choice: this model is made to write it first."];
  const why =
    beam.likeliest[0].log_probability === won.choice.log_probability
      ? " is the likeliest token"
      : " is not the likeliest token here, but it leads to the best whole translation";
  if (!last) return [token, why, ". It joins the input."];
  return [token, why, search.cut ? ". The translation is cut off here, at its length limit." : ". It ends the translation."];
}

function nextToken(step) {
  const won = winning(step);
  const beam = search.steps[step].beams[won?.beam ?? 0];
  const owner = search.beams === 1 ? "" : won ? ", on the beam that wins" : ", on the best beam left";
  return card(
    `The input so far${owner}`,
    chips([startToken, ...beam.tokens], "target"),
    el("h3.spaced", "What comes next?"),
    bars(beam.likeliest, won?.choice),
    el("p.verdict", choiceInWords(step, beam, won)),
  );
}

/** The threshold's rule with this step's own numbers. */
function pruningInWords(step) {
  const { candidates, finished_total: finished } = search.steps[step];
  const best = candidates[0].total;
  const floor = (leader) => el("b.floor", fixed(leader - search.threshold));
  if (finished === null || finished <= best) {
    return [`A total more than ${search.threshold} below the best one, ${fixed(best)}, is pruned: any below `, floor(best), "."];
  }
  const score = finished / (step + 1) ** search.length_penalty;
  return [
    `A finished translation leads, with a score of ${fixed(score, 3)}. To match that with ` +
      `${counted(step + 1, "token")}, a beam would need a total of ${fixed(finished)}. ` +
      `A total more than ${search.threshold} below that is pruned: any below `,
    floor(finished),
    ".",
  ];
}

function candidateTable(step) {
  const { beams, candidates } = search.steps[step];
  const fates = {
    kept: "goes on",
    finished: step + 1 === cutLength ? "finished, at the limit" : "finished",
    outranked: `not in the best ${search.beams}`,
    pruned: "pruned",
    outscored: `${search.beams} ended better`,
  };
  const rows = candidates.map((candidate) => {
    const text = beams[candidate.beam].text.replace(/\uFFFD+$/, ""); // its last character may be incomplete
    const tail = text.match(/(?:\S+\s+)?\S*$/u)[0].match(/.{0,24}$/u)[0];
    return el(
      `tr.${candidate.fate}${candidate === winning(step) ? ".chosen" : ""}`,
      el(
        "td",
        { title: text },
        tail !== text && "… ",
        el("bdi", tail),
        el("b", spelled(candidate.choice.token)),
      ),
      el("td.number", percent(probability(candidate.choice))),
      el("td.number", fixed(candidate.total)),
      el("td.fate", fates[candidate.fate]),
    );
  });
  return card(
    "Which beams survive?",
    sentence(`A total is the sum of the tokens' log-probabilities. Up to ${search.beams} unfinished ones go on, best first.`),
    search.threshold !== null && el("p", pruningInWords(step)),
    list(["Beam + token", "#Token", "#Total", "Fate"], rows),
  );
}

function finishedTable() {
  const rows = search.finished.map(({ tokens, text, cut, score }, rank) =>
    el(
      rank ? "tr" : "tr.chosen",
      el("td", el("bdi", text), cut && cutMark()),
      el("td.number", String(tokens.length)),
      el("td.number", fixed(score, 3)),
    ),
  );
  const power = search.length_penalty === 1 ? "" : ` to the power ${search.length_penalty}`;
  const stop = search.steps.at(-1).candidates.some(({ fate }) => fate === "kept")
    ? `${search.beams} translations had finished, and it expected no better one`
    : "no beam was left running";
  return card(
    "The finished translations",
    sentence(
      `The search stopped after ${counted(search.steps.length, "step")}, when ${stop}. ` +
        `Every token lowers a total, so the score is the total over the length${power}. The highest wins.`,
    ),
    list(["Translation", "#Tokens", "#Score"], rows),
  );
}

function drawDecoding() {
  const count = search.steps.length;
  const view = linkedView("decoding", { step: range(count) });
  const move = (by) => () => go(slider.valueAsNumber - 1 + by);
  const slider = el("input", { type: "range", min: 1, max: count, autocomplete: "off", "aria-label": "Step" });
  slider.addEventListener("input", move(0));
  const back = el("button.button", { click: move(-1) }, "← Back");
  const next = el("button.button", { click: move(1) }, "Next →");
  const [counter, tree, details] = [el("output"), el("div.scroll"), el("div.columns")];

  function go(wanted) {
    view.step = Math.max(0, Math.min(count - 1, wanted));
    draw(view);
    viewChanged(view);
  }

  function draw({ step }) {
    slider.value = step + 1;
    back.ariaDisabled = step === 0;
    next.ariaDisabled = step === count - 1;
    show(counter, `Step ${step + 1} of ${count}`);
    show(tree, searchTree(step, go));
    tree.scrollLeft = tree.querySelector(".now").x.baseVal.value - tree.clientWidth / 2;
    show(details, nextToken(step), search.beams > 1 && candidateTable(step));
  }

  const method =
    search.beams === 1
      ? "This search is greedy: it always takes the likeliest token."
      : `This search keeps up to ${search.beams} partial translations, called beams. Under each is its ` +
        "log-probability so far; a thick line joins the one that wins, and an outline one that has finished.";
  filled(section("decoding"), {}, [
    stickyControls("decoding", back, next, slider, counter),
    el("div.card", el("p.note", method), tree),
    details,
    search.beams > 1 && finishedTable(),
  ]);
  draw(view);
}

drawDecoding();
