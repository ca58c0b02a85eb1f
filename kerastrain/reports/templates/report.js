"use strict";
// The page reads well without this script, which adds sorting, pointing and saving.
// Users' text is only ever set through textContent.
document.body.classList.add("live");

const byId = (id) => document.getElementById(id);
const table = byId("class-table");
const rows = [...table.tBodies[0].rows];
const names = rows.map((row) => row.cells[0].textContent);

function sortClasses(heading) {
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
}

for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sortClasses(heading));

byId("find")?.addEventListener("input", (event) => {
  const wanted = event.target.value.trim().toLowerCase();
  rows.forEach((row, label) => (row.hidden = !names[label].toLowerCase().includes(wanted)));
});

const map = byId("map");
if (map) {
  const cells = map.dataset.cells.split(",").map(Number);
  const [side, block] = [Number(map.dataset.side), Number(map.dataset.block)];
  const describe = (event) => {
    const box = map.getBoundingClientRect();
    const x = ((event.clientX - box.left) / box.width) * side;
    const y = ((event.clientY - box.top) / box.height) * side;
    const reach = Math.max(0.5, (4 * side) / box.width); // small dots are hard to hit
    const near = (label, place) => Math.abs(Math.floor(label / block) + 0.5 - place) <= reach;
    const lines = [];
    for (let at = 0; at < cells.length && lines.length < 3; at += 3) {
      if (near(cells[at], y) && near(cells[at + 1], x)) {
        lines.push(`${names[cells[at]]} → ${names[cells[at + 1]]}: ${cells[at + 2]}`);
      }
    }
    byId("map-note").textContent = lines.join("\n");
  };
  map.addEventListener("pointermove", describe);
  map.addEventListener("pointerdown", describe);
}

if (byId("save")) {
  const boxes = [...document.querySelectorAll("[data-line]")];
  const ticked = () => boxes.filter((box) => box.checked);
  const refresh = () => {
    byId("save").disabled = !ticked().length;
    byId("ticked").textContent = `${ticked().length} ticked`;
    byId("tick-all").textContent = ticked().length === boxes.length ? "Tick none" : "Tick all";
  };
  byId("mistakes").addEventListener("change", refresh);
  byId("tick-all").addEventListener("click", () => {
    const checked = ticked().length < boxes.length;
    for (const box of boxes) box.checked = checked;
    refresh();
  });
  byId("save").addEventListener("click", () => {
    const lines = [...new Set(ticked().map((box) => JSON.parse(box.dataset.line) + "\n"))];
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(lines, { type: "text/plain;charset=utf-8" }));
    link.download = "exclude.txt";
    link.click();
  });
  refresh();
}
