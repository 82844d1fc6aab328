// Views over all images: by a file's or a class's name, and by likeness.
const SCOPE = data.served ? "all the site's images" : "the images in this file";

// Neither case nor accents count, however those are encoded.
const folded = (text) => text.normalize("NFKD").toUpperCase().replace(/\p{M}/gu, "");

function searchFor(text) {
  const wanted = folded(text).replace(folded(`${data.root}/`), ""), isWanted = new Map();
  const named = (label) => {
    if (!isWanted.has(label)) isWanted.set(label, folded(label ?? "").includes(wanted));
    return isWanted.get(label);
  };
  const fits = (card) => (card.words ??= folded(card.file)).includes(wanted) || named(card.given) || named(card.suggested) || named(labelOf(card));
  return { name: "Search", meaning: `These are from ${SCOPE}.`, whole: true,
    cards: () => [...cards.values()].filter(fits), groups: (some) => grouped(some, (card) => card.given, (card) => card.given || "No label") };
}

let typing = null;

function search() {
  clearTimeout(typing);
  typing = null;
  const text = $("#search").value.trim();
  show(text ? searchFor(text) : chosen);
}

$("#search").oninput = () => { clearTimeout(typing); typing = setTimeout(search, 150); };
$("#search").onkeydown = (event) => {
  if (!["Enter", "ArrowDown", "Escape"].includes(event.key) || event.isComposing) return;
  if (typing) search();
  ($("main .card") ?? $("#end")).focus();
  event.preventDefault();
};

async function showAlike(some) {
  const from = view, at = place?.card, files = await store.alike(some);
  if (!files) return alarm("The review's server could not look for similar images.");
  if (zoom.open) shrink();
  let found = null; // as cards, which keep their pictures through a renaming
  show({ name: "Alike", meaning: `The nearest of ${SCOPE} come first, whatever their labels. Select those that belong together.`,
    whole: true, sheet: true, groups: asOne(`More like ${abridged(some.map(({ file }) => file))}`),
    cards: () => (found ??= files.map((file) => cards.get(file))).filter((card) => card && cards.get(card.file) === card),
    back() { show(from); goTo(reveal(at) ?? $("main .card") ?? $("#end")); } });
  $("main .card")?.focus();
}
