// The heading: the sentences, what the model read of them, a key to the notation, and the theme.

const cutMark = () => el("span.cut", "cut off");
const quoted = (text) => el("code", el("bdi", text));

/** The translation has U+FFFD where the model wrote no whole character. This spells what it wrote there. */
function withBrokenCharacters(text) {
  const isTraced = trace.sentences.length === 1 && !trace.source.includes("\uFFFD");
  const written = (isTraced && winner.tokens.join("").match(/(?:\[0x\w\w\]|<unk>)+/g)) || [];
  const runs = text.split(/\uFFFD+/);
  const mark = (at) => el("small.broken", written.length === runs.length - 1 ? written[at] : "[no character]");
  return runs.map((run, at) => [at > 0 && mark(at - 1), run]);
}

function drawSentences() {
  const line = (name, language, side, ...text) => [
    el("dt", language ? `${name} (${language})` : name),
    el(`dd.${side}`, text),
  ];
  show(
    section("sentences"),
    line("Source", trace.source_lang, "source", el("bdi", trace.source)),
    line(
      "Translation",
      trace.target_lang,
      "target",
      el("bdi", withBrokenCharacters(trace.translation)),
      winner.cut && cutMark(),
    ),
    trace.target !== null && line("Given target", null, "chosen", el("bdi", trace.target)),
  );
  const warning = (text) => el("p.warning", text);
  show(
    section("warnings"),
    trace.warnings.map(warning),
    search.chosen === null &&
      warning("The search below was repeated in torch, and did not find the translation that the engine gave."),
  );
}

function spanInWords([text, read, written, isPlaced]) {
  const fate = !read ? " is kept from the model" : read === text ? " is read as it is" : [" is read as ", quoted(read)];
  const result = written === text ? "" : [" as ", quoted(written)];
  if (isPlaced)
    return [
      quoted(text),
      fate,
      read ? ". The model lost it, so alignment puts it back" : ", and put back by alignment",
      result,
      ".",
    ];
  if (read === text)
    return [quoted(text), fate, result ? [", and comes out", result] : ", and checked afterwards", "."];
  return [quoted(text), fate, ", which the model copies. It is then put back", result, "."];
}

/** What `translate` did before and after the model, which is why the two pairs of sentences differ. */
function readingInWords() {
  const { spans, outside, stop, recased, first, banned, looped } = trace.reading;
  const faults = [...new Set(first?.faults)].join(", ");
  return [
    trace.sentences.length > 1 && [
      `The model translates the text in ${trace.sentences.length} parts, and this page follows number ${trace.sentence}, `,
      quoted(trace.sentences[trace.sentence - 1]),
      ". --sentence chooses another.",
    ],
    ...spans.map(spanInWords),
    ...[...new Set(outside)].map((text) => [quoted(text), " is outside any sentence, so it is kept from the model."]),
    trace.unknown.length > 0 && ["The tokenizer lacks ", quoted(trace.unknown.join(" ")), "."],
    recased && "The model reads ordinary capitals, and the source's are restored afterwards.",
    stop && [
      "A final ",
      quoted(stop),
      " is added, since the model learnt from whole sentences, and removed afterwards.",
    ],
    first && [
      "This is a retry. The first attempt gave ",
      quoted(first.text),
      faults ? `, which failed a check (${faults}).` : ".",
    ],
    banned && ["This search may not write ", quoted(banned), "."],
    search.chosen > 0 && `The search ranks this answer number ${search.chosen + 1}, but it did best in the checks.`,
    looped && "The model's loop is cut to one round.",
    trace.target !== null &&
      (spans.length + outside.length > 0 || recased || stop) &&
      "The given target is prepared in the same way.",
    predictions.length < winner.ids.length &&
      trace.target === null &&
      `Sections 3 to 6 show its first ${predictions.length} tokens.`,
  ].filter(Boolean);
}

function drawReading() {
  const notes = readingInWords();
  show(
    section("reading"),
    el(
      "dl",
      el("dt", "The model read"),
      el("dd", chips(encoder.tokens, "source")),
      el("dt", "It wrote"),
      el("dd", chips(winner.tokens, "target")),
    ),
    notes.length > 0 &&
      el(
        "ul",
        notes.map((note) => el("li", note)),
      ),
  );
}

/** The notation, with an example from this trace for each unusual kind of token that it has. */
function drawKey() {
  const listed = [...predictions, ...search.steps.flatMap(({ beams }) => beams)].flatMap((each) => each.likeliest);
  const candidates = search.steps.flatMap((step) => step.candidates.map(({ choice }) => choice));
  const tokens = [...encoder.tokens, ...decoder.tokens, ...[...listed, ...candidates].map(({ token }) => token)];
  const example = (pattern) => tokens.map((token) => token.match(pattern)).find(Boolean);
  const [part, stray, escape] = [/([^\0-\x7F])\[(\d)\/(\d)\]/u, /\[0x[0-9A-F]{2}\]/, ESCAPE].map(example);
  const entries = [
    [" chat", "A token is a word or a piece of one. The dot is a space."],
    [startToken, "starts the decoder's input, since nothing has been written yet."],
    [search.end_token, "ends a sentence. The decoder stops when it writes this."],
    part && [
      part[0],
      `is byte ${part[2]} of the ${part[3]} that make up ${part[1]}. Other characters may begin with the same bytes.`,
    ],
    stray && [stray[0], "is a byte that makes no whole character here."],
    escape && [escape[0], "is an invisible character, named by its code point."],
  ].filter(Boolean);
  show(
    section("key"),
    entries.map(([token, text]) => el("li", chip(token, "plain"), " ", text)),
  );

  const partial = [...encoder.layers, ...decoder.layers].includes(null);
  const kept = [...new Set([...keptLayers(encoder), ...keptLayers(decoder)])].sort((a, b) => a - b);
  show(
    section("facts"),
    math(
      `${config.encoder_layers} encoder and ${counted(config.decoder_layers, "decoder layer")}, ` +
        `d_{model} = ${config.d_model}, ${config.normalize_before ? "pre-norm" : "post-norm"} (${NORM}), ` +
        `${config.position_embedding_type} positions, a vocabulary of ${counted(config.target_vocab_size, "token")}.`,
    ),
    partial && ` Layers in this page: ${kept.map((index) => index + 1).join(", ")}; --layers chooses others.`,
  );
}

/** Light or dark: the system's choice, until the reader makes another. */
function drawTheme() {
  const themes = ["auto", "light", "dark"];
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const theme = () => chosen("page-theme", themes);
  section("title").append(choices("Theme", "page-theme", () => [named(themes), theme()]));
  systemIsDark.addEventListener("change", redraw);
  watch(
    () => (theme() !== "auto" ? theme() : systemIsDark.matches ? "dark" : "light"),
    (shown) => (document.documentElement.dataset.theme = shown),
  );
}

drawTheme();
drawSentences();
drawReading();
drawKey();
