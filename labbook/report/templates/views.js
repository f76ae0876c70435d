// One run, and two side by side.

const PENS = ["#0072B2", "#D55E00"];
const FEW_PLACES = 4;
let picked = []; // the runs to compare: the last two that were ticked

function pickBox(run) {
  const box = make("input", { type: "checkbox", "aria-label": `Compare run ${run.id}`, "data-run": run.id });
  box.checked = picked.includes(run);
  box.onchange = () => pick(box.checked ? [...picked, run].slice(-2) : picked.filter((each) => each !== run));
  return box;
}

function pick(runs) {
  picked = runs;
  for (const box of document.querySelectorAll("[data-run]")) box.checked = runs.some((run) => run.id === box.dataset.run);
  const [a, b] = runs.map((run) => run.id);
  const words = b ? make("a", { href: `#compare-${a}-${b}` }, `Compare ${a} with ${b}`) : `Tick another run to compare with ${a}. `;
  const bar = document.getElementById("picked");
  bar.replaceChildren(words, make("button", { class: "action", onclick: () => pick([]) }, "Clear"));
  bar.hidden = !a;
}

// Rows of cells. A cell is its content, or {number} for one that is set to the right.
function pairs(headings, rows) {
  const classOf = (each) => each?.number !== undefined && "n";
  const cell = (each) => make("td", { class: classOf(each) }, each?.number ?? each);
  const heads = headings.map((each, index) => make("th", { class: classOf(rows[0]?.[index]) }, each));
  return rows.length > 0 && scrolling(heads, rows.map((row) => make("tr", {}, row.map(cell))), { class: "pairs" });
}

const part = (title, content) => content && [make("h3", {}, title), content];
const fold = (summary, content) => content && make("details", {}, make("summary", {}, summary), content);
const fact = (run, name) => shown(run.facts.get(name));
const label = (run) => [run.id, fact(run, "name") && ` (${fact(run, "name")})`].join("");

// With its meaning below it, if its backend gives one.
function defined(run, name, words = name) {
  const meaning = run.trained && run.lineage.terms.get(name);
  return [words, meaning && make("small", {}, meaning)];
}

function inOrder(run) {
  const own = resultsOf(run);
  const byPlace = (a, b) => byText(a.place, b.place);
  return run.lineage.results.filter((name) => own.has(name)).map((name) => [name, own.get(name).toSorted(byPlace)]);
}

function runView(run) {
  const parent = run.chain.at(-2);
  const facts = [
    ["status", fact(run, "status")],
    ["data", run.data],
    ["parent", parent && [runLink(parent), ` (${parent.lineage.backend})`]],
    ["children", run.children.length > 0 && `${counted(run.children.length, "run")}, listed below`],
    ["sweeps", fact(run, "sweep")],
    ["tags", fact(run, "tags")],
    ["started", fact(run, "created").replace("T", " ").replace("Z", " UTC")],
    ["time", run.facts.has("wall_seconds") && `${fact(run, "wall_seconds")} s`],
  ].filter(([, content]) => content);
  const offered = run.trained && fact(run, "status") === "done" ? Object.entries(run.lineage.offers) : [];
  return {
    title: `${run.lineage.backend} run ${label(run)}`,
    content: [
      make("dl", { class: "facts" }, facts.map(([name, content]) => [make("dt", {}, name), make("dd", {}, content)])),
      (run.facts.get("note") ?? []).map((text) => make("p", { class: "users-note" }, `Note: ${text}`)),
      make("label", { class: "on-screen" }, pickBox(run), " Compare with another run"),
      commandFor("show", run.id),
      offered.map(([line, words]) => [note(words), commandBox(line.replaceAll("RUN_ID", run.id))]),
      part("Curves", curveCharts([run])),
      make("div", { class: "halves" }, make("div", {}, part("Results", resultTable(run))), make("div", {}, settingTables(run))),
    ],
    list: run.children.length > 0 && { title: "Children", runs: run.children },
  };
}

// A result with many coordinates takes one row, which unfolds.
function resultTable(run) {
  const rows = [];
  for (const [name, records] of inOrder(run)) {
    const row = (record, index) => [index ? name + record.place : defined(run, name, name + record.place), { number: shown(record.value) }];
    const numbers = records.map((record) => record.value.number).filter((number) => !Number.isNaN(number));
    if (records.length <= FEW_PLACES) {
      rows.push(...records.map(row));
    } else {
      const each = pairs(["at", "value"], records.map((record) => [record.place.slice(1, -1), { number: shown(record.value) }]));
      const range = numbers.length ? `${rounded(Math.min(...numbers))} to ${rounded(Math.max(...numbers))}` : "NaN";
      rows.push([[defined(run, name), fold(counted(records.length, "value"), each)], { number: range }]);
    }
  }
  return pairs(["result", "value"], rows);
}

// Those that tell it from other runs come first. Its ancestors' are folded away.
function settingTables(run) {
  const table = (owner) => {
    const varied = new Set(owner.lineage.columns.filter(([, column]) => column.kind === "param").map(([, column]) => column.name));
    const settings = [...owner.params].sort(([a], [b]) => varied.has(b) - varied.has(a) || byText(a, b));
    const named = (name) => (varied.has(name) ? defined(owner, name) : make("span", { title: owner.trained && owner.lineage.terms.get(name) }, name));
    return pairs(["setting", "value"], settings.map(([name, value]) => [named(name), shown(value, true)]));
  };
  const inherited = run.chain.slice(0, -1).reverse().map((each) => fold(`Those of ${each.lineage.backend} run ${each.id}`, table(each)));
  return [part("Settings", table(run)), inherited];
}

