import { showAligned } from "./alignment.js";

const PAUSE = 400; // milliseconds without typing, after which the text is translated
const $ = (id) => document.getElementById(id);
let latest = 0; // replies can overtake each other, and only that of the latest request is shown
let timer;

async function call(path, body) {
  const response = await fetch(path, body && { method: "POST", body }).catch(() => {
    throw new Error("The server does not answer.");
  });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

function say(message, isError = false) {
  Object.assign($("status"), { textContent: message, className: isError ? "error" : "" });
}

function show(text = "", reply = {}) {
  const links = reply.alignment ?? [];
  showAligned([$("original"), $("translation")], [text, reply.translatedText ?? ""], links, $("pair"));
  $("translation").lang = $("target").value;
  $("aligned").hidden = !links.length;
  $("download").hidden = !reply.translatedFileUrl;
  const item = ({ line, message }) =>
    Object.assign(document.createElement("li"), { textContent: line ? `Line ${line}: ${message}` : message });
  $("warnings").replaceChildren(...(reply.warnings ?? []).map(item));
  const detected = languages.find(({ code }) => code === reply.detectedLanguage?.language);
  say(detected ? `Detected: ${detected.name}.` : "");
}

async function send(path, fields, onReply) {
  const number = ++latest;
  // URLSearchParams keeps line breaks as they are, so the alignment's offsets fit the text.
  const body = fields.file ? new FormData() : new URLSearchParams();
  const all = { ...fields, source: $("source").value, target: $("target").value, api_key: $("key").value };
  for (const [name, value] of Object.entries(all)) body.append(name, value);
  $("translation").ariaBusy = "true";
  try {
    const reply = await call(path, body);
    if (number === latest) onReply(reply);
  } catch (error) {
    if (number === latest) {
      show();
      say(error.message, true);
    }
  }
  if (number === latest) $("translation").ariaBusy = "false";
}

function translateText() {
  clearTimeout(timer);
  const q = $("text").value;
  send("translate", { q, alignment: true }, (reply) => show(q, reply));
}

function translateFile(file) {
  if (!file) return;
  clearTimeout(timer);
  show();
  say(`Translating ${file.name}…`);
  send("translate_file", { file }, (reply) => {
    show("", reply);
    // The address that the server gives may be its own behind a proxy.
    $("download").href = reply.translatedFileUrl.slice(reply.translatedFileUrl.lastIndexOf("download_file/"));
    $("download").textContent = `Download the translation of ${file.name}`;
    say("The file is translated.");
  });
}

function offer(select, choices) {
  const chosen = select.value;
  select.replaceChildren(...choices.map(({ code, name }) => new Option(name, code, false, code === chosen)));
}

function offerTargets() {
  const from = sources.filter(({ code }) => [code, "auto"].includes($("source").value));
  const codes = new Set(from.flatMap(({ targets }) => targets));
  offer($("target"), languages.filter(({ code }) => codes.has(code)));
}

const [languages, settings] = await Promise.all([call("languages"), call("frontend/settings")]);
const sources = languages.filter(({ targets }) => targets.length);
offer($("source"), sources.length > 1 ? [...sources, { code: "auto", name: "Detect the language" }] : sources);
$("source").value = settings.language.source.code;
offerTargets();
$("target").value = settings.language.target.code;
$("key-field").hidden = !settings.keyRequired;
$("file").accept = settings.supportedFilesFormat.join(",");

$("form").onsubmit = (event) => {
  event.preventDefault();
  translateText();
};
$("text").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(translateText, PAUSE);
};
$("source").onchange = () => {
  offerTargets();
  translateText();
};
$("target").onchange = translateText;
$("file").onchange = () => {
  translateFile($("file").files[0]);
  $("file").value = ""; // so that the same file can be chosen again
};

const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
document.ondragover = (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  document.body.classList.remove("dropping");
  if (!carriesFiles(event)) return;
  event.preventDefault();
  if (event.dataTransfer.files.length > 1) say("Drop one file at a time.", true);
  else translateFile(event.dataTransfer.files[0]);
};
