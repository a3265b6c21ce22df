// Elements and controls. Strings only ever become text nodes, so no sentence or token can be markup.

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child !== false && child !== null));
  return node;
}

/** `el("p.note", {title: "…"}, children…)`. An attribute that is a function listens for that event. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  const node = filled(document.createElement(tag), attributes, children);
  node.classList.add(...classes);
  return node;
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function show(parent, ...children) {
  parent.replaceChildren();
  filled(parent, {}, children);
}

/** Our own notation, never a token: `d_k` and `d_{model}` get subscripts, and `K^T` a superscript. */
function math(text) {
  const script = (part) => el(part[0] === "_" ? "sub" : "sup", part.replace(/[_^{}]/g, ""));
  return text.split(/([_^](?:\{\w+\}|\w))/).map((part, at) => (at % 2 ? script(part) : part));
}

const card = (title, ...children) => el("div.card", el("h3", title), children);
const formula = (...equations) => el("p.formula", equations.map((each) => el("span", math(each))));
const sentence = (text) => el("p", math(text));
const scrolling = (child) => el("div.scroll", child);

function spelled(token) {
  const mark = (part) => (part === " " ? el("i", "·") : el("small", part));
  const parts = token.split(new RegExp(`( |${BYTE_MARK.source})`));
  return el("bdi.spelled", parts.map((part, at) => (at % 2 ? mark(part) : part)));
}

const chip = (token, side) => el(`span.chip.${side}`, spelled(token));
const chips = (tokens, side) => el("div.chips", tokens.map((token) => chip(token, side)));

/** Radio buttons for `view[key]`, from [value, label] pairs. The browser handles their keyboard input. */
function choices(title, options, view, key, redraw) {
  const name = `${view.name}-${key}`;
  const buttons = options.map(([value, label]) => {
    const change = () => {
      view[key] = value;
      redraw();
      viewChanged(view);
    };
    // Without autocomplete=off, the browser would restore a choice behind the page's back.
    const attributes = { type: "radio", name, value, checked: view[key] === value, autocomplete: "off", change };
    return el("label", el("input", attributes), label);
  });
  return el("div.choices", { role: "radiogroup", "aria-label": title }, el("span", title), buttons);
}

const numbered = (indices) => indices.map((index) => [index, String(index + 1)]);

/** A table. A heading that starts with "#" is over a column of numbers. */
function list(headings, rows) {
  const heading = (text) => (text.startsWith("#") ? el("th.number", text.slice(1)) : el("th", text));
  return scrolling(el("table.list", el("tr", headings.map(heading)), rows));
}

/** Bars for the likeliest tokens. The chosen one is added if it is not among them. */
function bars(likeliest, chosen, logSum = null) {
  const listed = !chosen || likeliest.some(({ id }) => id === chosen.id) ? likeliest : [...likeliest, chosen];
  const rows = listed.map((choice) =>
    el(
      choice.id === chosen?.id ? "tr.chosen" : "tr",
      el("td", spelled(choice.token)),
      logSum !== null && el("td.number", fixed(logProbability(choice) + logSum)),
      el("td.track", el("div.bar", { style: `width: ${100 * probability(choice)}%` })),
      el("td.number", percent(probability(choice))),
    ),
  );
  return list(["Token", ...(logSum === null ? [] : ["#Logit"]), "", "#Probability"], rows);
}

const ruler = document.createElement("canvas").getContext("2d");

function textWidth(text, pixels) {
  ruler.font = `${pixels}px ${getComputedStyle(document.body).fontFamily}`;
  return ruler.measureText(text).width;
}

function curve(x1, y1, x2, y2) {
  const middle = (x1 + x2) / 2;
  return `M${x1} ${y1} C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}`;
}

/** A bar of controls that stays in view. Its section learns its height, so that column labels stick below it. */
function stickyControls(id, ...children) {
  const bar = el("div.controls.sticky", children);
  new ResizeObserver(() => section(id).style.setProperty("--controls", `${bar.offsetHeight}px`)).observe(bar);
  return bar;
}
