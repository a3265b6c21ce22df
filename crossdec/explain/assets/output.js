// 6: cross-attention as an alignment, the feed-forward network, and the next token's probabilities.

const labelAxis = { tokens: predictions.map(({ label }) => label.token), side: "chosen" };
const ALL_HEADS = -1;
const feeding = { name: "feed-forward", side: "decoder", layer: keptLayers(decoder).at(-1) };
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
        opacity: Math.min(0.9, 1.3 * weight),
      });
    const label = svg("text", { class: "chosen", x: left + SPAN + 8, y: y(at, labelAxis) }, dotted(labelAxis.tokens[at]));
    return svg("g", {}, row.map(line), label);
  });
  const size = { width, height, viewBox: `0 0 ${width} ${height}` };
  return svg("svg", { class: "links", ...size, role: "img", "aria-label": "The alignment as lines" }, sources, targets);
}

function alignmentCard() {
  const state = { name: "alignment", layer: keptLayers(decoder).at(-1), head: ALL_HEADS };
  const body = el("div.columns");

  function draw() {
    const heads = everyHead(decoder.layers[state.layer].cross_attention.weights);
    const mean = (row, column) => sum(heads.map((head) => head[row][column])) / heads.length;
    const weights = heads[state.head] ?? heads[0].map((values, row) => values.map((_, column) => mean(row, column)));
    show(body, links(weights), heatmap("alignment", weights, labelAxis, { columns: sourceAxis, weights: true }));
  }

  const heads = [[ALL_HEADS, "mean"], ...numbered(range(config.decoder_attention_heads))];
  draw();
  return card(
    "Cross-attention aligns the two sentences",
    sentence(
      "These are cross-attention's weights again, with each position named by the token that comes next. " +
        "They show where the decoder looked, which hints at the reason for a word but does not prove it.",
    ),
    el(
      "div.controls",
      choices("Layer", numbered(keptLayers(decoder)), state, "layer", draw),
      choices("Head", heads, state, "head", draw),
    ),
    body,
  );
}

function drawFeedForward() {
  const body = el("div");
  const controls = el("div.controls");
  const activation = config.activation_function === "relu" ? "ReLU" : config.activation_function;

  function draw() {
    const { stack, rows } = KINDS[feeding.side];
    const { hidden, update, output } = stack.layers[feeding.layer].feed_forward;
    const units = matrix(hidden);
    const silent = units.flat().filter((value) => value === 0).length / (hidden.shape[0] * hidden.shape[1]);
    show(
      body,
      heatmap("H", units, rows),
      activation === "ReLU" && el("p.note", `ReLU turns negative numbers into 0, which ${percent(silent)} of these are.`),
      el("div.maps", heatmap("F", matrix(update), rows), heatmap("output", matrix(output), rows)),
    );
  }

  function changeSide() {
    const layers = keptLayers(KINDS[feeding.side].stack);
    if (!layers.includes(feeding.layer)) feeding.layer = layers.at(-1);
    controls.children[1]?.remove();
    controls.append(choices("Layer", numbered(layers), feeding, "layer", draw));
    draw();
  }

  const sides = ["decoder", "encoder"].filter((side) => keptLayers(KINDS[side].stack).length);
  controls.append(choices("Stack", sides.map((side) => [side, side]), feeding, "side", changeSide));
  changeSide();
  show(
    feedForwardCard,
    el("h3", "Feed-forward works on each position alone"),
    formula(`H = ${activation}(X·W_1 + b_1)`, "F = H·W_2 + b_2", residualFormula("F")),
    sentence(
      "Attention moved information between positions. Now the same two matrices transform each position's vector. " +
        (config.normalize_before ? "The input is attention's output, and X its LayerNorm." : "X is attention's output."),
    ),
    controls,
    body,
  );
}

function openFeedForward(side, layer) {
  Object.assign(feeding, { side, layer });
  drawFeedForward();
  goTo("feed-forward");
}

function probabilitiesCard() {
  const state = { name: "output", position: 0 };
  const body = el("div");

  function draw() {
    const { likeliest, label, rank } = predictions[state.position];
    show(
      body,
      bars(likeliest, label, trace.log_sums[state.position]),
      el(
        "p.verdict",
        `The ${trace.target === null ? "translation" : "target"} goes on with `,
        chip(label.token, "chosen"),
        `, number ${rank} of ${config.vocab_size.toLocaleString("en")}.`,
      ),
    );
  }

  draw();
  return card(
    "The output probabilities",
    formula(`logits = Y·W${config.output_bias ? " + b" : ""}`, "p = softmax(logits)"),
    sentence(
      `Y is the last layer's output${config.normalize_before ? ", after one more LayerNorm" : ""}. ` +
        "W has a column for each token of the vocabulary" +
        (config.tie_word_embeddings ? ", which in this model is that token's embedding." : "."),
    ),
    el("div.controls", choices("After", decoder.tokens.map((token, at) => [at, spelled(token)]), state, "position", draw)),
    el("div.columns", heatmap("Y", matrix(decoder.output), targetAxis), body),
  );
}

drawFeedForward();
section("output").append(alignmentCard(), feedForwardCard, probabilitiesCard());
