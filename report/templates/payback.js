const entries = JSON.parse(byId("payback-data").textContent);
const [slider, exactly, unit, budget] = ["slider", "questions", "unit", "budget"].map((name) =>
  byId(`payback-${name}`),
);
const money = (dollars) =>
  "$" + dollars.toLocaleString("en-US", dollars < 1
    ? { minimumSignificantDigits: dollars ? 3 : 1, maximumSignificantDigits: 3 }
    : { minimumFractionDigits: 2, maximumFractionDigits: 2 });
const atBudget = (value) => !value || value === budget.value;

// The formula is the one that scoring/summary.py gives for Cost.
function costOf(entry, questions) {
  const ingest = entry[`ingest_${unit.value}_per_conversation`];
  const query = entry[`query_${unit.value}_per_question`];
  if (ingest === null || query === null) {
    return { entry, missing: entry.ingest.note ?? entry.retrieve.note ?? entry.reader.note ?? "unknown" };
  }
  const total = ingest + questions * query;
  const answers = questions * (unit.value === "dollars" ? entry.accuracy : 1);
  if (!answers) return { entry, total, missing: "none correct" };
  return { entry, total, each: total / answers, ingest: ingest / answers };
}

function row({ entry, total, each, ingest, missing }, most, format) {
  const bar = element("div", `bar ${entry.colour < 0 ? "grey" : `c${entry.colour % 8}`}`);
  for (const part of missing ? [] : [ingest, each - ingest]) {
    bar.appendChild(element("i")).style.width = `${(100 * part) / (most || 1)}%`;
  }
  return element("tr", "",
    Object.assign(element("th", "", entry.name), { scope: "row" }),
    element("td", "n headline", missing ?? format(each)),
    element("td", "drawn", bar),
    element("td", "n quiet", entry.accuracy === null ? "–" : entry.accuracy.toFixed(3)),
    element("td", "n quiet", total === undefined ? "–" : format(total)),
  );
}

function finding(from, questions) {
  if (from === "never") return "never pays back.";
  if (from === "unknown") return "unknown.";
  const since = `from question ${count(Number(from))} on.`;
  return questions >= Number(from) ? `paid back, ${since}` : `not yet, but ${since}`;
}

function show() {
  const questions = Math.max(Math.round(exactly.valueAsNumber) || 1, 1);
  const inDollars = unit.value === "dollars";
  const costs = entries.filter((e) => atBudget(e.budget)).map((e) => costOf(e, questions));
  costs.sort((a, b) => (a.each ?? Number.MAX_VALUE) - (b.each ?? Number.MAX_VALUE));
  const most = Math.max(...costs.map((cost) => cost.each ?? 0));
  slider.setAttribute("aria-valuetext", `${count(questions)} questions`);
  byId("payback-heading").textContent = inDollars ? "per correct" : "per question";
  byId("payback-rows").replaceChildren(...costs.map((c) => row(c, most, inDollars ? money : count)));
  for (const item of byId("payback-findings").children) {
    item.hidden = !atBudget(item.dataset.budget);
    item.lastElementChild.textContent = finding(item.dataset[unit.value], questions);
  }
}

function follow() {
  slider.value = Math.log10(Math.max(exactly.valueAsNumber || 1, 1));
  show();
}

slider.addEventListener("input", () => {
  exactly.value = Math.round(10 ** slider.valueAsNumber);
  show();
});
exactly.addEventListener("input", follow);
unit.addEventListener("change", show);
budget.addEventListener("change", show);
// After Back, the browser restores the controls without telling them.
addEventListener("pageshow", follow);
follow();
