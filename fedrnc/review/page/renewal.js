// New verdicts, and others' dismissals. They rearrange the cards, so they wait while a person is at work.
const CALM = 3000, BLINK = 700; // milliseconds
let arrived = null, lastActive = 0;

for (const kind of ["keydown", "pointerdown", "wheel"]) addEventListener(kind, () => { lastActive = Date.now(); }, { capture: true, passive: true });

const isBehind = () => Boolean(arrived) || candidates.some((one) => one.dismissed !== isDismissed(one));
const isBusy = () => zoom.open || selected.size > 0 || document.activeElement.matches("input.label") || Date.now() - lastActive < CALM;
const waitingCards = () => WAITING.flatMap(withStatus).filter(isOpen);

function announce(content) {
  arrived = content;
}

function sayContent({ classes, unscored }) {
  classes.forEach(offer);
  $("#unscored").hidden = !unscored;
  $("#unscored").textContent = `Not scored yet: ${counted(unscored, "image")}. `
    + (data.served ? "This page shows new verdicts as soon as the site has them." : "A later review may doubt some of them.");
}

// Whenever the cards are drawn anew, they are brought up to date first.
function catchUp() {
  if (!isBehind()) return;
  const content = arrived, known = new Set(waitingCards());
  arrived = null;
  if (content) load(content);
  judge();
  notify("behind", "");
  if (!content) return;
  sayContent(content);
  const fresh = waitingCards().filter((card) => !known.has(card));
  note(`The site has new verdicts${fresh.length ? `, with ${counted(fresh.length, "more image")} to look at` : ""}.`);
}

// Shows the same view at the same place. The keys stay on their card only if that still says the same.
function redraw() {
  if (zoom.open) shrink();
  const was = place, focused = place?.contains(document.activeElement), scrolled = scrollY > 0, kept = [...selected];
  const tops = $$("main .card").map((one) => [one.card, one.getBoundingClientRect().top]).filter(([, top]) => top >= 0);
  catchUp();
  show(groups.length || view !== chosen || hasWork(view) ? view : chosen = firstView());
  const shown = new Set(groups.flatMap((group) => group.cards)), [card, top] = tops.find(([one]) => shown.has(one)) ?? [];
  select(kept.filter((one) => shown.has(one)), true);
  const landmark = scrolled && reveal(card), same = was && reveal(was.card);
  if (landmark) scrollTo(0, scrollY + landmark.getBoundingClientRect().top - top);
  place = same;
  if (focused && same?.heading === was.heading) same.focus({ preventScroll: true });
  // A click that was already on its way would hit another card.
  $("main").classList.add("settling");
  setTimeout(() => $("main").classList.remove("settling"), BLINK);
}

function renew() {
  if (!isBehind()) notify("behind", "");
  else if (isBusy()) notify("behind", arrived ? "The site has new verdicts." : "Somebody has dismissed or restored a cluster.", ["Show them", redraw]);
  else redraw();
}
setInterval(renew, 500);
