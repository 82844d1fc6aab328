// Decisions wait in the browser until a later page shows that the site has them.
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

  // A page of format 1 kept all its decisions under one key.
  for (const [file, { label }] of memory.get(data.key) ?? []) {
    const card = cards.get(file) ?? { file, task: "", given: "", suggested: "", digest: "" };
    if (!stored.has(file)) keep({ ...card, label, by: "", made: 0, before: null, seen: "none" });
  }
  memory.remove(data.key);

  const lost = [], byDigest = new Map([...cards.values()].map((card) => [card.digest, card]));
  for (const key of memory.keys().filter((key) => key.startsWith(prefix))) {
    const entry = memory.get(key), moved = !cards.has(entry.file) && entry.digest && byDigest.get(entry.digest);
    if (moved) { memory.remove(key); entry.file = moved.file; }
    const known = stored.get(entry.file);
    const overtaken = known && known.source !== source && Number(known.version) > (Number(entry.seen) || -1);
    if (overtaken && known.label !== entry.label) lost.push(entry.file);
    if (overtaken || (known?.source === source && known.made >= entry.made)) memory.remove(key);
    else keep(entry);
  }
  if (lost.length) queueMicrotask(() => alarm(`Somebody else has decided ${some(lost)} since you did. Their decision is shown.`));

  addEventListener("storage", ({ key, newValue }) => {
    if (!key?.startsWith(prefix) || !newValue) return;
    const entry = JSON.parse(newValue);
    waiting.set(entry.file, entry);
    if (!cards.has(entry.file)) cards.set(entry.file, { ...entry, status: "" });
    changed([entry.file]);
  });

  // As in tables.py, an apostrophe keeps a spreadsheet from running or rewriting a cell.
  const formula = new RegExp(`^(?:${data.formula})`), rewritten = new RegExp(`^(?:${data.rewritten})$`, "i");
  const cell = (text) => '"' + (formula.test(text) || rewritten.test(text) ? "'" + text : text).replaceAll('"', '""') + '"';

  function wordFor({ label, given, suggested }) {
    if (!label) return label === null ? "withdraw" : "exclude";
    return label === given ? "reject" : label === suggested ? "accept" : "retype";
  }

  document.querySelector("#save").onclick = () => {
    const rows = [["file", "task", "given label", "suggested label", "decision", "label", "by", "stamp"]];
    for (const one of waiting.values()) {
      const stamp = ["s", one.digest, one.seen, source, one.made].join("/");
      rows.push([one.file, one.task, one.given, one.suggested, wordFor(one), one.label ?? "", one.by, stamp]);
    }
    const text = "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
    make("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "decisions.csv" }).click();
    dirty = false;
  };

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
      document.querySelector("#save").disabled = waiting.size === 0;
      const count = [...waiting.values()].filter((one) => one.label !== (stored.get(one.file)?.label ?? null)).length;
      return `${count} to hand in`;
    },
    unsaved: () => dirty,
  };
})();
