// Moving among the cards, and on from a view's end to the next view with work.
let place = null; // the card in the page that the keys are at
const currentCard = () => zoom.open ? zoom.querySelector(".card") : place;

addEventListener("focusin", ({ target }) => { place = target.closest?.("main .card") ?? place; });

function after(element) {
  const holder = element.closest("section");
  if (!element.nextElementSibling && !holder.more.hidden) holder.draw();
  if (!element.nextElementSibling && !holder.nextElementSibling) drawGroups();
  return element.nextElementSibling ?? holder.nextElementSibling?.querySelector(".card");
}

const before = (element) => element.previousElementSibling
  ?? element.closest("section").previousElementSibling?.querySelector(".card:last-child");

// The nearest card in the next row up or down. Groups lie side by side, but only those of one row each.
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
  if (element.card) place = element;
  else if (zoom.open) shrink();
  if (zoom.open) enlarge(element.card);
  else element.focus({ preventScroll: true });
  element.scrollIntoView({ block: "nearest" });
}

// After the last card the keys rest on the page's end, where they overwrite nothing. An example leads nowhere.
function moveOn(element) {
  if (element.card !== place?.card) return;
  const passed = (one) => one && !view.past && !isOpen(one.card);
  let next = after(place);
  for (let steps = 0; passed(next) && steps < 2 * CARDS; steps++) next = after(next);
  if (passed(next) && !view.whole) { // rather than draw thousands of decided cards, leave them out
    $("#all").checked = false;
    show(view);
    next = $("main .card");
  }
  goTo(next ?? $("#end"));
}

// The views in turn, and last this one again, for what was passed over.
function nextView() {
  const start = VIEWS.indexOf(chosen) + (view === chosen);
  return [...VIEWS.slice(start), ...VIEWS.slice(0, start)].find((one) => !one.mixed && hasWork(one));
}

function enter(next) {
  if (zoom.open) shrink();
  choose(next);
  ($$("main .card").find(({ card }) => next.past || isOpen(card)) ?? $("#end")).focus();
}

function goOnward() {
  if (view.back) view.back();
  else if (nextView()) enter(nextView());
}

function sayEnd() {
  const ended = drawn === groups.length, next = view.back ? "Back" : nextView() && `On to ${nextView().name}`;
  $("#end span").textContent = !ended ? "More…" : groups.length ? "That is the end of this view." : "There is nothing here.";
  Object.assign($("#end button"), { hidden: !(ended && next), textContent: `${next} →` });
}
