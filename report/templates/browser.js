const PAGE = 15;
const form = byId("filters");
const control = (name) => byId(`filter-${name}`);

async function unpack(name) {
  const text = atob(byId(`data-${name}`).textContent);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

// The layout of the data is described in report/browser.py.
const {
  questions, entries, runs, rows, causes, categories, systems, budgets,
  by_recall: byRecall, scored_by: scoredBy,
} = await (await unpack("rows")).json();
const rowOf = (question, entry, run) => (question * runs + run) * entries.length + entry;

let contexts;
async function readContexts() {
  const lines = (await (await unpack("lines")).text()).split("\n");
  const numbers = new Int32Array(await (await unpack("contexts")).arrayBuffer());
  const size = rows.score.length;
  return (row) => {
    const [start, length] = [2 * size + numbers[row], numbers[size + row]];
    return length < 0 ? null : Array.from(numbers.subarray(start, start + length), (n) => lines[n]);
  };
}

// An outcome is that of the figure that ranks the trial.
const [figures, enough] = byRecall ? [rows.recall, 1] : [rows.score, 0.5];
const outcomeOf = (row) =>
  figures[row] === null ? "unscored" : figures[row] >= enough ? "right" : "wrong";
const NAMES = byRecall
  ? { right: "evidence found", wrong: "evidence missed", unscored: "no recall" }
  : { right: "right", wrong: "wrong", unscored: "no verdict" };
const LOOKS = { right: ["good", "✓"], wrong: ["bad", "✗"], unscored: ["quiet", "?"] };

// A search ignores case and accents, and takes words in any order and "a phrase" as it stands.
const plain = (text) => text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
const termsOf = (text) =>
  Array.from(plain(text).matchAll(/["“]([^"”]+)["”]|[^\s"“”]+/g), ([word, phrase]) => phrase ?? word);
const searched = questions.map((each) => plain([each.id, each.text, each.reference].join("\n")));

function readFilters() {
  const number = (name) => (control(name).value === "" ? null : Number(control(name).value));
  const [category, system, budget, run, right, wrong] =
    ["category", "system", "budget", "run", "right", "wrong"].map(number);
  const all = [...entries.keys()];
  const chosen = all.filter((n) =>
    (system === null || entries[n].system === systems[system]) &&
    (budget === null || !budgets.includes(entries[n].budget) || entries[n].budget === budgets[budget]));
  const pair = [right, wrong].filter((n) => n !== null);
  // With a pair chosen, the others are shown only on request, and blame is about B.
  const shown = [...new Set(pair.length === 2 && system === null ? pair : [...pair, ...chosen])];
  const blamed = system === null && wrong !== null ? [wrong] : chosen;
  const terms = termsOf(control("text").value);
  return { category, run, right, wrong, shown, blamed, terms, blame: control("blame").value };
}

function matches(n, run, { category, right, wrong, blamed, terms, blame }) {
  const question = questions[n];
  const fits = (row) => blame === "evidence"
    ? rows.recall[row] !== null && rows.recall[row] < 1
    : blame === "split" ? rows.split[row]
    : blame === outcomeOf(row) || blame === rows.blame[row];
  return (category === null || question.category === categories[category])
    && (right === null || outcomeOf(rowOf(n, right, run)) === "right")
    && (wrong === null || outcomeOf(rowOf(n, wrong, run)) === "wrong")
    && (!blame || blamed.some((entry) => fits(rowOf(n, entry, run))))
    && terms.every((term) => searched[n].includes(term));
}

function facts(pairs) {
  const given = pairs.filter(([, value]) => value !== null);
  return element("dl", "", ...given.flatMap(([name, value]) =>
    [element("dt", "", name), element("dd", "", value)]));
}

function listLines(lines, evidence) {
  const isEvidence = (line) => evidence.some((turn) => line.includes(turn));
  const box = element("div", "lines");
  for (const line of lines) {
    box.append(line instanceof Node ? line : element(isEvidence(line) ? "mark" : "div", "", line));
  }
  box.tabIndex = 0;
  return box;
}

