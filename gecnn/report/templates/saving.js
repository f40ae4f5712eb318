// Saves a card's content as a file.

function saveOnClick(card, name, content) {
  card.querySelector(".save")?.addEventListener("click", async () => {
    const link = document.createElement("a");
    link.download = name;
    link.href = URL.createObjectURL(new Blob([await content()], { type: "application/octet-stream" }));
    link.click();
  });
}

const pictureName = (card) => `${card.closest("section").dataset.prefix ?? ""}${card.dataset.name}.svg`;

for (const card of document.querySelectorAll(".drawing")) {
  saveOnClick(card, pictureName(card), () => new XMLSerializer().serializeToString(card.querySelector("svg")));
}
for (const card of document.querySelectorAll(".file")) {
  saveOnClick(card, card.dataset.name, () => card.querySelector("pre").textContent);
}

