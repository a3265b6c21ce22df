// A matrix as colours, with tokens on its axes and a readout for the pointer and the arrow keys.

const [BLUE, RED, INDIGO, GREY] = [
  [33, 102, 172],
  [190, 54, 40],
  [55, 44, 150],
  [196, 200, 210],
];
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const MAX_WRITTEN = 18; // columns up to which the cells can show their values
const readout = document.getElementById("readout");
let hideReadout = () => {}; // replaced by the plot that shows it
addEventListener("resize", () => hideReadout()); // its cell has moved

const sourceAxis = { tokens: encoder.tokens, side: "source" };
const targetAxis = { tokens: decoder.tokens, side: "target" };

/** The size that gets the full colour. In vectors, a few outliers would leave all the rest pale. */
function colourLimit(values, share) {
  const sizes = Float64Array.from(values.flat().filter(Number.isFinite), Math.abs).sort();
  return sizes[Math.floor(share * (sizes.length - 1))] || sizes.at(-1) || 1;
}

/** The colour of a share of the limit. The curve keeps small values visible on a projector. */
const shade = (full, share) => full.map((channel) => 255 + (channel - 255) * Math.min(1, share) ** 0.7);

/** Whether white text contrasts more with a colour than black text does, by WCAG's relative luminance. */
function isDark([red, green, blue]) {
  const linear = (channel) => ((channel / 255 + 0.055) / 1.055) ** 2.4;
  return 0.2126 * linear(red) + 0.7152 * linear(green) + 0.0722 * linear(blue) < 0.179;
}

