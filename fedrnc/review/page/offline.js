// Decisions wait in the browser until the site has them.
// Each has its own key, so that two tabs never overwrite each other's.
const store = (() => {
  const prefix = `${data.key} file `, waiting = new Map();
  const pictures = new Map(Object.entries(data.pictures)), near = new Map(Object.entries(data.near));
  const source = memory.get("fedrnc source") ?? randomName();
  let durable = memory.set("fedrnc source", source), dirty = false;

  function keep(entry) {
    waiting.set(entry.file, entry);
    if (!cards.has(entry.file)) cards.set(entry.file, { ...entry, status: "" });
    durable = memory.set(prefix + entry.file, entry) && durable;
  }

  const lost = [], byDigest = new Map([...cards.values()].map((card) => [card.digest, card]));
  for (const key of memory.keys().filter((key) => key.startsWith(prefix))) {
    const entry = memory.get(key), alone = /^[0-9a-f]+$/.test(entry.digest); // or it had copies
    const moved = !cards.has(entry.file) && alone && byDigest.get(entry.digest);
    if (moved) { memory.remove(key); entry.file = moved.file; }
    const known = stored.get(entry.file);
    const overtaken = known && known.source !== source && Number(known.version) > (Number(entry.seen) || -1);
    if (overtaken && known.label !== entry.label) lost.push(entry.file);
    // What the site has stays in memory, for an older page that does not know it.
    if (overtaken) memory.remove(key);
    else if (known?.source !== source || known.made < entry.made) keep(entry);
  }
  if (lost.length) queueMicrotask(() => alarm(`Somebody else has decided ${some(lost)} since you did. Their decision is shown.`));

  addEventListener("storage", ({ key, newValue }) => {
    if (!key?.startsWith(prefix) || !newValue) return;
    const entry = JSON.parse(newValue);
    waiting.set(entry.file, entry);
    if (!cards.has(entry.file)) cards.set(entry.file, { ...entry, status: "" });
    changed([entry.file]);
  });

  return {
    decision: (file) => waiting.get(file) ?? stored.get(file),
    decided: () => new Set([...stored.keys(), ...waiting.keys()]),
    put(changes) {
      entriesFor(changes).forEach(keep);
      dirty = true;
      if (!durable) alarm("This browser cannot keep your decisions. Save them before you close the page.");
    },
    picture: (file) => pictures.get(file),
    near: async (file) => near.get(file),
    status() {
      const count = [...waiting.values()].filter((one) => one.label !== (stored.get(one.file)?.label ?? null)).length;
      return `${count} to hand in`;
    },
    unsaved: () => dirty,
    canSave: () => waiting.size > 0,
    save() { download(waiting.values(), source); dirty = false; },
  };
})();
