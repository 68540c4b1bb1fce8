// The map of the images that have pictures in the page.

const CELL = 44; // pixels; at most one thumbnail shows in each square of this side
const MARGIN = CELL;
const MOST_ZOOM = 200;
const SLIP = 5; // pixels; a click often moves a little
const map = byId("map");
const canvas = map.querySelector("canvas");
const mapped = Object.keys(data.sample).map(Number);
const view = { zoom: 1, x: 0, y: 0 };
const pins = new Map();
const chosenGallery = new Gallery(byId("chosen"));
const neighbourGallery = new Gallery(byId("neighbours"));
let chosen = mapped[0];
let dragged = 0;

function place(row) {
  const x = MARGIN + data.sample[row].x * (canvas.width - 2 * MARGIN);
  const y = MARGIN + data.sample[row].y * (canvas.height - 2 * MARGIN);
  return [x * view.zoom + view.x, y * view.zoom + view.y];
}

const isInView = ([x, y]) => x >= 0 && y >= 0 && x <= canvas.width && y <= canvas.height;

function pin(row) {
  if (!pins.has(row)) {
    pins.set(row, thumbnail(row));
    pins.get(row).dataset.row = row;
  }
  return pins.get(row);
}

function draw() {
  canvas.width = map.clientWidth;
  canvas.height = map.clientHeight;
  view.x = Math.min(Math.max(view.x, canvas.width * (1 - view.zoom)), 0);
  view.y = Math.min(Math.max(view.y, canvas.height * (1 - view.zoom)), 0);
  map.classList.toggle("zoomed", view.zoom > 1);
  const pen = canvas.getContext("2d");
  const cells = new Map();
  for (const row of [chosen, ...mapped]) {
    const [x, y] = place(row);
    if (!isInView([x, y])) continue;
    const colour = data.colours[clusterOf(row)];
    pen.fillStyle = colour;
    pen.fillRect(x - 2, y - 2, 4, 4);
    const across = Math.floor((x - view.x) / CELL);
    const down = Math.floor((y - view.y) / CELL);
    if (cells.has(`${across},${down}`) || !data.sample[row].picture) continue;
    const node = pin(row);
    node.style.left = `${(across + 0.5) * CELL + view.x}px`;
    node.style.top = `${(down + 0.5) * CELL + view.y}px`;
    node.style.borderColor = colour;
    node.className = row === chosen ? "chosen" : "";
    cells.set(`${across},${down}`, node);
  }
  map.replaceChildren(canvas, ...cells.values());
}

function choose(row) {
  chosen = row;
  const [x, y] = place(row);
  if (!isInView([x, y])) {
    view.x += canvas.width / 2 - x;
    view.y += canvas.height / 2 - y;
  }
  showMap();
}

function showMap() {
  chosenGallery.show([chosen]);
  neighbourGallery.show(data.sample[chosen].neighbours);
  draw();
}

function zoom(wanted, [x, y] = place(chosen)) {
  const level = Math.min(Math.max(view.zoom * wanted, 1), MOST_ZOOM);
  view.x = x - ((x - view.x) * level) / view.zoom;
  view.y = y - ((y - view.y) * level) / view.zoom;
  view.zoom = level;
  draw();
}

// Choose the nearest image to a point, among those whose offset from it is `allowed`.
function chooseNear([x, y], allowed = () => true) {
  const gaps = mapped.map(place).map(([u, v]) => (allowed(u - x, v - y) ? Math.hypot(u - x, v - y) : Infinity));
  const least = Math.min(...gaps);
  if (least < Infinity) choose(mapped[gaps.indexOf(least)]);
}

// Step about one thumbnail, within the quarter of the map that lies in this direction.
function chooseTowards(right, down) {
  chooseNear(place(chosen), (x, y) => x * right + y * down > Math.max(Math.abs(x * down + y * right), CELL / 2));
}

function pointer(event) {
  const box = map.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

map.onwheel = (event) => {
  if (!event.ctrlKey && !event.metaKey) return; // the wheel alone scrolls the page
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.25 : 0.8, pointer(event));
};
map.onpointerdown = () => (dragged = 0);
map.onpointermove = (event) => {
  if (!event.buttons) return;
  dragged += Math.abs(event.movementX) + Math.abs(event.movementY);
  if (dragged < SLIP) return;
  view.x += event.movementX;
  view.y += event.movementY;
  draw();
};
map.onclick = (event) => {
  if (dragged >= SLIP) return;
  if (event.target.dataset.row) choose(Number(event.target.dataset.row));
  else chooseNear(pointer(event));
};
map.onkeydown = (event) => {
  const action = {
    ArrowLeft: () => chooseTowards(-1, 0),
    ArrowRight: () => chooseTowards(1, 0),
    ArrowUp: () => chooseTowards(0, -1),
    ArrowDown: () => chooseTowards(0, 1),
    Enter: () => openViewer([chosen, ...data.sample[chosen].neighbours], 0),
    "+": () => zoom(2),
    "=": () => zoom(2),
    "-": () => zoom(0.5),
  }[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
};
byId("zoom-in").onclick = () => zoom(2);
byId("zoom-out").onclick = () => zoom(0.5);
byId("zoom-all").onclick = () => zoom(0);
window.addEventListener("resize", draw);
onWork(showMap);
