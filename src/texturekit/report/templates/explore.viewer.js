// One image, large, from a list that the user steps through.

const CLASS_KEYS = "1234567890bcdefghijklmnoqrstuvwy"; // a, p, x and z have other uses
const viewer = byId("viewer");
let viewing = { rows: [], at: 0 };

const viewedRow = () => viewing.rows[viewing.at];

function openViewer(rows, at, onClose) {
  viewing = { rows, at, onClose };
  viewer.showModal();
  stepTo(at);
}

function stepTo(position) {
  viewing.at = Math.max(Math.min(position, viewing.rows.length - 1), 0);
  showPicture(viewedRow());
  showFacts();
}

// Show the picture in the page at once, and the file itself in its place if that loads.
function showPicture(row) {
  const picture = data.sample[row]?.picture;
  const stage = byId("stage");
  stage.replaceChildren(picture ? element("img", { src: picture, alt: captionOf(row) }) : "");
  byId("origin").textContent = picture ? "This is the page's own copy, which may be reduced." : "No picture is at hand.";
  if (!fileUrl(row)) return;
  const file = element("img", { src: fileUrl(row), alt: captionOf(row) });
  file.onload = () => {
    if (row !== viewedRow()) return;
    stage.replaceChildren(file);
    byId("origin").textContent = `This is the file itself, of ${file.naturalWidth} × ${file.naturalHeight} pixels.`;
  };
}

function classButton(label, number) {
  const key = CLASS_KEYS[number] ? element("kbd", { textContent: CLASS_KEYS[number].toUpperCase() }) : "";
  return element("button", { onclick: () => decideViewed((row) => choiceOfClass(label, row)) }, key, ` ${label}`);
}

function showFacts() {
  if (!viewer.open) return;
  const row = viewedRow();
  const score = `outlier score ${images.score[row].toFixed(2)}`;
  byId("position").textContent = `${(viewing.at + 1).toLocaleString("en")} of ${counted(viewing.rows.length, "image")}`;
  byId("viewer-name").textContent = captionOf(row);
  byId("viewer-state").replaceChildren(
    element("b", { textContent: stateOf(row) || "no class" }),
    `; cluster ${clusterOf(row)}; ${score}`,
  );
  byId("path").textContent = pathOf(row);
  byId("accept").hidden = !proposalFor(row);
  byId("accept").replaceChildren(element("kbd", { textContent: "A" }), ` Accept ${proposalFor(row)}`);
  byId("classes").replaceChildren(...classNames().map(classButton));
  byId("restore").hidden = !isLeftOut(row);
  byId("locate").hidden = !(row in data.sample);
}

function decideViewed(choiceFor) {
  decide([viewedRow()], choiceFor);
  stepTo(viewing.at + 1);
  byId("stage").focus(); // the button that was pressed may be gone, and the keys must still work
}

function undoViewed() {
  const position = viewing.rows.indexOf(undo());
  if (position >= 0) stepTo(position);
  byId("stage").focus();
}

byId("previous").onclick = () => stepTo(viewing.at - 1);
byId("next").onclick = () => stepTo(viewing.at + 1);
byId("close").onclick = () => viewer.close();
byId("accept").onclick = () => decideViewed(proposalFor);
byId("leave").onclick = () => decideViewed(() => LEFT_OUT);
byId("restore").onclick = () => decideViewed(restored);
byId("viewer-undo").onclick = undoViewed;
byId("locate").onclick = () => {
  viewing.onClose = () => map.focus();
  choose(viewedRow());
  viewer.close();
};
moveForm(byId("move-one"), decideViewed);
copyButton(byId("copy-path"), byId("path"));
onWork(showFacts);

viewer.onclose = () => viewing.onClose?.();
viewer.onkeydown = (event) => {
  if (event.target.matches("input, select") || event.altKey) return;
  const key = event.key.toLowerCase();
  if ((event.ctrlKey || event.metaKey) && key !== "z") return;
  const ids = { arrowleft: "previous", arrowright: "next", a: "accept", x: "leave", p: "restore", z: "viewer-undo" };
  const button = key in ids ? byId(ids[key]) : byId("classes").children[[...CLASS_KEYS].indexOf(key)];
  if (!button || button.hidden) return;
  event.preventDefault();
  button.click();
};
