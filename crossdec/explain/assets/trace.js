"use strict";
// The trace, and how its numbers and tokens are written.

const trace = JSON.parse(document.getElementById("trace").textContent);
const { config, encoder, decoder, search, predictions } = trace;
const winner = search.finished[search.chosen ?? 0];
const startToken = decoder.tokens[0];

// The formulas follow the model's config.
const NORM = config.norm_type === "rms_norm" ? "RMSNorm" : "LayerNorm";
const ADDS_POSITIONS = ["sinusoidal", "learned"].includes(config.position_embedding_type);
const plusBias = (subscript) => (config.use_bias ? ` + b_${subscript}` : "");

/** What a token's spelling adds when it holds part of a character: `[1/3]`, `[1-2/3]`, or a stray `[0xE6]`. */
const BYTE_MARK = /\[(?:\d(?:-\d)?\/\d|0x[0-9A-F]{2})\]/;
/** An invisible character is spelled by its code point. */
const ESCAPE = /\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})/;
const CHARACTER = `(?:${ESCAPE.source}|.)`;

function fromHalf(bits) {
  const sign = bits >> 15 ? -1 : 1;
  const exponent = (bits >> 10) & 31;
  const fraction = (bits & 1023) / 1024;
  if (exponent === 31) return fraction ? NaN : sign * Infinity;
  return sign * (exponent ? (1 + fraction) * 2 ** (exponent - 15) : fraction * 2 ** -14);
}

/** A stored tensor as an array of rows. One that has heads gives the rows of one head. */
function matrix({ blob, scale, shape }, head = 0) {
  const bytes = atob(trace.blobs[blob]);
  const [rows, columns] = shape.slice(-2);
  return range(rows).map((row) =>
    range(columns).map((column) => {
      const at = 2 * ((head * rows + row) * columns + column);
      return scale * fromHalf(bytes.charCodeAt(at) | (bytes.charCodeAt(at + 1) << 8));
    }),
  );
}

const everyHead = (tensor) => range(tensor.shape[0]).map((head) => matrix(tensor, head));
const keptLayers = (stack) => range(stack.layers.length).filter((index) => stack.layers[index]);
const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** JSON has no infinity, so a log-probability of −∞ arrives as null. */
const logProbability = (choice) => choice.log_probability ?? -Infinity;
const probability = (choice) => Math.exp(logProbability(choice));

const typeset = (text) => text.replace("Infinity", "∞").replaceAll("-", "−");
const fixed = (value, digits = 2) => typeset(value.toFixed(digits).replace(/^-(?=[0.]+$)/, ""));

function precise(value) {
  const rounded = Number(value.toPrecision(3));
  return typeset(rounded && Math.abs(rounded) < 1e-4 ? rounded.toExponential() : String(rounded));
}

function percent(share) {
  if (share > 0 && share < 0.0001) return "<0.01%";
  return `${(100 * share).toFixed(share < 0.01 ? 2 : 1)}%`;
}

/** A token with a circle under a leading accent, which would otherwise have nothing to stand on. */
const standing = (token) => token.replace(/^\p{M}/u, "◌$&");

/** A token with a dot for each of its spaces. */
const dotted = (token) => standing(token).replaceAll(" ", "·");

/** Tokens as one text. A character whose bytes are all there is written once, and any other part keeps its mark. */
function joined(tokens) {
  const [first, middle] = [String.raw`${CHARACTER}\[1(?:-\d)?/\d\]`, String.raw`${CHARACTER}\[[23](?:-3)?/\d\]`];
  const whole = String.raw`${first}(?:${middle})*?(${CHARACTER})\[(?:\d-)?(\d)/\2\]`;
  return tokens.join("").replace(new RegExp(whole, "gu"), "$1");
}
