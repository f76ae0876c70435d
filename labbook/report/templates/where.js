// The --where language, as query/where.py and query/selection.py have it. Tests hold the two to the
// same runs. A verdict is true, false, or null where a value is missing or NaN.

const MAX_DEPTH = 50;
const ORDERINGS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const MIRRORED = { "<": ">", "<=": ">=", ">": "<", ">=": "<=" };
const WORD = /[^\s=<>!(),[\]'"`&|;]+/.source;
const TOKEN = new RegExp(
  [
    /(?<text>'(?:[^']|'')*'|"(?:[^"]|"")*")/.source,
    /(?<name>`(?:[^`]|``)*`)/.source,
    /(?<symbol><=|>=|==|!=|<>|[=<>(),[\]])/.source,
    `(?<word>(?![iI][nN]\\[)${WORD}\\[[^\\][]*\\]|${WORD})`,
  ].join("|"),
  "y",
);
const COSTS = ["wall_seconds", "cpu_seconds", "peak_memory", "energy_kwh", "co2e_kg"];

function unreadable(why) {
  return new Refusal(`Can't read this: ${why}. Write it like wd > 0 and layer in (9, 10).`);
}

function tokensOf(source) {
  const tokens = [];
  for (let rest = source.trim(); rest; rest = rest.slice(TOKEN.lastIndex).trimStart()) {
    TOKEN.lastIndex = 0;
    const found = TOKEN.exec(rest);
    if (!found) throw unreadable(`it makes no sense from ${rest.slice(0, 40)} on`);
    let [kind, text] = Object.entries(found.groups).find(([, match]) => match !== undefined);
    if (kind === "text" || kind === "name") text = text.slice(1, -1).replaceAll(text[0] + text[0], text[0]);
    tokens.push({ kind, text, number: readNumber(text) });
  }
  return tokens;
}

// Recursive descent: `or` binds loosest, then `and`, then `not`.
class Parser {
  constructor(source) {
    this.tokens = tokensOf(source).reverse();
    this.comparisons = [];
    this.condition = this.either(0);
    if (this.tokens.length) throw this.expected('"and" or "or"');
  }

  either(depth) {
    const parts = [this.both(depth)];
    while (this.accept("or")) parts.push(this.both(depth));
    return { decisive: true, parts };
  }

  both(depth) {
    const parts = [this.single(depth)];
    while (this.accept("and")) parts.push(this.single(depth));
    return { decisive: false, parts };
  }

  single(depth) {
    if (depth > MAX_DEPTH) throw unreadable(`it is nested more than ${MAX_DEPTH} deep`);
    if (this.accept("not")) return { not: this.single(depth + 1) };
    if (this.accept("(")) {
      const inside = this.either(depth + 1);
      this.require(")");
      return inside;
    }
    const first = this.operand("a column");
    return first.kind === "word" && first.number !== undefined ? this.range(first) : this.comparison(first.text);
  }

  range(bound) {
    const symbol = this.require(...Object.keys(ORDERINGS));
    const name = this.operand("a column").text;
    const parts = [this.test(name, MIRRORED[symbol], [bound])];
    const second = this.accept(...Object.keys(ORDERINGS));
    if (second) parts.push(this.test(name, second, [this.operand("a value")]));
    return { decisive: false, parts };
  }

  comparison(name) {
    let symbol = this.accept(...Object.keys(ORDERINGS));
    if (symbol) return this.test(name, symbol, [this.operand("a value")]);
    let negated, test;
    if ((symbol = this.accept("=", "==", "!=", "<>"))) {
      negated = symbol === "!=" || symbol === "<>";
      test = this.oneOf(name, [this.operand("a value")]);
    } else if (this.accept("is")) {
      negated = this.accept("not");
      test = this.test(name, this.require("missing", "null", "none", "nan") === "nan" ? "nan" : "missing", []);
    } else {
      negated = this.accept("not");
      if (this.accept("contains")) test = this.test(name, "contains", [this.operand("a text")]);
      else if (this.accept("in")) test = this.oneOf(name, this.operands());
      else throw this.expected(`a comparison after "${name}"`);
    }
    return negated ? { not: test } : test;
  }

  oneOf(name, operands) {
    if (operands.some((token) => token.kind === "word" && token.text.toLowerCase() === "nan")) {
      throw new Refusal(`Nothing equals NaN. Write ${name} is nan.`);
    }
    return this.test(name, "in", operands);
  }

  test(name, symbol, operands) {
    this.comparisons.push({ name, symbol, operands });
    return this.comparisons.at(-1);
  }

  operands() {
    const closing = this.require("(", "[") === "(" ? ")" : "]";
    const found = [this.operand("a value")];
    while (this.accept(",")) found.push(this.operand("a value"));
    this.require(closing);
    return found;
  }

  operand(what) {
    if (!this.tokens.length || this.tokens.at(-1).kind === "symbol") throw this.expected(what);
    return this.tokens.pop();
  }

  accept(...words) {
    const next = this.tokens.at(-1);
    const found = next && ["symbol", "word"].includes(next.kind) && words.includes(next.text.toLowerCase());
    return found ? this.tokens.pop().text.toLowerCase() : null;
  }

  require(...words) {
    const found = this.accept(...words);
    if (!found) throw this.expected(words.map((word) => `"${word}"`).join(" or "));
    return found;
  }

  expected(what) {
    const found = this.tokens.length ? `"${this.tokens.at(-1).text.slice(0, 40)}"` : "the end";
    return unreadable(`expected ${what}, but found ${found}`);
  }
}

function holds(condition, valueOf) {
  if (condition.not) {
    const verdict = holds(condition.not, valueOf);
    return verdict === null ? null : !verdict;
  }
  if (!condition.parts) return compares(condition, valueOf(condition.name));
  const verdicts = [];
  let ambiguity;
  for (const part of condition.parts) {
    try {
      verdicts.push(holds(part, valueOf));
    } catch (error) {
      if (!(error instanceof Ambiguity)) throw error;
      ambiguity = error; // harmless if another part settles it: `backend = vit`
    }
  }
  if (verdicts.includes(condition.decisive)) return condition.decisive;
  if (ambiguity) throw ambiguity;
  return verdicts.includes(null) ? null : !condition.decisive;
}

function compares({ symbol, operands }, value) {
  // A run without tags or notes has an empty list of them, which `!=` can be true of.
  if (symbol === "missing") return value === undefined || (Array.isArray(value) && !value.length);
  if (symbol === "nan") return isNan(value);
  if (value === undefined || isNan(value)) return null;
  const [first] = operands;
  if (symbol === "contains") return [value.text ?? value].flat().some((text) => folded(text).includes(folded(first.text)));
  if (Array.isArray(value)) return operands.some((token) => value.includes(token.text));
  if (symbol === "in") return operands.some((token) => (isNumber(value) ? token.number == value.number : token.text === value));
  if (!isNumber(value)) return ORDERINGS[symbol](value, first.text);
  return first.number === undefined ? null : ORDERINGS[symbol](value.number, first.number);
}

// The column, or the Ambiguity that reading it would raise.
function meaningOf(lineage, name) {
  try {
    return findColumn(lineage, name);
  } catch (error) {
    if (error instanceof Ambiguity) return error;
    throw error;
  }
}

const isColumn = (meaning) => Boolean(meaning) && !(meaning instanceof Ambiguity);

// `wd > lr` and `wd = O.1` would match nothing, in silence.
function checkComparison({ name, operands }, meanings) {
  if ([...meanings.values()].every((each) => each.get(name) === undefined)) {
    throw new Refusal(`There is no column "${name}". Open a run to see its settings and results.`);
  }
  const word = operands.find((token) => token.number === undefined);
  let [numbers, texts] = [false, false];
  for (const [lineage, own] of meanings) {
    const column = own.get(name);
    if (!isColumn(column)) continue;
    const wrong = operands.find((token) => !book.statuses.includes(token.text));
    if (column.kind === "fact" && column.name === "status" && wrong) {
      throw new Refusal(`There is no status "${wrong.text}". Choose from ${book.statuses.join(", ")}.`);
    }
    if (column.kind === "result" || (column.kind === "fact" && COSTS.includes(column.name))) numbers = true;
    else if (word) {
      for (const run of lineage.runs) {
        const value = valueIn(rowOf(run), column);
        if (isNumber(value)) numbers = true;
        else if (value?.length !== undefined) texts = true;
      }
    }
  }
  if (word && numbers && !texts) {
    throw new Refusal(`"${name}" holds numbers, or true and false, so it can't be compared with "${word.text}".`);
  }
}

// Where the condition names coordinates that a run leaves open, any of them will do.
function rowsOf(run, columns) {
  const wanted = columns.filter((column) => column.kind === "coordinate").map((column) => column.name);
  const start = rowOf(run);
  let rows = [start];
  for (const column of columns) {
    if (column.kind === "result" && (wanted.length || !recordIn(start, column))) {
      rows = rows.flatMap((row) => spread(row, column));
    }
  }
  if (wanted.length && rows.length === 1 && !rows[0].at.size) {
    const placed = [...resultsOf(run).values()].flat().filter((record) => wanted.some((key) => record.at.has(key)));
    if (placed.length) return placed.map((record) => rowOf(run, record.at));
  }
  return rows;
}

// The runs that `labbook ls --where` lists, or a Refusal where it would refuse.
function select(source) {
  const { condition, comparisons } = new Parser(source);
  const meanings = new Map();
  for (const lineage of book.lineages) {
    meanings.set(lineage, new Map(comparisons.map(({ name }) => [name, meaningOf(lineage, name)])));
  }
  for (const comparison of comparisons) checkComparison(comparison, meanings);
  return book.runs.filter((run) => {
    const own = meanings.get(run.lineage);
    const verdicts = rowsOf(run, [...own.values()].filter(isColumn)).map((row) =>
      holds(condition, (name) => {
        const column = own.get(name);
        if (column instanceof Ambiguity) throw column;
        return column ? valueIn(row, column) : undefined;
      }),
    );
    return verdicts.includes(true);
  });
}
