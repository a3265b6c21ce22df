// 5: one head of one attention sublayer, from Q, K and V to M.

const KINDS = {
  decoder: { label: "masked self-attention", stack: decoder, rows: targetAxis, columns: targetAxis },
  cross: { label: "cross-attention", stack: decoder, rows: targetAxis, columns: sourceAxis },
  encoder: { label: "encoder self-attention", stack: encoder, rows: sourceAxis, columns: sourceAxis },
};
const looking = { name: "attention", kind: "decoder", layer: keptLayers(decoder)[0], head: 0 };
const attentionControls = el("div.controls.sticky");
const attentionStages = el("div");

function attentionSublayer() {
  const layer = KINDS[looking.kind].stack.layers[looking.layer];
  return looking.kind === "cross" ? layer.cross_attention : layer.self_attention;
}

/** The residual connection and the norm around a sublayer whose result is called `update`. */
function residualFormula(update) {
  return config.normalize_before ? `output = input + ${update}` : `output = LayerNorm(X + ${update})`;
}

function inputInWords() {
  const first = looking.layer === 0 && looking.kind !== "cross";
  const before = looking.kind === "cross" ? "masked self-attention" : "the layer below";
  const origin = first ? "the X of section 4" : `the output of ${before}`;
  return config.normalize_before
    ? `The input is ${origin}. This model is pre-norm, so X here is LayerNorm(input).`
    : `X here is ${origin}.`;
}

function projectionCard(sublayer, map) {
  const { rows, columns } = KINDS[looking.kind];
  const from = looking.kind === "cross" ? "R" : "X";
  return card(
    "Queries, keys and values",
    formula("Q = X·W_q + b_q", `K = ${from}·W_k + b_k`, `V = ${from}·W_v + b_v`),
    sentence(
      "A query says what a position is looking for, a key what it can be found by, and a value what it hands " +
        `over. ${inputInWords()}${from === "R" ? " Keys and values come from R, the encoder's output." : ""}`,
    ),
    el(
      "div.maps",
      heatmap("X", matrix(sublayer.x), rows),
      from === "R" && heatmap("R", matrix(encoder.output), columns),
    ),
    el("div.maps", map("Q", "query", rows), map("K", "key", columns), map("V", "value", columns)),
  );
}

function scoreCards(sublayer, map) {
  const { rows, columns } = KINDS[looking.kind];
  const size = sublayer.query.shape[2];
  const causal = looking.kind === "decoder";
  return [
    card(
      "Compare",
      formula("scores = Q·K^T"),
      sentence("Each row's query meets each column's key. Their dot product is large where the two agree."),
      map("Q·K^T", "scores", rows, { columns }),
    ),
    card(
      "Scale",
      formula(`scaled = Q·K^T / √d_k, where √${size} = ${precise(Math.sqrt(size))}`),
      sentence("The same pattern in smaller numbers. Large ones would saturate the softmax and slow learning."),
      map("Q·K^T / √d_k", "scaled", rows, { columns }),
    ),
    card(
      "Mask",
      formula(causal ? "masked = −∞ where column > row" : "masked = scaled"),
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
      sentence(`Each row becomes weights that add up to 1: where that position looks.${causal ? " −∞ becomes 0." : ""}`),
      map("A", "weights", rows, { columns, weights: true }),
    ),
  ];
}

function resultCards(sublayer, map) {
  const { rows } = KINDS[looking.kind];
  const heads = everyHead(sublayer.z);
  const joined = heads[0].map((_, row) => heads.flatMap((head) => head[row]));
  const z = `Z_{${looking.head + 1}}`;
  const all = heads.length === 1 ? "Z_1" : `Z_1 … Z_{${heads.length}}`;
  return [
    el(
      "div.columns",
      card(
        "Gather",
        formula(`${z} = A·V`),
        sentence("Each position takes the average of the values, weighted by its row of A. That is this head's result."),
        map(z, "z", rows),
      ),
      card(
        "Join the heads",
        formula(`Concat(${all})`),
        sentence("Every head has done the same with its own Q, K and V. Their results are laid side by side."),
        heatmap("Concat(Z)", joined, rows, { parts: heads.length }),
      ),
    ),
    el(
      "div.columns",
      card(
        "Mix the heads",
        formula(`M = Concat(${all})·W_0 + b_0`),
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

function drawAttentionStages() {
  const sublayer = attentionSublayer();
  const map = (title, stage, rows, options) => heatmap(title, matrix(sublayer[stage], looking.head), rows, options);
  const [compare, scale, mask, softmax] = scoreCards(sublayer, map);
  show(
    attentionStages,
    projectionCard(sublayer, map),
    el("div.columns", compare, scale),
    el("div.columns", mask, softmax),
    resultCards(sublayer, map),
  );
}

/** The two stacks can differ in their layers and heads, so those controls follow the kind. */
function changeKind() {
  const layers = keptLayers(KINDS[looking.kind].stack);
  if (!layers.includes(looking.layer)) looking.layer = layers.at(-1);
  const heads = attentionSublayer().query.shape[0];
  looking.head = Math.min(looking.head, heads - 1);
  while (attentionControls.children.length > 1) attentionControls.lastChild.remove();
  attentionControls.append(
    choices("Layer", numbered(layers), looking, "layer", drawAttentionStages),
    choices("Head", numbered(range(heads)), looking, "head", drawAttentionStages),
  );
  drawAttentionStages();
}

function drawAttention() {
  const kinds = Object.entries(KINDS).filter(([, { stack }]) => keptLayers(stack).length);
  const options = kinds.map(([kind, { label }]) => [kind, label]);
  show(attentionControls, choices("Kind", options, looking, "kind", changeKind));
  changeKind();
}

function openAttention(kind, layer) {
  Object.assign(looking, { kind, layer });
  drawAttention();
  goTo("attention");
}

section("attention").append(attentionControls, attentionStages);
drawAttention();
