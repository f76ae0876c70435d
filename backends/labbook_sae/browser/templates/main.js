// The address after # says what is shown, so that links and Back work.

function missing(what) {
  return [
    "Not here",
    [
      el("h1", {}, "Not here"),
      el("p", {}, `This page has no ${what}. `, link({ view: "features" }, "See all features.")),
    ],
  ];
}

function aboutView() {
  const { sae, other } = page;
  const tokens = {
    cls: "on the image's CLS token",
    patches: "on the patch where it is largest",
    all: "on the token where it is largest",
  };
  const columns = columnNames().map((name) => [el("code", {}, name), COLUMNS[name][2]]);
  return [
    "About",
    [
      el("h1", {}, "About this page"),
      el(
        "p",
        {},
        "A sparse autoencoder (SAE) rewrites what a model computes on a token as a sum of a few features. A token is one square patch of the image, or the CLS token, which sums up the whole image. A feature fires where its activation is above 0.",
      ),
      el("p", {}, `SAE ${sae.run}: ${sae.about}`),
      other && el("p", {}, `SAE ${other.run}: ${other.about}`),
      el(
        "p",
        {},
        `The number under an image is the feature's activation ${tokens[sae.tokens]}. All heat maps of a feature share one scale, so a weak image looks dim. Point at an image to see it without its heat map. The arrow keys step through features.`,
      ),
      el(
        "p",
        {},
        "The holdout is the images that labbook set aside and did not train on. The others are called training images.",
      ),
      section(
        "Columns",
        el(
          "p",
          {},
          "The filter takes comparisons of these, joined by “and”, such as ",
          el("code", {}, "images>=10 and rate<20%"),
          ".",
        ),
        el("div", { class: "words" }, table(["Column", "Meaning"], columns)),
        sae.features.f1 &&
          faint(
            "F1 is the harmonic mean of precision (the share of the images above the threshold that are in the class) and recall (the share of the class that is above it). The threshold is chosen on these same images, which flatters a class with few.",
          ),
        !sae.features.monosemanticity &&
          faint(
            "To add monosemanticity, run ",
            el("code", {}, `labbook eval ${sae.run}`),
            " and write this page again.",
          ),
      ),
    ],
  ];
}

// The tab that an address belongs to, and its view.
function route(params) {
  if ("feature" in params) return ["features", featureView];
  if ("image" in params) return ["images", imageView];
  if ("class" in params) return ["classes", classView];
  const views = new Map([
    ["classes", classesView],
    ["images", imagesView],
    ["about", aboutView],
  ]);
  return views.has(params.view)
    ? [params.view, views.get(params.view)]
    : ["features", featuresView];
}

function navigation(current) {
  const tabs = {
    features: "Features",
    classes: page.classNames.length > 0 && "Classes",
    images: "Images",
    about: "About",
  };
  const links = Object.entries(tabs).map(
    ([view, text]) =>
      text && el("a", { href: address({ view }), "aria-current": view === current }, text),
  );
  const box = el("input", {
    id: "goto",
    inputmode: "numeric",
    placeholder: "Feature #",
    "aria-label": "Go to a feature by its number",
    onchange: () => box.value.trim() && go({ feature: box.value.trim() }),
  });
  return el("nav", {}, links, box);
}

const scrolls = new Map(); // how far down each entry of the history was left
let shownEntry;

function show() {
  scrolls.set(shownEntry, scrollY);
  if (!history.state) history.replaceState(Math.random(), "");
  shownEntry = history.state;
  const params = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  const focused = document.activeElement?.closest("main [id]:is(input, select)")?.id;
  const [tab, view] = route(params);
  const [title, content] = view(params);
  document.title = `${title} · SAE ${page.sae.run}`;
  document.querySelector("nav").replaceWith(navigation(tab));
  document.querySelector("main").replaceWith(el("main", {}, content));
  // A change of sort or filter keeps the controls where they are; any other new view starts on top.
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  scrollTo(0, scrolls.get(shownEntry) ?? (focused ? scrollY : 0));
}

function stepWithKeys(event) {
  const rel = { ArrowLeft: "prev", ArrowRight: "next" }[event.key];
  const modified = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (rel && !modified && !event.target.closest?.("input, select"))
    document.querySelector(`a[rel=${rel}]`)?.click();
}

async function start() {
  page = await unpack(JSON.parse(document.getElementById("content").textContent));
  document.getElementById("content").remove();
  document.body.dataset.heat = page.sae.tokens === "cls" ? "off" : "over";
  document.querySelector("footer").textContent = `${page.notice} Written by labbook browse.`;
  history.scrollRestoration = "manual";
  addEventListener("hashchange", show);
  addEventListener("keydown", stepWithKeys);
  show();
}

start().catch((error) => {
  document.querySelector("main").textContent =
    `This page can't be opened (${error}). It needs a web browser from 2023 or later, and the whole file.`;
  throw error;
});
