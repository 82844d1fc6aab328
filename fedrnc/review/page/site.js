// The site's cards and candidates. A card stays the same object for as long as its picture does.
const cards = new Map();
let candidates = [], conflicts = [], spotChecks = [], byStatus = new Map();

// A decision is about a card's label, or about its membership of a cluster.
const idOf = ({ file, topic }) => topic === "cluster" ? `\0${file}` : file;
const fileOf = (id) => id.replace("\0", "");
const membership = (card) => card.membership ??= Object.create(card, { topic: { value: "cluster" } });
const labelOf = (subject) => store.decision(idOf(subject))?.label ?? null;
const isOpen = (subject) => labelOf(subject) === null;
const withStatus = (status) => byStatus.get(status) ?? [];
const isDismissed = ({ members }) => 2 * members.filter(({ card }) => !isOpen(membership(card))).length > members.length;

const bare = (digest) => digest.replace("x", ""); // the mark of a file that has copies

function load(content) {
  const before = new Map(cards);
  cards.clear();
  for (const [file, digest, task, given, cluster, suggested, status, reason] of content.cards) {
    const card = before.has(file) && bare(before.get(file).digest) === bare(digest) ? before.get(file) : {};
    cards.set(file, Object.assign(card, { file, digest, task, given, cluster, ordinary: { suggested, status, reason }, words: null }));
  }
  const member = ([file, suggested, status, reason]) => ({ card: cards.get(file), verdict: { suggested, status, reason } });
  candidates = content.candidates.map((one) => ({ ...one, members: one.members.map(member) }));
  spotChecks = content.asked.map((file) => cards.get(file));
  conflicts = content.conflicts.map((files) => files.map((file) => cards.get(file)).filter(Boolean));
}

// Each card gets its ordinary verdict, unless it is in a candidate that nobody has dismissed.
function judge() {
  for (const card of cards.values()) Object.assign(card, card.ordinary).candidate = null;
  for (const candidate of candidates) {
    candidate.dismissed = isDismissed(candidate);
    if (!candidate.dismissed) for (const { card, verdict } of candidate.members) Object.assign(card, verdict, { candidate });
  }
  byStatus = new Map();
  for (const card of cards.values()) {
    if (!byStatus.has(card.status)) byStatus.set(card.status, []);
    byStatus.get(card.status).push(card);
  }
}

// Makes a function that tells where a file of earlier days is in this content. As at the site,
// a file is known by its bytes, and one with copies also by the end of its path.
function placesIn(content) {
  const mark = (file, digest) => digest.endsWith("x") ? `${digest}/${file.split("/").slice(-2).join("/")}` : digest || file;
  const digests = new Map(content.cards), files = new Map(content.cards.map(([file, digest]) => [mark(file, digest), file]));
  return ({ file, digest }) => digests.has(file) && bare(digests.get(file)) === bare(digest) ? file : files.get(mark(file, digest)) ?? file;
}

// Gives the cards their new names, and returns those by the old ones.
function rename(placeOf) {
  const moved = [...cards.values()].filter((card) => placeOf(card) !== card.file), names = new Map();
  for (const card of moved) cards.delete(card.file);
  for (const card of moved) {
    names.set(card.file, card.file = placeOf(card));
    cards.set(card.file, card);
  }
  return names;
}

load(data.content);
