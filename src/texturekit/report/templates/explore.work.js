// The user's work: what each image is called, undo, storage, and the manifest. An image is known by its row.

const source = document.getElementById("data");
const data = JSON.parse(source.textContent);
const images = data.images; // a list for each fact, with an entry for each row
const allRows = [...images.name.keys()];
const proposals = new Map(data.queue.map(([row, label, certainty]) => [row, { label, certainty }]));
const outliers = new Set(data.outliers);
const givenClasses = [...new Set(Object.values(data.given))].filter(Boolean).sort();

const STORAGE_KEY = `texturekit-explore-${source.dataset.key}`;
const UNDO_STEPS = 100;
// An image's choice is the number of a cluster, the name of a class, or LEFT_OUT.
const LEFT_OUT = null;

const noWork = () => ({ names: data.colours.map(() => ""), choices: {} });
let work = noWork();
let storageRefused = false;
const undoSteps = [];

const pathOf = (row) => data.folders[images.folder[row]].path + images.name[row];
const captionOf = (row) => images.caption[row] || images.name[row];

function choiceOf(row) {
  if (row in work.choices) return work.choices[row];
  if (row in data.given) return data.given[row];
  return outliers.has(row) ? LEFT_OUT : images.cluster[row];
}

function clusterOf(row) {
  const choice = choiceOf(row);
  return typeof choice === "number" ? choice : images.cluster[row];
}

function labelOf(row) {
  const choice = choiceOf(row);
  return typeof choice === "number" ? work.names[choice].trim() : (choice ?? "");
}

const isLeftOut = (row) => choiceOf(row) === LEFT_OUT;
// An outlier that nobody has looked at is left out too, but it still waits for a decision.
const isLeftOutByUser = (row) => isLeftOut(row) && (row in work.choices || row in data.given);
const isUndecided = (row) => !labelOf(row) && !isLeftOutByUser(row);
const proposalFor = (row) => (isUndecided(row) && proposals.get(row)?.label) || "";
const restored = (row) => (isLeftOut(row) ? data.given[row] || images.cluster[row] : choiceOf(row));

// The given classes come first, so that their keys stay the same while new ones are added.
function classNames() {
  const own = Object.values(work.choices).filter((choice) => typeof choice === "string");
  const typed = work.names.map((name) => name.trim());
  return [...new Set([...givenClasses, ...typed, ...new Set(own)])].filter(Boolean);
}

// An image joins the cluster that has the class's name, if there is one, so that it follows a change of that name.
function choiceOfClass(label, row) {
  const names = work.names.map((name) => name.trim());
  if (givenClasses.includes(label) || !names.includes(label)) return label;
  return names[clusterOf(row)] === label ? clusterOf(row) : names.indexOf(label);
}

// Changes

// Apply `edit` as one step of undo. Edits in a row that have one `topic`, such as typing a name, share a step.
function change(edit, { topic, row } = {}) {
  const before = JSON.stringify(work);
  edit();
  if (JSON.stringify(work) === before) return;
  if (!topic || undoSteps.at(-1)?.topic !== topic) undoSteps.push({ before, topic, row });
  if (undoSteps.length > UNDO_STEPS) undoSteps.shift();
  store();
}

function decide(rows, choiceFor) {
  const choices = rows.map((row) => [row, choiceFor(row)]);
  change(() => Object.assign(work.choices, Object.fromEntries(choices)), { row: rows[0] });
}

// Take back the last change, and return the first row that it touched.
function undo() {
  const step = undoSteps.pop();
  if (!step) return;
  work = JSON.parse(step.before);
  store();
  return step.row;
}

const announce = () => document.dispatchEvent(new Event("work"));
const onWork = (listener) => document.addEventListener("work", listener);

function store() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(work));
    storageRefused = false;
  } catch {
    storageRefused = true;
  }
  announce();
}

function resume() {
  try {
    work = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? noWork();
  } catch {
    storageRefused = true;
  }
  announce();
}

// The same page may be open in another tab, whose work must not be overwritten.
window.addEventListener("storage", (event) => {
  if (event.key !== STORAGE_KEY || !event.newValue) return;
  undoSteps.length = 0;
  resume();
});

// The manifest

function csvCell(text) {
  // As in every table that texturekit writes, an apostrophe keeps a spreadsheet from running the text.
  const formula = /^'*[=+\-@]/.test(text) && !/^'*[+-]?\d+(\.\d+)?$/.test(text);
  return `"${(formula ? "'" + text : text).replaceAll('"', '""')}"`;
}

// An image that the user left out has an empty label. One that is undecided has no row.
function manifestLines() {
  const header = ["path", "label", ...Object.keys(data.columns)];
  const columns = Object.values(data.columns);
  const cellsOf = (row) => [pathOf(row), labelOf(row), ...columns.map((cells) => cells[row])];
  const lines = allRows.filter((row) => !isUndecided(row)).map(cellsOf);
  return [header, ...lines].map((cells) => cells.map(csvCell).join(",") + "\n");
}
