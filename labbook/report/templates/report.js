// Where the reader is. A run, a comparison, or the runs behind a number take the page's place, and
// each entry of the browser's history keeps its place, filter, order and open folds.

const PAPER_WIDTH = 680; // pixels, on A4 or Letter with the usual margins
const [page, view, contents] = ["page", "view", "contents"].map((id) => document.getElementById(id));
const pageTitle = document.title;
let allRuns = null;
let viewList = null;
let waiting = null;

const shownList = () => (page.hidden ? viewList : allRuns);
const folds = () => [...(page.hidden ? view : page).querySelectorAll("details")];

function remember() {
  clearTimeout(waiting);
  const open = folds().flatMap((each, index) => (each.open ? [index] : []));
  history.replaceState({ y: scrollY, open, list: shownList()?.state }, "");
}

// Browsers allow only so many changes to the history in a second.
function rememberSoon() {
  clearTimeout(waiting);
  waiting = setTimeout(remember, 150);
}

function viewFor(anchor) {
  const [, kind, name] = anchor.match(/^(set|run|compare)-(.+)$/) ?? [];
  if (!kind) return null;
  const runs = kind === "set" ? [] : name.split("-").map((id) => book.byId.get(id));
  if (kind === "run" && runs[0]) return runView(runs[0]);
  if (kind === "compare" && runs[0] && runs[1]) return compareView(...runs);
  const cited = kind === "set" && book.cited[Number(name)];
  if (!cited) return { title: "Not in this report", content: note(`It has no ${kind === "set" ? "such list" : `run ${name}`}.`) };
  const ids = new Set(book.sets[cited.set]);
  const behind = book.runs.filter((run) => ids.has(run.id));
  return { title: `The ${counted(behind.length, "run")} behind that number or figure`, list: { runs: behind, cited } };
}

function showView({ title, content, list }, state) {
  viewList = list ? new RunList(list.runs, list.cited, rememberSoon) : null;
  const back = make("button", { class: "action", onclick: () => history.back() }, "← Back");
  const parts = [history.length > 1 && back, make("h2", {}, title), content, list?.title && make("h3", {}, list.title), viewList?.element];
  view.replaceChildren(make("div", {}, parts));
  viewList?.restore(state?.list);
  watchWidths(view);
  view.focus({ preventScroll: true });
}

function follow() {
  clearTimeout(waiting);
  const [anchor, state] = [location.hash.slice(1), history.state];
  const shown = viewFor(anchor);
  [page.hidden, view.hidden] = [Boolean(shown), !shown];
  document.title = shown ? `${shown.title} · ${pageTitle}` : pageTitle;
  if (shown) showView(shown, state);
  else allRuns?.restore(state?.list ?? allRuns.state);
  if (anchor.startsWith("compare-")) pick([]);
  const target = shown ? null : document.getElementById(anchor);
  if (state) folds().forEach((each, index) => (each.open = state.open.includes(index)));
  else if (target) unfold(target);
  if (state || !target) scrollTo(0, state?.y ?? 0);
  else target.scrollIntoView();
  remember();
}

function unfold(target) {
  for (let each = target; each; each = each.parentElement) {
    if (each instanceof HTMLDetailsElement) each.open = true;
  }
  if (target.matches(".claim")) for (const each of target.querySelectorAll("details")) each.open = true;
}

// Every row goes on the paper, and a wide table shrinks to it.
function beforePrinting() {
  shownList()?.draw(true);
  for (const table of document.querySelectorAll(".scroll table")) {
    table.style.width = "min-content";
    const width = table.offsetWidth;
    table.style.width = "";
    if (width) table.style.setProperty("--fit", Math.min(1, PAPER_WIDTH / width));
  }
}

async function start() {
  contents.hidden = false;
  const showContents = (open) => contents.setAttribute("aria-expanded", open);
  contents.onclick = () => showContents(contents.getAttribute("aria-expanded") === "false");
  await readBook();
  const place = document.getElementById("all-runs");
  if (place) {
    allRuns = new RunList(book.runs, null, rememberSoon);
    allRuns.restore();
    place.append(allRuns.element);
  }
  watchWidths(page);
  history.scrollRestoration = "manual";
  addEventListener("click", (event) => {
    const link = event.target.closest?.("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    showContents(false);
    remember();
    history.pushState(null, "", link.getAttribute("href"));
    follow();
  });
  addEventListener("scroll", rememberSoon);
  addEventListener("toggle", rememberSoon, true);
  addEventListener("popstate", follow);
  addEventListener("beforeprint", beforePrinting);
  addEventListener("afterprint", () => shownList()?.draw());
  if (location.hash || history.state) follow();
  document.body.dataset.ready = "true";
}

start();
