// 4: from tokens to the first layer's input.

function positionsInWords() {
  if (config.position_embedding_type === "relative") {
    return "This model adds no position here: self-attention adds a bias for each distance to its scores (section 5).";
  }
  if (config.position_embedding_type === "rotary") {
    return "This model adds no position here: self-attention rotates each query and key by its position (section 5).";
  }
  if (config.position_embedding_type === "learned") {
    return "This model learned a vector for each position, just as it learned one for each token.";
  }
  const order =
    config.sinusoid_layout === "interleaved"
      ? "Sines and cosines alternate, as in the paper."
      : "This model puts all the sines first, and then the cosines.";
  return `The positional encoding is not learned: its columns are waves of ever longer wavelength. ${order}`;
}

/** The paper counts positions and pairs of dimensions from 0, and this page from 1. */
function positionFormula() {
  const shift = config.position_offset - 1;
  const position = shift ? `(pos ${shift < 0 ? "−" : "+"} ${Math.abs(shift)})` : "pos";
  const exponent = config.sinusoid_layout === "fairseq" ? "(i − 1) / (d_{model}/2 − 1)" : "2(i − 1) / d_{model}";
  const angle = () => [`${position} / 10000`, el("sup", math(exponent))];
  return [
    el(
      "p.formula",
      ["sin", "cos"].map((wave) => el("span", `${wave}(`, angle(), ")")),
    ),
    el("p.note", "pos is the token's position, and i numbers the pairs of a sine and a cosine. Both count from 1."),
  ];
}

function drawEmbedding() {
  const sides = ["decoder", "encoder"];
  const read = () => chosen("embedding-side", sides);
  const body = el("div.card");
  const embedding = config.scale_embedding ? "Embedding · √d_{model}" : "Embedding";
  const total = ADDS_POSITIONS ? `${embedding} + Position` : embedding;

  function draw(side) {
    const [stack, axis] = side === "decoder" ? [decoder, targetAxis] : [encoder, sourceAxis];
    const [embeddings, positions, x] = [stack.embeddings, stack.positions, stack.x].map((each) => matrix(each));
    // The terms of a sum share its colours, so that their sizes compare.
    const shared = config.normalize_embedding ? {} : { limit: colourLimit(x, 0.99) };
    show(
      body,
      formula(`X = ${config.normalize_embedding ? `${NORM}(${total})` : total}`),
      el(
        "div.maps",
        (ADDS_POSITIONS || config.normalize_embedding) && heatmap(embedding, embeddings, axis, shared),
        ADDS_POSITIONS && heatmap("+ Position", positions, axis, shared),
        heatmap(config.normalize_embedding ? "X, after the norm" : ADDS_POSITIONS ? "= X" : "X", x, axis),
      ),
      sentence(`Each row is one token's vector of ${config.d_model} numbers. ${positionsInWords()}`),
      config.position_embedding_type === "sinusoidal" && positionFormula(),
    );
  }

  section("embedding").append(
    panel(
      "vectors",
      choices("Input of the", "embedding-side", () => [named(sides), read()]),
      body,
    ),
  );
  watch(read, draw);
}

drawEmbedding();
