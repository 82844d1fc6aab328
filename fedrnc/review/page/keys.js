// The keyboard.
const MOVES = { ArrowRight: after, ArrowLeft: before, ArrowDown: (one) => across(one, after), ArrowUp: (one) => across(one, before) };

// A key goes by its letter. On a layout of another script, it goes by its place.
function keyOf({ key, code }) {
  if (code === "Slash" && key === ".") return "/";
  if (/^[a-z0-9/,.;]$/i.test(key)) return key.toLowerCase();
  return /^(?:Key|Digit)(.)$/.exec(code)?.[1].toLowerCase() ?? key;
}

function move(key, { target, shiftKey }) {
  const onward = key === "ArrowRight" || key === "ArrowDown";
  if (target === $("#end")) return onward ? goOnward() : goTo($$("main .card").at(-1) ?? target);
  if (!target.card || !place) return goTo(place ?? $("main .card") ?? $("#end"));
  const next = MOVES[key](place);
  if (next && shiftKey && !zoom.open) selectBetween(place.card, next.card);
  if (next || onward) goTo(next ?? $("#end"));
}

// Each of these returns whether it took the key.
function onPage(key, event) {
  const tabs = VIEWS.filter(({ tab }) => !tab.hidden);
  if (key === "u") undo();
  else if (key === "Escape" && zoom.open) shrink();
  else if (key === "Escape" && selected.size) clearSelection();
  else if (key === "Escape" && view.back) view.back();
  else if (key === "/") { if (zoom.open) shrink(); $("#search").focus(); }
  else if (/^[1-9]$/.test(key) && tabs[key - 1]) enter(tabs[key - 1]);
  else if (key in MOVES) move(key, event);
  else if ((key === " " || key === "Enter") && event.target === $("#end")) goOnward();
  else return false;
  return true;
}

function onSelection(key, choice) {
  if (!selected.size || zoom.open) return false;
  if (choice) decideSelection(choice.labelFor);
  else if (key === "t") $("#selection input").focus();
  else if (key === "m") showAlike([...selected]);
  else return false;
  return true;
}

function onCard(key, choice, element) {
  const { card } = element, group = element.closest("section")?.group;
  if (!card) return false;
  if (choice) {
    if (choice.labelFor(card) === undefined) note(`This image has no ${key === "a" ? "suggested" : "given"} label. Press t to type one.`);
    else { decide([card], choice.labelFor); if (key !== "w") moveOn(element); }
  }
  else if (key === "t") element.box.focus();
  else if (key === "m") showAlike([card]);
  else if (key === "s" && group) pick(element, false);
  else if (key === "g" && group) toggle(group.cards.filter((one) => view.past || isOpen(one)));
  else if (key === "z" && zoom.open) element.querySelector(".picture").closer();
  else if (key === " " || key === "Enter") zoom.open ? shrink() : enlarge(card);
  else return false;
  return true;
}

addEventListener("keydown", (event) => {
  if (event.target.matches("input:not([type=checkbox])") || event.altKey) return;
  const key = keyOf(event), choice = CHOICES.find((one) => one.key === key);
  if (event.ctrlKey || event.metaKey) {
    if (key !== "z") return;
    undo();
  } else if (event.repeat && (choice || event.target === $("#end"))) {} // a key that is held down decides once, and stays in its view
  else if (!(onPage(key, event) || onSelection(key, choice) || onCard(key, choice, event.target))) return;
  event.preventDefault();
});
