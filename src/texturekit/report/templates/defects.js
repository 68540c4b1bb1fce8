// Sorts the parts by the chosen threshold, counts them, and outlines the places above it.
const data = JSON.parse(document.getElementById("data").textContent);
const slider = document.getElementById("slider");
const field = document.getElementById("threshold");
const STEPS = 100; // of the slider, for each doubling of the threshold
const LEAST_SCORE = 0.001; // a logarithmic scale has no 0
const TOP_LEVEL = 255; // of a map: the level that stands for the part's score

// From the lowest score to the highest.
const parts = data.parts.map(([path, kind, score]) => ({ path, kind: data.kinds[kind], score }));
const isGood = (part) => part.kind === data.good;

function svgElement(parent, tag, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

// Give a part its card, with a layer for the outlines over the picture.
function addPicture(overlay, figure) {
  const part = parts[overlay.part];
  const [width, height] = overlay.size;
  const svg = svgElement(figure.querySelector("button"), "svg", { viewBox: `0 0 ${width} ${height}` });
  const transform = `scale(${width / overlay.columns} ${height / overlay.rows})`;
  part.lines = ["halo", "outline"].map((name) => svgElement(svg, "path", { class: name, transform }));
  svgElement(svg, "path", { class: "truth", d: overlay.truth });
  part.map = { ...overlay, levels: Uint8Array.from(atob(overlay.levels), (letter) => letter.charCodeAt(0)) };
  part.figure = figure;
}

// Return the SVG path round the cells above a level, by marching squares. It closes along the map's edge.
function contour({ levels, rows, columns }, level) {
  const at = (x, y) => (x < 0 || y < 0 || x >= columns || y >= rows ? 0 : levels[y * columns + x]);
  const within = (place, size) => Math.min(Math.max(place + 0.5, 0), size).toFixed(2);
  let path = "";
  for (let y = -1; y < rows; y++) {
    for (let x = -1; x < columns; x++) {
      const values = [at(x, y), at(x + 1, y), at(x + 1, y + 1), at(x, y + 1)];
      if (Math.max(...values) <= level || Math.min(...values) > level) continue;
      const corners = [[x, y], [x + 1, y], [x + 1, y + 1], [x, y + 1]];
      let crossings = 0;
      corners.forEach(([x0, y0], from) => {
        const to = (from + 1) % 4;
        if (values[from] > level === values[to] > level) return;
        const [x1, y1] = corners[to];
        const share = (level - values[from]) / (values[to] - values[from]);
        path += crossings++ % 2 ? "L" : "M";
        path += `${within(x0 + share * (x1 - x0), columns)} ${within(y0 + share * (y1 - y0), rows)}`;
      });
    }
  }
  return path;
}

function drawOutlines(threshold) {
  for (const part of parts.filter((part) => part.map)) {
    let path = "";
    if (threshold === data.threshold) path = part.map.defects;
    else if (part.score > threshold) path = contour(part.map, (TOP_LEVEL * threshold) / part.score);
    for (const line of part.lines) line.setAttribute("d", path);
  }
}

const count = (members) => members.length.toLocaleString("en");
const percent = (some, all) => (all.length ? ((100 * some.length) / all.length).toFixed(1) : "-");
const share = (some, all) => `${count(some)} of ${count(all)}` + (all.length ? ` (${percent(some, all)}\u00a0%)` : "");

function showGroup(id, members) {
  const group = document.getElementById(id);
  const unpictured = members.filter((part) => !part.figure);
  const lines = unpictured.map((part) => `${part.score.toFixed(2)}  ${part.kind}  ${part.path}`);
  group.querySelector("summary span").textContent = count(members);
  group.querySelector(".gallery").replaceChildren(...members.flatMap((part) => part.figure ?? []));
  group.querySelector(".unpictured").hidden = !unpictured.length;
  group.querySelector("pre").textContent = lines.join("\n");
}

function show(threshold) {
  document.getElementById("parts").classList.remove("invalid");
  const flagged = (members) => members.filter((part) => part.score > threshold);
  const passed = (members) => members.filter((part) => part.score <= threshold);
  const good = parts.filter(isGood);
  const defective = parts.filter((part) => !isGood(part));
  document.getElementById("counts").textContent =
    `Defects found: ${share(flagged(defective), defective)}. False alarms: ${share(flagged(good), good)}.`;
  document.querySelectorAll("#kinds tbody tr").forEach(({ cells }, index) => {
    const own = parts.filter((part) => part.kind === data.kinds[index]);
    cells[1].textContent = count(own);
    cells[2].textContent = count(flagged(own));
    cells[3].textContent = percent(flagged(own), own);
  });
  showGroup("missed", passed(defective));
  showGroup("false-alarms", flagged(good).reverse());
  showGroup("found", flagged(defective));
  showGroup("passed", passed(good).reverse());
  drawOutlines(threshold);
  slider.setAttribute("aria-valuetext", threshold);
}

const stepOf = (score) => STEPS * Math.log2(Math.max(score, LEAST_SCORE) / data.threshold);

function choose(threshold) {
  slider.value = stepOf(threshold);
  show(threshold);
}

function askForThreshold() {
  document.getElementById("parts").classList.add("invalid");
  document.getElementById("counts").textContent = "Type a threshold of 0 or more.";
}

function reset() {
  field.value = data.threshold;
  choose(data.threshold);
}

const figures = document.querySelectorAll("#cards figure");
data.overlays.forEach((overlay, index) => addPicture(overlay, figures[index]));
// Two steps beyond the scores, so that the ends flag every part and none, even after rounding.
slider.min = Math.min(Math.floor(stepOf(parts[0]?.score ?? data.threshold)) - 2, 0);
slider.max = Math.max(Math.ceil(stepOf(parts.at(-1)?.score ?? data.threshold)) + 2, 0);
slider.addEventListener("input", () => {
  field.value = Number((data.threshold * 2 ** (slider.value / STEPS)).toPrecision(3));
  show(field.valueAsNumber);
});
field.addEventListener("input", () => (field.valueAsNumber >= 0 ? choose(field.valueAsNumber) : askForThreshold()));
document.getElementById("reset").addEventListener("click", reset);
reset();
