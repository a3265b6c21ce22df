// Shows a text and its translation as words, and marks the words that are aligned with the one pointed at.

const overlaps = (word, start, end) => word.start < end && start < word.end;

// Fills `box` with `text`, with an element for each aligned span. Offsets count code points, as Python's do.
function fill(box, text, spans) {
  const characters = Array.from(text);
  const cuts = [...new Set([0, characters.length, ...spans.flat()])].sort((a, b) => a - b);
  const aligned = new Uint8Array(characters.length);
  for (const [start, end] of spans) aligned.fill(1, start, end);
  const words = [];
  box.replaceChildren();
  cuts.slice(1).forEach((end, index) => {
    const start = cuts[index];
    const piece = characters.slice(start, end).join("");
    if (!aligned[start]) return box.append(piece);
    const element = Object.assign(document.createElement("span"), { textContent: piece });
    words.push({ element, start, end });
    box.append(element);
  });
  return words;
}

export function showAligned(boxes, texts, links, readout) {
  // A link is [source start, source end, target start, target end]; side 0 is the source.
  const span = (link, side) => link.slice(2 * side, 2 * side + 2);
  const words = boxes.map((box, side) => fill(box, texts[side], links.map((link) => span(link, side))));

  function mark(side, word) {
    for (const element of document.querySelectorAll(".marked")) element.className = "";
    readout.textContent = "";
    if (!word) return;
    const own = links.filter((link) => overlaps(word, ...span(link, side)));
    const others = words[1 - side].filter((other) => own.some((link) => overlaps(other, ...span(link, 1 - side))));
    word.element.className = "marked current";
    for (const other of others) other.element.className = "marked";
    readout.textContent = `${word.element.textContent} ↔ ${others.map((other) => other.element.textContent).join(" ")}`;
  }

  mark();
  boxes.forEach((box, side) => {
    let position = 0;
    box.onpointerover = box.onclick = (event) => {
      const index = words[side].findIndex((word) => word.element === event.target);
      if (index >= 0) mark(side, words[side][(position = index)]);
    };
    box.onfocus = () => mark(side, words[side][position]);
    box.onkeydown = (event) => {
      const forward = getComputedStyle(box).direction === "rtl" ? -1 : 1;
      const step = { ArrowRight: forward, ArrowLeft: -forward, Home: -Infinity, End: Infinity }[event.key];
      if (!step) return;
      event.preventDefault();
      position = Math.max(0, Math.min(words[side].length - 1, position + step));
      mark(side, words[side][position]);
    };
  });
}
