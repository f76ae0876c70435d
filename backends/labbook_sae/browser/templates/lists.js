// The lists of features and of classes, and one class. A view returns its title and its content.

const FEATURES_PER_PAGE = 30;
let lastList; // the features last listed, which Previous and Next walk through

const defaultSort = () => ["similarity", "f1", "max"].find((name) => name in page.sae.features);

function listing(params) {
  const sort = columnNames().includes(params.sort) ? params.sort : defaultSort();
  const order = params.order ?? (sort === "feature" ? "up" : "down");
  const { images, class: labels, [sort]: values } = page.sae.features;
  let features = allFeatures().filter(parseFilter(params.where ?? ""));
  if (params.label)
    features = features.filter((feature) => labels?.[feature] === Number(params.label));
  // Whichever way a score is sorted, the features that lack it or never fire come last.
  const lacks = (feature) =>
    Number.isNaN(values[feature]) || (sort !== "feature" && images[feature] === 0);
  const sign = order === "up" ? 1 : -1;
  features.sort((a, b) => lacks(a) - lacks(b) || sign * (values[a] - values[b]) || a - b);
  return { features, sort, order };
}

function featuresView(params) {
  let shown, problem;
  try {
    shown = listing(params);
  } catch (error) {
    if (!(error instanceof FilterError)) throw error;
    problem = el("p", { class: "warning", role: "alert" }, error.message);
    shown = { ...listing({ ...params, where: "" }), features: [] };
  }
  lastList = shown.features;
  const [features, pager] = paged(shown.features, FEATURES_PER_PAGE, {
    ...params,
    view: "features",
  });
  const count = `${whole(shown.features.length)} of ${counted(allFeatures().length, "feature")}. `;
  const meaning = COLUMNS[shown.sort][2];
  return [
    "Features",
    [
      el("div", { class: "overview" }, introduction(), featureMap(shown.features)),
      el("div", { class: "controls" }, listControls(params, shown)),
      problem ??
        el(
          "p",
          { id: "count" },
          count,
          el("span", { class: "faint" }, `Sorted by ${shown.sort}. ${meaning}`),
        ),
      heatControl(),
      features.map((feature) => listedFeature(feature, shown.sort)),
      pager,
    ],
  ];
}

function introduction() {
  const silent = allFeatures().filter((feature) => page.sae.features.images[feature] === 0).length;
  const heldOut = sum(page.images.heldOut);
  const others = page.images.counted - heldOut;
  const images = `${counted(heldOut, "holdout image")}${others ? ` and ${counted(others, "training image")}` : ""}`;
  return el(
    "div",
    {},
    el("h1", {}, `Features of SAE ${page.sae.run}`),
    el("p", {}, page.sae.about),
    el(
      "p",
      {},
      `Counted over ${images}. `,
      silent
        ? link(
            { view: "features", where: "images=0" },
            `${counted(silent, "feature")} ${silent === 1 ? "fires" : "fire"} on none.`,
          )
        : "Every feature fires on some.",
    ),
    page.images.id.length > page.images.counted &&
      el("p", {}, link({ view: "images" }, "See the features of your own pictures.")),
    page.other && el("p", { id: "matching" }, matchingSummary()),
    el("p", { class: "notice" }, page.notice),
  );
}

function matchingSummary() {
  const { by, summary, close, differences } = page.matching;
  const share = page.matches[by].filter((value) => value >= close).length / page.matches[by].length;
  const measure =
    by === "cosine"
      ? "the cosine of their directions"
      : "their correlation over the images, since the two read different models or layers";
  const differing = differences.length ? ` (${differences.join("; ")})` : "";
  return `Each is matched with a feature of SAE ${page.other.run}${differing} by ${measure}. The median is ${fixed(summary[0])}, against ${fixed(summary[1])} by chance, and ${percent(share)} reach ${close}.`;
}

