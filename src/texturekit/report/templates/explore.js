// The page's lists, and its bar of actions.

const TYPICAL = 10;
const PAGE_OF_SETS = 20;
const leastTypicalFirst = allRows.toSorted((one, other) => images.typicality[one] - images.typicality[other]);
const say = (text) => (byId("status").textContent = text);

// Images to label

if (proposals.size) {
  const queue = new Gallery(byId("queue"), { paged: true, first: 30 });
  byId("label-each").onclick = () => openViewer(queue.rows, 0);
  onWork(() => {
    queue.show([...proposals.keys()].filter(isUndecided));
    byId("label-each").disabled = !queue.rows.length;
  });
}

// Search and review

const found = new Gallery(byId("found"), { paged: true, first: 30 });
const FILTERS = {
  all: ["All images", () => true],
  none: ["With no class", (row) => !labelOf(row) && !isLeftOut(row)],
  out: ["Left out", isLeftOut],
};

function wantedByFilter(value) {
  if (value in FILTERS) return FILTERS[value][1];
  const choice = JSON.parse(value);
  return (row) => (typeof choice === "number" ? clusterOf(row) : labelOf(row)) === choice;
}

function showFound() {
  const plain = (text) => text.normalize().toLowerCase();
  const text = plain(byId("search").value.trim());
  // The folders that all paths share would match every image, so only a whole path is sought in them.
  const matches = (path) => plain(path.slice(data.sharedFolder.length)).includes(text) || plain(path).endsWith(text);
  const rows = leastTypicalFirst.filter(wantedByFilter(byId("filter").value));
  found.show(text ? rows.filter((row) => matches(pathOf(row))) : rows);
}

function findAfresh() {
  found.rewind();
  showFound();
}

function review(cluster) {
  byId("filter").value = cluster;
  byId("search").value = "";
  findAfresh();
  byId("reviewing").scrollIntoView();
  found.moveCursor(0, true);
}

byId("filter").onchange = byId("search").oninput = findAfresh;
onWork(() => {
  const general = Object.entries(FILTERS).map(([value, [text]]) => [value, text]);
  setOptions(byId("filter"), [...general, ...choiceOptions()]);
  showFound();
});

// Clusters

const clusterParts = data.colours.map((colour, number) => {
  const swatch = element("span", { className: "swatch", style: `background: ${colour}` });
  const name = element("input", { type: "text", placeholder: "Name it", autocomplete: "off" });
  name.oninput = () => change(() => (work.names[number] = name.value), { topic: `name ${number}` });
  const label = element("label", {}, swatch, ` Cluster ${number} `, name);
  const button = element("button", { className: "review", onclick: () => review(number) });
  const note = element("span", { className: "note" });
  const holder = element("div", { className: "cluster" }, element("div", { className: "controls" }, label, button, note));
  byId("clusters").append(holder);
  return { name, button, note, gallery: new Gallery(holder) };
});

onWork(() => {
  const members = data.colours.map(() => []);
  for (const row of leastTypicalFirst) members[clusterOf(row)].push(row);
  clusterParts.forEach(({ name, button, note, gallery }, number) => {
    const rows = members[number];
    const nLeftOut = rows.filter(isLeftOut).length;
    const nOwn = rows.filter((row) => typeof choiceOf(row) === "string").length;
    if (name.value !== work.names[number]) name.value = work.names[number];
    button.textContent = `Review ${counted(rows.length, "image")}`;
    note.textContent = [nLeftOut && `${nLeftOut} left out`, nOwn && `${nOwn} with their own class`]
      .filter(Boolean)
      .join(", ");
    gallery.show(rows.filter((row) => row in data.sample).slice(-TYPICAL).reverse());
  });
});

// Outliers and copies

const scoreNote = (row) => `score ${images.score[row].toFixed(2)}`;
const outlierGallery = new Gallery(byId("outliers"), { paged: true, first: 20, note: scoreNote });
const copyGalleries = [];

