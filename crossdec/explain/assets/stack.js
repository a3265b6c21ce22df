// 1: the encoder and the decoder as two towers.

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
  const attend = (kind) => (layer) => goTo("stages", { "attention-kind": kind, "attention-layer": layer });
  const feed = (side) => (layer) => goTo("feed-forward", { "feed-forward-side": side, "feed-forward-layer": layer });
  const memory = el("div.block.memory", `the encoder's output, ${encoder.output.shape.join(" × ")}`);
  const left = tower(
    encoder,
    "source",
    "Encoder",
    [
      ["self-attention", attend("encoder")],
      ["feed-forward", feed("encoder")],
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
      ["feed-forward", feed("decoder")],
    ],
    [
      el("div.block", trace.target === null ? "linear, softmax" : "linear, softmax, scored on the target"),
      chips(
        predictions.map(({ label }) => label.token),
        "chosen",
      ),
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

drawStack();
