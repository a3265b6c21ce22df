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
const formula = (...equations) =>
  el(
    "p.formula",
    equations.map((each) => el("span", math(each))),
  );
const sentence = (text) => el("p", math(text));
const scrolling = (child) => el("div.scroll", child);

function spelled(token) {
  const mark = (part) => (part === " " ? el("i", "·") : el("small", part));
  const parts = standing(token).split(new RegExp(`( |${BYTE_MARK.source})`));
  return el(
    "bdi.spelled",
    parts.map((part, at) => (at % 2 ? mark(part) : part)),
  );
}

const chip = (token, side) => el(`span.chip.${side}`, spelled(token));
const chips = (tokens, side) =>
  el(
    "div.chips",
    tokens.map((token) => chip(token, side)),
  );

/**
 * Results with their controls. These come first for the keyboard, but are drawn last and stick to the bottom of the
 * window. So they are in view with any part of the results, and stay under the pointer when the page scrolls to those.
 */
const panel = (id, controls, ...results) =>
  el("div.panel", { id, tabindex: -1 }, el("div.controls", controls), el("div", results));

/** Make a control's changes. What the reader looks at keeps its place, and then as much of the result as fits is shown. */
function change(control, changes, replace = false) {
  const own = control.closest(".panel");
  if (!own) return navigate(currentSection, changes);
  const box = (element) => element.getBoundingClientRect();
  const cards = () => [...own.querySelectorAll(".card")];
  const [endsInView, first] = [
    box(own).bottom < innerHeight - 1,
    cards().findIndex((each) => box(each).bottom > menuHeight()),
  ];
  const anchor = () => (endsInView ? box(own).bottom : box(cards()[first] ?? own).top);
  const before = anchor();
  navigate(own.id, changes, replace);
  scrollBy(0, anchor() - before);

  const [above, below] = [box(own).top - menuHeight(), box(own).bottom - innerHeight];
  if (above > 0 && below > 0) scrollBy(0, Math.min(above, below));
  else if (above < 0 && below < -innerHeight / 3) scrollBy(0, Math.max(above, below));
}

/**
 * A choice for one key of the address. `read()` returns its [value, label] pairs and the present value.
 * It has radio buttons for a wide screen and a menu for a narrow one, and the browser handles their keyboard input.
 */
function choices(title, key, read) {
  const [buttons, menu] = [
    el("div", { role: "radiogroup", "aria-label": title }),
    el("select", { "aria-label": title, autocomplete: "off" }),
  ];
  const choose = (at) => change(menu, { [key]: read()[0][at][0] });
  menu.addEventListener("change", () => choose(menu.selectedIndex));
  watch(
    () => read()[0],
    (options) => {
      // Without autocomplete=off, the browser would restore a choice behind the page's back.
      const radio = (at) => el("input", { type: "radio", name: key, autocomplete: "off", change: () => choose(at) });
      show(
        buttons,
        options.map(([, label], at) => el("label", radio(at), label)),
      );
      show(
        menu,
        options.map(([, label]) => el("option", label)),
      );
    },
  );
  watch(read, ([options, present]) => {
    menu.selectedIndex = options.findIndex(([value]) => value === present);
    buttons.querySelectorAll("input")[menu.selectedIndex].checked = true;
  });
  return el("div.choices", el("span", title), buttons, menu);
}

const numbered = (indices) => indices.map((index) => [index, String(index + 1)]);
const named = (names) => names.map((name) => [name, name]);

/** One step for the whole page: step n of the search writes the token that position n of the forward pass predicts. */
const chosenStep = () => chosen("decoding-step", range(Math.max(search.steps.length, predictions.length)));

/** Buttons and a slider for `count` steps. `read()` returns the present one, and `changes(step)` leads to another. */
function stepper(title, count, read, changes) {
  const go = (step, replace) => step >= 0 && step < count && change(slider, changes(step), replace);
  let isDragged = false; // a whole drag is one entry of the history
  const slider = el("input", {
    ...{ type: "range", min: 1, max: count, autocomplete: "off", "aria-label": title },
    input: () => {
      go(slider.valueAsNumber - 1, isDragged);
      isDragged = true;
    },
    change: () => (isDragged = false),
  });
  const previous = el(
    "button.button",
    { "aria-label": "Previous", click: () => go(read() - 1) },
    "←",
    el("span.wide", " Previous"),
  );
  const next = el("button.button", { click: () => go(read() + 1) }, "Next →");
  const counter = el("output");
  watch(read, (step) => {
    slider.value = step + 1;
    previous.setAttribute("aria-disabled", step === 0);
    next.setAttribute("aria-disabled", step === count - 1);
    show(counter, `${title} ${step + 1} of ${count}`);
  });
  return el("div.stepper", previous, next, slider, counter);
}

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
