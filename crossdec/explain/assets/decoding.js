// 2: the search, a step at a time.

const survives = ({ fate }) => fate === "kept" || fate === "finished";
const cutLength = search.finished.find(({ cut }) => cut)?.ids.length;

/** Each step's candidates as the nodes of a tree. One that is kept is a beam of the next step, with a `number`. */
const root = { choice: { token: startToken }, tokens: [], wins: true, number: 1, step: -1 };
const nodes = [];
const beamsAt = (step) => (step ? nodes[step - 1].filter(({ number }) => number) : [root]);
search.steps.forEach(({ candidates, target }, step) => {
  let kept = 0;
  nodes[step] = candidates.map((candidate, rank) => {
    const parent = beamsAt(step)[candidate.beam];
    const wins = parent.wins && candidate.choice.id === winner.ids[step];
    const number = candidate.fate === "kept" ? ++kept : null;
    const tokens = [...parent.tokens, candidate.choice.token];
    return {
      ...candidate,
      total: candidate.total ?? -Infinity,
      step,
      rank,
      parent,
      tokens,
      wins,
      number,
      isTarget: rank === target,
    };
  });
});

/** The candidate with which the search lost the target, if it did. */
const dropped = nodes.flat().find((node) => node.isTarget && !survives(node));
const usualNode = (step) => nodes[step].find(({ wins }) => wins) ?? nodes[step][0];
const addressOf = (node) => ({
  "decoding-step": node.step,
  "decoding-candidate": node === usualNode(node.step) ? null : node.rank,
});

/** The candidate that the reader follows. */
function followed() {
  const step = Math.min(chosenStep(), nodes.length - 1);
  return nodes[step][chosen("decoding-candidate", [usualNode(step).rank, ...range(nodes[step].length)])];
}

/** The candidate of another step on the same line as `node`, or the usual one if that line has ended. */
function along(node, step) {
  while (node && node.step !== step) {
    const children = nodes[node.step + 1]?.filter(({ parent }) => parent === node) ?? [];
    node =
      step < node.step
        ? node.parent
        : (children.find(({ wins }) => wins) ?? children.find(({ isTarget }) => isTarget) ?? children[0]);
  }
  return node ?? usualNode(step);
}

const follow = (node) => (event) => change(event.currentTarget, addressOf(node));
const beamMark = (number) => el("span.beam", String(number));

/** Every surviving candidate, in a column for each step, joined to the beam that it continues. */
function searchTree(current) {
  const [ROW, TOP, GAP] = [39, 35, 20];
  const columns = [[root], ...nodes.map((own) => own.filter((node) => survives(node) || node === dropped))];
  const height = TOP + ROW * Math.max(...columns.map((column) => column.length)) - 10;
  const line = new Set();
  for (let node = current; node; node = node.parent) line.add(node);
  const [edges, shapes, exits] = [[], [], new Map()];
  let [x, band] = [4, null];

  columns.forEach((column, step) => {
    const width = 14 + Math.max(44, ...column.map(({ choice }) => textWidth(dotted(choice.token), 13)));
    if (step === current.step + 1)
      band = svg("rect", { class: "now", x: x - 7, y: 1, width: width + 14, height: height - 2, rx: 8 });
    shapes.push(svg("text", { class: "step", x: x + width / 2, y: 12 }, step ? String(step) : "Step"));
    column.forEach((node, row) => {
      const y = TOP + ROW * row;
      const marks = {
        later: node.step > current.step,
        followed: line.has(node),
        ends: node.fate === "finished",
        dropped: node === dropped,
      };
      const classes = [node.wins ? "chosen" : "target", ...Object.keys(marks).filter((name) => marks[name])].join(" ");
      exits.set(node, [x + width, y]);
      if (node.parent) edges.push(svg("path", { class: classes, d: curve(...exits.get(node.parent), x, y) }));
      const figure = () => (search.beams > 1 ? fixed(node.total) : percent(probability(node.choice)));
      shapes.push(
        svg(
          "g",
          { class: classes, click: follow(node.parent ? node : usualNode(0)) },
          svg("rect", { x, y: y - 10, width, height: 21, rx: 6 }),
          svg("text", { x: x + width / 2, y }, dotted(node.choice.token)),
          step > 0 && svg("text", { class: "total", x: x + width / 2, y: y + 20 }, node.isTarget ? "◎ " : "", figure()),
          search.beams > 1 &&
            beamsAt(current.step).includes(node) && [
              svg("circle", { cx: x - 3, cy: y - 9, r: 8 }),
              svg("text", { class: "number", x: x - 3, y: y - 9 }, String(node.number)),
            ],
        ),
      );
    });
    x += width + GAP;
  });
  const size = { width: x - GAP + 16, height, viewBox: `-8 0 ${x - GAP + 16} ${height}` };
  return svg("svg", { class: "tree", ...size, role: "img", "aria-label": "The search's tree" }, band, edges, shapes);
}

