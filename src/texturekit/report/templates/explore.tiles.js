// Lists of images, and the selection. Users' text is set through textContent and attributes alone, so it stays text.

const PAGE_OF_TILES = 60;
const selected = new Set();

const byId = (id) => document.getElementById(id);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// Return the address of the image's own file, or "" if a browser would not show what was measured.
function fileUrl(row) {
  if (!images.plain[row]) return "";
  return data.folders[images.folder[row]].url + encodeURIComponent(images.name[row].toWellFormed());
}

function thumbnail(row) {
  const node = element("img", { alt: captionOf(row), title: pathOf(row), draggable: false, loading: "lazy" });
  const url = data.sample[row]?.picture || fileUrl(row);
  if (url) node.src = url;
  return node;
}

function stateOf(row) {
  const proposal = proposalFor(row);
  const proposed = proposal && `${proposal}? ${Math.round(100 * proposals.get(row).certainty)}\u00a0%`;
  if (isLeftOut(row)) return isLeftOutByUser(row) ? "left out" : "outlier, left out";
  return labelOf(row) || proposed;
}

function select(rows, wanted) {
  for (const row of rows) wanted ? selected.add(row) : selected.delete(row);
  announce();
}

// A grid of images that is one stop for the Tab key. With `paged`, it has a count, and buttons for the rest.
class Gallery {
  constructor(holder, { paged = false, first = PAGE_OF_TILES, note = () => "" } = {}) {
    Object.assign(this, { first, note, limit: first, rows: [], tiles: new Map(), cursor: 0 });
    this.grid = element("div", { className: "strip", onkeydown: (event) => this.onKey(event) });
    this.count = element("span", { className: "count" });
    this.more = element("button", { className: "more", textContent: "Show more", onclick: () => this.showMore() });
    this.all = element("button", { className: "all", onclick: () => select(this.rows, true) });
    holder.append(this.grid);
    if (paged) holder.append(element("p", { className: "controls paging" }, this.count, this.more, this.all));
  }

  show(rows = this.rows) {
    this.rows = rows;
    const hadFocus = this.grid.contains(document.activeElement);
    const shown = rows.slice(0, this.limit);
    this.tiles = new Map(shown.map((row) => [row, this.tiles.get(row) ?? this.newTile(row)]));
    const nodes = [...this.tiles.values()];
    const children = this.grid.children;
    if (nodes.length !== children.length || nodes.some((node, at) => node !== children[at])) {
      this.grid.replaceChildren(...nodes);
    }
    for (const [row, tile] of this.tiles) this.update(tile, row);
    this.moveCursor(this.cursor, hadFocus && !this.grid.contains(document.activeElement));
    const part = shown.length < rows.length ? `The first ${shown.length.toLocaleString("en")} of ` : "";
    this.count.textContent = part + counted(rows.length, "image");
    this.more.hidden = !part;
    this.all.hidden = !rows.length;
    this.all.textContent = `Select all ${rows.length.toLocaleString("en")}`;
  }

  rewind() {
    this.limit = this.first;
    this.cursor = 0;
  }

  showMore() {
    const firstNew = this.limit;
    this.limit += PAGE_OF_TILES;
    this.show();
    this.moveCursor(firstNew, true);
  }

  newTile(row) {
    const name = element("span", { className: "caption", textContent: captionOf(row) });
    const note = element("span", { textContent: this.note(row) });
    const button = element("button", {}, thumbnail(row), element("b"), name, note);
    button.onclick = () => openViewer(this.rows, this.rows.indexOf(row), () => this.moveCursor(this.cursor, true));
    button.onfocus = () => this.moveCursor(this.rows.indexOf(row), false);
    const box = element("input", { type: "checkbox", tabIndex: -1, ariaLabel: `Select ${captionOf(row)}` });
    box.onclick = (event) => {
      button.focus({ preventScroll: true }); // the keys act on the image that has the focus
      this.tick(row, event.shiftKey);
    };
    return element("div", { className: "tile" }, button, box);
  }

  update(tile, row) {
    tile.classList.toggle("out", isLeftOut(row));
    tile.classList.toggle("proposed", Boolean(proposalFor(row)));
    tile.querySelector("img").style.borderColor = data.colours[clusterOf(row)];
    tile.querySelector("b").textContent = stateOf(row);
    tile.querySelector("input").checked = selected.has(row);
  }

  // With `extend`, also tick the images between this one and the one that was ticked last.
  tick(row, extend) {
    const here = this.rows.indexOf(row);
    const there = extend && this.rows.includes(this.ticked) ? this.rows.indexOf(this.ticked) : here;
    this.ticked = row;
    select(this.rows.slice(Math.min(here, there), Math.max(here, there) + 1), !selected.has(row));
  }

  moveCursor(position, focus) {
    const buttons = this.grid.querySelectorAll("button");
    this.cursor = Math.max(Math.min(position, buttons.length - 1), 0);
    buttons.forEach((button, at) => (button.tabIndex = at === this.cursor ? 0 : -1));
    if (focus) buttons[this.cursor]?.focus();
  }

  onKey(event) {
    if (event.target.tagName !== "BUTTON" || event.altKey || event.ctrlKey || event.metaKey) return;
    const across = getComputedStyle(this.grid).gridTemplateColumns.split(" ").length;
    const steps = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -across, ArrowDown: across, Home: -Infinity, End: Infinity };
    if (event.key in steps) this.moveCursor(this.cursor + steps[event.key], true);
    else if (event.key === " ") this.tick(this.rows[this.cursor], event.shiftKey);
    else if (event.key.toLowerCase() === "m" && selected.size) byId("selection").querySelector("select").focus();
    else return;
    event.preventDefault();
  }
}

// Give a <select> new options, as pairs of a value and a text, and keep its value if that is still among them.
function setOptions(menu, options) {
  const value = menu.value;
  menu.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  if (options.some((option) => option[0] === value)) menu.value = value;
}

// Options for each cluster and class. Their values are choices, as JSON.
function choiceOptions() {
  const clusters = work.names.map((name, number) => [number, `Cluster ${number}${name.trim() && `: ${name}`}`]);
  const classes = classNames().map((name) => [name, `Class ${name}`]);
  return [...clusters, ...classes].map(([choice, text]) => [JSON.stringify(choice), text]);
}

// Fill a form that asks for a cluster or a class. `move` gets a function that gives each row's choice.
function moveForm(form, move) {
  const menu = element("select", { ariaLabel: "Move to", required: true });
  const name = element("input", { type: "text", ariaLabel: "The new class", placeholder: "Its name", hidden: true });
  form.append(menu, name, element("button", { textContent: "Move" }));
  menu.onchange = () => (name.hidden = menu.value !== "new");
  onWork(() => setOptions(menu, [["", "Move to…"], ...choiceOptions(), ["new", "A new class…"]]));
  form.onsubmit = (event) => {
    event.preventDefault();
    const choice = menu.value === "new" ? name.value.trim() : JSON.parse(menu.value);
    if (choice === "") return name.focus();
    form.reset();
    name.hidden = true;
    move((row) => (typeof choice === "number" ? choice : choiceOfClass(choice, row)));
  };
}

function copyButton(button, text) {
  button.onblur = () => (button.textContent = "Copy");
  button.onclick = async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = "Press Ctrl+C";
    }
  };
}