function paint(values, colourOf) {
  const canvas = el("canvas", { width: values[0].length, height: values.length });
  const image = new ImageData(canvas.width, canvas.height);
  values.flat().forEach((value, at) => image.data.set([...colourOf(value), 255], 4 * at));
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function cellValues(values, limit, colourOf) {
  const digits = limit >= 10 ? 0 : limit >= 2 ? 1 : 2;
  const cell = (value) => {
    const text = value === 0 ? "0" : fixed(value, digits);
    return el(isDark(colourOf(value)) ? "span.light" : "span", text);
  };
  const style = `grid-template-columns: repeat(${values[0].length}, minmax(0, 1fr))`;
  return el("div.values", { style }, values.flat().map(cell));
}

function legend(low, high, colourOf) {
  const colours = range(17).map((stop) => colourOf(low + ((high - low) * stop) / 16));
  const style = `background: linear-gradient(90deg, ${colours.map((each) => `rgb(${each})`)})`;
  return el("span.legend", precise(low), el("i", { style }), precise(high));
}

/**
 * `rows` and `columns` are axes of tokens; without `columns` they are a vector's dimensions.
 * `weights` run from 0 to 1, and `parts` divides the columns into that many heads.
 * `limit` is the size that gets the full colour.
 */
function heatmap(title, values, rows, { columns = null, weights = false, parts = 1, limit = null } = {}) {
  const [height, width] = [values.length, values[0].length];
  limit ??= weights ? 1 : colourLimit(values, columns ? 1 : 0.99);
  const colourOf = (value) =>
    Number.isFinite(value) ? shade(value < 0 ? BLUE : weights ? INDIGO : RED, Math.abs(value) / limit) : GREY;
  const labels = (axis, kind) => el(`div.${kind}-labels.${axis.side}`, axis.tokens.map(spelled));
  const [rowLabels, columnLabels] = [labels(rows, "row"), columns && labels(columns, "column")];

  const rowHeight = columns && width <= MAX_WRITTEN ? 27 : height > 24 ? 16 : 19;
  const widths = columns ? `min-width: ${16 * width}px; max-width: ${56 * width}px` : `min-width: ${width}px`;
  columnLabels?.setAttribute("style", widths);
  const plot = el(
    "div.plot",
    {
      tabindex: 0,
      role: "application",
      "aria-label": `${title.replace(/[_^{}]/g, "")}, ${height} by ${width}. The arrow keys read its values.`,
      style: `height: ${rowHeight * height}px; font-size: ${columns ? 16 * width : 16}px; ${widths}`,
    },
    paint(values, colourOf),
    columns && width <= MAX_WRITTEN && cellValues(values, limit, colourOf),
    range(parts - 1).map((part) => el("div.divider", { style: `left: ${(100 * (part + 1)) / parts}%` })),
  );

  const viewport = mapViewport(el("div.heat", rowLabels, columns && el("div.corner"), columnLabels, plot));
  attachReadout(plot, viewport, height, width, (row, column) => {
    for (const label of document.querySelectorAll(".heat .current")) label.classList.remove("current");
    if (row === null) return null;
    rowLabels.children[row].classList.add("current");
    columnLabels?.children[column].classList.add("current");
    const across = columns ? [" → ", spelled(columns.tokens[column])] : `, dimension ${column + 1}`;
    return [spelled(rows.tokens[row]), across, ": ", el("b", precise(values[row][column]))];
  });

  const scale = legend(weights ? 0 : -limit, limit, colourOf);
  return el(
    width > (columns ? 28 : 256) ? "figure.broad" : "figure",
    { "data-name": title },
    el("figcaption", el("b", math(title)), `${height} × ${width}`, scale),
    viewport,
  );
}

/**
 * Labels stick to the edge of whatever scrolls. That is the page while a map fits its width.
 * A wider map gets a box that scrolls both ways, since CSS cannot scroll a box along one axis alone.
 */
function mapViewport(map) {
  const viewport = el("div.viewport", map);
  const update = () => viewport.classList.toggle("scroll", map.offsetWidth > viewport.offsetWidth + 1);
  new ResizeObserver(() => requestAnimationFrame(update)).observe(viewport);
  return viewport;
}

/** Follow the pointer and the keys over a plot. `describe(row, column)` describes a cell; null means none. */
function attachReadout(plot, viewport, height, width, describe) {
  const cursor = el("div.cursor", { hidden: true });
  const within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
  let [row, column] = [0, 0];

  function visit(newRow, newColumn, reveal) {
    if (hideReadout !== leave) hideReadout();
    hideReadout = leave;
    [row, column] = [within(newRow, height), within(newColumn, width)];
    const [across, down] = [100 / width, 100 / height];
    cursor.style.cssText = `left: ${across * column}%; top: ${down * row}%; width: ${across}%; height: ${down}%`;
    cursor.hidden = readout.hidden = false;
    if (reveal) cursor.scrollIntoView({ block: "nearest", inline: "nearest" });
    show(readout, describe(row, column));
    place();
  }

  function place() {
    if (cursor.hidden) return;
    const cell = cursor.getBoundingClientRect();
    const room = document.documentElement.clientWidth - readout.offsetWidth - 4;
    readout.style.left = `${scrollX + Math.max(4, Math.min(cell.right + 6, room))}px`;
    readout.style.top = `${scrollY + cell.top - readout.offsetHeight - 6}px`;
  }

  function point({ clientX, clientY }) {
    const box = plot.getBoundingClientRect();
    visit(((clientY - box.top) / box.height) * height, ((clientX - box.left) / box.width) * width, false);
  }

  function leave() {
    if (cursor.hidden) return;
    cursor.hidden = readout.hidden = true;
    describe(null, null);
  }

  function keydown(event) {
    if (event.key === "Escape") leave();
    const move = { ...MOVES, Home: [0, -width], End: [0, width] }[event.key];
    if (!move) return;
    event.preventDefault();
    visit(row + move[0], column + move[1], true);
  }

  viewport.addEventListener("scroll", place);
  const focus = () => plot.matches(":focus-visible") && visit(row, column, true);
  filled(plot, { pointermove: point, click: point, pointerleave: leave, blur: leave, focus, keydown }, [cursor]);
}
