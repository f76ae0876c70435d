// The page's content, as page.py packed it. An image is its position in the gallery.

let page;

const TYPED = { Float32Array, Uint8Array, Int16Array, Int32Array };

async function inflate({ typed, deflated }) {
  const text = atob(deflated);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  const stream = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  return new TYPED[typed](await new Response(stream).arrayBuffer());
}

async function unpack(value) {
  if (value === null || typeof value !== "object" || Array.isArray(value)) return value;
  if (value.typed) return inflate(value);
  await Promise.all(Object.keys(value).map(async (key) => (value[key] = await unpack(value[key]))));
  return value;
}

const range = (count) => Array.from({ length: count }, (_, i) => i);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const allFeatures = () => range(page.sae.features.images.length);
const isOwn = (image) => image >= page.images.counted;
const imagesOf = (label) =>
  range(page.images.counted).filter((i) => page.images.label[i] === label);

// One row of an array that holds `count` rows end to end.
function rowOf(array, row, count = page.sae.features.images.length) {
  const size = array.length / count;
  return array.subarray(row * size, (row + 1) * size);
}

// The rows of a table of columns that have this value in one column, as objects.
function rowsWhere(table, column, value) {
  const rows = [];
  table[column].forEach((each, row) => {
    if (each !== value) return;
    rows.push(Object.fromEntries(Object.keys(table).map((name) => [name, table[name][row]])));
  });
  return rows;
}

function examplesOf(sae, feature, start, count) {
  const row = rowOf(sae.examples, feature, sae.features.images.length);
  return [...row.subarray(start, start + count)].filter((image) => image >= 0);
}

// A feature on an image: its activation, and each patch as a share of the feature's strongest.
function heatOf(sae, feature, image) {
  const { key, activation, peak, levels } = sae.heat;
  const wanted = feature * page.images.id.length + image;
  let [low, high] = [0, key.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (key[middle] < wanted) low = middle + 1;
    else high = middle;
  }
  if (key[low] !== wanted) return null;
  const step = peak[low] / page.layout.levels / sae.patchMax[feature];
  const shares = Array.from(rowOf(levels, low, key.length), (level) =>
    level ? Math.min(1, level * step) : 0,
  );
  return { activation: activation[low], shares };
}

const numberFormat = (digits) => new Intl.NumberFormat("en", { maximumSignificantDigits: digits });
const FORMATS = { whole: numberFormat(), 2: numberFormat(2), 3: numberFormat(3) };
const whole = FORMATS.whole.format;
const fixed = (value) => (Number.isNaN(value) ? "–" : value.toFixed(2));
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function rounded(value, digits = 3) {
  if (Number.isNaN(value)) return "–";
  return FORMATS[digits].format(value);
}

const activationText = (value) =>
  value > 0 && value < 100 ? value.toPrecision(3) : rounded(value);

function percent(share) {
  if (!Number.isFinite(share)) return "–";
  if (share > 0.99 && share < 1) return "over 99%";
  return `${rounded(100 * share, share < 1 ? 2 : 3)}%`;
}

// The columns of `features()` that can be sorted and filtered by.
const COLUMNS = {
  f1: [
    "F1 for its class",
    fixed,
    "How well a threshold on the feature picks out its best class: 1 finds all of the class and nothing else.",
  ],
  monosemanticity: [
    "Monosemanticity",
    fixed,
    "How alike its holdout images look to CLIP, as a mean cosine. It is noisy for a feature with few images.",
  ],
  similarity: [
    "Best match",
    fixed,
    "How close its best match in the other SAE is; 1 is identical.",
  ],
  max: ["Largest activation", activationText, "Its activation on its top image."],
  mean: ["Mean activation", activationText, "Its mean over the images on which it fires."],
  images: ["Images", whole, "The number of images on which it fires."],
  rate: ["Share of images", percent, "The share of images on which it fires."],
  patch_rate: ["Share of patches", percent, "The share of all patches on which it fires."],
  entropy: [
    "Class entropy",
    fixed,
    "In bits, of the classes' shares of its activation: 0 is one class, 1 is two equal ones.",
  ],
  feature: ["Number", whole, "Its index in the SAE."],
};
const columnNames = () => Object.keys(COLUMNS).filter((name) => name in page.sae.features);

const COMPARISONS = {
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "!=": (a, b) => a !== b,
  "==": (a, b) => a === b,
  "=": (a, b) => a === b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
};

class FilterError extends Error {}

// A test of features for a text such as "f1>0.5 and rate<10%". A missing value passes none.
function parseFilter(text) {
  const parts = text.trim() ? text.trim().split(/\s+and\s+/i) : [];
  const tests = parts.map((part) => {
    const found = /^(\w+)\s*(<=|>=|!=|==|=|<|>)\s*([^\s%]+)\s*(%?)$/.exec(part);
    if (!found || Number.isNaN(Number(found[3]))) {
      throw new FilterError(
        `Can't read "${part}". Write comparisons such as images>=10, joined by "and".`,
      );
    }
    const name = found[1].toLowerCase();
    if (!columnNames().includes(name)) {
      throw new FilterError(
        `There is no column "${found[1]}". Choose from: ${columnNames().join(", ")}.`,
      );
    }
    const values = page.sae.features[name];
    const limit = Math.fround(Number(found[3]) / (found[4] ? 100 : 1)); // as the values are stored
    return (feature) =>
      !Number.isNaN(values[feature]) && COMPARISONS[found[2]](values[feature], limit);
  });
  return (feature) => tests.every((test) => test(feature));
}
