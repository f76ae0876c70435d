// One feature.

function featureView(params) {
  const feature = Number(params.feature);
  if (!allFeatures().includes(feature)) return missing(`feature ${params.feature}`);
  const title = `Feature ${feature}`;
  const heading = el("div", { class: "heading" }, el("h1", {}, title), stepLinks(feature));
  if (page.sae.features.images[feature] === 0) {
    const words = `It fires on none of the ${counted(page.images.counted, "image")}.`;
    const sections = [ownSection(feature), matchSection(feature)].filter(Boolean);
    return [title, [heading, el("p", {}, words), sections.length > 0 && heatControl(), sections]];
  }
  const { top } = page.layout;
  return [
    title,
    [
      heading,
      scoreList(feature),
      heatControl(),
      section("Top images", tiles(examplesOf(page.sae, feature, 0, top), feature)),
      el("div", { class: "panels" }, activationCharts(feature), classTable(feature)),
      matchSection(feature),
      bandSection(feature),
      ownSection(feature),
      neighbourSection(feature),
    ],
  ];
}

function stepLinks(feature) {
  const list = lastList?.includes(feature) ? lastList : listing({}).features;
  const place = list.indexOf(feature);
  const step = (to, rel, text) =>
    to !== undefined && el("a", { href: address({ feature: to }), rel }, text);
  const position = el("span", { class: "faint" }, `${whole(place + 1)} of ${whole(list.length)}`);
  return el(
    "p",
    { class: "pager" },
    step(list[place - 1], "prev", "← Previous"),
    position,
    step(list[place + 1], "next", "Next →"),
  );
}

function scoreList(feature) {
  const names = ["images", "rate", "patch_rate", "max", "mean", "f1", "entropy", "monosemanticity"];
  const items = names
    .filter((name) => name in page.sae.features)
    .map((name) => {
      const [title, format, meaning] = COLUMNS[name];
      const value = el("span", { "data-column": name }, format(page.sae.features[name][feature]));
      const [baseline] = name === "monosemanticity" ? page.sae.monosemanticityBaseline : [];
      return el(
        "div",
        { title: meaning },
        el("dt", {}, title),
        el(
          "dd",
          {},
          value,
          baseline && el("small", { class: "faint" }, ` random images: ${fixed(baseline)}`),
        ),
      );
    });
  return el("dl", { class: "scores" }, items);
}

function activationCharts(feature) {
  const { sae } = page;
  const top = sae.features.max[feature];
  const name = page.classNames[sae.features.class?.[feature]];
  const marked = name === undefined ? undefined : rowOf(sae.classHistograms, feature);
  const key =
    marked &&
    el("div", {}, el("i", { class: "swatch" }), "Share of the class ", el("bdi", {}, name));
  const charts = [
    chart(
      histogram(rowOf(sae.histograms, feature), top, "images", marked),
      "Images (square-root scale).",
      key,
    ),
  ];
  if (sae.places) {
    const shares = Array.from(rowOf(sae.places, feature), (level) => level / page.layout.levels);
    charts.push(
      chart(
        histogram(rowOf(sae.patchHistograms, feature), top, "patches"),
        "Patches (square-root scale).",
      ),
      el(
        "figure",
        { class: "places" },
        heatCanvas(shares, sae.grid),
        el("figcaption", {}, "Where it fires, over all images."),
      ),
    );
  }
  return section("Activations", el("div", { class: "charts" }, charts));
}

function classTable(feature) {
  const rows = rowsWhere(page.sae.featureClasses, "feature", feature);
  if (!rows.length) return null;
  const cells = (row) => [
    classLink(row.label),
    fixed(row.f1),
    percent(row.precision),
    percent(row.recall),
    percent(row.share),
  ];
  return section(
    "Classes",
    table(["Class", "F1", "Precision", "Recall", "Share"], rows.map(cells)),
    faint("At each class's best threshold. Share is its part of the summed activation."),
  );
}

function bandSection(feature) {
  const { top, bands, perBand } = page.layout;
  const most = page.sae.features.max[feature];
  const groups = range(bands).map((band) => {
    const images = examplesOf(page.sae, feature, top + band * perBand, perBand);
    const [low, high] = [(bands - band - 1) / bands, (bands - band) / bands];
    const title = `${100 * low} to ${100 * high}% of its largest (${rounded(low * most)} to ${rounded(high * most)})`;
    return (
      images.length > 0 && el("div", {}, faint(title), tiles(images, feature, page.sae, "four"))
    );
  });
  const content = groups.some(Boolean)
    ? el("div", { class: "pair bands" }, groups)
    : faint("It fires on no other image.");
  return section("From the rest of its range", content);
}

function ownSection(feature) {
  const own = range(page.images.id.length).filter(
    (image) => isOwn(image) && heatOf(page.sae, feature, image),
  );
  return own.length > 0 && section("Your pictures", tiles(own, feature));
}

function matchSection(feature) {
  if (!page.other) return null;
  const [row] = rowsWhere(page.matches, "feature", feature);
  if (!row)
    return section(
      "Best match",
      faint("There is none: a correlation needs a feature that varies in both SAEs."),
    );
  const { other, layout } = page;
  const ours = examplesOf(page.sae, feature, 0, layout.compared);
  const cosine = "cosine" in row ? `Cosine of their directions ${fixed(row.cosine)}. ` : "";
  const mutual = row.mutual
    ? "Each is the other's best match."
    : "That feature has a better match than this one.";
  return section(
    `Best match: feature ${row.match} of SAE ${other.run}`,
    el(
      "p",
      { id: "match" },
      `${cosine}Correlation over the images ${fixed(row.correlation)}. ${mutual}`,
    ),
    el("div", { class: "inline" }, brief(row.match, other)),
    ours.length > 0 && [
      el("h3", {}, "This feature's top images"),
      tiles(ours, feature),
      el("h3", {}, "The match on the same images"),
      tiles(ours, row.match, other),
    ],
    el("h3", {}, "The match's own top images"),
    topTiles(row.match, layout.compared, other),
  );
}

function neighbourSection(feature) {
  const rows = rowsWhere(page.sae.neighbours, "feature", feature).map((row) => {
    const likeness = el(
      "p",
      {},
      `Correlation ${fixed(row.correlation)}, cosine ${fixed(row.cosine)}`,
    );
    return featureRow(row.neighbour, [likeness, brief(row.neighbour)]);
  });
  return rows.length > 0 && section("Features that fire on the same images", rows);
}