/** The total below which this step prunes a candidate. */
const floorOf = (step) =>
  Math.max(nodes[step][0].total, search.steps[step].finished_total ?? -Infinity) - search.threshold;

/** Why a candidate did not survive, and by how much. */
function lossInWords({ step, fate, total, choice }) {
  if (total === -Infinity) return "the search's rules forbid that token there.";
  if (fate === "outscored") {
    const scoreOf = (node) => node.total / (node.step + 1) ** search.length_penalty;
    const ended = nodes.flat().filter((node) => node.fate === "finished" && node.step <= step);
    const last = ended.map(scoreOf).sort((one, other) => other - one)[search.beams - 1];
    const margin = el("b.margin", fixed(last - scoreOf({ total, step })));
    return [`${counted(search.beams, "translation")} had ended with better scores, the last by `, margin, "."];
  }
  const behind = (rival) => [
    `its total, ${fixed(total)}, is `,
    el("b.margin", fixed(rival - total)),
    ` below the ${fixed(rival)} `,
  ];
  if (fate === "pruned") return [behind(floorOf(step)), "that the threshold asks for."];
  const kept = nodes[step].findLast(({ fate }) => fate === "kept");
  const rival = kept && choice.token !== search.end_token ? kept : nodes[step][search.beams - 1];
  return [
    behind((rival ?? nodes[step][0]).total),
    search.beams > 1 ? "that it had to beat." : "of the likeliest token.",
  ];
}

function choiceInWords(node) {
  const token = chip(node.choice.token, node.wins ? "chosen" : "target");
  const isLikeliest =
    search.steps[node.step].beams[node.beam].likeliest[0].log_probability === node.choice.log_probability;
  if (node.step === 0 && search.forced) return [token, " is not a choice: this model is made to write it first."];
  if (!survives(node))
    return [
      node.isTarget ? "The target goes on with " : "",
      token,
      node.isTarget ? ", which" : "",
      " is dropped: ",
      lossInWords(node),
    ];
  const rank = isLikeliest ? " is the likeliest token" : " is not the likeliest token here";
  if (!node.wins) {
    const after =
      node.step >= winner.ids.length
        ? " The winner has ended, but the search goes on in case another ends better."
        : "";
    return [
      token,
      rank,
      node.number
        ? `. It goes on as beam ${node.number}, which does not win.`
        : ". It ends a translation that does not win.",
      after,
    ];
  }
  const ending = node.number
    ? "It joins the input."
    : winner.cut
      ? "The translation is cut off here, at its length limit."
      : "It ends the translation.";
  return [token, rank, isLikeliest ? ". " : ", but it leads to the best whole translation. ", ending];
}

function nextToken(node) {
  const input = scrolling(chips([startToken, ...node.parent.tokens], "target"));
  return el(
    "div.card.next",
    el("h3", search.beams > 1 ? ["What follows beam ", beamMark(node.beam + 1), "?"] : "What comes next?"),
    input,
    el("p.verdict", choiceInWords(node)),
    bars(search.steps[node.step].beams[node.beam].likeliest, node.choice),
  );
}

/** The threshold's rule with this step's own numbers. */
function pruningInWords(step) {
  if (search.widened)
    return "This retry needed runners-up, so it searched with twice the beams, and spared those behind the threshold.";
  const [best, finished] = [nodes[step][0].total, search.steps[step].finished_total];
  const floor = [" is pruned: any below ", el("b.floor", fixed(floorOf(step))), "."];
  if (finished === null || finished <= best)
    return [`A total more than ${search.threshold} below the best one, ${fixed(best)},`, floor];
  const score = finished / (step + 1) ** search.length_penalty;
  return [
    `A finished translation leads, with a score of ${fixed(score, 3)}. To match that with ` +
      `${counted(step + 1, "token")}, a beam would need a total of ${fixed(finished)}. ` +
      `A total more than ${search.threshold} below that`,
    floor,
  ];
}

