"use strict";
// Takes the user's decisions on the pages of `audit` and `label`, and saves them as a table.
// Users' text is only ever set through textContent and value.
document.body.classList.add("live");

const byId = (id) => document.getElementById(id);
const settings = JSON.parse(document.body.dataset.settings);
const isLabel = new RegExp(settings.field.pattern);
const keyOf = (cells) => JSON.stringify(cells);
// An image may have a card in several sections. They share its key, and so its decision.
const cards = [...document.querySelectorAll(".case")].map((element) => {
  const { cells, label, suggested } = JSON.parse(element.dataset.case);
  const [form, input, output] = ["form", "input", "output"].map((tag) => element.querySelector(tag));
  return { element, key: keyOf(cells), label, suggested, form, input, output, typing: false, refused: false };
});
// From a key to {label, action, time, before}. `before` is the decision that undoing brings back.
const decisions = new Map();
let unsaved = false;

// Each decision is stored on its own, so that two tabs never overwrite each other's.
function remember(key, decision) {
  if (decision) decisions.set(key, decision);
  else decisions.delete(key);
  unsaved = true;
  try {
    localStorage.setItem(settings.key + key, JSON.stringify(decision ?? null));
  } catch {} // Some browsers give a file no storage. Leaving the page then asks first.
}

function recall() {
  try {
    for (const [name, text] of Object.entries(localStorage)) {
      if (!name.startsWith(settings.key + "[")) continue;
      const [key, decision] = [name.slice(settings.key.length), JSON.parse(text)];
      if (decision) decisions.set(key, decision);
      else decisions.delete(key);
    }
  } catch {}
  refresh();
}

const lastTime = () => [...decisions.values()].reduce((last, { time }) => Math.max(last, time), 0);
const decide = (key, action, label, time = lastTime() + 1) => remember(key, { label, action, time, before: decisions.get(key) });

// The copies that can go without a loss, and the number of sets that cannot be thinned as their labels differ.
function spareCopies() {
  const spare = [];
  let disputed = 0;
  for (const members of settings.copies) {
    const left = members
      .map(([cells, label]) => ({ key: keyOf(cells), label, ...decisions.get(keyOf(cells)) }))
      .filter(({ action }) => action !== "drop");
    const undecided = left.slice(1).filter(({ action }) => !action);
    if (left.every(({ label }) => label === left[0].label)) spare.push(...undecided);
    else disputed += 1;
  }
  return { spare, disputed };
}

// The known classes and then, where the user may add some, the new ones in the order of their first use.
function classes() {
  const used = [...decisions.values()].filter(({ action }) => settings.field.open && action === "relabel");
  used.sort((one, other) => one.time - other.time);
  return [...new Set([...settings.field.choices, ...used.map(({ label }) => label)])];
}

function showClasses() {
  const names = classes();
  if (keyOf(names) === keyOf([...byId("choices").options].map(({ value }) => value))) return;
  byId("choices").replaceChildren(...names.map((name) => new Option(name, name)));
  const part = (tag, textContent) => Object.assign(document.createElement(tag), { textContent });
  byId("classes")?.replaceChildren(...names.slice(0, 9).flatMap((name, at) => [part("kbd", at + 1), " ", part("bdi", name)]));
}

function refresh() {
  for (const card of cards) {
    const { label, action } = decisions.get(card.key) ?? {};
    if (action) card.element.dataset.action = action;
    else delete card.element.dataset.action;
    const words = { relabel: `Now: ${label || "none"}`, keep: "Kept as it is", drop: "Dropped" };
    card.output.textContent = card.refused ? settings.field.hint : (words[action] ?? "");
    card.output.classList.toggle("refused", card.refused);
  }
  const count = (wanted) => [...decisions.values()].filter(({ action }) => action === wanted).length;
  byId("tally").textContent = settings.tally.map(([action, word]) => `${count(action)} ${word}`).join(", ");
  byId("save").disabled = !decisions.size && !settings.earlier.length && !cards.some((card) => card.typing);
  showClasses();
  if (!byId("drop-copies")) return;
  const { spare, disputed } = spareCopies();
  byId("drop-copies").textContent = `Drop ${spare.length} undecided ${spare.length === 1 ? "copy" : "copies"}`;
  byId("drop-copies").disabled = !spare.length;
  byId("disputed").textContent = disputed ? `The copies of ${disputed} ${disputed === 1 ? "photo" : "photos"} differ in label, and are left to you.` : "";
}

function dropCopies() {
  recall();
  const time = lastTime() + 1;
  for (const { key, label } of spareCopies().spare) decide(key, "drop", label, time);
  refresh();
}

// Accepts the suggestions of the undecided cards that are wholly in sight, and shows the next screen.
function confirmScreen() {
  recall();
  const [time, top] = [lastTime() + 1, byId("toolbar").getBoundingClientRect().bottom];
  const shown = cards.filter(({ element }) => {
    const box = element.getBoundingClientRect();
    return box.top >= top - 1 && box.bottom <= innerHeight + 1;
  });
  for (const { key, suggested, typing } of shown) if (suggested && !typing && !decisions.has(key)) decide(key, "relabel", suggested, time);
  refresh();
  if (!shown.length) return;
  const next = neighbourOf(shown.at(-1), 1);
  next.element.scrollIntoView();
  visit(next);
}

