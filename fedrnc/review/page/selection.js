// Several cards at once. A selection belongs to the view that is shown, and ends with a decision.
const selected = new Set();
let anchor = null; // the card that a range starts from

function select(some, on) {
  for (const card of some) on ? selected.add(card) : selected.delete(card);
  for (const element of $$("main .card")) if (element.classList.contains("selected") !== selected.has(element.card)) element.redraw();
  $("main").classList.toggle("selecting", selected.size > 0);
  $("#selection").hidden = selected.size === 0;
  $("#selection b").textContent = `${number(selected.size)} selected`;
  for (const one of $$("#selection button")) one.disabled = Boolean(one.labelFor) && ![...selected].some((card) => one.labelFor(card) !== undefined);
}

const clearSelection = () => select([...selected], false);
const toggle = (some) => select(some, !some.every((card) => selected.has(card)));

// A range covers the cards that are drawn between its ends.
function selectBetween(one, other) {
  const shown = $$("main .card").map(({ card }) => card), ends = [one, other].map((card) => shown.indexOf(card));
  select(ends[0] < 0 ? [other] : shown.slice(Math.min(...ends), Math.max(...ends) + 1), true);
}

function pick(element, range) {
  if (range) selectBetween(anchor, element.card);
  else toggle([element.card]);
  element.redraw();
  anchor = element.card;
  getSelection().removeAllRanges();
  element.focus({ preventScroll: true });
}

function decideSelection(labelFor) {
  const some = [...selected], left = some.filter((card) => labelFor(card) === undefined);
  decide(some, labelFor);
  select(some.filter((card) => labelFor(card) !== undefined), false);
  if (left.length) note(`${counted(left.length, "image")} had no such label, and stay selected.`);
  currentCard()?.focus({ preventScroll: true });
}

$("#selection").append(make("b", {}),
  ...CHOICES.map(({ text, labelFor }) => button(text, () => decideSelection(labelFor), { labelFor })),
  labelBox("Name these", selected, () => [...selected], clearSelection),
  button("More like these", () => showAlike([...selected])), button("Clear", clearSelection));
