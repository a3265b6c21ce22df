// The reader's choices live in the address, as in `#attention&attention-layer=2&decoding-step=5`, so that a view
// can be linked and the Back button returns to it. The first part names the section.

const section = (id) => document.getElementById(id);
const [linkedSection, ...linkedChoices] = location.hash.slice(1).split("&");
const address = new URLSearchParams(linkedChoices.join("&"));
let currentSection = linkedSection;

/** The address counts from 1, as the page does. */
const inAddress = (value) => String(typeof value === "number" ? value + 1 : value);

/** A view's state. Each field lists the values that it can take, its default first. */
function linkedView(name, fields) {
  const chosen = ([key, values]) => [
    key,
    values.find((value) => inAddress(value) === address.get(`${name}-${key}`)) ?? values[0],
  ];
  return { name, ...Object.fromEntries(Object.entries(fields).map(chosen)) };
}

function writeAddress() {
  try {
    history.replaceState(null, "", `#${[currentSection, ...(address.size ? [address] : [])].join("&")}`);
  } catch {
    // A notebook's frame has no address of its own.
  }
}

/** Call after any change to a view. A view is named after the element that shows it. */
function viewChanged({ name, ...fields }) {
  hideReadout();
  for (const [key, value] of Object.entries(fields)) address.set(`${name}-${key}`, inAddress(value));
  if (section(name)) currentSection = name;
  writeAddress();
}

/** `scrollIntoView` would scroll a notebook around the page too. */
function goTo(id) {
  const target = section(id);
  target.focus({ preventScroll: true });
  scrollBy(0, target.getBoundingClientRect().top - parseFloat(getComputedStyle(target).scrollMarginTop));
  currentSection = id;
  writeAddress();
}

function goToLinkedSection() {
  const id = location.hash.slice(1).split("&")[0];
  section(id)?.scrollIntoView();
}

// In a notebook's frame a plain link would load the notebook itself.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    goTo(link.hash.slice(1));
  });
}

// On a reload or a return, the browser restores the scroll position itself.
addEventListener("DOMContentLoaded", () => {
  if (performance.getEntriesByType("navigation")[0]?.type === "navigate") goToLinkedSection();
});

addEventListener("hashchange", () => {
  goToLinkedSection();
  location.reload();
});