function addCopies() {
  for (const rows of data.copies.slice(copyGalleries.length, copyGalleries.length + PAGE_OF_SETS)) {
    const holder = byId("copies").appendChild(element("div", { className: "copies" }));
    const gallery = new Gallery(holder, { paged: rows.length > TYPICAL, first: TYPICAL });
    gallery.show(rows);
    copyGalleries.push(gallery);
  }
  const rest = data.copies.length - copyGalleries.length;
  byId("more-copies").hidden = !rest;
  byId("more-copies").textContent = `Show more sets (${rest.toLocaleString("en")} left)`;
}

byId("more-copies").onclick = () => {
  const firstNew = copyGalleries.length;
  addCopies();
  copyGalleries[firstNew].moveCursor(0, true);
};
onWork(() => {
  outlierGallery.show(data.furthest);
  for (const gallery of copyGalleries) gallery.show();
});

// The selection

let lastGrid = null; // where the focus returns when the selection's buttons go
document.addEventListener("focusin", (event) => (lastGrid = event.target.closest(".strip") ?? lastGrid));

function clearSelection() {
  select([...selected], false);
  lastGrid?.querySelector("button[tabindex='0']")?.focus({ preventScroll: true });
}

function decideSelected(verb, choiceFor, rows = [...selected]) {
  const unchanged = selected.size - rows.length;
  decide(rows, choiceFor);
  clearSelection();
  say(`${verb} ${counted(rows.length, "image")}.${unchanged ? ` The other ${unchanged} did not change.` : ""}`);
}

// Outliers are not accepted in bulk, as an odd frame gets a proposal like any other image.
const acceptable = () => [...selected].filter((row) => proposalFor(row) && !isLeftOut(row));

moveForm(byId("move-selected"), (choiceFor) => decideSelected("Moved", choiceFor));
byId("accept-selected").onclick = () => decideSelected("Labelled", proposalFor, acceptable());
byId("leave-selected").onclick = () => decideSelected("Left out", () => LEFT_OUT);
byId("restore-selected").onclick = () => decideSelected("Put back", restored, [...selected].filter(isLeftOut));
byId("clear-selected").onclick = clearSelection;
onWork(() => {
  byId("selection").hidden = !selected.size;
  byId("n-selected").textContent = `${selected.size.toLocaleString("en")} selected`;
  byId("accept-selected").hidden = !acceptable().length;
  byId("restore-selected").hidden = ![...selected].some(isLeftOut);
});

// Saving and undo

function showTotals() {
  const sizes = new Map();
  for (const label of allRows.map(labelOf).filter(Boolean)) sizes.set(label, (sizes.get(label) ?? 0) + 1);
  const classes = [...sizes].map(([label, size]) => `${label} (${size.toLocaleString("en")})`).join(", ");
  byId("totals").textContent = `Classes: ${classes || "none yet"}.`;
}

function tally() {
  const nLabelled = allRows.filter(labelOf).length;
  const nLeftOut = allRows.filter(isLeftOut).length;
  const counts = [nLabelled, nLeftOut, allRows.length - nLabelled - nLeftOut].map((n) => n.toLocaleString("en"));
  return `${counts[0]} labelled, ${counts[1]} left out, ${counts[2]} with no class.`;
}

byId("save").disabled = Boolean(data.whyNoManifest);
byId("save").onclick = () => {
  if (!allRows.some(labelOf)) return say("Name a cluster first.");
  const file = new Blob(["\ufeff", manifestLines().join("")], { type: "text/csv" });
  element("a", { href: URL.createObjectURL(file), download: "labels.csv" }).click();
  say(`Saved labels.csv: ${tally()}`);
};
byId("undo").onclick = undo;
byId("start-again").onclick = () => change(() => (work = noWork()));
copyButton(byId("copy-command"), byId("command"));
document.addEventListener("keydown", (event) => {
  const isUndo = event.key === "z" && (event.ctrlKey || event.metaKey);
  if (isUndo && !event.defaultPrevented && !event.target.matches("input:not([type=checkbox])")) undo();
});
onWork(() => {
  showTotals();
  say(data.whyNoManifest || tally());
  byId("undo").disabled = !undoSteps.length;
  byId("no-storage").hidden = !storageRefused;
});

addCopies();
resume();
