// A matrix as colours, with tokens on its axes and a readout for the pointer and the arrow keys.

const [BLUE, WHITE, RED, INDIGO, GREY] = [[33, 102, 172], [255, 255, 255], [190, 54, 40], [55, 44, 150], [214, 217, 224]];
const MOVES = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
const MAX_WRITTEN = 18; // columns up to which the cells can show their values
const readout = document.getElementById("readout");

const sourceAxis = { tokens: encoder.tokens, side: "source" };
const targetAxis = { tokens: decoder.tokens, side: "target" };

/** The size that gets the full colour. In vectors, a few outliers would leave all the rest pale. */
function colourLimit(values, share) {
  const sizes = Float64Array.from(values.flat().filter(Number.isFinite), Math.abs).sort();
  return sizes[Math.floor(share * (sizes.length - 1))] || sizes.at(-1) || 1;
}

function paint(values, limit, positive) {
  const canvas = el("canvas", { width: values[0].length, height: values.length });
  const image = new ImageData(canvas.width, canvas.height);
  values.flat().forEach((value, at) => {
    const strength = Math.min(1, Math.abs(value) / limit);
    const mixed = (value < 0 ? BLUE : positive).map((full) => 255 + (full - 255) * strength);
    image.data.set([...(Number.isFinite(value) ? mixed : GREY), 255], 4 * at);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return canvas;
}

function written(values, limit) {
  const digits = limit >= 100 ? 0 : limit >= 2 ? 1 : 2;
  const cell = (value) => {
    const dark = Number.isFinite(value) && Math.abs(value) > 0.62 * limit;
    return el(dark ? "span.light" : "span", value === 0 ? "0" : fixed(value, digits));
  };
  const style = `grid-template-columns: repeat(${values[0].length}, minmax(0, 1fr))`;
  return el("div.values", { style }, values.flat().map(cell));
}

function legend(low, high, colours) {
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
  const labels = (axis, kind) => el(`div.${kind}-labels.${axis.side}`, axis.tokens.map(spelled));
  const [rowLabels, columnLabels] = [labels(rows, "row"), columns && labels(columns, "column")];

  const rowHeight = columns && width <= MAX_WRITTEN ? 27 : height > 24 ? 15 : 19;
  const widths = columns ? `min-width: ${15 * width}px; max-width: ${56 * width}px` : `min-width: ${width}px`;
  columnLabels?.setAttribute("style", widths);
  const plot = el(
    "div.plot",
    {
      tabindex: 0,
      role: "application",
      "aria-label": `${title.replace(/[_^{}]/g, "")}, ${height} by ${width}. The arrow keys read its values.`,
      style: `height: ${rowHeight * height}px; font-size: ${columns ? 16 * width : 16}px; ${widths}`,
    },
    paint(values, limit, weights ? INDIGO : RED),
    columns && width <= MAX_WRITTEN && written(values, limit),
    range(parts - 1).map((part) => el("div.divider", { style: `left: ${(100 * (part + 1)) / parts}%` })),
  );

  explore(plot, height, width, (row, column) => {
    for (const label of document.querySelectorAll(".heat .current")) label.classList.remove("current");
    if (row === null) return null;
    rowLabels.children[row].classList.add("current");
    columnLabels?.children[column].classList.add("current");
    const across = columns ? [" → ", spelled(columns.tokens[column])] : `, dimension ${column}`;
    return [spelled(rows.tokens[row]), across, ": ", el("b", precise(values[row][column]))];
  });

  const scale = weights ? legend(0, 1, [WHITE, INDIGO]) : legend(-limit, limit, [BLUE, WHITE, RED]);
  return el(
    width > (columns ? 28 : 256) ? "figure.broad" : "figure",
    { "data-name": title },
    el("figcaption", el("b", math(title)), `${height} × ${width}`, scale),
    scrolling(el("div.heat", rowLabels, columnLabels, plot)),
  );
}

/** Follow the pointer and the keys over a plot. `describe(row, column)` words a cell; null means none. */
function explore(plot, height, width, describe) {
  const cursor = el("div.cursor", { hidden: true });
  const within = (value, count) => Math.max(0, Math.min(count - 1, Math.floor(value)));
  let [row, column] = [0, 0];

  function visit(newRow, newColumn, reveal) {
    [row, column] = [within(newRow, height), within(newColumn, width)];
    const [across, down] = [100 / width, 100 / height];
    cursor.style.cssText = `left: ${across * column}%; top: ${down * row}%; width: ${across}%; height: ${down}%`;
    cursor.hidden = readout.hidden = false;
    if (reveal) cursor.scrollIntoView({ block: "nearest", inline: "nearest" });
    show(readout, describe(row, column));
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

  const focus = () => plot.matches(":focus-visible") && visit(row, column, true);
  filled(plot, { pointermove: point, click: point, pointerleave: leave, blur: leave, focus, keydown }, [cursor]);
}
