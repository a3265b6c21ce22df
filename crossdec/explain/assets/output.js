// 6: cross-attention as an alignment, the feed-forward network, and the next token's probabilities.

const labelAxis = { tokens: predictions.map(({ label }) => label.token), side: "chosen" };
const ALL_HEADS = "mean";
const feedForwardView = linkedView("feed-forward", {
  side: ["decoder", "encoder"].filter((side) => keptLayers(KINDS[side].stack).length),
  layer: [...keptLayers(decoder).reverse(), ...keptLayers(encoder)],
});
const linkedCard = (view, ...content) => filled(card(...content), { id: view.name }, []);
const feedForwardCard = el("div.card", { id: "feed-forward", tabindex: -1 });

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
    const label = svg("text", { class: "chosen", x: left + SPAN + 8, y: y(at, labelAxis) }, dotted(labelAxis.tokens[at]));
    return svg("g", {}, row.map(line), label);
  });
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  return svg("svg", { class: "links", ...size, role: "img", "aria-label": "The alignment as lines" }, sources, targets);
}

function alignmentCard() {
  const view = linkedView("alignment", {
    layer: keptLayers(decoder).reverse(),
    head: [ALL_HEADS, ...range(config.decoder_attention_heads)],
  });
  const body = el("div.columns");

  function draw() {
    const heads = everyHead(decoder.layers[view.layer].cross_attention.weights);
    const mean = (row, column) => sum(heads.map((head) => head[row][column])) / heads.length;
    const weights = heads[view.head] ?? heads[0].map((values, row) => values.map((_, column) => mean(row, column)));
    show(body, links(weights), heatmap("alignment", weights, labelAxis, { columns: sourceAxis, weights: true }));
  }

  const heads = [[ALL_HEADS, "mean"], ...numbered(range(config.decoder_attention_heads))];
  draw();
  return linkedCard(
    view,
    "Cross-attention aligns the two sentences",
    sentence(
      "These are cross-attention's weights again, with each position named by the token that comes next. " +
        "They show where the decoder looked, which hints at the reason for a word but does not prove it.",
    ),
    el(
      "div.controls",
      choices("Layer", numbered(keptLayers(decoder)), view, "layer", draw),
      choices("Head", heads, view, "head", draw),
    ),
    body,
  );
}

function activationName(name) {
  if (name.includes("gelu")) return "GELU"; // transformers names several approximations of it
  return { relu: "ReLU", silu: "SiLU", swish: "SiLU" }[name] ?? name.replaceAll("_", "-");
}

function drawFeedForward() {
  const body = el("div");
  const controls = el("div.controls");
  const activation = activationName(config.activation_function);
  const hiddenFormula = `H = ${activation}(X·W_1${plusBias(1)})${config.gated_ffn ? ` ⊙ (X·W_3${plusBias(3)})` : ""}`;

  function draw() {
    const { stack, rows } = KINDS[feedForwardView.side];
    const { hidden, update, output } = stack.layers[feedForwardView.layer].feed_forward;
    const units = matrix(hidden);
    const zeros = units.flat().filter((value) => value === 0).length / (hidden.shape[0] * hidden.shape[1]);
    show(
      body,
      heatmap("H", units, rows),
      activation === "ReLU" && el("p.note", `ReLU turns negative numbers into 0, which ${percent(zeros)} of these are.`),
      el("div.maps", heatmap("F", matrix(update), rows), heatmap("output", matrix(output), rows)),
    );
  }

  function changeSide() {
    const layers = keptLayers(KINDS[feedForwardView.side].stack);
    if (!layers.includes(feedForwardView.layer)) feedForwardView.layer = layers.at(-1);
    controls.children[1]?.remove();
    controls.append(choices("Layer", numbered(layers), feedForwardView, "layer", draw));
    draw();
  }

  const sides = ["decoder", "encoder"].filter((side) => keptLayers(KINDS[side].stack).length);
  controls.append(choices("Stack", sides.map((side) => [side, side]), feedForwardView, "side", changeSide));
  changeSide();
  show(
    feedForwardCard,
    el("h3", "Feed-forward works on each position alone"),
    formula(hiddenFormula, `F = H·W_2${plusBias(2)}`, residualFormula("F")),
    sentence(
      "Attention moved information between positions. Now the same matrices transform each position's vector. " +
        (config.gated_ffn ? "This network is gated: ⊙ multiplies two projections element by element. " : "") +
        (config.normalize_before ? `The input is attention's output, and X its ${NORM}.` : "X is attention's output."),
    ),
    controls,
    body,
  );
}

function openFeedForward(side, layer) {
  Object.assign(feedForwardView, { side, layer });
  drawFeedForward();
  viewChanged(feedForwardView);
  goTo("feed-forward");
}

function probabilitiesCard() {
  const view = linkedView("probabilities", { position: range(predictions.length) });
  const body = el("div");

  function draw() {
    const { likeliest, label, rank } = predictions[view.position];
    show(
      body,
      bars(likeliest, label, trace.log_sums[view.position]),
      el(
        "p.verdict",
        `The ${trace.target === null ? "translation" : "target"} goes on with `,
        chip(label.token, "chosen"),
        `, number ${rank} of ${config.target_vocab_size.toLocaleString("en")}.`,
      ),
    );
  }

  draw();
  return linkedCard(
    view,
    "The output probabilities",
    formula(`logits = ${config.scale_decoder_outputs ? "(Y / √d_{model})" : "Y"}·W${config.output_bias ? " + b" : ""}`, "p = softmax(logits)"),
    sentence(
      `Y is the last layer's output${config.normalize_before ? `, after one more ${NORM}` : ""}. ` +
        "W has a column for each token of the vocabulary" +
        (config.tie_word_embeddings ? ", which in this model is that token's embedding." : "."),
    ),
    el("div.controls", choices("After", decoder.tokens.map((token, at) => [at, spelled(token)]), view, "position", draw)),
    el("div.columns", heatmap("Y", matrix(decoder.output), targetAxis), body),
  );
}

drawFeedForward();
section("output").append(alignmentCard(), feedForwardCard, probabilitiesCard());
