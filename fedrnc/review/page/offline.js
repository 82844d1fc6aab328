// The store of the page as a file. Decisions wait in the browser until the site has them.
// Each has its own key, so that two tabs never overwrite each other's.
const store = (() => {
  const ALIKE = 240, prefix = `${data.key} file `, waiting = new Map();
  const pictures = new Map(Object.entries(data.pictures)), near = new Map(Object.entries(data.near));
  const source = memory.get("fedrnc source") ?? randomName();
  let durable = memory.set("fedrnc source", source), dirty = false;

  function hold(entry) {
    const { file, digest, task, given, suggested } = entry;
    waiting.set(idOf(entry), entry);
    if (!cards.has(file) && !entry.topic) cards.set(file, { file, digest, task, given, suggested, status: "" });
  }

  function keep(entry) {
    hold(entry);
    durable = memory.set(prefix + idOf(entry), entry) && durable;
  }

  const lost = new Set(), placeOf = placesIn(data.content);
  const earlier = memory.keys(prefix).map(memory.get);
  for (const entry of earlier) if (placeOf(entry) !== entry.file) memory.remove(prefix + idOf(entry));
  for (const entry of earlier) {
    entry.file = placeOf(entry);
    const known = stored.get(idOf(entry));
    const overtaken = known && known.source !== source && Number(known.version) > (Number(entry.seen) || -1);
    if (overtaken && known.label !== entry.label) lost.add(entry.file);
    // What the site has stays in memory, for an older page that does not know it.
    if (overtaken) memory.remove(prefix + idOf(entry));
    else if (known?.source !== source || known.made < entry.made) keep(entry);
  }
  if (lost.size) alarm(`Somebody else has decided ${abridged([...lost])} since you did. Their decision is shown.`);

  addEventListener("storage", ({ key, newValue }) => {
    if (!key?.startsWith(prefix) || !newValue) return;
    const entry = JSON.parse(newValue);
    hold(entry);
    changed([idOf(entry)]);
  });

  // The file has a short unit vector for each of its cards.
  function alike(some) {
    const files = data.content.cards.map(([file]) => file), asked = new Set(some.map(({ file }) => file));
    const all = Int8Array.from(atob(data.vectors), (letter) => letter.charCodeAt(0)), width = all.length / files.length;
    const vector = (place) => all.subarray(place * width, (place + 1) * width), sum = new Float64Array(width);
    files.forEach((file, place) => { if (asked.has(file)) vector(place).forEach((value, i) => { sum[i] += value; }); });
    const scored = files.map((file, place) => [file, vector(place).reduce((total, value, i) => total + value * sum[i], 0)]);
    return scored.sort((a, b) => b[1] - a[1]).slice(0, ALIKE).map(([file]) => file);
  }

  return {
    decision: (id) => waiting.get(id) ?? stored.get(id),
    decided: () => new Set([...stored.keys(), ...waiting.keys()]),
    put(changes) {
      entriesFor(changes).forEach(keep);
      dirty = true;
      if (!durable) alarm("This browser cannot keep your decisions. Save them before you close the page.");
    },
    acknowledge() {},
    picture: (file) => pictures.get(file),
    near: async (file) => near.get(file),
    alike: async (some) => alike(some),
    status: () => `${number([...waiting].filter(([id, one]) => one.label !== (stored.get(id)?.label ?? null)).length)} to hand in`,
    unsaved: () => dirty,
    canSave: () => waiting.size > 0,
    save() { download(waiting.values(), source); dirty = false; },
  };
})();
