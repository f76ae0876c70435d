// The list of images, and one image with its features.

const IMAGES_PER_PAGE = 120;

// The data's images, one of each class and then the next, since most data is sorted by class.
function classesInTurn() {
  const seen = new Map();
  const turns = Array.from(page.images.label, (label) => {
    seen.set(label, (seen.get(label) ?? 0) + 1);
    return seen.get(label);
  });
  return range(page.images.counted).sort((a, b) => turns[a] - turns[b]);
}

function imagesView(params) {
  const all = range(page.images.id.length);
  const own = params.label ? [] : all.filter(isOwn);
  const words = (params.name ?? "").trim().toLowerCase();
  const named = (image) =>
    String(page.images.id[image]) === words || imageTitle(image).toLowerCase().includes(words);
  const images = (params.label ? imagesOf(Number(params.label)) : classesInTurn()).filter(named);
  const [shown, pager] = paged(images, IMAGES_PER_PAGE, params);
  const change = (changed) => go({ ...params, page: undefined, ...changed });
  const box = el("input", {
    id: "name",
    type: "search",
    value: params.name,
    onchange: () => change({ name: box.value }),
  });
  const classes = [["", "any"], ...page.classNames.entries()];
  return [
    "Images",
    [
      el("h1", {}, "Images"),
      faint("Choose an image to see the features that fire on it."),
      own.length > 0 && [
        section("Your pictures", tiles(own, undefined, page.sae, "small")),
        el("h2", {}, "From the data"),
      ],
      el(
        "div",
        { class: "controls" },
        classes.length > 1 &&
          choice("Class", "label", classes, params.label ?? "", (label) => change({ label })),
        el("label", { class: "grow" }, "File name or number", box),
      ),
      el("p", { id: "count" }, counted(images.length, "image")),
      shown.length > 0 && tiles(shown, undefined, page.sae, "small"),
      pager,
    ],
  ];
}

function imageView(params) {
  const image = page.images.id.indexOf(Number(params.image));
  if (image < 0) return missing(`image ${params.image}`);
  const rows = rowsWhere(page.onImages, "image", image);
  const [shown, pager] = paged(rows, 32, params);
  const count = page.images.features[image];
  const firing = `${counted(count, "feature")} ${count === 1 ? "fires" : "fire"} on it.`;
  const facts = el(
    "div",
    {},
    el("h1", {}, el("bdi", {}, imageTitle(image))),
    el(
      "p",
      {},
      origin(image),
      classOf(image) !== undefined && [" Class: ", classLink(page.images.label[image]), "."],
    ),
    el("p", { id: "count" }, firing),
    faint(
      "It is shown as the model gets it, resized and cropped.",
      page.sae.patchFeatures && " Click a patch for its strongest features.",
    ),
  );
  const title =
    rows.length < count ? `The ${rows.length} strongest features` : "Its features, strongest first";
  return [
    imageTitle(image),
    [
      el("div", { class: "subject" }, patchPicker(image, params), facts),
      heatControl(),
      patchSection(image, params),
      rows.length > 0 &&
        section(
          title,
          shown.map((row) => featureOnImage(row.feature, image)),
          pager,
        ),
    ],
  ];
}

function origin(image) {
  if (isOwn(image)) return "Your picture. It counts in none of the features' numbers.";
  return `Image ${page.images.id[image]} of the data, ${page.images.heldOut[image] ? "in the holdout" : "outside the holdout"}.`;
}

function patchPicker(image, params) {
  const { grid, patchFeatures } = page.sae;
  const cell = (patch) =>
    el("a", {
      href: address({ image: params.image, patch }),
      tabindex: -1, // or the keyboard would stop at hundreds of them
      "aria-label": `Patch ${patch}`,
      "aria-current": String(patch) === params.patch,
    });
  const cells =
    patchFeatures &&
    el(
      "div",
      { class: "patches", style: `grid-template-columns: repeat(${grid}, 1fr)` },
      range(grid * grid).map(cell),
    );
  return el("div", { class: "frame" }, picture(image), cells);
}

function patchSection(image, params) {
  const { grid, patchFeatures, patchPercent } = page.sae;
  const patch = Number(params.patch);
  if (!patchFeatures || !range(grid * grid).includes(patch)) return null;
  const ofPatch = (array) =>
    rowOf(array, image * grid * grid + patch, page.images.id.length * grid * grid);
  const percents = ofPatch(patchPercent);
  const rows = [];
  ofPatch(patchFeatures).forEach((feature, place) => {
    const strength =
      page.sae.features.max[feature] > 0 &&
      el("p", {}, `${percents[place]}%${percents[place] === 255 ? " or more" : ""} of its largest`);
    if (feature >= 0) rows.push(featureRow(feature, [strength, brief(feature)]));
  });
  const title = `Strongest on the patch in row ${Math.floor(patch / grid)}, column ${patch % grid}`;
  return el(
    "div",
    { id: "patch" },
    section(title, rows.length ? rows : faint("No feature fires there.")),
  );
}

function featureOnImage(feature, image) {
  const share = heatOf(page.sae, feature, image).activation / page.sae.features.max[feature];
  const strength = el(
    "p",
    {},
    Number.isFinite(share)
      ? `${percent(share)} of its largest`
      : "It fires on no image of the data.",
  );
  const here = tile(image, feature);
  here.classList.add("here");
  here.href = address({ feature });
  here.querySelector("small").lastChild.replaceWith(" here");
  const top = examplesOf(page.sae, feature, 0, 7).map((each) => tile(each, feature));
  return featureRow(
    feature,
    [strength, brief(feature)],
    el("div", { class: "tiles eight" }, here, top),
  );
}
