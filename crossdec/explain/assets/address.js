// The address is the page's only state, as in `#attention&attention-layer=2&decoding-step=5`. So every view can be
// linked, and Back returns to the one before. The first part names the section.

const section = (id) => document.getElementById(id);
const updates = [];
let currentSection, address;

function readAddress() {
  const [id, ...parts] = location.hash.slice(1).split("&");
  [currentSection, address] = [id, new URLSearchParams(parts.join("&"))];
}

/** The address counts from 1, as the page does. */
const inAddress = (value) => String(typeof value === "number" ? value + 1 : value);

/** The one of `values` that the address names, or else the first. */
const chosen = (key, values) => values.find((value) => inAddress(value) === address.get(key)) ?? values[0];

/** Call `draw(read())` now, and again whenever the address changes what `read` returns. */
function watch(read, draw) {
  let drawn;
  function update() {
    const state = read();
    if (JSON.stringify(state) === drawn) return;
    drawn = JSON.stringify(state);
    draw(state);
  }
  updates.push(update);
  update();
}

function redraw() {
  const focused = document.activeElement?.id;
  hideReadout();
  for (const update of updates) update();
  if (focused) section(focused)?.focus({ preventScroll: true }); // it may have been drawn anew
}

/** The address after these changes. A value of null removes its key. */
function hashFor(id, changes) {
  const changed = new URLSearchParams(address);
  for (const [key, value] of Object.entries(changes)) {
    if (value === null) changed.delete(key);
    else changed.set(key, inAddress(value));
  }
  return `#${[id, ...(changed.size ? [changed] : [])].join("&")}`;
}

/** Make the changes, as a new entry of the browser's history unless they `replace` the last. */
function navigate(id, changes, replace = false) {
  const hash = hashFor(id, changes);
  try {
    history[replace || hash === location.hash ? "replaceState" : "pushState"]("visited", "", hash);
  } catch {
    // A notebook's frame has no address of its own.
  }
  [currentSection, address] = [id, new URLSearchParams(hash.slice(id.length + 1))];
  redraw();
}

/** `scrollIntoView` would scroll a notebook around the page too. */
function scrollToSection() {
  const target = section(currentSection);
  if (!target) return;
  target.focus({ preventScroll: true });
  scrollBy(0, target.getBoundingClientRect().top - menuHeight());
}

const menuHeight = () => document.querySelector("nav").offsetHeight;

function goTo(id, changes = {}) {
  navigate(id, changes);
  scrollToSection();
}

/** A click handler for a link. In a notebook's frame a plain link would load the notebook itself. */
const following = (id, changes) => (event) => {
  event.preventDefault();
  goTo(id, changes);
};

for (const link of document.querySelectorAll("nav a")) link.addEventListener("click", following(link.hash.slice(1)));

/** The browser restores the scroll position of an entry that was visited before. */
function arrive() {
  if (history.state !== null) return;
  scrollToSection();
  try {
    history.replaceState("visited", "");
  } catch {
    // As above.
  }
}

readAddress();
addEventListener("DOMContentLoaded", arrive);
addEventListener("popstate", () => {
  readAddress();
  redraw();
  arrive();
});