function undoLast() {
  recall();
  const last = lastTime();
  const undone = [...decisions].filter(([, { time }]) => time === last);
  for (const [key, { before }] of undone) remember(key, before);
  refresh();
  const first = cards.find((card) => undone.some(([key]) => key === card.key));
  const theirs = cards.filter((card) => card.key === first?.key);
  visit(theirs.findLast((card) => cards.indexOf(card) <= cards.indexOf(focusedCard())) ?? theirs[0]);
}

const focusedCard = () => cards.find(({ element }) => element.contains(document.activeElement));
const neighbourOf = (card, step) => cards[cards.indexOf(card) + step] ?? card;

// Whether most of the card's picture can be seen.
function isOnScreen({ element }) {
  const { top, bottom, height } = element.querySelector("img").getBoundingClientRect();
  return Math.min(bottom, innerHeight) - Math.max(top, byId("toolbar").getBoundingClientRect().bottom) > height / 2;
}

function visit(card) {
  card?.element.focus({ preventScroll: true });
  card?.element.scrollIntoView({ block: "nearest" });
}

function openField(card) {
  // An empty field lists every choice.
  if (card.form.hidden) card.input.value = classes().length ? "" : (decisions.get(card.key) ?? card).label;
  card.form.hidden = false;
  card.input.focus();
}

function closeField(card) {
  card.typing = card.refused = false;
  card.form.hidden = true;
  refresh();
}

// Makes what was typed the card's label. Returns whether nothing is left untaken.
function takeTyped(card) {
  const text = card.input.value.trim().normalize();
  const alike = classes().filter((name) => name.toLowerCase() === text.toLowerCase());
  const typed = alike.length === 1 ? alike[0] : text; // A slip of the shift key should start no class.
  card.refused = card.typing && !isLabel.test(typed) && typed !== "";
  if (card.typing && isLabel.test(typed)) decide(card.key, typed === card.label ? "keep" : "relabel", typed);
  card.typing = card.refused;
  refresh();
  return !card.refused;
}

// Returns whether the card is settled, so that the keyboard may move on.
function act(letter, card) {
  if (letter === "e") openField(card);
  const label = letter > 0 ? classes()[letter - 1] : ({ a: card.suggested, d: settings.dropped }[letter] ?? card.label);
  if (letter === "e" || label === undefined || (letter === "a" && label === card.label)) return false;
  if (letter === "u") remember(card.key, decisions.get(card.key)?.before);
  else decide(card.key, { k: "keep", d: "drop" }[letter] ?? "relabel", label);
  closeField(card);
  return true;
}

function save() {
  recall();
  const refused = cards.find((card) => card.typing && !takeTyped(card));
  if (refused) return openField(refused);
  // As kerastrain/spreadsheet.py does, so that a spreadsheet runs no label as a formula.
  const inert = (text) => (/^-\d+(\.\d+)?$/.test(text) ? text : text.replace(/(?<=^|[;\t\r\n])(?=['"\s]*[-+=@＝＋－＠])/g, "'"));
  const rows = new Map(settings.earlier.map(([name, digest, ...rest]) => [keyOf([name, digest]), rest]));
  for (const [key, { label, action }] of decisions) rows.set(key, [label, action]);
  const table = [["filename", "label", "action", "digest"]];
  for (const [key, rest] of rows) {
    const [name, digest] = JSON.parse(key);
    table.push([name, ...rest, digest]);
  }
  const lines = table.map((cells) => cells.slice(0, settings.columns).map((cell) => `"${inert(cell).replaceAll('"', '""')}"`).join(",") + "\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv;charset=utf-8" }));
  link.download = settings.file;
  link.click();
  unsaved = false;
}

function onKey(event) {
  const key = event.key.toLowerCase();
  const step = { arrowdown: 1, arrowright: 1, arrowup: -1, arrowleft: -1 }[key];
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("form")) return;
  if (!(step ? cards.length : [...settings.keys].includes(key))) return;
  event.preventDefault();
  const card = focusedCard();
  if (event.repeat && !step) return;
  if (key === "s") byId("save").click();
  else if (key === "u") undoLast();
  else if (key === "c") byId("confirm").click();
  // With no card in sight to act on, a key only shows which picture the next one is about.
  else if (!card || !isOnScreen(card)) visit(cards.find(isOnScreen) ?? card ?? cards[0]);
  else if (step) visit(neighbourOf(card, step));
  else if (act(key, card)) visit(neighbourOf(card, 1));
}

for (const card of cards) {
  card.element.addEventListener("click", ({ target }) => {
    if (!target.dataset.key) return;
    card.element.focus({ preventScroll: true });
    act(target.dataset.key, card);
  });
  card.input.addEventListener("input", () => {
    card.typing = true;
    refresh();
  });
  card.input.addEventListener("blur", () => takeTyped(card));
  card.input.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape") return;
    closeField(card);
    visit(card);
  });
  card.form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (!takeTyped(card)) return card.input.focus();
    closeField(card);
    visit(neighbourOf(card, decisions.has(card.key) ? 1 : 0));
  });
}

byId("save").addEventListener("click", save);
byId("drop-copies")?.addEventListener("click", dropCopies);
byId("confirm")?.addEventListener("click", confirmScreen);
addEventListener("keydown", onKey);
addEventListener("storage", recall);
addEventListener("beforeunload", (event) => {
  cards.filter((card) => card.typing).forEach(takeTyped);
  if (unsaved) event.preventDefault();
});
recall();