// Each of the reader's calls, followed by the lines of the context that it returned.
function withCalls(context, calls) {
  const rest = [...context];
  return calls.flatMap(([call, lines], n) => [
    element("div", "call", element("b", "", `Call ${n + 1}`), " ", element("code", "", call)),
    ...(lines ? rest.splice(0, lines) : [element("i", "quiet", "It returned nothing.")]),
  ]);
}

// What a grader weighed: see Reason in scoring/graders.py.
function listReasons(reasons) {
  const tone = (value) => (value === null ? "" : value >= 1 ? "good" : value > 0 ? "partly" : "bad");
  return element("div", "reasons", ...reasons.map(([subject, outcome, value, why]) =>
    element("div", subject.startsWith("Judge ") ? "vote" : "",
      outcome && element("b", tone(value), outcome),
      element("span", "", subject, why && element("small", "", why)))));
}

function card(question, entry, row, context) {
  const outcome = outcomeOf(row), score = rows.score[row], recall = rows.recall[row];
  const about = entry.estimate ? " (estimate)" : "";
  const metric = rows.metric[row], source = scoredBy[metric] ?? `by ${metric}`;
  const verdict = outcome === "unscored" && !metric ? "not run" : NAMES[outcome];
  const tokens = rows.tokens[row], calls = JSON.parse(rows.calls[row]), reasons = rows.reasons[row];
  const lines = context && (calls ? withCalls(context, calls) : context);
  const held = lines ? listLines(lines, question.evidence) : "Not held in this page.";
  const delivered = calls ? "The reader's tool calls and their results" : "Delivered context";
  return element("article", "card",
    element("h3", "", element("bdi", "", entry.name), " ", element("small", LOOKS[outcome][0], verdict),
      " ", rows.split[row] && element("small", "split", "judges split")),
    facts([
      ["Answer", rows.answer[row] === "" ? element("i", "quiet", "empty") : rows.answer[row]],
      ["Score", score === null ? null : `${Number(score.toFixed(3))}, ${source}`],
      ["How it was scored", reasons?.length ? listReasons(reasons) : null],
      ["Error", rows.error[row]],
      ["Judge's reply", rows.reply[row]],
      [`Blame${about}`, causes[rows.blame[row]]?.[0] ?? null],
      [`Evidence delivered${about}`, recall === null ? null : `${Math.round(100 * recall)}%`],
      ["Stale", rows.stale[row] ? "The context has the old fact, and not the current one." : null],
      ["Forgotten", rows.forgotten[row] ? "The context has what was to be forgotten." : null],
      ["Where the evidence ranked", rows.ranks[row]],
      ["Tool calls", calls && (count(calls.length) + (calls.length ? "" : ": it answered without any"))],
      [`${delivered}, ${count(tokens)} tokens`, tokens || calls?.length ? held : null],
    ]));
}

async function open(details, n, run, { shown }) {
  const contextOf = await (contexts ??= readContexts());
  const question = questions[n];
  const truth = element("article", "card truth", element("h3", "", "Answer key"), facts([
    ["Reference", question.unanswerable ? "The right answer is to decline." : question.reference],
    ["Also accepted", question.alternatives?.join("\n") || null],
    ["Note", question.unanswerable ? question.reference || null : null],
    ["Evidence", question.evidence.length ? listLines(question.evidence, []) : "None is given."],
  ]));
  const cards = shown.map((entry) => {
    const row = rowOf(n, entry, run);
    return card(question, entries[entry], row, contextOf(row));
  });
  details.append(element("div", "cards", truth, ...cards));
  for (const box of details.querySelectorAll(".lines")) {
    // Calls are read from the first on.
    if (!box.querySelector(".call")) box.scrollTop = box.querySelector("mark")?.offsetTop ?? 0;
  }
}

