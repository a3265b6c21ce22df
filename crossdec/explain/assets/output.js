// 6: cross-attention as an alignment, the feed-forward network, and the next token's probabilities.

const labelAxis = { tokens: predictions.map(({ label }) => label.token), side: "chosen" };
const ALL_HEADS = "mean";

/** A line from each source token to each written token, as strong as the attention between them. */
function links(weights) {
  const [ROW, SPAN] = [weights.length > 18 ? 18 : 28, 220];
  const widest = ({ tokens }) => 12 + Math.max(...tokens.map((token) => textWidth(dotted(token), 14)));
  const [left, width] = [widest(sourceAxis), widest(sourceAxis) + SPAN + widest(labelAxis)];
  const height = ROW * Math.max(weights.length, weights[0].length);
  const y = (at, { tokens }) => ((at + 0.5) * height) / tokens.length;

  const sources = sourceAxis.tokens.map((token, at) =>
    svg("text", { class: "source", x: left - 8, y: y(at, sourceAxis), "text-anchor": "end" }, dotted(token)),
  );
  const targets = weights.map((row, at) => {
    const line = (weight, from) =>
      weight >= 0.02 &&
      svg("path", {
        d: curve(left, y(from, sourceAxis), left + SPAN, y(at, labelAxis)),
        "stroke-width": 0.5 + 6 * weight,
        opacity: Math.min(1, 0.15 + 1.5 * weight),
      });
    const label = svg(
      "text",
      { class: "chosen", x: left + SPAN + 8, y: y(at, labelAxis) },
      dotted(labelAxis.tokens[at]),
    );
    return svg("g", {}, row.map(line), label);
  });
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  return svg("svg", { class: "links", ...size, role: "img", "aria-label": "The alignment as lines" }, sources, targets);
}

function alignmentPanel() {
  const [layers, heads] = [keptLayers(decoder), headsOf("cross")];
  const layer = () => chosen("alignment-layer", [...layers].reverse());
  const head = () => chosen("alignment-head", [ALL_HEADS, ...heads]);
  const body = el("div.columns");

  function draw() {
    const all = everyHead(decoder.layers[layer()].cross_attention.weights);
    const mean = (row, column) => sum(all.map((each) => each[row][column])) / all.length;
    const weights = all[head()] ?? all[0].map((values, row) => values.map((_, column) => mean(row, column)));
    show(body, links(weights), heatmap("alignment", weights, labelAxis, { columns: sourceAxis, weights: true }));
  }

  watch(() => [layer(), head()], draw);
  const controls = [
    choices("Layer", "alignment-layer", () => [numbered(layers), layer()]),
    choices("Head", "alignment-head", () => [[...named([ALL_HEADS]), ...numbered(heads)], head()]),
  ];
  const text = sentence(
    "These are cross-attention's weights again, with each position named by the token that comes next. " +
      "They show where the decoder looked, which hints at the reason for a word but does not prove it.",
  );
  return panel("alignment", controls, card("Cross-attention aligns the two sentences", text, body));
}

function activationName(name) {
  if (name.includes("gelu")) return "GELU"; // transformers names several approximations of it
  return { relu: "ReLU", silu: "SiLU", swish: "SiLU" }[name] ?? name.replaceAll("_", "-");
}

function feedForwardPanel() {
  const sides = keptKinds.filter((kind) => kind !== "cross");
  const side = () => chosen("feed-forward-side", sides);
  const layers = () => keptLayers(KINDS[side()].stack);
  const layer = () => chosen("feed-forward-layer", layers().reverse());
  const body = el("div");
  const activation = activationName(config.activation_function);
  const hiddenFormula = `H = ${activation}(X·W_1${plusBias(1)})${config.gated_ffn ? ` ⊙ (X·W_3${plusBias(3)})` : ""}`;

  function draw() {
    const { stack, rows } = KINDS[side()];
    const { hidden, update, output } = stack.layers[layer()].feed_forward;
    const units = matrix(hidden);
    const zeros = units.flat().filter((value) => value === 0).length / (hidden.shape[0] * hidden.shape[1]);
    show(
      body,
      heatmap("H", units, rows),
      activation === "ReLU" &&
        el("p.note", `ReLU turns negative numbers into 0, which ${percent(zeros)} of these are.`),
      el("div.maps", heatmap("F", matrix(update), rows), heatmap("output", matrix(output), rows)),
    );
  }

  watch(() => [side(), layer()], draw);
  const controls = [
    choices("Stack", "feed-forward-side", () => [named(sides), side()]),
    choices("Layer", "feed-forward-layer", () => [numbered(layers()), layer()]),
  ];
  const result = card(
    "Feed-forward works on each position alone",
    formula(hiddenFormula, `F = H·W_2${plusBias(2)}`, residualFormula("F")),
    sentence(
      "Attention moved information between positions. Now the same matrices transform each position's vector. " +
        (config.gated_ffn ? "This network is gated: ⊙ multiplies two projections element by element. " : "") +
        (config.normalize_before ? `The input is attention's output, and X its ${NORM}.` : "X is attention's output."),
    ),
    body,
  );
  return panel("feed-forward", controls, result);
}

function probabilitiesPanel() {
  const position = () => Math.min(chosenStep(), predictions.length - 1);
  const body = el("div.next");

  function draw(at) {
    const { likeliest, label, rank } = predictions[at];
    const whose = trace.target === null ? "translation" : "target";
    show(
      body,
      el(
        "p.verdict",
        ["After ", chip(decoder.tokens[at], "target"), ` the ${whose} goes on with `, chip(label.token, "chosen")],
        `, number ${rank} of ${config.target_vocab_size.toLocaleString("en")}.`,
      ),
      bars(likeliest, label, trace.log_sums[at]),
    );
  }

  watch(position, draw);
  const controls = stepper("Step", predictions.length, position, (step) => ({
    "decoding-step": step,
    "decoding-candidate": null,
  }));
  const text = sentence(
    "A logit is a token's raw score, any number at all: one more makes the token e = 2.72 times as likely beside the others. " +
      `Y is the last layer's output${config.normalize_before ? `, after one more ${NORM}` : ""}. ` +
      "W has a column for each token of the vocabulary" +
      (config.tie_word_embeddings ? ", which in this model is that token's embedding." : "."),
  );
  const result = card(
    "The output probabilities",
    formula(
      `logits = ${config.scale_decoder_outputs ? "(Y / √d_{model})" : "Y"}·W${config.output_bias ? " + b" : ""}`,
      "p = softmax(logits)",
    ),
    el("div.columns", el("div", body, text), heatmap("Y", matrix(decoder.output), targetAxis)),
  );
  return panel("probabilities", controls, result);
}

section("output").append(alignmentPanel(), feedForwardPanel(), probabilitiesPanel());
