// The page's state, and what each action does to it. view.js draws the state, and server.js makes the requests.

import { Alignment } from "./alignment.js";
import { describeServer, fetchTranslatedFile, translateFile, translateText } from "./server.js";
import { $, render, reversed, targetsOf } from "./view.js";

const PAUSE = 400; // milliseconds without typing, after which the text is translated
const SLOW = 10_000; // milliseconds of waiting, after which the page says so
const STORE = `crossdec ${location.pathname}`; // one site may have several servers

let state = {
  server: undefined, // its languages and settings, once it has answered
  tab: "text", // or "file"; also the name of the tab's input in this state
  source: "",
  target: "",
  key: "",
  text: "",
  file: undefined,
  // Each tab has a job of its own: the `controller` that stops it, `progress` while it runs,
  // and then the translation's `parts` or an `error`.
  jobs: { text: {}, file: {} },
  notice: undefined, // a message that lasts until the next change
};

const alignment = new Alignment($("text"), $("mirror"), $("translation"), (pair) =>
  update({ notice: pair ? { text: pair, kind: "pair" } : undefined }),
);

function update(changes) {
  const before = state;
  state = { ...state, notice: undefined, ...changes };
  render(state, before, alignment);
}

// The browser's tab remembers what was typed and chosen. Its storage may be full or forbidden.
function remember() {
  const { tab, source, target, key, text } = state;
  try {
    sessionStorage.setItem(STORE, JSON.stringify({ tab, source, target, key, text }));
  } catch {}
}

function remembered() {
  try {
    return JSON.parse(sessionStorage.getItem(STORE));
  } catch {}
}

// Makes `work` the current tab's job, in place of the last, and shows its progress, result or error.
// `shown` are the parts to show meanwhile.
async function run(progress, work, shown) {
  const { tab } = state;
  const controller = new AbortController();
  const report = (job) => {
    if (!controller.signal.aborted) update({ jobs: { ...state.jobs, [tab]: { controller, ...job } } });
  };
  state.jobs[tab].controller?.abort();
  report({ progress, parts: shown });
  const slow = setTimeout(() => report({ progress: `${progress} This is taking a while.` }), SLOW);
  try {
    report({ parts: await work(controller.signal) });
  } catch (error) {
    report({ error: error.message });
  }
  clearTimeout(slow);
}

function translate(pause = 0) {
  const { tab } = state;
  const isEmpty = tab === "text" ? !state.text.trim() : !state.file;
  const work = async (signal) => {
    if (!isEmpty) await new Promise((resolve) => setTimeout(resolve, pause));
    signal.throwIfAborted();
    if (!state.server) {
      const server = await describeServer(signal);
      update({ server, ...servedDirection(server, state) });
    }
    if (!isEmpty) return (tab === "text" ? translateText : translateFile)(state, signal);
  };
  if (isEmpty) run("Connecting…", work);
  else run("Translating…", work, tab === "text" ? state.jobs.text.parts : undefined);
}

// Returns the direction, with the server's default for a language that it does not serve there.
function servedDirection(server, { source, target }) {
  if (!targetsOf(server, source).length) source = server.language.source.code;
  const targets = targetsOf(server, source).map(({ code }) => code);
  return {
    source,
    target: [target, server.language.target.code, ...targets].find((code) => targets.includes(code)),
  };
}

// Drops the translations of the `outdated` tabs. The tab that is shown is translated if it has none.
function change(changes, outdated = []) {
  const jobs = { ...state.jobs };
  for (const tab of outdated) {
    jobs[tab].controller?.abort();
    jobs[tab] = {};
  }
  update({ ...changes, jobs });
  const { parts, progress } = jobs[state.tab];
  if (!parts && !progress) translate();
}

const chooseFile = (file) => change({ tab: "file", file }, ["file"]);
const chooseDirection = (changes) => change(changes, ["text", "file"]);

function swap() {
  const { parts, progress } = state.jobs.text;
  const text = state.tab === "text" && parts && !progress ? $("translation").textContent : state.text;
  chooseDirection({ ...reversed(state), text });
}

async function copy() {
  let isCopied = true;
  try {
    await navigator.clipboard.writeText($("translation").textContent);
  } catch {
    // Plain HTTP has no `navigator.clipboard`, except on localhost.
    getSelection().selectAllChildren($("translation"));
    isCopied = document.execCommand("copy");
  }
  update({ notice: { text: isCopied ? "Copied." : "Selected. Copy it with your browser." } });
}

function download() {
  const { parts } = state.jobs.file;
  const work = async (signal) => {
    const file = await fetchTranslatedFile(parts[0].translatedFileUrl, state.file.size, signal);
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: file.name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000); // by then the browser has read it
    return parts;
  };
  run("Downloading…", work, parts);
}

function drop({ files, items }) {
  const isFolder = [...items].some((item) => item.webkitGetAsEntry()?.isDirectory);
  if (files.length === 1 && !isFolder) return chooseFile(files[0]);
  const text = isFolder
    ? "That is a folder. Open it, and drop one of its files."
    : "Drop one file at a time.";
  update({ notice: { text, kind: "error" } });
}

$("text").oninput = () => {
  update({ text: $("text").value });
  translate(PAUSE);
};
$("text").onkeydown = ({ key, ctrlKey, metaKey }) => {
  if (key === "Enter" && (ctrlKey || metaKey)) translate();
};
$("translate").onclick = () => {
  if (state.tab === "file" && !state.file) $("file").click();
  else translate();
};
$("key").oninput = () => update({ key: $("key").value });
$("key").onchange = () => change({});
$("key").onkeydown = ({ key }) => {
  if (key === "Enter") change({});
};
$("source").onchange = $("target").onchange = () =>
  chooseDirection(servedDirection(state.server, { source: $("source").value, target: $("target").value }));
$("file").onchange = () => {
  if ($("file").files.length) chooseFile($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};
$("clear").onclick = () => {
  change(state.tab === "text" ? { text: "" } : { file: undefined }, [state.tab]);
  $(state.tab).focus();
};
$("swap").onclick = swap;
$("copy").onclick = copy;
$("download").onclick = download;
$("to-check").onclick = () => $("notes").focus();

for (const button of $("tabs").children) {
  button.onclick = () => change({ tab: button.value });
  button.onkeydown = ({ key }) => {
    if (key !== "ArrowLeft" && key !== "ArrowRight") return;
    const other = button.nextElementSibling ?? button.previousElementSibling;
    other.click();
    other.focus();
  };
}

// A file may be dropped anywhere. Dragged text is left to the browser.
for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.toggle("dropping", type === "dragover");
    if (type === "drop") drop(event.dataTransfer);
  });
}

// A phone may discard a hidden tab without a `pagehide`.
window.onpagehide = document.onvisibilitychange = remember;
state = { ...state, ...remembered() };
state.text = $("text").value || state.text; // typed before this script came
render(state, undefined, alignment);
translate();
