// Pieces that several views use. Text only ever enters the page as text nodes.

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (value !== undefined && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const el = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const faint = (...words) => el("p", { class: "faint" }, words);
const section = (title, ...children) => el("section", {}, el("h2", {}, title), children);

function address(params) {
  const given = Object.entries(params).filter(([, value]) => value !== undefined && value !== "");
  return `#${new URLSearchParams(given)}`;
}

const link = (params, ...children) => el("a", { href: address(params) }, children);
const go = (params) => (location.hash = address(params));
const featureLink = (feature) => link({ feature }, `Feature ${feature}`);
const classLink = (label) => link({ class: label }, el("bdi", {}, page.classNames[label]));
const imageTitle = (image) => page.images.name[image] ?? `Image ${page.images.id[image]}`;
const classOf = (image) => page.classNames[page.images.label[image]];

function table(names, rows) {
  const head = el(
    "tr",
    {},
    names.map((name) => el("th", {}, name)),
  );
  const body = rows.map((cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el("td", {}, cell)),
    ),
  );
  return el("table", {}, el("thead", {}, head), el("tbody", {}, body));
}

function choice(label, id, options, chosen, change) {
  const items = options.map(([value, text]) =>
    el("option", { value, selected: String(value) === String(chosen) }, text),
  );
  return el(
    "label",
    {},
    label,
    el("select", { id, onchange: (event) => change(event.target.value) }, items),
  );
}

// One page of `items`, and the links to the others.
function paged(items, size, params) {
  const last = Math.max(1, Math.ceil(items.length / size));
  const now = Math.min(last, Math.max(1, parseInt(params.page) || 1));
  const step = (to, text) =>
    to >= 1 && to <= last && to !== now
      ? link({ ...params, page: to }, text)
      : el("span", { class: "faint" }, text);
  const links = [
    step(1, "First"),
    step(now - 1, "Previous"),
    el("span", {}, `Page ${now} of ${last}`),
    step(now + 1, "Next"),
    step(last, "Last"),
  ];
  return [
    items.slice((now - 1) * size, now * size),
    last > 1 && el("p", { class: "pager" }, links),
  ];
}

// Black is silence. The weakest activation already has a colour that can be told from it.
const RAMP = [
  [110, 30, 130],
  [220, 60, 70],
  [255, 150, 20],
  [255, 245, 130],
];

function heatColour(share) {
  if (!share) return [0, 0, 0, 130]; // see-through, so that a dark image can still be made out
  const place = share * (RAMP.length - 1);
  const below = Math.min(Math.floor(place), RAMP.length - 2);
  return [
    ...RAMP[below].map((from, i) => from + (RAMP[below + 1][i] - from) * (place - below)),
    255,
  ];
}

function heatCanvas(shares, grid) {
  const canvas = el("canvas", { width: grid, height: grid, "aria-hidden": true });
  const pixels = new ImageData(grid, grid);
  shares.forEach((share, patch) => pixels.data.set(heatColour(share), 4 * patch));
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
  return canvas;
}

function heatLegend() {
  const colours = RAMP.map((colour) => `rgb(${colour})`).join();
  const bar = el("i", {
    style: `background: linear-gradient(to right, black 12%, ${colours.replace(")", ") 12%")})`,
  });
  return el("span", { class: "legend faint" }, "silent", bar, "the feature's strongest patch");
}

function picture(image, sae = page.sae) {
  return el("img", {
    src: `data:image/webp;base64,${page.thumbnails[sae.thumbnail[image]]}`,
    alt: imageTitle(image),
  });
}

// A thumbnail that leads to its image, with a feature's heat map if one is given.
function tile(image, feature, sae = page.sae) {
  const heat = feature === undefined ? null : heatOf(sae, feature, image);
  const caption = isOwn(image) ? imageTitle(image) : classOf(image);
  return el(
    "a",
    {
      class: "tile",
      href: address({ image: page.images.id[image] }),
      title: [imageTitle(image), classOf(image)].filter(Boolean).join("\n"),
    },
    el("span", { class: "frame" }, picture(image, sae), heat && heatCanvas(heat.shares, sae.grid)),
    el(
      "small",
      {},
      heat && el("b", {}, activationText(heat.activation)),
      " ",
      caption && el("bdi", {}, caption),
    ),
  );
}

function tiles(images, feature, sae = page.sae, kind = "eight") {
  if (!images.length)
    return faint(feature === undefined ? "No images." : "It fires on none of these images.");
  return el(
    "div",
    { class: `tiles ${kind}` },
    images.map((image) => tile(image, feature, sae)),
  );
}

function topTiles(feature, count = 8, sae = page.sae) {
  return tiles(examplesOf(sae, feature, 0, count), feature, sae, count === 4 ? "four" : "eight");
}

// How often a feature fires, and on which class, in two lines.
function brief(feature, sae = page.sae) {
  const { rate, patch_rate, f1 } = sae.features;
  const label = sae.features.class?.[feature];
  const patches =
    patch_rate && rate[feature] > 0 ? `, ${percent(patch_rate[feature])} of patches` : "";
  return [
    label >= 0 &&
      el("p", {}, classLink(label), el("span", { class: "faint" }, ` F1 ${fixed(f1[feature])}`)),
    faint(`${percent(rate[feature])} of images${patches}`),
  ];
}

// A feature in a list: its name and `facts` on the left, and its images on the right.
function featureRow(feature, facts, images = topTiles(feature)) {
  const name = el("h3", {}, featureLink(feature));
  return el(
    "article",
    { class: "row", "data-feature": feature },
    el("div", {}, name, facts),
    images,
  );
}

// Heat maps start hidden for an SAE that never saw a patch.
function heatControl() {
  const modes = [
    ["over", "over the images"],
    ["below", "below the images"],
    ["off", "hidden"],
  ];
  const select = choice(
    "Heat maps",
    "heat",
    modes,
    document.body.dataset.heat,
    (mode) => (document.body.dataset.heat = mode),
  );
  const runs = [page.sae, page.other].filter((sae) => sae?.tokens === "cls").map((sae) => sae.run);
  const caution = `SAE ${runs.join(" and SAE ")} trained on the CLS token and never saw a patch. Heat maps apply the features to patches all the same, so they don't show why a feature fires.`;
  return [
    el("div", { class: "heat-control" }, select, heatLegend()),
    runs.length > 0 && el("p", { class: "warning" }, caution),
  ];
}
