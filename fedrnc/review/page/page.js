// The page: its groups, drawn a few at a time, the keyboard, and undo.
const CARDS = 24, GROUPS = 12;
const undos = [];
let view = VIEWS.find((one) => one.cards().some(isOpen)) ?? VIEWS[0], chosen = view;
let groups = [], drawn = 0, place = null; // `place` is the card in the page that the keys are at

// An alarm stays until it is dismissed, and a note until the next decision.
function alarm(text) {
  $("#alert span").textContent = text;
  $("#alert").hidden = !text;
}
const note = (text) => { $("#note").textContent = text; };

function decide(some, labelFor, undoable = true) {
  const changes = some.map((card) => [card, labelFor(card)]).filter(([card, label]) => label !== labelOf(card));
  if (!changes.length) return;
  if (undoable) undos.push(changes.map(([card, label]) => ({ card, label, before: labelOf(card) })));
  const labels = [...new Set(changes.map(([, label]) => label))], fresh = labels.filter((label) => label && !offered.has(label));
  note(fresh.length ? `"${fresh[0]}" is a new class. If that was a slip, press u.` : "");
  store.put(changes);
  labels.forEach(offer);
  changed(changes.map(([card]) => card.file));
}

// What somebody else has changed since is theirs, and stays.
function undo() {
  const step = undos.pop() ?? [], ours = step.filter(({ card, label }) => labelOf(card) === label);
  const before = new Map(ours.map(({ card, before }) => [card, before]));
  decide([...before.keys()], (card) => before.get(card), false);
  sayUndone([...before.keys()], step.length);
  changed([]);
  const element = [...document.querySelectorAll("main .card")].find((one) => before.has(one.card));
  if (element) goTo(element);
}

function sayUndone(undone, asked) {
  if (undone.length) note(`Undone: ${some(undone.map((card) => card.file))}.`);
  if (undone.length < asked) alarm(`${asked - undone.length} had been changed since, and stay so.`);
}

function undoGroup(shown) {
  const ours = [...shown.keys()].filter((card) => ["made", "label"].every((key) => store.decision(card.file)[key] === shown.get(card)[key]));
  decide(ours, (card) => shown.get(card).before);
  sayUndone(ours, shown.size);
}

function changed(files) {
  const names = new Set(files);
  for (const element of document.querySelectorAll(".card")) if (names.has(element.card?.file)) element.redraw();
  $("#saved").textContent = store.status();
  $("#save").disabled = !store.canSave();
  $("#save").hidden = Boolean(data.served) && !store.canSave();
  $("#undo").disabled = undos.length === 0;
  if (files.length) count();
}

function count() {
  for (const one of VIEWS) {
    const number = one.past ? one.cards().length : one.cards().filter(isOpen).length;
    one.button.textContent = `${one.name} (${number.toLocaleString("en")})`;
    one.button.ariaPressed = one === view;
  }
  for (const group of groups.slice(0, drawn)) group.recount();
}

const offered = new Set();

function offer(label) {
  if (label && !offered.has(label)) $("#classes").append(make("option", { value: label }));
  offered.add(label);
}

// A group's buttons cover all of its undecided cards, drawn or not.
function section(group) {
  const open = () => group.cards.filter(isOpen), progress = make("small", {}), holder = make("div", { className: "cards" });
  const forOpen = (text, labelFor) => make("button", { onclick: () => decide(open(), labelFor) }, text);
  const earlier = new Map(group.past ? group.cards.map((card) => [card, store.decision(card.file)]) : []);
  const actions = group.past ? [make("button", { onclick: () => undoGroup(earlier) }, "Undo these")] : [
    ...(group.cards.every((card) => card.suggested) ? [forOpen("Accept the rest", (card) => card.suggested)] : []),
    forOpen("Keep the rest", (card) => card.given), forOpen("Exclude the rest", () => ""),
    labelBox("Name the rest", (label) => { decide(open(), () => label); holder.firstChild.focus(); })];
  const more = make("button", { onclick: () => draw() }, "Show more");

  function draw() {
    const start = holder.childElementCount;
    holder.append(...group.cards.slice(start, start + CARDS).map((card) => cardElement(card)));
    more.hidden = holder.childElementCount === group.cards.length;
  }
  group.recount = () => {
    const left = open().length;
    progress.textContent = `${group.cards.length - left} of ${group.cards.length} decided`;
    for (const action of actions) action.disabled = !group.past && left === 0;
  };
  draw();
  group.recount();
  return make("section", { draw, more }, make("div", { className: "bar" }, make("h2", {}, group.title), progress, ...actions), holder, more);
}

function drawGroups() {
  $("main").append(...groups.slice(drawn, drawn + GROUPS).map(section));
  drawn = Math.min(drawn + GROUPS, groups.length);
  $("#end").textContent = drawn < groups.length ? "More…" : groups.length ? "That is the end of this view." : "There is nothing here.";
}

