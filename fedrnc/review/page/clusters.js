// The federation's candidates for a class that nobody has named, as groups of cards.
const membersOf = (candidate) => candidate.members.map(({ card }) => card).filter((card) => card.status !== "excluded");
const openCandidates = () => candidates.filter((one) => !one.dismissed && membersOf(one).some(isOpen));
const dismiss = (candidate, label) => decide(candidate.members.map(({ card }) => membership(card)), () => label);

// The labels of some cards with their counts, the most frequent first.
function labelsAmong(some) {
  const counts = new Map();
  for (const { given } of some) counts.set(given, (counts.get(given) ?? 0) + 1);
  return [...counts].sort((a, b) => b[1] - a[1]);
}

function elsewhere({ otherSites }) {
  if (!otherSites) return "No other site is known to have such images.";
  return `${counted(otherSites, "other site")} ${otherSites === 1 ? "has" : "have"} such images too.`;
}

function clusterGroup(candidate, shown) {
  const members = membersOf(candidate), labels = labelsAmong(members), label = labels[0][0], name = `Cluster ${candidate.number}`;
  const here = abridged(labels.map(([one, count]) => `${one || "no label"} (${count})`));
  if (candidate.dismissed) {
    const { card } = candidate.members.find((one) => !isOpen(membership(one.card)));
    return { title: `${name}: dismissed`, cards: [], actions: [["Restore", () => dismiss(candidate, null)]],
      about: `${counted(members.length, "image")}, under ${here}. ${whoAndWhen(store.decision(idOf(membership(card))))}.` };
  }
  const group = { cards: members.filter((card) => shown.has(card)), choices: ["Exclude"], actions: [["Dismiss", () => dismiss(candidate, "")]] };
  const advice = "If they are, name them, and the next fit proposes that name at every site. If not, dismiss the cluster, which changes no label.";
  if (candidate.scattered || !label) {
    return { ...group, title: `${name}: perhaps a class that nobody has named`,
      about: `These images look alike, and no one label describes them. Here they lie under ${here}. ${elsewhere(candidate)} Are they one class? ${advice}` };
  }
  return { ...group, title: `${name}: is this really ${label}?`, contrast: [members.find(({ given }) => given === label), label],
    about: `These images stand apart from the rest of ${label}, and may be only another look of it. ${elsewhere(candidate)} Are they another class? ${advice}` };
}

function byCandidate(some) {
  const shown = new Set(some), ranked = candidates.filter((one) => membersOf(one).length).sort((a, b) => a.dismissed - b.dismissed);
  return ranked.map((one) => ({ ...clusterGroup(one, shown), wide: true, dismissed: one.dismissed })).filter((group) => group.dismissed || group.cards.length);
}
