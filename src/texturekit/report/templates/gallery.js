// Shows a gallery's picture large, in a dialog. The arrow keys step through that gallery.
{
  const dialog = document.getElementById("enlarged");
  const path = document.getElementById("enlarged-path");
  const copied = document.getElementById("copied");
  let shown;

  function show(button) {
    shown = button;
    const figure = button.closest("figure");
    dialog.querySelector(".picture").replaceChildren(...button.cloneNode(true).children);
    dialog.querySelector("figcaption").replaceWith(figure.querySelector("figcaption").cloneNode(true));
    path.textContent = figure.title;
    copied.textContent = "";
  }

  function step(by) {
    const buttons = [...shown.closest(".gallery").querySelectorAll("button")];
    show(buttons.at((buttons.indexOf(shown) + by) % buttons.length));
  }

  document.addEventListener("click", (event) => {
    const button = event.target.closest(".gallery button");
    if (button) {
      show(button);
      dialog.showModal();
    }
  });
  dialog.addEventListener("keydown", (event) => {
    if (event.key === "ArrowLeft") step(-1);
    if (event.key === "ArrowRight") step(1);
  });
  dialog.addEventListener("close", () => shown.focus());
  document.getElementById("previous").addEventListener("click", () => step(-1));
  document.getElementById("next").addEventListener("click", () => step(1));
  document.getElementById("copy").addEventListener("click", async () => {
    getSelection().selectAllChildren(path);
    copied.textContent = "Selected"; // which stays if the browser refuses the clipboard
    await navigator.clipboard.writeText(path.textContent);
    copied.textContent = "Copied";
  });
}
