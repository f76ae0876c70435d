// Lists of runs to sort and filter. Users' text only ever goes into text nodes and attributes.

const FIRST_ROWS = 25;
const PRINTED_COLUMNS = 12;
const byText = new Intl.Collator("en", { numeric: true }).compare;

function make(tag, attributes = {}, ...children) {
  const isSvg = ["svg", "path", "line", "text", "circle"].includes(tag);
  const element = isSvg ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value || value === 0) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) if (child) element.append(child);
  return element;
}

const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const runLink = (run) => make("a", { href: `#run-${run.id}` }, run.id);
const note = (...words) => make("p", { class: "note" }, words);
const commandBox = (line) => make("pre", { class: "command" }, make("code", {}, line));
const commandFor = (name, words) => commandBox(book.commands[name].replace("'{}'", () => words));
const forShell = (word) => `'${word.replaceAll("'", `'"'"'`)}'`;

function scrolling(headings, rows, attributes = {}) {
  const table = make("table", attributes, make("thead", {}, make("tr", {}, headings)), make("tbody", {}, rows));
  return make("div", { class: "scroll", tabindex: 0 }, table);
}

// Four figures, and all of a whole part.
function rounded(number) {
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "inf");
  const short = Math.abs(number) >= 1e4 && Math.abs(number) < 1e9 ? Math.round(number) : Number(number.toPrecision(4));
  return short && (Math.abs(short) < 1e-4 || Math.abs(short) >= 1e9) ? short.toExponential() : String(short);
}

// A setting keeps all its digits, or two levels could look alike.
function shown(value, exact) {
  if (Array.isArray(value)) return value.join(", ");
  if (!isNumber(value)) return value ?? "";
  if (/^(True|False)$/.test(value.text)) return value.text.toLowerCase();
  return exact || typeof value.number === "bigint" ? value.text.replace(/\.0$/, "") : rounded(value.number);
}

// A field is a column of a list: its label, and for a run its value and its cell's content.
function fieldFor(label, column) {
  const value = (run) => valueIn(rowOf(run), column);
  let content = (run) => shown(value(run), column.kind === "param");
  if (column.kind === "fact" && column.name === "parent") content = (run) => runLink(run.chain.at(-2));
  if (column.kind === "fact" && column.name === "data") content = (run) => run.data;
  if (column.kind === "fact" && column.name === "created") {
    [label, content] = ["started (UTC)", (run) => value(run).slice(0, 16).replace("T", " ")];
  }
  return { label, column, value, content };
}

// A result at a place. Where that leaves coordinates open, a run shows its range.
function resultField(name, column, at, runs) {
  const records = (run) => spread(rowOf(run, at), column).map((row) => recordIn(row, column)).filter(Boolean);
  const places = new Set(runs.flatMap((run) => records(run).map((record) => record.place)));
  const label = column.pinned || places.size !== 1 ? name : name + [...places][0];
  const content = (run) => {
    const numbers = records(run).map((record) => record.value.number);
    if (numbers.length < 2) return numbers.map(rounded).join();
    return `${rounded(Math.min(...numbers))} to ${rounded(Math.max(...numbers))} (${numbers.length} values)`;
  };
  return places.size ? [{ label, column, value: (run) => records(run)[0]?.value, content }] : [];
}

// The factors and results of the number that was clicked.
function leadingFields(lineage, runs, cited) {
  const fields = new Map();
  for (const name of cited.columns) {
    let column = meaningOf(lineage, name);
    if (column instanceof Ambiguity) column = lineage.names.get(name)?.asResult;
    if (!column?.kind || column.kind === "coordinate") continue;
    const places = cited.places.length ? cited.places.map(values) : [new Map()];
    const bare = (at) => new Map([...at].map(([key, value]) => [key.replace(/^at\./, ""), value]));
    const own = column.kind === "result" ? places.flatMap((at) => resultField(name, column, bare(at), runs)) : [fieldFor(name, column)];
    for (const field of own) fields.set(field.label, { ...field, leading: true });
  }
  return [...fields.values()];
}

// NaN and missing values come last in both directions.
function sorted(runs, field, sign) {
  const lateness = (value) => (shown(value) === "" ? 2 : isNan(value) ? 1 : 0);
  const compare = (a, b) => (isNumber(a) && isNumber(b) ? (a.number > b.number) - (a.number < b.number) : byText(shown(a), shown(b)));
  const keyed = runs.map((run) => [field.value(run), run]);
  keyed.sort(([a], [b]) => lateness(a) - lateness(b) || sign * compare(a, b));
  return keyed.map(([, run]) => run);
}

// `state` is all that the reader has chosen, as plain data that the browser's history can keep.
class RunList {
  constructor(runs, cited, onChange) {
    this.runs = runs;
    this.onChange = onChange;
    this.input = make("input", {
      type: "search",
      "aria-label": "Filter the runs",
      placeholder: "Filter as --where does: wd > 0 and status = done",
      autocapitalize: "off",
      spellcheck: "false",
      oninput: () => this.change(() => (this.state.where = this.input.value)),
    });
    this.status = make("div", { role: "status" });
    this.tables = make("div");
    const hint = note("Click an id to open a run, tick two to compare them, or click a heading to sort.");
    hint.classList.add("on-screen");
    this.element = make("div", {}, this.input, this.status, hint, this.tables);
    this.fields = new Map();
    for (const lineage of new Set(runs.map((run) => run.lineage))) {
      const own = runs.filter((run) => run.lineage === lineage);
      const leading = cited ? leadingFields(lineage, own, cited) : [];
      const isLeading = (column) => leading.some((each) => ["kind", "name", "depth"].every((key) => each.column[key] === column[key]));
      const others = lineage.columns.filter(([, column]) => !isLeading(column)).map((each) => fieldFor(...each));
      // Among fewer runs, more settings are the same in all. Those go last.
      const isShared = (field) => field.column.kind === "param" && new Set(own.map(field.content)).size === 1;
      others.sort((a, b) => isShared(a) - isShared(b));
      this.fields.set(lineage, [{ label: "run", value: (run) => run.id }, ...leading, ...others]);
    }
    this.cited = cited;
  }