function listControls(params, { sort, order }) {
  const change = (changed) => go({ ...params, view: "features", page: undefined, ...changed });
  const classes = [["", "any"], ...page.classNames.entries()];
  const box = el("input", {
    id: "where",
    type: "search",
    value: params.where,
    placeholder: page.classNames.length ? "f1>0.5 and images>=10" : "images>=10 and rate<20%",
    autocapitalize: "off",
    spellcheck: "false",
    onchange: () => change({ where: box.value }),
  });
  return [
    choice(
      "Sort by",
      "sort",
      columnNames().map((name) => [name, COLUMNS[name][0]]),
      sort,
      (value) => change({ sort: value, order: undefined }),
    ),
    choice(
      "Order",
      "order",
      [
        ["down", "high to low"],
        ["up", "low to high"],
      ],
      order,
      (value) => change({ order: value }),
    ),
    classes.length > 1 &&
      choice("Best class", "label", classes, params.label ?? "", (value) =>
        change({ label: value }),
      ),
    el(
      "label",
      { class: "grow" },
      el("span", {}, "Filter (", link({ view: "about" }, "columns"), ")"),
      box,
    ),
  ];
}

function listedFeature(feature, sort) {
  const facts = brief(feature);
  if (!["f1", "rate", "patch_rate", "feature", "similarity"].includes(sort)) {
    const [name, format] = COLUMNS[sort];
    facts.push(faint(`${name} ${format(page.sae.features[sort][feature])}`));
  }
  if (!page.other) return featureRow(feature, facts);
  const match = page.sae.features.match[feature];
  const theirs =
    match >= 0
      ? [
          faint(
            `Match: feature ${match} of ${page.other.run}, ${page.matching.by} ${fixed(page.sae.features.similarity[feature])}`,
          ),
          topTiles(match, 4, page.other),
        ]
      : faint("No match.");
  const pair = el(
    "div",
    { class: "pair" },
    el("div", {}, faint("This feature"), topTiles(feature, 4)),
    el("div", {}, theirs),
  );
  return featureRow(feature, facts, pair);
}

function classesView(params) {
  const [labels, pager] = paged(range(page.classNames.length), 120, params);
  const cards = labels.map((label) => {
    const images = imagesOf(label);
    const [best] = rowsWhere(page.sae.classFeatures, "label", label);
    return el(
      "article",
      { "data-class": label },
      el("h3", {}, classLink(label)),
      link(
        { class: label },
        el(
          "span",
          { class: "tiles four" },
          images.slice(0, 4).map((image) => picture(image)),
        ),
      ),
      faint(
        `${counted(images.length, "image")}. `,
        best && ["Best: ", featureLink(best.feature), `, F1 ${fixed(best.f1)}`],
      ),
    );
  });
  return [
    "Classes",
    [
      el("h1", {}, "Classes"),
      faint("Choose a class to see the features that pick it out."),
      el("div", { class: "cards" }, cards),
      pager,
    ],
  ];
}

function classView(params) {
  const label = Number(params.class);
  const name = page.classNames[label];
  if (name === undefined) return missing(`class ${params.class}`);
  const images = imagesOf(label);
  const labelled = page.images.label.filter((each) => each >= 0).length;
  const [rows, pager] = paged(
    rowsWhere(page.sae.classFeatures, "label", label),
    FEATURES_PER_PAGE,
    params,
  );
  const facts = (row) => [
    el("p", {}, `F1 ${fixed(row.f1)}`),
    faint(
      `${percent(row.recall)} of the class reach an activation of ${rounded(row.threshold)}. Of all images that do, ${percent(row.precision)} are in the class.`,
    ),
  ];
  return [
    name,
    [
      el("h1", {}, "Class ", el("bdi", {}, name)),
      el("p", {}, link({ view: "images", label }, counted(images.length, "image"))),
      tiles(images.slice(0, 12), undefined, page.sae, "small"),
      section(
        "The features that pick it out best",
        faint(
          `Each with its top images, of any class. A feature that fired alike on every image would score F1 ${fixed((2 * images.length) / (images.length + labelled))}.`,
        ),
        heatControl(),
        rows.length
          ? rows.map((row) => featureRow(row.feature, facts(row)))
          : faint("No feature fires on it."),
        pager,
      ),
    ],
  ];
}
