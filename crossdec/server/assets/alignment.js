// Shows a text and its translation as words, and marks the words that are aligned with the one pointed at.

export function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Fills `line` with `text`, and returns the elements that make up each span. Offsets count code points.
function fillWithWords(line, text, spans) {
  const characters = Array.from(text);
  const cuts = [...new Set([0, characters.length, ...spans.flat()])].sort((a, b) => a - b);
  const places = new Map(cuts.map((cut, place) => [cut, place]));
  const pieces = cuts.slice(1).map((end, place) => characters.slice(cuts[place], end).join(""));
  const words = spans.map(([start, end]) => {
    for (let place = places.get(start); place < places.get(end); place++) {
      if (typeof pieces[place] === "string") pieces[place] = element("span", "word", pieces[place]);
    }
    return pieces.slice(places.get(start), places.get(end));
  });
  for (const piece of pieces) line.append(piece);
  return words;
}

function wordAtOffset(box, offset) {
  const texts = document.createTreeWalker(box, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    offset -= texts.currentNode.length;
    if (offset < 0) return texts.currentNode.parentElement;
  }
}

// Scrolls the word's pane, but not the page, which would move under the pointer.
function reveal(word) {
  const pane = word.closest(".scroller");
  const [box, frame] = [word.getBoundingClientRect(), pane.getBoundingClientRect()];
  if (box.top < frame.top || box.bottom > frame.bottom)
    pane.scrollTop += box.top - frame.top - frame.height / 3;
}

export class Alignment {
  #partners = new Map(); // each word's words in the other text
  #current;

  // `mirror` lies under the textarea `input`. `onPoint` gets the marked pair as text, or "" for none.
  constructor(input, mirror, translation, onPoint) {
    Object.assign(this, { mirror, translation, onPoint });
    const wordUnder = ({ clientX, clientY }) =>
      document.elementsFromPoint(clientX, clientY).find((each) => this.#partners.has(each));
    for (const box of [input, translation]) {
      box.onpointermove = (event) => event.pointerType === "mouse" && this.#point(wordUnder(event));
      box.onpointerleave = (event) => event.pointerType === "mouse" && this.#point();
      box.onblur = () => this.#point();
    }
    input.onclick = (event) => this.#point(wordUnder(event));
    input.onkeyup = ({ key }) =>
      key.startsWith("Arrow") && this.#point(wordAtOffset(mirror, input.selectionStart));
    translation.onclick = (event) => this.#choose(wordUnder(event));
    translation.onfocus = () => translation.matches(":focus-visible") && this.#step(1);
    translation.onkeydown = (event) => {
      const forward = translation.matches(":dir(rtl)") ? -1 : 1;
      const step = { ArrowRight: forward, ArrowLeft: -forward, Home: -Infinity, End: Infinity }[event.key];
      if (!step || event.shiftKey || event.altKey || event.metaKey) return;
      event.preventDefault();
      this.#step(step);
    };
  }

  // Shows the parts, one a line. If they translate another text than `text`, no words are linked.
  show(text, parts, isRisky) {
    const fits = parts.map(({ source }) => source).join("\n") === text;
    this.#partners.clear();
    this.#current = undefined;
    this.mirror.replaceChildren(fits ? "" : text);
    this.translation.replaceChildren();
    parts.forEach((part, row) => {
      const links = (fits && part.alignment) || []; // [source start, source end, target start, target end]
      const [source, target] = [element("span"), element("span", isRisky(part) ? "risky" : "")];
      const read = fillWithWords(
        source,
        part.source,
        links.map((link) => link.slice(0, 2)),
      );
      const written = fillWithWords(
        target,
        part.translatedText,
        links.map((link) => link.slice(2)),
      );
      links.forEach((_, index) => {
        this.#link(read[index], written[index]);
        this.#link(written[index], read[index]);
      });
      if (fits) this.mirror.append(row ? "\n" : "", source);
      this.translation.append(row ? "\n" : "", target);
    });
  }

  #link(words, others) {
    for (const word of words)
      this.#partners.set(word, [...new Set([...(this.#partners.get(word) ?? []), ...others])]);
  }

  #marked() {
    return this.#current ? [this.#current, ...this.#partners.get(this.#current)] : [];
  }

  // Marks the word and its partners. Anything that is no linked word clears the marks.
  #point(word) {
    if (!this.#partners.has(word)) word = undefined;
    if (word === this.#current) return;
    for (const each of this.#marked()) each.classList.remove("marked");
    this.#current = word;
    for (const each of this.#marked()) each.classList.add("marked");
    const [own, ...others] = this.#marked().map((each) => each.textContent);
    this.onPoint(word ? `${own} ↔ ${others.join(" ")}` : "");
    if (others.length) reveal(this.#marked()[1]);
  }

  // A click, a tap or a key may also scroll the page. The chosen word comes last, so it stays in view.
  #choose(word) {
    this.#point(word);
    for (const each of this.#marked().reverse()) each.scrollIntoView({ block: "nearest" });
  }

  #step(by) {
    const words = [...this.translation.querySelectorAll(".word")];
    this.#choose(words[Math.max(0, Math.min(words.length - 1, words.indexOf(this.#current) + by))]);
  }
}