function compareView(a, b) {
  const both = (read) => {
    const [first, second] = [read(a), read(b)];
    return [...new Set([...first.keys(), ...second.keys()])].map((name) => [name, first.get(name), second.get(name)]);
  };
  const settings = both((run) => {
    const found = new Map([["backend", run.lineage.backend], ["data", run.data]]);
    for (const each of run.chain.toReversed()) {
      for (const [name, value] of each.params) found.set(each === run ? name : `${each.lineage.backend}.${name}`, value);
    }
    return found;
  });
  const results = both((run) => new Map(inOrder(run).flatMap(([name, records]) => records.map((record) => [name + record.place, record.value]))));
  const facts = both((run) => new Map(["status", "name", "tags", "note", "sweep"].map((name) => [name, fact(run, name)])));
  const isAlike = ([, first, second]) => same(first, second) || shown(first, true) === shown(second, true);
  const asTexts = ([name, ...two]) => [name, ...two.map((value) => shown(value, true))];
  const asNumbers = ([name, first, second]) => {
    const change = first && second ? second.number - first.number : NaN;
    const words = Number.isNaN(change) ? "" : (change > 0 ? "+" : "") + rounded(change);
    return [name, { number: shown(first) }, { number: shown(second) }, { number: words }];
  };
  const table = (kind, rows) => pairs([kind, runLink(a), runLink(b), ...(kind === "result" ? ["change"] : [])], rows);
  const [differing, alike] = [settings.filter((row) => !isAlike(row)), settings.filter(isAlike)];
  let [plain, placed] = [results.filter(([name]) => !name.endsWith("]")), results.filter(([name]) => name.endsWith("]"))];
  if (!plain.length) [plain, placed] = [placed, []];
  return {
    title: `${label(a)} against ${label(b)}`,
    content: [
      table("", facts.filter(([, first, second]) => first || second)),
      make("h3", {}, "Settings that differ"),
      table("setting", differing.map(asTexts)) || note("None."),
      fold(`${counted(alike.length, "setting")} in common`, table("setting", alike.map(asTexts))),
      part("Results", table("result", plain.map(asNumbers))),
      fold(`${counted(placed.length, "result")} at a layer, class or other coordinate`, table("result", placed.map(asNumbers))),
      note("Two runs can't tell the effect of a setting from that of the seed."),
      commandFor("diff", `${a.id} ${b.id}`),
      part("Curves", curveCharts([a, b])),
    ],
  };
}

function curveCharts(runs) {
  const names = [...new Set(runs.flatMap((run) => run.curves.map(([name]) => name)))];
  const figures = names.map((name) => {
    const lines = [];
    runs.forEach((run, index) => {
      const [, steps, texts, thinned] = run.curves.find((curve) => curve[0] === name) ?? [];
      if (steps) lines.push({ run, thinned, pen: PENS[index], points: texts.split(" ").map((text, at) => [steps[at], Number(readNumber(text))]) });
    });
    const ends = lines.map((line) => make("span", { style: `color: ${line.pen}` }, ` ${runs[1] ? line.run.id : "It"} ends at ${rounded(line.points.at(-1)[1])}.`));
    const thinned = lines.some((line) => line.thinned) && " Thinned, with its spikes kept.";
    return make("figure", {}, make("p", { class: "title" }, name), lineChart(name, lines), make("figcaption", {}, ends, thinned));
  });
  return names.length > 0 && make("div", { class: "curves" }, figures);
}

// A value that is not finite leaves a gap.
function lineChart(name, lines) {
  const [left, right, top, bottom] = [56, 312, 8, 142];
  const points = lines.flatMap((line) => line.points).filter(([, value]) => Number.isFinite(value));
  if (!points.length) return note("It has no finite value.");
  const range = (numbers) => [Math.min(...numbers), Math.max(...numbers)];
  const [[x0, x1], [y0, y1]] = [range(points.map(([step]) => step)), range(points.map(([, value]) => value))];
  const share = (value, low, high) => (high > low ? (value / 2 - low / 2) / (high / 2 - low / 2) : 0.5);
  const across = (step) => (left + (right - left) * share(step, x0, x1)).toFixed(1);
  const up = (value) => (bottom - (bottom - top) * share(value, y0, y1)).toFixed(1);
  const grid = [...new Set([y0, y0 / 2 + y1 / 2, y1])].map((value) => [
    make("line", { x1: left, x2: right, y1: up(value), y2: up(value), stroke: "#e6e6e6" }),
    make("text", { x: left - 5, y: up(value), dy: 4, "text-anchor": "end" }, rounded(Number(value.toPrecision(3)))),
  ]);
  const steps = [[left, "start", `step ${x0}`], [right, "end", String(x1)]].map(([x, anchor, words]) => make("text", { x, y: bottom + 17, "text-anchor": anchor }, words));
  const paths = lines.map(({ points, pen }, index) => {
    const moves = points.map(([step, value], at) => {
      if (!Number.isFinite(value)) return "";
      return Number.isFinite(points[at - 1]?.[1]) ? `L${across(step)} ${up(value)}` : `M${across(step)} ${up(value)}h0.1`;
    });
    const look = { fill: "none", stroke: pen, "stroke-width": points.length > 1 ? 1.6 : 5, "stroke-linecap": "round" };
    return make("path", { d: moves.join(""), "stroke-dasharray": index > 0 && "5 3", ...look });
  });
  return make("svg", { viewBox: "0 0 320 165", role: "img", "aria-label": `${name} by step` }, grid, steps, paths);
}
