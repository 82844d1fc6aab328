// A view sorts some of the cards into groups. The cards come with the most urgent first, and groups keep that order.
//   A view:  { name, meaning, cards(), groups(cards) }. If `whole` it shows decided cards too, if `sheet` small ones,
//            if `mixed` those of other views, and if `optional` it has a tab only while it has cards.
//            It may say itself whether it `exists()`, what its tab's `count()` is, and whether it `leads()` on a new page.
//   A group: { title, cards }, and perhaps `about`, `choices` (the names of its buttons), `actions`, `contrast` and `wide`.
function grouped(some, keyOf, titleOf) {
  const groups = new Map();
  for (const card of some) {
    const key = keyOf(card);
    if (!groups.has(key)) groups.set(key, { key, title: titleOf(card), cards: [] });
    groups.get(key).cards.push(card);
  }
  return [...groups.values()];
}

const bySuggestion = (word) => (some) =>
  grouped(some, (card) => card.suggested, (card) => card.suggested ? `${word} ${card.suggested}` : "No proposal");

// For a list that nobody should decide as a whole.
const asOne = (title) => (some) => some.length ? [{ title, cards: some, choices: null }] : [];

// The site's own clusters, with a method that looks for none across sites.
function byCluster(some) {
  const place = (card) => card.cluster < 0 ? Infinity : card.cluster;
  const title = (card) => card.cluster < 0 ? "In no cluster" : `Cluster ${card.cluster + 1}`;
  return grouped(some, place, title).sort((a, b) => a.key - b.key);
}

// A step over many cards is a group of its own. Single ones go together by the minute.
function byStep(some) {
  const made = (card) => store.decision(card.file).made, title = (card) => whoAndWhen(store.decision(card.file)), sizes = new Map();
  for (const card of some) sizes.set(made(card), (sizes.get(made(card)) ?? 0) + 1);
  const key = (card) => `${sizes.get(made(card)) > 1 ? made(card) : Math.floor(made(card) / 60000)} ${store.decision(card.file).by}`;
  store.acknowledge();
  return grouped([...some].sort((a, b) => made(b) - made(a)), key, title).map((group) => {
    const shown = new Map(group.cards.map((card) => [card, store.decision(card.file)]));
    return { ...group, choices: null, actions: [["Undo these", () => undoStep(shown)]] };
  });
}

const WAITING = ["suspect", "worth a look", "no known class", "unlabelled", "spot check"];

const VIEWS = [
  { name: "Unnamed classes", sheet: true, meaning: "The sites have looked together for images that are alike, and that no class describes.",
    exists: () => candidates.length > 0, count: () => openCandidates().length, leads: () => openCandidates().some((one) => one.scattered),
    cards: () => candidates.filter((one) => !one.dismissed).flatMap(membersOf), groups: byCandidate },
  { name: "Suspects", meaning: "The model is sure that these are of another class.",
    cards: () => withStatus("suspect"), groups: bySuggestion("Probably") },
  { name: "Worth a look", meaning: "These labels stand, but the model leans another way.",
    cards: () => withStatus("worth a look"), groups: bySuggestion("Perhaps") },
  { name: "No known class", meaning: "No class fits these images. Some may be of a new one.",
    cards: () => withStatus("no known class").filter((card) => !card.candidate?.scattered), groups: byCluster },
  { name: "Unlabelled", optional: true, meaning: "These images have no label. A proposal becomes one only if you accept it.",
    cards: () => withStatus("unlabelled"), groups: bySuggestion("Proposed:") },
  { name: "Spot checks", optional: true, meaning: "These labels are drawn at random. Decide on all of them, by the picture alone, to sharpen the estimate of the model's accuracy.",
    cards: () => spotChecks, groups: asOne("Is each label right?") },
  { name: "Duplicates", meaning: "Each set shows one picture under different labels.", whole: true,
    cards: () => conflicts.flat(),
    groups: () => conflicts.filter((set) => $("#all").checked || set.some(isOpen))
      .map((set) => ({ title: [...new Set(set.map((card) => card.given || "no label"))].join(" or "), cards: set })) },
  { name: "Best first", mixed: true, leads: () => false, meaning: "If your time is short, start here: the model gains most from the first of these.",
    cards: () => [...cards.values()].filter((card) => WAITING.includes(card.status)), groups: asOne("All that wait for a decision") },
  { name: "Past decisions", meaning: "You can change or withdraw any of these.", whole: true, past: true, leads: () => false,
    cards: () => [...store.decided()].map((id) => cards.get(id)).filter((card) => card && (!isOpen(card) || card.status === "not scored yet")),
    groups: byStep },
];

const isPresent = (one) => one.exists?.() ?? (!one.optional || one.cards().length > 0);
const hasWork = (one) => !one.past && one.cards().some(isOpen);
const firstView = () => VIEWS.find((one) => one.leads?.() ?? hasWork(one)) ?? VIEWS.find(hasWork) ?? VIEWS[1];
