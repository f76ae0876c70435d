// Histograms, and the map of all features.

const SVG = "http://www.w3.org/2000/svg";
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS(SVG, tag), attributes, children);
const svgText = (x, y, text, anchor = "middle") =>
  svg("text", { x, y, "text-anchor": anchor }, text);
const chart = (drawing, ...caption) => el("figure", {}, drawing, el("figcaption", {}, caption));

// Bars for `counts` from 0 to `top`. `marked` are the parts of them to colour.
function histogram(counts, top, noun, marked) {
  const [left, right, bottom, height] = [38, 296, 104, 94];
  const most = Math.max(...counts, 1);
  // On a linear scale, the few strong activations would vanish beside the many weak ones.
  const length = (count) => (height * Math.sqrt(count)) / Math.sqrt(most);
  const width = (right - left) / counts.length;
  const bars = Array.from(counts, (count, bin) => {
    const bar = (size, kind) =>
      svg("rect", {
        class: kind,
        x: left + bin * width,
        y: bottom - size,
        width: width - 1,
        height: size,
      });
    const span = `${rounded((top * bin) / counts.length)} to ${rounded((top * (bin + 1)) / counts.length)}`;
    const part = marked && count > 0 && bar((length(count) * marked[bin]) / count, "marked");
    return svg(
      "g",
      { "data-count": count },
      svg("title", {}, `${span}: ${whole(count)} ${noun}`),
      bar(length(count), "bar"),
      part,
    );
  });
  const ticks = [...new Set([0, Math.round(most / 4), most])];
  return svg(
    "svg",
    {
      viewBox: "0 0 300 122",
      role: "img",
      "aria-label": `Histogram of activations over ${noun}`,
      class: "histogram",
    },
    bars,
    svg("path", { class: "axis", d: `M${left} ${bottom}H${right}` }),
    ticks.map((count) => svgText(left - 4, bottom - length(count) + 3, whole(count), "end")),
    svgText(left, 118, "0"),
    svgText((left + right) / 2, 118, "activation"),
    svgText(right, 118, rounded(top), "end"),
  );
}

// A logarithmic axis over these values, with round ticks.
function logAxis(values, from, to) {
  const low = Math.log10(values.reduce((a, b) => Math.min(a, b))) - 0.05;
  const high = Math.log10(values.reduce((a, b) => Math.max(a, b))) + 0.05;
  let steps = [1];
  if (high - low < 2.5) steps = high - low < 1 ? [1, 1.5, 2, 3, 5, 7] : [1, 3];
  const ticks = [];
  for (let power = Math.floor(low); power <= high; power++)
    ticks.push(...steps.map((step) => step * 10 ** power));
  return {
    at: (value) => from + ((to - from) * (Math.log10(value) - low)) / (high - low),
    ticks: ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high),
  };
}

// A dot for each feature that fires. Those that the list holds are coloured.
function featureMap(listed) {
  const { mean, patch_rate } = page.sae.features;
  const rate = patch_rate ?? page.sae.features.rate;
  const noun = patch_rate ? "patches" : "images";
  const firing = allFeatures().filter((feature) => rate[feature] > 0);
  if (!firing.length) return null;
  const x = logAxis(
    firing.map((feature) => rate[feature]),
    40,
    350,
  );
  const y = logAxis(
    firing.map((feature) => mean[feature]),
    122,
    16,
  );
  const chosen = new Set(listed);
  const dot = (feature) => `M${x.at(rate[feature]).toFixed(1)} ${y.at(mean[feature]).toFixed(1)}h0`;
  const dots = (kind, features) =>
    svg("path", { class: `dots ${kind}`, d: features.map(dot).join("") });
  const ring = svg("path", { class: "dots pointed" });
  const caption = el("span", {}, "Each dot is a feature. Click one to open it.");
  const nearest = (event) => {
    const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(
      drawing.getScreenCTM().inverse(),
    );
    const distance = (feature) =>
      Math.hypot(x.at(rate[feature]) - point.x, y.at(mean[feature]) - point.y);
    return firing.reduce((best, feature) => (distance(feature) < distance(best) ? feature : best));
  };
  const point = (event) => {
    const feature = nearest(event);
    ring.setAttribute("d", dot(feature));
    caption.textContent = `Feature ${feature}: ${percent(rate[feature])} of ${noun}`;
  };
  const drawing = svg(
    "svg",
    {
      viewBox: "0 0 360 152",
      class: "map",
      role: "img",
      "aria-label": "Features by firing rate and mean activation",
      onpointermove: point,
      onclick: (event) => go({ feature: nearest(event) }),
    },
    svg("path", { class: "axis", d: "M38 14V124H352" }),
    dots(
      "others",
      firing.filter((feature) => !chosen.has(feature)),
    ),
    dots(
      "listed",
      firing.filter((feature) => chosen.has(feature)),
    ),
    ring,
    x.ticks.map((tick) => svgText(x.at(tick), 136, percent(Number(tick.toPrecision(2))))),
    y.ticks.map((tick) => svgText(34, y.at(tick) + 3, rounded(tick), "end")),
    svgText(195, 149, `share of ${noun} on which it fires`),
    svgText(0, 8, "mean activation", "start"),
  );
  return chart(drawing, caption);
}