  restore(state) {
    this.state = structuredClone(state) ?? { where: "", sorts: {}, whole: {} };
    this.input.value = this.state.where;
    this.draw();
  }

  change(action) {
    action();
    this.draw();
    this.onChange();
  }

  // One bare word is looked for among the names. All else is a condition.
  matching() {
    const source = this.state.where.trim();
    if (!source) return [this.runs, note(`${counted(this.runs.length, "run")}.`)];
    if (new RegExp(`^${WORD}$`).test(source)) {
      const texts = (run) => ["id", "name", "tags", "note", "sweep", "backend", "status"].flatMap((name) => run.facts.get(name) ?? []);
      const kept = this.runs.filter((run) => texts(run).some((text) => folded(text).includes(folded(source))));
      const where = "in their id, name, tags, notes, sweeps, backend or status";
      return [kept, note(`${kept.length} of ${this.runs.length} runs have "${source}" ${where}. For a setting or result, write a comparison.`)];
    }
    const chosen = new Set(select(source));
    const kept = this.runs.filter((run) => chosen.has(run));
    const words = note(`${kept.length} of ${this.runs.length} runs match ${source}`);
    return [kept, [words, !this.cited && commandFor("ls", forShell(source))]];
  }

  draw(printing = false) {
    let [kept, words] = [this.runs, null];
    this.input.removeAttribute("aria-invalid");
    try {
      [kept, words] = this.matching();
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      this.input.setAttribute("aria-invalid", "true");
      words = make("p", { class: "warning" }, `${error.message} The list is not filtered.`);
    }
    this.status.replaceChildren(make("div", {}, words));
    const tables = [];
    for (const [lineage, fields] of this.fields) {
      const own = kept.filter((run) => run.lineage === lineage);
      if (own.length) tables.push(this.table(lineage, fields, own, printing));
    }
    this.tables.replaceChildren(...tables);
    // At once, since a hint that came later would move the place that Back returns to.
    for (const box of this.tables.querySelectorAll(".scroll")) hintAtWidth(box);
    watchWidths(this.tables);
  }

  table(lineage, every, runs, printing) {
    const key = book.lineages.indexOf(lineage);
    const fields = printing ? every.slice(0, PRINTED_COLUMNS) : every;
    const [by, sign] = this.state.sorts[key] ?? [];
    for (const field of every.filter((each) => each.leading).reverse()) runs = sorted(runs, field, 1);
    if (sign) runs = sorted(runs, every[by], sign);
    const listed = printing || this.state.whole[key] ? runs : runs.slice(0, FIRST_ROWS);
    const classes = fields.map((field) => {
      const isNumeric = listed.some((run) => isNumber(field.value(run)));
      return [isNumeric && "n", field.leading && "leading"].filter(Boolean).join(" ");
    });
    const headings = fields.map((field, index) => {
      const onclick = () => this.sort(key, index, index === by ? -sign : 1);
      const direction = index === by && (sign > 0 ? "ascending" : "descending");
      const title = lineage.terms.get(field.column?.name);
      return make("th", { class: classes[index], "aria-sort": direction, title }, make("button", { onclick }, field.label));
    });
    const rows = listed.map((run) => {
      const cells = fields.slice(1).map((field, index) => make("td", { class: classes[index + 1], title: shown(field.value(run), true) }, field.content(run)));
      return make("tr", {}, make("td", {}, pickBox(run), runLink(run)), cells);
    });
    const showAll = () => this.change(() => (this.state.whole[key] = true));
    const omitted = every.slice(fields.length).map((field) => field.label);
    return make(
      "div",
      { class: "runs", "data-key": key },
      make("p", { class: "title" }, counted(runs.length, `${lineage.backend} run`)),
      scrolling(headings, rows),
      listed.length < runs.length && make("button", { class: "action", onclick: showAll }, `Show all ${runs.length}`),
      listed.length < runs.length && make("p", { class: "in-print note" }, `Only the first ${listed.length} are printed.`),
      omitted.length > 0 && note(`These columns don't fit the paper: ${omitted.join(", ")}.`),
      lineage.shared && note(lineage.shared),
    );
  }

  // The table is made anew, so its heading must get back the focus and its place.
  sort(key, index, sign) {
    const box = () => this.tables.querySelector(`[data-key="${key}"] .scroll`);
    const left = box().scrollLeft;
    this.change(() => (this.state.sorts[key] = [index, sign]));
    box().scrollLeft = left;
    box().querySelectorAll("th button")[index].focus({ preventScroll: true });
  }
}

// A phone shows no scroll bar, so a wide table says that it goes on.
function hintAtWidth(box) {
  const hint = box.nextElementSibling?.classList.contains("sideways") && box.nextElementSibling;
  const isWide = box.scrollWidth > box.clientWidth + 1;
  if (!box.isConnected) widths.unobserve(box);
  else if (isWide && !hint) box.after(make("p", { class: "sideways" }, "Scroll the table sideways for more columns →"));
  else if (hint && !isWide && box.clientWidth) hint.remove();
}

const widths = new ResizeObserver((entries) => entries.forEach((entry) => hintAtWidth(entry.target)));

function watchWidths(root) {
  for (const box of root.querySelectorAll(".scroll")) widths.observe(box);
}