function show(next) {
  view = next;
  const everything = view.whole || $("#all").checked;
  groups = view.groups(view.cards().filter((card) => everything || isOpen(card)));
  [drawn, place] = [0, null];
  $("main").replaceChildren();
  $("#meaning").textContent = view.meaning;
  $("#all").parentElement.hidden = view.past || !VIEWS.includes(view);
  drawGroups();
  count();
}

function after(element) {
  const holder = element.closest("section");
  if (!element.nextElementSibling && !holder.more.hidden) holder.draw();
  if (!element.nextElementSibling && !holder.nextElementSibling) drawGroups();
  return element.nextElementSibling ?? holder.nextElementSibling?.querySelector(".card");
}

const before = (element) => element.previousElementSibling
  ?? element.closest("section").previousElementSibling?.querySelector(".card:last-child");

// The nearest card in the next row up or down.
function across(element, step) {
  const { top, left } = element.getBoundingClientRect(), gap = (one) => Math.abs(one.getBoundingClientRect().left - left);
  let best = null, row = null;
  for (let other = step(element); other; other = step(other)) {
    const level = other.getBoundingClientRect().top;
    if (level === top) continue;
    if ((row ??= level) !== level) break;
    if (!best || gap(other) < gap(best)) best = other;
  }
  return best;
}

function goTo(element) {
  place = element;
  if ($("#zoom").open) enlarge(element.card);
  else element.focus();
  element.scrollIntoView({ block: "nearest" });
}

// The browser would go back to the card that was enlarged first.
function shrink() {
  const reached = place;
  $("#zoom").close();
  reached?.focus();
}

// After the last card the keys rest on the page's end, where they overwrite nothing.
function decideAndMoveOn(element, label) {
  decide([element.card], () => label);
  const passed = (one) => one && !view.past && !isOpen(one.card);
  let next = after(place);
  for (let steps = 0; passed(next) && steps < 2 * CARDS; steps++) next = after(next);
  if (passed(next)) { // rather than draw thousands of decided cards, leave them out
    $("#all").checked = false;
    show(view);
    next = [...document.querySelectorAll("main .card")].find((one) => isOpen(one.card));
  }
  if (next) return goTo(next);
  $("#zoom").close();
  $("#end").focus();
}

addEventListener("focusin", ({ target }) => { place = target.closest?.("main .card") ?? place; });
$("#zoom").oncancel = (event) => { event.preventDefault(); shrink(); };

addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type=checkbox])") || event.altKey) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key, command = event.ctrlKey || event.metaKey;
  const element = event.target.matches(".card") && event.target.card ? event.target : null;
  const moves = { ArrowRight: after, ArrowLeft: before, ArrowDown: (one) => across(one, after), ArrowUp: (one) => across(one, before) };
  const labels = element ? { a: element.card.suggested || undefined, r: element.card.given || undefined, x: "" } : {};
  if (command ? key === "z" : key === "u") undo();
  else if (command) return;
  else if (key === "Escape" && $("#zoom").open) shrink();
  else if (key === "/") $("#search").focus();
  else if (key in moves) {
    const next = element ? moves[key](place) : place ?? $("main .card");
    if (next) goTo(next);
  }
  else if (!element) return;
  else if (event.repeat) {} // a key that is held down decides once
  else if (labels[key] !== undefined) decideAndMoveOn(element, labels[key]);
  else if (key === "w") decide([element.card], () => null);
  else if (key === "t") element.box.focus();
  else if (key === " " || key === "Enter") $("#zoom").open ? shrink() : enlarge(element.card);
  else return;
  event.preventDefault();
});

for (const one of VIEWS) {
  one.button = make("button", { onclick() { $("#search").value = ""; show(chosen = one); } });
  $("#views").append(one.button);
}
let typing = null;

function search() {
  clearTimeout(typing);
  typing = null;
  show($("#search").value.trim() ? searchFor($("#search").value.trim()) : chosen);
}
$("#search").oninput = () => { clearTimeout(typing); typing = setTimeout(search, 150); };
$("#search").onkeydown = (event) => {
  if (!["Enter", "ArrowDown", "Escape"].includes(event.key)) return;
  if (typing) search();
  ($("main .card") ?? $("#end")).focus();
  event.preventDefault();
};
$("#who").value = memory.get("fedrnc name") ?? data.user ?? "";
$("#who").oninput = ({ target }) => memory.set("fedrnc name", target.value);
$("#all").onchange = () => show(view);
$("#undo").onclick = undo;
$("#save").onclick = () => store.save();
$("#alert button").onclick = () => alarm("");
addEventListener("beforeunload", (event) => { if (store.unsaved()) event.preventDefault(); });
const atTheEnd = new IntersectionObserver(([{ isIntersecting }]) => {
  if (!isIntersecting || drawn === groups.length) return;
  drawGroups();
  atTheEnd.unobserve($("#end")); // so that it is told again if the end is still in sight
  atTheEnd.observe($("#end"));
}, { rootMargin: "600px" });
atTheEnd.observe($("#end"));
data.classes.forEach(offer);
for (const file of store.decided()) offer(store.decision(file).label);
show(view);
changed([]);
