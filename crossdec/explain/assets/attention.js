// 5: one head of one attention sublayer, from Q, K and V to M.

const KINDS = {
  decoder: { label: "masked self-attention", stack: decoder, rows: targetAxis, columns: targetAxis },
  cross: { label: "cross-attention", stack: decoder, rows: targetAxis, columns: sourceAxis },
  encoder: { label: "encoder self-attention", stack: encoder, rows: sourceAxis, columns: sourceAxis },
};
const keptKinds = Object.keys(KINDS).filter((kind) => keptLayers(KINDS[kind].stack).length);
const headsOf = (kind) => range(kind === "encoder" ? config.encoder_attention_heads : config.decoder_attention_heads);
let attentionView; // the one that is being drawn

/** The two stacks can differ in their layers and heads, so those choices follow the kind. */
function chosenAttention() {
  const kind = chosen("attention-kind", keptKinds);
  const head = Math.min(chosen("attention-head", [...headsOf("encoder"), ...headsOf("decoder")]), headsOf(kind).at(-1));
  return { kind, layer: chosen("attention-layer", keptLayers(KINDS[kind].stack)), head };
}

function attentionSublayer() {
  const layer = KINDS[attentionView.kind].stack.layers[attentionView.layer];
  return attentionView.kind === "cross" ? layer.cross_attention : layer.self_attention;
}

/** The residual connection and the norm around a sublayer whose result is called `update`. */
function residualFormula(update) {
  return config.normalize_before ? `output = input + ${update}` : `output = ${NORM}(X + ${update})`;
}

function inputInWords() {
  const first = attentionView.layer === 0 && attentionView.kind !== "cross";
  const before = attentionView.kind === "cross" ? "masked self-attention" : "the layer below";
  const origin = first ? "the X of section 4" : `the output of ${before}`;
  return config.normalize_before
    ? `The input is ${origin}. This model is pre-norm, so X here is ${NORM}(input).`
    : `X here is ${origin}.`;
}

/** With grouped-query attention, several heads read the same keys and values. */
function sharingInWords(sublayer) {
  const heads = sublayer.query.shape[0];
  const group =
    heads / (config[`${attentionView.kind === "encoder" ? "encoder" : "decoder"}_key_value_heads`] ?? heads);
  const first = attentionView.head - (attentionView.head % group) + 1;
  return group > 1 && sentence(`Heads ${first} to ${first + group - 1} share this K and V; each has its own Q.`);
}

function projectionCard(sublayer, map) {
  const { rows, columns } = KINDS[attentionView.kind];
  const from = attentionView.kind === "cross" ? "R" : "X";
  const rotary = config.position_embedding_type === "rotary" && attentionView.kind !== "cross";
  const rotated = (projection) => (rotary ? `rotate(${projection})` : projection);
  return card(
    "Queries, keys and values",
    formula(
      `Q = ${rotated(`X·W_q${plusBias("q")}`)}`,
      `K = ${rotated(`${from}·W_k${plusBias("k")}`)}`,
      `V = ${from}·W_v${plusBias("v")}`,
    ),
    el("div.maps", map("Q", "query", rows), map("K", "key", columns), map("V", "value", columns)),
    sentence(
      "A query says what a position is looking for, a key what it can be found by, and a value what it hands " +
        `over. ${inputInWords()}${from === "R" ? " Keys and values come from R, the encoder's output." : ""}`,
    ),
    rotary &&
      sentence(
        "Rotary positions turn each pair of dimensions by an angle that grows with the token's position, so a " +
          "score depends on the distance between the query and the key.",
      ),
    sharingInWords(sublayer),
    el(
      "div.maps",
      heatmap("X", matrix(sublayer.x), rows),
      from === "R" && heatmap("R", matrix(encoder.output), columns),
    ),
  );
}

