// The heading, and 1: the encoder and the decoder as two towers.

const cutMark = () => el("span.cut", "cut off");

/** Explains the spelling of bytes by an example from this trace, if it has any. */
function bytesInWords() {
  const listed = [...predictions, ...search.steps.flatMap(({ beams }) => beams)].flatMap((each) => each.likeliest);
  const candidates = search.steps.flatMap((step) => step.candidates.map(({ choice }) => choice));
  const tokens = [...encoder.tokens, ...decoder.tokens, ...[...listed, ...candidates].map(({ token }) => token)];
  const example = (pattern) => tokens.map((token) => token.match(pattern)).find(Boolean);
  const [part, stray] = [example(/([^\]])\[(\d)\/(\d)\]/u), example(/\[0x[0-9A-F]{2}\]/)];
  return [
    (part || stray) && " A character that has no token of its own is split into its UTF-8 bytes.",
    part ? [" ", spelled(part[0]), ` is byte ${part[2]} of the ${part[3]} that make up ${part[1]}.`] : null,
    stray ? [" ", spelled(stray[0]), " is a byte whose character was not completed."] : null,
  ].filter(Boolean);
}

function drawWarnings() {
  const warning = (title, text) => el("p.warning", el("b", title), " ", text);
  show(
    section("warnings"),
    search.cut &&
      warning(
        "The translation was cut off.",
        `The model had not ended it after ${counted(search.finished[0].ids.length, "token")}, ` +
          "the most that the search allows for this source.",
      ),
    trace.unknown.length > 0 &&
      warning(
        "The model cannot see all of the source.",
        `Its tokenizer lacks ${trace.unknown.join(" ")}, and gives it the unknown token in their place.`,
      ),
  );
}

function drawHeading() {
  const line = (name, language, text, side, cut = false) => [
    el("dt", language ? `${name} (${language})` : name),
    el(`dd.${side}`, el("bdi", text), cut && cutMark()),
  ];
  show(
    section("sentences"),
    line("Source", trace.source_lang, trace.source, "source"),
    line("Translation", trace.target_lang, trace.translation, "target", search.cut),
    trace.target !== null && line("Given target", null, trace.target, "chosen"),
  );
  const partial = [...encoder.layers, ...decoder.layers].includes(null);
  const kept = [...new Set([...keptLayers(encoder), ...keptLayers(decoder)])].sort((a, b) => a - b);
  show(
    section("facts"),
    math(
      `${config.encoder_layers} encoder and ${counted(config.decoder_layers, "decoder layer")}, ` +
        `d_{model} = ${config.d_model}, ${config.normalize_before ? "pre-norm" : "post-norm"} (${NORM}), ` +
        `${config.position_embedding_type} positions, a vocabulary of ${counted(config.target_vocab_size, "token")}. ` +
        "A dot in a token is a space.",
    ),
    bytesInWords(),
    partial && ` Layers in this page: ${kept.map((index) => index + 1).join(", ")}; --layers chooses others.`,
  );
}

function tower(stack, side, name, sublayers, top) {
  const layer = (kept, index) =>
    el(
      "div.block.layer",
      el("b", `${name} ${index + 1}`),
      sublayers.map(([label, open]) =>
        el(
          label === "cross-attention" ? "button.source" : "button",
          { disabled: !kept, click: () => open(index) },
          label,
        ),
      ),
    );
  return el(
    `div.tower.${side}`,
    chips(stack.tokens, side),
    el("div.block", `embedding${ADDS_POSITIONS ? " + position" : ""}${config.normalize_embedding ? ", norm" : ""}`),
    stack.layers.map(layer),
    config.normalize_before && el("div.block", "norm"),
    top,
  );
}

function drawStack() {
  const attend = (kind) => (layer) => openAttention(kind, layer);
  const memory = el("div.block.memory", `the encoder's output, ${encoder.output.shape.join(" × ")}`);
  const left = tower(
    encoder,
    "source",
    "Encoder",
    [
      ["self-attention", attend("encoder")],
      ["feed-forward", (layer) => openFeedForward("encoder", layer)],
    ],
    memory,
  );
  const right = tower(
    decoder,
    "target",
    "Decoder",
    [
      ["masked self-attention", attend("decoder")],
      ["cross-attention", attend("cross")],
      ["feed-forward", (layer) => openFeedForward("decoder", layer)],
    ],
    [
      el("div.block", trace.target === null ? "linear, softmax" : "linear, softmax, scored on the target"),
      chips(predictions.map(({ label }) => label.token), "chosen"),
    ],
  );
  const wires = svg("svg", { class: "wires", "aria-hidden": "true" });
  const towers = el("div.towers", left, right, wires);
  section("stack").append(el("div.card", towers));

  new ResizeObserver(() => {
    const origin = towers.getBoundingClientRect();
    const middle = (box) => box.top + box.height / 2 - origin.top;
    const from = memory.getBoundingClientRect();
    const wire = (layer) => {
      const to = layer.getBoundingClientRect();
      const [start, end] = [from.right - origin.left, to.left - origin.left - 1];
      const d = `M${start} ${middle(from)} H${(start + end) / 2} V${middle(to)} H${end} m-7 -5 l7 5 l-7 5`;
      return svg("path", { d });
    };
    show(wires, [...right.querySelectorAll(".layer")].map(wire));
  }).observe(towers);
}

drawHeading();
drawWarnings();
drawStack();