/** Each beam in few words: its last two, and those at which it parts from another beam. */
function shortTexts(beams) {
  const word = new RegExp(
    `\\s*(?:${CHARACTER}${BYTE_MARK.source}|${BYTE_MARK.source}|${CHARACTER}(?<!\\s)){1,12}|\\s+`,
    "gu",
  );
  const texts = beams.map(({ tokens }) => joined(tokens).match(word) ?? []);
  return texts.map((words) => {
    const partings = texts.map((others) => words.findIndex((each, at) => each !== others[at]));
    const isShown = (at) => at >= words.length - 2 || partings.includes(at);
    return words
      .map((each, at) => (isShown(at) ? each : at === 0 || isShown(at - 1) ? " …" : ""))
      .join("")
      .trimStart();
  });
}

function candidateTable(current) {
  const { step } = current;
  const texts = shortTexts(beamsAt(step));
  const fates = {
    finished: step + 1 === cutLength ? "cut off" : "finished",
    outranked: "dropped",
    pruned: "pruned",
    outscored: `${search.beams} ended better`,
  };
  const rows = nodes[step].map((node) =>
    el(
      `tr.${node.fate}${node === current ? ".chosen" : ""}`,
      el("td", beamMark(node.beam + 1)),
      el(
        "td",
        el(
          "button.row",
          { id: `candidate-${node.rank + 1}`, "aria-pressed": String(node === current), click: follow(node) },
          el("bdi", texts[node.beam]),
          el("b", spelled(node.choice.token)),
        ),
        node.isTarget && el("span.tag", "◎ target"),
      ),
      el("td.number", fixed(node.total)),
      el("td.fate", node.number ? `beam ${node.number}` : fates[node.fate]),
    ),
  );
  return card(
    "Which beams survive?",
    list(["Beam", "Its text and a token", "#Total", "Becomes"], rows),
    search.threshold !== null && el("p.note", pruningInWords(step)),
  );
}

function finishedTable() {
  const rows = search.finished.map((each) =>
    el(
      each === winner ? "tr.chosen" : "tr",
      el(
        "td",
        el("bdi", joined(each.tokens.slice(Number(search.forced), each.cut ? undefined : -1)).trim()),
        each.cut && cutMark(),
      ),
      el("td.number", String(each.tokens.length)),
      el("td.number", fixed(each.score, 3)),
    ),
  );
  const power = search.length_penalty === 1 ? "" : ` to the power ${search.length_penalty}`;
  const stop = nodes.at(-1).some(({ number }) => number)
    ? `${search.beams} translations had finished`
    : "no beam was left running";
  return card(
    "The finished translations",
    sentence(
      `The search stopped after ${counted(nodes.length, "step")}, when ${stop}. ` +
        `Every token lowers a total, so the score is the total over the length${power}. ` +
        (search.chosen > 0 ? "The highest failed a check, so another is used." : "The highest wins."),
    ),
    list(["Translation", "#Tokens", "#Score"], rows),
  );
}

function drawDecoding() {
  const [tree, details] = [el("div.scroll"), el("div.columns")];
  const method =
    search.beams === 1
      ? "This search is greedy: it always takes the likeliest token."
      : `This search keeps the ${search.beams} best partial translations, called beams. Under each is its total, the sum ` +
        "of its tokens' log-probabilities. The winner is orange. Choose any other to follow it.";
  const controls = stepper(
    "Step",
    nodes.length,
    () => followed().step,
    (step) => addressOf(along(followed(), step)),
  );
  filled(section("decoding"), {}, [
    el("p", method, trace.target !== null && " ◎ marks the given target."),
    panel("steps", controls, el("div.card.thin", tree), details),
    search.beams > 1 && finishedTable(),
  ]);
  watch(
    () => addressOf(followed()),
    () => {
      show(tree, searchTree(followed()));
      show(details, nextToken(followed()), search.beams > 1 && candidateTable(followed()));
      const band = tree.querySelector(".now");
      tree.scrollLeft = band.x.baseVal.value + band.width.baseVal.value / 2 - tree.clientWidth / 2;
      tree.scrollTop = [...tree.querySelectorAll(".followed rect")].at(-1).y.baseVal.value + 36 - tree.clientHeight;
      details.classList.toggle("losing", !followed().wins);
      details.querySelector(".scroll").scrollLeft = 1e6; // to the input's last token
    },
  );
}

drawDecoding();
