"use strict";
// The page is whole without this script. It adds sorting and filtering to the run list, and makes
// a link to some runs show just those.

const FIRST_ROWS = 25;
const sets = JSON.parse(document.getElementById("sets").textContent);
const filter = document.getElementById("filter");
const byText = new Intl.Collator("en", { numeric: true }).compare;
let chosen = null; // the ids behind the number that was clicked

const lists = [...document.querySelectorAll(".runs")].map((box) => ({
  box,
  body: box.querySelector("tbody"),
  more: box.querySelector(".more"),
  headings: [...box.querySelectorAll("th")],
  whole: false,
  runs: [...box.querySelectorAll("tbody tr")].map((row) => ({
    row,
    id: row.cells[0].textContent,
    texts: [...row.cells].map((cell) => cell.textContent.toLowerCase()),
    values: [...row.cells].map((cell) => cell.title || cell.textContent),
  })),
}));

// `wd=0.1` compares one column, also `vit.wd`. Any other word may be anywhere in the row.
function testFor(word, list) {
  const [, name, value] = word.match(/^([^=]+)=(.+)$/) ?? [];
  const columns = list.headings.flatMap((heading, index) => {
    const text = heading.textContent.toLowerCase();
    return text === name || text.endsWith(`.${name}`) ? [index] : [];
  });
  if (!columns.length) return (run) => run.texts.some((text) => text.includes(word));
  const equal = (text) => text === value || (text !== "" && Number(text) === Number(value));
  return (run) => columns.some((index) => run.texts[index].split(/,| \(/).some(equal));
}

function refresh() {
  const words = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  let matching = 0;
  let total = 0;
  for (const list of lists) {
    const tests = words.map((word) => testFor(word, list));
    const kept = list.runs.filter(
      (run) => (!chosen || chosen.has(run.id)) && tests.every((test) => test(run)),
    );
    const rows = document.createDocumentFragment();
    for (const run of list.whole ? kept : kept.slice(0, FIRST_ROWS)) rows.append(run.row);
    list.body.replaceChildren(rows);
    list.box.hidden = !kept.length;
    list.more.hidden = list.whole || kept.length <= FIRST_ROWS;
    list.more.textContent = `Show all ${kept.length}`;
    matching += kept.length;
    total += list.runs.length;
  }
  document.getElementById("shown").textContent = `Matching: ${matching} of ${total}`;
  document.getElementById("chosen").hidden = !chosen;
}

// NaN and missing values come last in both directions.
function sort(list, column) {
  const heading = list.headings[column];
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const each of list.headings) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const lateness = (value) => (value === "" ? 2 : value === "NaN" ? 1 : 0);
  const compare = (a, b) => (isNaN(a) || isNaN(b) ? byText(a, b) : a - b);
  list.runs.sort(({ values: { [column]: a } }, { values: { [column]: b } }) => {
    return lateness(a) - lateness(b) || sign * compare(a, b) || 0;
  });
  refresh();
}

function follow() {
  const anchor = location.hash.slice(1);
  const [, kind, name] = anchor.match(/^(set|run)-(.+)$/) ?? [];
  if (filter) {
    chosen = kind ? new Set(kind === "run" ? [name] : sets[name]?.split(" ")) : null;
    if (chosen) filter.value = "";
    refresh();
  }
  const target = document.getElementById(kind ? "runs" : anchor);
  for (let each = target; each; each = each.parentElement) {
    if (each instanceof HTMLDetailsElement) each.open = true;
  }
  if (kind || target instanceof HTMLDetailsElement) target?.scrollIntoView();
}

for (const list of lists) {
  list.headings.forEach((heading, column) => (heading.onclick = () => sort(list, column)));
  list.more.onclick = () => {
    list.whole = true;
    refresh();
  };
}
if (filter) {
  filter.oninput = refresh;
  document.getElementById("controls").hidden = false;
}
addEventListener("hashchange", follow);
follow();
