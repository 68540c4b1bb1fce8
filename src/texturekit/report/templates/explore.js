"use strict";
// Users' text reaches the page through textContent and attributes alone, so that it stays text.
const data = JSON.parse(document.getElementById("data").textContent);
const images = data.images;
const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function thumbnail(index) {
  const image = images[index];
  const node = element("img", { alt: image.name, title: image.path, draggable: false });
  if (image.thumbnail) node.src = image.thumbnail;
  node.style.borderColor = data.clusters[image.cluster].colour;
  return node;
}

function tile(index, caption = "") {
  const show = () => {
    choose(index);
    byId("explorer").scrollIntoView({ block: "nearest" });
  };
  const name = element("span", { textContent: images[index].name });
  return element("button", { className: "tile", onclick: show }, thumbnail(index), name, caption);
}

// The map

const CELL = 44; // pixels; at most one thumbnail shows in each square of this side
const MARGIN = CELL;
const map = byId("map");
const canvas = map.querySelector("canvas");
const view = { zoom: 1, x: 0, y: 0 };
const pins = new Map();
let chosen = 0;
let dragged = 0;

function place(image) {
  const x = MARGIN + image.x * (map.clientWidth - 2 * MARGIN);
  const y = MARGIN + image.y * (map.clientHeight - 2 * MARGIN);
  return [x * view.zoom + view.x, y * view.zoom + view.y];
}

function pin(index) {
  if (!pins.has(index)) {
    pins.set(index, thumbnail(index));
    pins.get(index).dataset.index = index;
  }
  return pins.get(index);
}

function draw() {
  canvas.width = map.clientWidth;
  canvas.height = map.clientHeight;
  const pen = canvas.getContext("2d");
  const cells = new Map();
  for (const index of [chosen, ...images.keys()]) {
    const [x, y] = place(images[index]);
    if (x < 0 || y < 0 || x > canvas.width || y > canvas.height) continue;
    pen.fillStyle = data.clusters[images[index].cluster].colour;
    pen.fillRect(x - 2, y - 2, 4, 4);
    const column = Math.floor((x - view.x) / CELL);
    const row = Math.floor((y - view.y) / CELL);
    if (cells.has(`${column},${row}`) || !images[index].thumbnail) continue;
    const node = pin(index);
    node.style.left = `${(column + 0.5) * CELL + view.x}px`;
    node.style.top = `${(row + 0.5) * CELL + view.y}px`;
    node.className = index === chosen ? "chosen" : "";
    cells.set(`${column},${row}`, node);
  }
  map.replaceChildren(canvas, ...cells.values());
}

function choose(index) {
  chosen = index;
  const image = images[index];
  byId("chosen").replaceChildren(tile(index, `cluster ${image.cluster}`));
  byId("chosen-path").textContent = image.path;
  byId("neighbours").replaceChildren(...image.neighbours.map((near) => tile(near, `cluster ${images[near].cluster}`)));
  draw();
}

function pointer(event) {
  const box = map.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

map.onwheel = (event) => {
  event.preventDefault();
  const [x, y] = pointer(event);
  const factor = Math.min(Math.max(view.zoom * (event.deltaY < 0 ? 1.25 : 0.8), 1), 200) / view.zoom;
  view.zoom *= factor;
  view.x = view.zoom > 1.01 ? x - (x - view.x) * factor : 0;
  view.y = view.zoom > 1.01 ? y - (y - view.y) * factor : 0;
  draw();
};
map.onpointerdown = () => (dragged = 0);
map.onpointermove = (event) => {
  if (!event.buttons) return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  if (dragged < 5) return; // a click often slips a little
  view.x += event.movementX;
  view.y += event.movementY;
  draw();
};
map.onclick = (event) => {
  if (dragged >= 5) return;
  if (event.target.dataset.index) return choose(Number(event.target.dataset.index));
  const [x, y] = pointer(event);
  const gaps = images.map(place).map(([u, v]) => Math.hypot(u - x, v - y));
  choose(gaps.indexOf(Math.min(...gaps)));
};
window.onresize = draw;

// The manifest

function csvCell(text) {
  // As in every table that texturekit writes, an apostrophe keeps a spreadsheet from running the text.
  const formula = /^'*[=+\-@]/.test(text) && !/^'*[+-]?\d+(\.\d+)?$/.test(text);
  return `"${(formula ? "'" + text : text).replaceAll('"', '""')}"`;
}

byId("save").onclick = () => {
  const labels = [...document.querySelectorAll(".cluster input")].map((input) => input.value.trim());
  const { folders, rows } = data.manifest;
  const lines = rows
    .filter(([, , cluster]) => labels[cluster])
    .map(([folder, name, cluster]) => `${csvCell(folders[folder] + name)},${csvCell(labels[cluster])}\n`);
  byId("saved").textContent = lines.length ? `Saved ${lines.length} images as labels.csv.` : "Name a cluster first.";
  if (!lines.length) return;
  const file = new Blob(["\ufeffpath,label\n", ...lines], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "labels.csv" }).click();
};
if (!data.manifest.rows.length) {
  byId("save").disabled = true;
  byId("saved").textContent = "A manifest needs files, and these images have no paths.";
}

// The lists

data.clusters.forEach((cluster, number) => {
  const swatch = element("span", { className: "swatch" });
  swatch.style.background = cluster.colour;
  const name = element("input", { type: "text", placeholder: "Name it" });
  const label = element("label", {}, swatch, ` Cluster ${number}: ${cluster.size.toLocaleString("en")} images `, name);
  const members = element("div", { className: "strip" }, ...cluster.typical.map((index) => tile(index)));
  byId("clusters").append(element("div", { className: "cluster" }, label, members));
});
byId("outliers").append(...data.outliers.map((index) => tile(index, `score ${images[index].score.toFixed(2)}`)));
for (const set of data.copies) {
  byId("copies").append(element("div", { className: "strip copies" }, ...set.map((index) => tile(index))));
}
choose(data.clusters[0].typical[0]);
