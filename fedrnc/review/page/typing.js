// Boxes for typing a label. Text that is not entered is a draft, which the page keeps and points out.
const classes = new Map(), drafts = new Map();
const classKey = (name) => data.caseSensitive ? name.normalize() : name.normalize("NFKC").toUpperCase();
const knownClass = (name) => classes.get(classKey(name));
const isBlank = (text) => !/[^\p{Z}\p{Cc}\p{Default_Ignorable_Code_Point}]/u.test(text);

function offer(label) {
  if (!label || knownClass(label)) return;
  classes.set(classKey(label), label);
  $("#classes").append(make("option", { value: label }));
}

// `owner` tells a box from all others, also when it is drawn anew. `targets()` are the cards that it names.
function labelBox(placeholder, owner, targets, entered) {
  const box = make("input", { className: "label", placeholder, ariaLabel: placeholder, maxLength: 200, owner, value: drafts.get(owner)?.text ?? "" });
  box.setAttribute("list", "classes");
  box.oninput = () => {
    if (isBlank(box.value)) drafts.delete(owner);
    else drafts.set(owner, { text: box.value, cards: targets() });
    changed([]);
  };
  box.onfocus = box.onblur = () => sayDrafts();
  box.onkeydown = (event) => {
    if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && drafts.has(owner)))) return;
    if (event.key === "Escape") discardDraft(owner);
    else enterDraft(owner, targets());
    (box.closest(".card") ?? box.closest("section")?.querySelector(".card") ?? currentCard())?.focus({ preventScroll: true });
    if (event.key === "Enter") entered?.();
    event.preventDefault();
    event.stopPropagation();
  };
  return box;
}

function enterDraft(owner, some = drafts.get(owner).cards) {
  const text = drafts.get(owner).text.trim().replace(/\s+/g, " ").normalize();
  discardDraft(owner);
  decide(some, () => knownClass(text) ?? text);
}

function discardDraft(owner) {
  if (!drafts.delete(owner)) return;
  for (const box of $$("input.label")) if (box.owner === owner) box.value = "";
  changed([]);
}

// Names the first draft that has been left behind.
function sayDrafts() {
  const [owner, draft] = [...drafts].find(([one]) => one !== document.activeElement.owner) ?? [];
  const text = draft ? `You typed "${draft.text.trim()}" for ${abridged(draft.cards.map(({ file }) => file))}, but did not enter it.` : "";
  notify("draft", text, ["Enter it", () => enterDraft(owner)], ["Discard it", () => discardDraft(owner)]);
}