function scoreCards(sublayer, map) {
  const { rows, columns } = KINDS[attentionView.kind];
  const size = sublayer.query.shape[2];
  const causal = attentionView.kind === "decoder";
  const unmasked = (config.scale_attention ? "scaled" : "scores") + (sublayer.bias ? " + B" : "");
  return [
    card(
      "Scores",
      formula("scores = Q·K^T"),
      sentence(
        "Each row's query meets each column's key. Their dot product is large where the two agree." +
          (config.scale_attention ? "" : " Unlike the paper's, this model does not divide it by √d_k."),
      ),
      map("Q·K^T", "scores", rows, { columns }),
    ),
    config.scale_attention &&
      card(
        "Scale",
        formula(`scaled = Q·K^T / √d_k, where √${size} = ${precise(Math.sqrt(size))}`),
        sentence("The same pattern in smaller numbers. Large ones would saturate the softmax and slow learning."),
        map("Q·K^T / √d_k", "scaled", rows, { columns }),
      ),
    sublayer.bias &&
      card(
        "Relative position bias",
        formula("B = bias[column − row]"),
        sentence(
          "This head learned one number for each distance, or range of distances, from the query to the key." +
            (config.share_relative_attention_bias ? " Every layer of the stack adds the same B." : ""),
        ),
        map("B", "bias", rows, { columns }),
      ),
    card(
      "Mask",
      formula(`masked = ${unmasked}${causal ? ", but −∞ where column > row" : ""}`),
      sentence(
        causal
          ? "A position must not see the later tokens that it has to predict, so their scores become −∞."
          : "The whole source may be seen, so nothing is hidden here. In a batch, padding would become −∞.",
      ),
      map("masked", "masked", rows, { columns }),
    ),
    card(
      "Softmax",
      formula("A = softmax(masked), row by row"),
      sentence(
        `Each row becomes weights that add up to 1: where that position looks.${causal ? " −∞ becomes 0." : ""}`,
      ),
      map("A", "weights", rows, { columns, weights: true }),
    ),
  ].filter(Boolean);
}

function resultCards(sublayer, map) {
  const { rows } = KINDS[attentionView.kind];
  const heads = everyHead(sublayer.z);
  const joined = heads[0].map((_, row) => heads.flatMap((head) => head[row]));
  const z = `Z_{${attentionView.head + 1}}`;
  const all = heads.length === 1 ? "Z_1" : `Z_1 … Z_{${heads.length}}`;
  return [
    el(
      "div.columns",
      card(
        "Weighted sum",
        formula(`${z} = A·V`),
        sentence(
          "Each position takes the average of the values, weighted by its row of A. That is this head's result.",
        ),
        map(z, "z", rows),
      ),
      card(
        "Concatenate the heads",
        formula(`Concat(${all})`),
        sentence("Every head has done the same. Their results are laid side by side."),
        heatmap("Concat(Z)", joined, rows, { parts: heads.length }),
      ),
    ),
    el(
      "div.columns",
      card(
        "Output projection",
        formula(`M = Concat(${all})·W_0${plusBias(0)}`),
        sentence("One more matrix blends what the heads found into one vector for each position."),
        heatmap("M", matrix(sublayer.update), rows),
      ),
      card(
        config.normalize_before ? "Add" : "Add and norm",
        formula(residualFormula("M")),
        sentence("The residual connection adds M to what came in, and the result goes to the next sublayer."),
        heatmap("output", matrix(sublayer.output), rows),
      ),
    ),
  ];
}

function attentionStages() {
  const sublayer = attentionSublayer();
  const map = (title, stage, rows, options) =>
    heatmap(title, matrix(sublayer[stage], attentionView.head), rows, options);
  const cards = scoreCards(sublayer, map);
  return [
    projectionCard(sublayer, map),
    range(Math.ceil(cards.length / 2)).map((row) => el("div.columns", cards.slice(2 * row, 2 * row + 2))),
    resultCards(sublayer, map),
  ];
}

function drawAttention() {
  const body = el("div");
  const control = (title, name, options) =>
    choices(title, `attention-${name}`, () => [options(chosenAttention().kind), chosenAttention()[name]]);
  const controls = [
    control("Kind", "kind", () => keptKinds.map((kind) => [kind, KINDS[kind].label])),
    control("Layer", "layer", (kind) => numbered(keptLayers(KINDS[kind].stack))),
    control("Head", "head", (kind) => numbered(headsOf(kind))),
  ];
  section("attention").append(panel("stages", controls, body));
  watch(chosenAttention, (view) => {
    attentionView = view;
    show(body, attentionStages());
  });
}

drawAttention();
