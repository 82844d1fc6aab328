// Other people's decisions on the served page. None is replaced unawares, and nobody is overruled untold.
const source = tabMemory.get("fedrnc source") ?? randomName();
tabMemory.set("fedrnc source", source);

// For each decision that arrived while the page was open, the version before it. The server refuses a
// decision that rests on that one, since a person may have made up their mind before the card changed.
const unseen = new Map();
const seenOf = (id) => unseen.get(id) ?? versionOf(id);

function described(id) {
  const { label } = stored.get(id) ?? {};
  if (id !== fileOf(id)) return "a cluster";
  return `${id} (now ${label || (label === "" ? "excluded" : "withdrawn")})`;
}

function whoDecided(ids, verb) {
  const people = abridged([...new Set(ids.map((id) => stored.get(id)?.by || "Somebody else"))]);
  return `${people} ${verb} ${abridged([...new Set(ids.map(described))])}.`;
}

function takeIn(decisions) {
  const news = Object.entries(decisions).filter(([id, { version }]) => version !== versionOf(id)), overruled = [];
  for (const [id, decision] of news) {
    const last = stored.get(id), ours = decision.source === source;
    if (ours || decision.label === null) unseen.delete(id);
    else unseen.set(id, seenOf(id));
    if (!ours && last?.source === source && last.label !== decision.label) overruled.push(id);
    stored.set(id, decision);
  }
  if (overruled.length) alarm(whoDecided(overruled, "changed your decision on"));
  return news.map(([id]) => id);
}

function sayRefused(entries) {
  const ids = entries.map(idOf);
  for (const id of ids) unseen.delete(id);
  function overrule() {
    const present = entries.filter(({ file }) => cards.has(file));
    const labels = new Map(present.map(({ file, topic, label }) => [topic ? membership(cards.get(file)) : cards.get(file), label]));
    decide([...labels.keys()], (subject) => labels.get(subject));
  }
  alarm(`${whoDecided(ids, "had already decided")} That stands, and yours was not saved.`, ["Use mine", overrule]);
}
