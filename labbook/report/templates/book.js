// The runs, as report/run_list.py wrote them, and what a column's name means for each.
// A value is missing (undefined), a text, a list of texts, or a number as {text, number}.

const book = { lineages: [], runs: [], byId: new Map() };

async function readBook() {
  const bytes = Uint8Array.from(atob(document.getElementById("data").textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  for (const line of (await new Response(stream).text()).trimEnd().split("\n")) {
    const record = JSON.parse(line);
    if (record.run) addRun(record.run);
    else if (record.lineage) addLineage(record.lineage);
    else Object.assign(book, record.book ?? record);
  }
  for (const run of book.runs) {
    for (let each = run; each; each = book.byId.get(each.facts.get("parent"))) run.chain.unshift(each);
    run.chain.at(-2)?.children.push(run);
  }
}

function addLineage(lineage) {
  const names = lineage.names.map(([name, column, asResult]) => [name, { column, asResult }]);
  book.lineages.push({
    ...lineage,
    backend: lineage.backends.at(-1),
    names: new Map(names),
    spellings: new Map(names.map(([name, meaning]) => [loosely(name), meaning])),
    terms: new Map(Object.entries(lineage.terms)),
    runs: [],
  });
}

function addRun(record) {
  const run = { ...record, facts: values(record.facts), params: values(record.params), chain: [], children: [] };
  run.id = run.facts.get("id");
  run.lineage = book.lineages[record.lineage];
  run.lineage.runs.push(run);
  book.runs.push(run);
  book.byId.set(run.id, run);
}

// A Map, since a user's setting may be called "constructor".
function values(spelt) {
  return new Map(Object.entries(spelt).map(([name, value]) => [name, value.n ? numeric(value.n) : value]));
}

function numeric(text) {
  return { text, number: readNumber(text) };
}

// As Python's int and float read it, with true and false. Undefined if it is no number.
function readNumber(text) {
  const plain = text.trim().toLowerCase().replace(/(?<=\d)_(?=\d)/g, "");
  if (/^[+-]?\d+$/.test(plain)) return Number.isSafeInteger(Number(plain)) ? Number(plain) : BigInt(plain);
  if (/^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/.test(plain)) return Number(plain);
  if (/^[+-]?inf(inity)?$/.test(plain)) return plain[0] === "-" ? -Infinity : Infinity;
  if (/^[+-]?nan$/.test(plain)) return NaN;
  return new Map([["true", 1], ["false", 0]]).get(text.toLowerCase());
}

const isNumber = (value) => value?.text !== undefined;
const isNan = (value) => isNumber(value) && Number.isNaN(value.number);
// Loosely, so that a BigInt can equal a number.
const same = (a, b) => (isNumber(a) && isNumber(b) ? a.number == b.number : a === b);
const folded = (text) => text.toUpperCase().toLowerCase().replaceAll("ς", "σ");
const loosely = (name) => folded(name.trim().replace(/[\s_-]+/g, "_"));

// A run's results by name, each as {place, at, value}. Few runs are ever asked for them.
function resultsOf(run) {
  if (!run.records) {
    run.records = new Map();
    for (const [name, place, at, text] of run.results) {
      if (!run.records.has(name)) run.records.set(name, []);
      run.records.get(name).push({ place, at: values(at), value: numeric(text) });
    }
  }
  return run.records;
}

class Refusal extends Error {}
class Ambiguity extends Refusal {}

// The column of that name. It is undefined if the lineage has none, and null for a coordinate that
// gives way to another backend's setting.
function findColumn(lineage, name, preferResult = false) {
  const meaning = lineage.names.get(name) ?? lineage.spellings.get(loosely(name));
  if (!meaning) return findPinned(lineage, name);
  const column = preferResult ? meaning.asResult : meaning.column;
  if (typeof column === "string") throw new Ambiguity(column);
  return column;
}

// Such as residual_norm[layer=3].
function findPinned(lineage, name) {
  const bracket = name.indexOf("[");
  const column = bracket < 0 ? undefined : findColumn(lineage, name.slice(0, bracket), true);
  if (column?.kind !== "result") return undefined;
  const parts = (place) => [...new Set(place.slice(1).replace(/\]$/, "").replaceAll(" ", "").split(","))].sort().join();
  const wanted = parts(name.slice(bracket));
  for (const run of lineage.runs) {
    const records = resultsOf(run.chain[column.depth]).get(column.name) ?? [];
    const found = records.find((record) => record.place && parts(record.place) === wanted);
    if (found) return { ...column, pinned: found.at };
  }
  return undefined;
}

// A row is a run at some coordinates.
const rowOf = (run, at = new Map()) => ({ run, at });

function valueIn(row, column) {
  const owner = row.run.chain[column.depth];
  if (column.kind === "param") return owner.params.get(column.name);
  if (column.kind === "fact") return owner.facts.get(column.name);
  if (column.kind === "coordinate") return row.at.get(column.name);
  return recordIn(row, column)?.value;
}

// The result whose coordinates are all among the row's; of several, the most specific.
function recordIn(row, column) {
  const at = column.pinned ?? placeOf(row, column);
  let best;
  for (const record of resultsOf(row.run.chain[column.depth]).get(column.name) ?? []) {
    const fits = [...record.at].every(([key, value]) => same(at.get(key), value));
    if (fits && (!best || record.at.size > best.at.size)) best = record;
  }
  return best;
}

// A child that works on one layer sees its ancestors' results at that layer.
function placeOf(row, column) {
  const child = row.run.chain.slice(column.depth + 1).find((run) => run.params.has("layer"));
  return child ? new Map([...row.at, ["layer", child.params.get("layer")]]) : row.at;
}

// The row, once for each of a result's coordinates that agree with it.
function spread(row, column) {
  if (column.pinned) return [row];
  const at = placeOf(row, column);
  const moved = (record) => rowOf(row.run, new Map([...row.at, ...record.at]));
  const found = at.size && recordIn(row, column);
  if (found && found.at.size) return [moved(found)];
  const records = resultsOf(row.run.chain[column.depth]).get(column.name) ?? [];
  const rows = records.filter((record) => [...record.at].every(([key, value]) => !at.has(key) || same(at.get(key), value)));
  return rows.length ? rows.map(moved) : [row];
}
