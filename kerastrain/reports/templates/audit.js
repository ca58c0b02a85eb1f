"use strict";
// Takes the user's decisions, and saves them as the table that records/relabelling.py reads.
// Users' text is only ever set through textContent and value.
document.body.classList.add("live");

const byId = (id) => document.getElementById(id);
const settings = JSON.parse(document.body.dataset.settings);
const cards = [...document.querySelectorAll(".case")];
const cases = cards.map((card) => JSON.parse(card.dataset.case));
const decisions = new Map(); // from a case's cells, as JSON, to [label, action]
const keyOf = (cells) => JSON.stringify(cells);
let current = 0;
let unsaved = false;

byId("classes").append(...settings.classes.map((name) => new Option(name, name)));

const parts = (text) => text.split(";").map((part) => part.trim()).filter(Boolean);
const unknown = (names) => names.filter((name) => !settings.classes.includes(name)).join(", ");
// For each task: why a typed label is not valid, or "" if it is.
const FAULTS = {
  single_label: (text) => (settings.classes.includes(text) ? "" : "Pick one of the classes."),
  multi_label: (text) => {
    if (text === "(no tag)") return "";
    const strangers = unknown(parts(text).map((tag) => (settings.classes.includes(tag) ? tag : tag.replace(/\?$/, ""))));
    return strangers && `Not a tag: ${strangers}. Put ; between tags.`;
  },
  regression: (text) =>
    parts(text).length === settings.classes.length && parts(text).every((part) => part === "?" || isFinite(part)) && /\d/.test(text)
      ? ""
      : `Give a number for ${settings.classes.join("; ")}.`,
};

function refresh() {
  const counts = { relabel: 0, drop: 0, keep: 0 };
  cards.forEach((card, at) => {
    const [label, action] = decisions.get(keyOf(cases[at].cells)) ?? [];
    if (action) {
      card.dataset.action = action;
      counts[action] += 1;
    } else delete card.dataset.action;
    const words = { relabel: `Now: ${label || "none"}`, keep: "Kept as it is", drop: "Dropped" };
    card.querySelector("output").textContent = words[action] ?? "";
  });
  byId("tally").textContent = `${counts.relabel} relabelled, ${counts.drop} dropped, ${counts.keep} kept`;
  byId("save").disabled = !decisions.size && !settings.earlier.length;
}

function decide(at, action, label = cases[at].label) {
  if (action === "relabel" && label === cases[at].label) action = "keep";
  if (action) decisions.set(keyOf(cases[at].cells), [label, action]);
  else decisions.delete(keyOf(cases[at].cells));
  cards[at].querySelector("form").hidden = true;
  unsaved = true;
  try {
    localStorage.setItem(settings.key, JSON.stringify([...decisions]));
  } catch {} // Some browsers give a file no storage. Leaving the page then asks first.
  refresh();
}

function visit(at) {
  current = Math.max(0, Math.min(at, cards.length - 1));
  cards[current].focus({ preventScroll: true });
  cards[current].scrollIntoView({ block: "nearest" });
}

function edit(at) {
  const form = cards[at].querySelector("form");
  const [label] = decisions.get(keyOf(cases[at].cells)) ?? [cases[at].label];
  form.hidden = false;
  form.elements[0].value = settings.task === "single_label" ? "" : label; // Empty, it lists every class.
  form.elements[0].setCustomValidity("");
  form.elements[0].focus();
}

// Returns whether the case is settled, so that the keyboard may move on.
function act(key, at) {
  const { label, suggested } = cases[at];
  if (key === "e") return edit(at), false;
  if (key === "a" && suggested === label) return false;
  decide(at, { a: "relabel", k: "keep", d: "drop" }[key], key === "a" ? suggested : label);
  return key !== "u";
}

function save() {
  // As kerastrain/spreadsheet.py does, so that a spreadsheet runs no label as a formula.
  const inert = (text) => (/^-\d+(\.\d+)?$/.test(text) ? text : text.replace(/(?<=^|[;\t\r\n])(?=['"\s]*[-+=@＝＋－＠])/g, "'"));
  const rows = new Map(settings.earlier.map(([name, digest, ...rest]) => [keyOf([name, digest]), rest]));
  for (const [key, [label, action]] of decisions) rows.set(key, [inert(label), action]);
  const table = [["filename", "label", "action", "digest"]];
  for (const [key, rest] of rows) {
    const [name, digest] = JSON.parse(key);
    table.push([name, ...rest, digest]);
  }
  const lines = table.map((cells) => cells.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",") + "\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv;charset=utf-8" }));
  link.download = "relabel.csv";
  link.click();
  unsaved = false;
}

cards.forEach((card, at) => {
  const form = card.querySelector("form");
  const input = form.elements[0];
  card.addEventListener("focusin", () => (current = at));
  card.addEventListener("click", (event) => {
    const key = event.target.dataset.key;
    if (key) card.focus({ preventScroll: true }), act(key, at);
  });
  input.addEventListener("input", () => input.setCustomValidity(""));
  input.addEventListener("keydown", (event) => {
    if (event.key === "Escape") (form.hidden = true), visit(at);
  });
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const typed = input.value.trim().normalize();
    input.setCustomValidity(FAULTS[settings.task](typed));
    if (input.reportValidity()) decide(at, "relabel", typed), visit(at + 1);
  });
});

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest?.("form")) return;
  const key = event.key.toLowerCase();
  const step = { arrowdown: 1, arrowup: -1 }[key];
  if (key === "s") byId("save").click();
  else if (!cards.length || !(step || /^[akdeu]$/.test(key))) return;
  // The first key only shows which picture the next one is about.
  else if (!cards[current].contains(document.activeElement)) visit(current);
  else if (step) visit(current + step);
  else if (key === "u" && !cards[current].dataset.action && current) visit(current - 1), act(key, current);
  else if (!event.repeat && act(key, current)) visit(current + 1);
  event.preventDefault();
});

byId("save").addEventListener("click", save);
byId("drop-copies")?.addEventListener("click", () =>
  cards.forEach((card, at) => card.closest("#copies") && !card.dataset.action && decide(at, "drop")),
);
addEventListener("beforeunload", (event) => unsaved && event.preventDefault());

try {
  for (const [key, decision] of JSON.parse(localStorage.getItem(settings.key)) ?? []) decisions.set(key, decision);
} catch {}
refresh();
