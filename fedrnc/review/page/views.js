// A view sorts some of the cards into groups: { title, cards }, and for past decisions `past`.
const labelOf = (card) => store.decision(card.file)?.label ?? null;
const isOpen = (card) => labelOf(card) === null;
const byStatus = new Map();
for (const card of cards.values()) {
  if (!byStatus.has(card.status)) byStatus.set(card.status, []);
  byStatus.get(card.status).push(card);
}
const withStatus = (status) => byStatus.get(status) ?? [];
const conflicts = data.conflicts.map((files) => files.map((file) => cards.get(file)).filter(Boolean));

function grouped(some, keyOf, titleOf) {
  const groups = new Map();
  for (const card of some) {
    const key = keyOf(card);
    if (!groups.has(key)) groups.set(key, { key, title: titleOf(card), cards: [] });
    groups.get(key).cards.push(card);
  }
  return [...groups.values()];
}

function byPair(some) {
  const groups = grouped(some, (card) => `${card.given}\0${card.suggested}`, (card) => `${card.given} → ${card.suggested}`);
  for (const group of groups) group.weight = group.cards.reduce((sum, card) => sum + card.score, 0);
  return groups.sort((a, b) => b.weight - a.weight);
}

function byCluster(some) {
  const place = (card) => card.cluster < 0 ? Infinity : card.cluster;
  const title = (card) => card.cluster < 0 ? "Unlike each other" : `Cluster ${card.cluster + 1}`;
  return grouped(some, place, title).sort((a, b) => a.key - b.key);
}

function whoAndWhen({ by, made }) {
  const when = made ? new Date(made).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "before times were kept";
  return `${by || "Unnamed"}, ${when}`;
}

// A step over many cards is a group of its own. Single ones go together by the minute.
function byStep(some) {
  const made = (card) => store.decision(card.file).made, title = (card) => whoAndWhen(store.decision(card.file)), sizes = new Map();
  for (const card of some) sizes.set(made(card), (sizes.get(made(card)) ?? 0) + 1);
  const key = (card) => `${sizes.get(made(card)) > 1 ? made(card) : Math.floor(made(card) / 60000)} ${store.decision(card.file).by}`;
  return grouped([...some].sort((a, b) => made(b) - made(a)), key, title).map((group) => ({ ...group, past: true }));
}

const VIEWS = [
  { name: "Suspects", meaning: "The model is sure that these are of another class.",
    cards: () => withStatus("suspect"), groups: byPair },
  { name: "Worth a look", meaning: "These labels stand, but the model leans another way.",
    cards: () => withStatus("worth a look"), groups: byPair },
  { name: "No known class", meaning: "These labels are in doubt, and no class fits. A cluster may be a new class.",
    cards: () => withStatus("no known class"), groups: byCluster },
  { name: "Duplicates", meaning: "Each set shows one picture under different labels.", whole: true,
    cards: () => conflicts.flat(),
    groups: () => conflicts.filter((set) => $("#all").checked || set.some(isOpen))
      .map((set) => ({ title: [...new Set(set.map((card) => card.given))].join(" or "), cards: set })) },
  { name: "Past decisions", meaning: "You can change or withdraw any of these.", whole: true, past: true,
    cards: () => [...store.decided()].map((file) => cards.get(file)).filter((card) => card && !isOpen(card)), groups: byStep },
];

function searchFor(text) {
  const wanted = text.toLowerCase();
  const fits = (card) => [card.file, card.given, card.suggested, labelOf(card) ?? ""].some((name) => name.toLowerCase().includes(wanted));
  return { meaning: data.served ? "These are from all of the site's images." : "These are from the images in this file.", whole: true,
    cards: () => [...cards.values()].filter(fits), groups: (some) => grouped(some, (card) => card.given, (card) => card.given) };
}
