"use strict";
// The page reads well without this script, which adds sorting, pointing and saving.
// Users' text is only ever set through textContent.
document.body.classList.add("live");

const byId = (id) => document.getElementById(id);

for (const card of document.querySelectorAll(".sortable")) {
  const table = card.querySelector("table");
  const rows = [...table.tBodies[0].rows];
  const sortBy = (heading) => {
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const value = (row) => parseFloat(text(row).replaceAll(",", ""));
    const collator = new Intl.Collator(undefined, { numeric: true });
    const order = heading.classList.contains("text")
      ? (a, b) => sign * collator.compare(text(a), text(b))
      : (a, b) => isNaN(value(a)) - isNaN(value(b)) || sign * (value(a) - value(b)) || 0;
    table.tBodies[0].append(...[...rows].sort(order));
  };
  for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sortBy(heading));
  card.querySelector("input")?.addEventListener("input", (event) => {
    const wanted = event.target.value.trim().toLowerCase();
    for (const row of rows) row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  });
}

const map = byId("map");
if (map) {
  const [cells, names, block] = [map.dataset.cells, map.dataset.names, map.dataset.block].map((x) => JSON.parse(x));
  const side = Math.ceil(names.length / block);
  const describe = (event) => {
    const box = map.getBoundingClientRect();
    const x = ((event.clientX - box.left) / box.width) * side;
    const y = ((event.clientY - box.top) / box.height) * side;
    const reach = Math.max(0.5, (4 * side) / box.width); // small dots are hard to hit
    const near = (label, place) => Math.abs(Math.floor(label / block) + 0.5 - place) <= reach;
    byId("map-note").textContent = cells
      .filter(([label, answer]) => near(label, y) && near(answer, x))
      .slice(0, 3)
      .map(([label, answer, count]) => `${names[label]} → ${names[answer]}: ${count}`)
      .join("\n");
  };
  map.addEventListener("pointermove", describe);
  map.addEventListener("pointerdown", describe);
}

if (byId("save")) {
  const boxes = [...document.querySelectorAll("[data-line]")];
  const ticked = () => new Set(boxes.filter((box) => box.checked).map((box) => JSON.parse(box.dataset.line)));
  // Each tick is stored alone, so that two tabs never overwrite each other's.
  const keyOf = (box) => `kerastrain-report ${document.body.dataset.key} ${box.dataset.line}`;
  const refresh = (changed) => {
    let remark = "";
    try {
      if (changed) localStorage.setItem(keyOf(changed), changed.checked);
      for (const box of boxes) box.checked = localStorage.getItem(keyOf(box)) === "true";
    } catch {
      remark = ". This browser cannot keep them, so save the list before you leave.";
    }
    byId("save").disabled = !ticked().size;
    byId("ticked").textContent = `${ticked().size} ticked${remark}`;
  };
  byId("mistakes").addEventListener("change", (event) => refresh(event.target));
  addEventListener("storage", () => refresh());
  byId("save").addEventListener("click", () => {
    const lines = [...ticked()].map((line) => `${line}\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(lines, { type: "text/plain;charset=utf-8" }));
    link.download = "exclude.txt";
    link.click();
  });
  refresh();
}
