// The page's requests. Each fails with an error whose message can be shown to a visitor.

const PATIENCE = 30_000; // milliseconds to wait for any reply
const PATIENCE_PER_CHARACTER = 20; // and this much longer for each character or byte to translate
const NO_ANSWER = "The server does not answer.";

// Returns what `read` makes of the response. Addresses are relative, so the page works under any prefix.
async function request(path, { size = 0, signal, read = (response) => response.json(), ...options }) {
  const deadline = AbortSignal.timeout(PATIENCE + size * PATIENCE_PER_CHARACTER);
  let status, refusal;
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.any([signal, deadline]) });
    if (response.ok) return await read(response);
    status = response.status;
    refusal = (await response.json()).error;
  } catch {
    // There was no reply in time, or it was a proxy's and not JSON.
  }
  if (status === 413) refusal ??= "This is too large for the server. Translate it in smaller parts.";
  throw Object.assign(new Error(typeof refusal === "string" ? refusal : NO_ANSWER), { status });
}

export async function describeServer(signal) {
  const paths = ["languages", "frontend/settings"];
  const [languages, settings] = await Promise.all(paths.map((path) => request(path, { signal })));
  return { ...settings, languages };
}

function commonFields({ server, source, target, key }) {
  if (server.keyRequired && !key) throw new Error("This server needs an API key. Enter it above.");
  return { source, target, api_key: key };
}

// The server counts code points, and `length` counts an emoji twice.
export const countCharacters = (text) => Array.from(text).length;

// Returns the text's parts, each with its `source` and the fields of its reply.
export async function translateText(state, signal) {
  const { server, text } = state;
  const excess = countCharacters(text) - server.charLimit;
  if (excess > 0) {
    const amount = `${excess.toLocaleString("en")} ${excess === 1 ? "character" : "characters"}`;
    throw new Error(`The text is ${amount} too long. Shorten it, or translate it as a file.`);
  }
  // Each line gets its own match and risk. A language is detected from the whole text.
  const q = server.memory && state.source !== "auto" ? text.split("\n") : [text];
  const body = JSON.stringify({ ...commonFields(state), q, alignment: true });
  const headers = { "Content-Type": "application/json" };
  const reply = await request("translate", { method: "POST", headers, body, size: text.length, signal });
  const fields = (row) => Object.entries(reply).map(([name, values]) => [name, values[row]]);
  return q.map((source, row) => ({ source, ...Object.fromEntries(fields(row)) }));
}

// Returns one part, which is the reply.
export async function translateFile(state, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(commonFields(state))) body.append(name, value);
  const content = await contentToSend(state.file, state.server);
  body.append("file", content, state.file.name);
  const headers = { "X-Requested-With": "fetch" }; // which another site's form cannot send
  return [await request("translate_file", { method: "POST", headers, body, size: content.size, signal })];
}

async function contentToSend(file, { supportedFilesFormat, fileSizeLimit }) {
  // For another kind of file, the name is enough for the server to say what to do.
  if (!supportedFilesFormat.some((extension) => file.name.toLowerCase().endsWith(extension)))
    return new Blob();
  if (file.size > fileSizeLimit) {
    throw new Error(`The file is larger than ${fileSizeLimit / 2 ** 20} MB. Split it into smaller files.`);
  }
  try {
    return new Blob([await file.arrayBuffer()]);
  } catch {
    throw new Error("The file has changed or cannot be read. Choose it again.");
  }
}

// Returns the translated file, under the name that the server gives it.
export async function fetchTranslatedFile(url, size, signal) {
  const read = async (response) => {
    const name = response.headers.get("Content-Disposition").split("UTF-8''")[1];
    return new File([await response.blob()], decodeURIComponent(name), { type: "application/octet-stream" });
  };
  try {
    // Behind a proxy, the start of the address may be the server's own.
    return await request(url.slice(url.lastIndexOf("download_file/")), { read, size, signal });
  } catch (error) {
    if (error.status === 404) error.message = "The download has expired. Press Translate to make it again.";
    throw error;
  }
}
