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

function positionFormula() {
  const position = config.position_offset ? `(pos + ${config.position_offset})` : "pos";
  const exponent = config.sinusoid_layout === "fairseq" ? "i / (d_{model}/2 − 1)" : "2i / d_{model}";
  const angle = () => [`${position} / 10000`, el("sup", math(exponent))];
  return el("p.formula", ["sin", "cos"].map((wave) => el("span", `${wave}(`, angle(), ")")));
}

function drawEmbedding() {
  const view = linkedView("embedding", { side: ["decoder", "encoder"] });
  const body = el("div.card");
  const embedding = config.scale_embedding ? "Embedding · √d_{model}" : "Embedding";
  const total = ADDS_POSITIONS ? `${embedding} + Position` : embedding;

  function draw() {
    const [stack, axis] = view.side === "decoder" ? [decoder, targetAxis] : [encoder, sourceAxis];
    const [embeddings, positions, x] = [stack.embeddings, stack.positions, stack.x].map((each) => matrix(each));
    // The terms of a sum share its colours, so that their sizes compare.
    const shared = config.normalize_embedding ? {} : { limit: colourLimit(x, 0.99) };
    show(
      body,
      formula(`X = ${config.normalize_embedding ? `${NORM}(${total})` : total}`),
      sentence(`Each row is one token's vector of ${config.d_model} numbers. ${positionsInWords()}`),
      config.position_embedding_type === "sinusoidal" && positionFormula(),
      el(
        "div.maps",
        (ADDS_POSITIONS || config.normalize_embedding) && heatmap(embedding, embeddings, axis, shared),
        ADDS_POSITIONS && heatmap("+ Position", positions, axis, shared),
        heatmap(config.normalize_embedding ? "X, after the norm" : ADDS_POSITIONS ? "= X" : "X", x, axis),
      ),
    );
  }

  const sides = [["decoder", "decoder"], ["encoder", "encoder"]];
  section("embedding").append(el("div.controls", choices("Input of the", sides, view, "side", draw)), body);
  draw();
}

drawEmbedding();