function item([n, run], filters) {
  const question = questions[n];
  const marks = filters.shown.map((entry) => {
    const row = rowOf(n, entry, run), outcome = outcomeOf(row), [tone, sign] = LOOKS[outcome];
    const title = `${entries[entry].name}: ${NAMES[outcome]}${rows.split[row] ? ", judges split" : ""}`;
    const mark = element("span", rows.split[row] ? `${tone} split` : tone, sign);
    return Object.assign(mark, { title, role: "img" });
  });
  const place = [question.id, question.category.replaceAll("_", "-")];
  if (filters.run === null && runs > 1) place.push(`run ${run + 1}`);
  const details = element("details", "question", element("summary", "",
    element("span", "asked", question.text),
    element("small", "", place.join(" · ")),
    element("span", "marks", ...marks)));
  details.addEventListener("toggle", () => open(details, n, run, filters), { once: true });
  return details;
}

// Why a filter can find nothing: a system that was imported may have fewer runs than the others.
function lacking({ run, right, wrong, blamed }) {
  const chosen = [right, wrong, blamed.length === 1 ? blamed[0] : null].filter((n) => n !== null);
  return [...new Set(chosen)].filter((n) => run !== null && entries[n].runs <= run)
    .map((n) => ` ${entries[n].name} has no run ${run + 1}. Choose an earlier run.`);
}

let page = 0;
function show(wanted) {
  const filters = readFilters();
  const passes = filters.run === null ? [...Array(runs).keys()] : [filters.run];
  const found = [...questions.keys()].flatMap((n) =>
    passes.filter((run) => matches(n, run, filters)).map((run) => [n, run]));
  const pages = Math.max(Math.ceil(found.length / PAGE), 1);
  page = wanted;
  const names = filters.shown.flatMap((entry, n) => [n ? ", " : "", element("bdi", "", entries[entry].name), "\u200e"]);
  const among = `${count(questions.length * passes.length)} questions`;
  const splits = found.flatMap(([n, run]) => filters.shown.filter((e) => rows.split[rowOf(n, e, run)]));
  byId("matches").replaceChildren(
    element("b", "", `${count(found.length)} of ${among}${passes[1] ? ` in ${runs} runs` : ""}.`),
    ...lacking(filters), " ",
    element("small", "", "Marks, left to right: ", ...names, ".",
      splits.length > 0 && ` A framed mark is an answer on which the judges split: ${count(splits.length)} here.`));
  const listed = found.slice(page * PAGE, (page + 1) * PAGE);
  byId("question-list").replaceChildren(...listed.map((each) => item(each, filters)));
  byId("page").textContent = `Page ${page + 1} of ${pages}`;
  byId("previous").disabled = page === 0;
  byId("next").disabled = page + 1 >= pages;
}

// The new page is read from its top, by eye and by keyboard.
function turn(pages) {
  show(page + pages);
  byId("matches").focus({ preventScroll: true });
  byId("matches").scrollIntoView();
}

function showSplits() {
  control("blame").value = "split";
  control("budget").value = control("run").value = "";
  show(0);
}

// Start with the largest budget, which the verdict is about, and with the first run.
control("budget").options[1]?.setAttribute("selected", "");
control("run").options[1].setAttribute("selected", "");
form.addEventListener("input", ({ target }) => {
  // The judges' splits are few, and are counted over all budgets and runs.
  if (target === control("blame") && target.value === "split") showSplits();
  else show(0);
});
byId("see-split")?.addEventListener("click", () => {
  for (const field of form.querySelectorAll("input, select")) field.value = "";
  showSplits();
});
form.addEventListener("submit", (event) => event.preventDefault());
// A form is reset only after this event.
form.addEventListener("reset", () => setTimeout(show, 0, 0));
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
// After Back, the browser restores the filters without telling them.
addEventListener("pageshow", (event) => event.persisted || show(0));
show(0);
