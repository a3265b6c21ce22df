// Draws the page from its state. Users' text only ever becomes text nodes.

import { element } from "./alignment.js";
import { countCharacters } from "./server.js";

const RISKY = 0.4; // from this risk on, a line is marked
const LONG = 160; // characters, beyond which the type is smaller

export const $ = (id) => document.getElementById(id);
const percent = (share) => `${Math.min(Math.round(100 * share), share < 1 ? 99 : 100)}%`;
const isRisky = ({ risk }) => risk >= RISKY;

export function targetsOf({ languages }, source) {
  const codes = languages
    .filter(({ code }) => [code, "auto"].includes(source))
    .flatMap(({ targets }) => targets);
  return languages.filter(({ code }) => codes.includes(code));
}

// Returns the opposite direction, if it is served.
export function reversed({ server, source, target, tab, jobs }) {
  const from = source === "auto" ? detectedIn(jobs[tab]) : source;
  if (server && targetsOf(server, target).some(({ code }) => code === from))
    return { source: target, target: from };
}

const nameOf = ({ languages }, wanted) => languages.find(({ code }) => code === wanted)?.name;
const detectedIn = ({ parts }) => parts?.[0].detectedLanguage?.language;

export function render(state, before, alignment) {
  const { server, tab, text, file, jobs } = state;
  const job = jobs[tab];
  const changed = (pick) => !before || pick(state) !== pick(before);

  $("card").dataset.tab = tab;
  $("card").setAttribute("aria-labelledby", `${tab}-tab`);
  for (const button of $("tabs").children) {
    Object.assign(button, { ariaSelected: button.value === tab, tabIndex: button.value === tab ? 0 : -1 });
  }
  if (server) renderServer(state);
  setValue($("key"), state.key);

  if (changed((s) => s.text) || changed((s) => s.server) || changed((s) => s.jobs.text.parts)) {
    setValue($("text"), text);
    const [count, limit] = [countCharacters(text), server?.charLimit];
    $("count").textContent = limit ? `${count.toLocaleString("en")} / ${limit.toLocaleString("en")}` : "";
    $("count").classList.toggle("over", count > limit);
    $("card").classList.toggle("long", count > LONG);
    alignment.show(text, jobs.text.parts ?? [], isRisky);
  }
  $("translation").lang = state.target;
  $("file-name").textContent = file?.name ?? "Drop a file here";
  $("clear").hidden = !state[tab];

  $("output").ariaBusy = Boolean(job.progress);
  $("copy").hidden = !jobs.text.parts;
  $("download").hidden = !jobs.file.parts;
  $("download-name").textContent = jobs.file.parts ? `${file.name} in ${nameOf(server, state.target)}` : "";
  if (changed((s) => s.jobs[s.tab].parts)) renderNotes(job.parts ?? [], tab);

  const { text: words, kind = "" } = messageOf(state);
  if ($("message").textContent !== words) $("message").textContent = words;
  $("message").className = kind;
}

// Setting a field to the value that it has would move its caret.
function setValue(field, value) {
  if (field.value !== value) field.value = value;
}

function renderServer(state) {
  const { server, source, target, tab, jobs } = state;
  const detected = nameOf(server, detectedIn(jobs[tab]));
  const auto = { code: "auto", name: detected ? `${detected} (detected)` : "Detect the language" };
  offer($("source"), [auto, ...server.languages.filter(({ targets }) => targets.length)], source);
  offer($("target"), targetsOf(server, source), target);
  $("swap").hidden = !reversed(state);
  $("key-field").hidden = !server.keyRequired;
  $("file").accept = server.supportedFilesFormat.join(",");
  $("file-kinds").textContent = `Up to ${server.fileSizeLimit / 2 ** 20} MB of ${server.fileKinds}`;
}

// Replacing the options would close an open menu, so those that are right are left alone.
function offer(select, languages, chosen) {
  select.length = languages.length;
  languages.forEach(({ code, name }, index) => {
    const option = select.options[index];
    if (option.value !== code || option.text !== name) Object.assign(option, { value: code, text: name });
  });
  setValue(select, chosen);
}

function messageOf({ notice, tab, jobs }) {
  const { error, progress, parts } = jobs[tab];
  if (notice) return notice;
  if (error) return { text: error, kind: "error" };
  if (progress) return { text: progress };
  if (!parts) return { text: "" };
  if (tab === "file") return { text: "The file is translated." };
  if (parts.every(({ origin, source }) => origin === "memory" || !source.trim()))
    return { text: "From the memory." };
  return {
    text: parts.some(({ alignment }) => alignment?.length) ? "Point at a word to see its source." : "",
  };
}

function renderNotes(parts, tab) {
  const [toCheck, matches] = [[], []];
  parts.forEach((part, row) => {
    const line = parts.length > 1 ? row + 1 : undefined;
    for (const warning of part.warnings) {
      toCheck.push(note("warning", "Warning", warning.line ?? line, [warning.message]));
    }
    if (tab === "file") return; // its risk and match are those of one segment, which is not named
    if (isRisky(part)) {
      toCheck.push(
        note("warning", `${percent(part.risk)} risk of error`, line, [part.source, part.translatedText]),
      );
    }
    if (part.match) {
      const label = part.origin === "memory" ? "From the memory" : `${percent(part.match.similarity)} match`;
      matches.push(note("match", label, line, [part.match.source, part.match.target]));
    }
  });
  $("notes").replaceChildren();
  for (const item of [...toCheck, ...matches]) $("notes").append(item);
  $("to-check").hidden = !toCheck.length;
  $("to-check").textContent = `${toCheck.length} to check`;
}

function note(kind, label, line, texts) {
  const [item, heading] = [element("li"), element("div")];
  heading.append(element("span", `badge ${kind}`, label), line ? element("small", "", `Line ${line}`) : "");
  item.append(heading, ...texts.map((text) => Object.assign(element("p", "", text), { dir: "auto" })));
  return item;
}
