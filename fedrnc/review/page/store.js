// The cards, and what the two kinds of store share. A store has:
//   decision(file)  what holds now: { label, before, by, made }, where "" excludes and null withdraws
//   decided()       the files that have one
//   put(changes)    takes a list of [card, label]
//   picture(file, side), near(file), status(), unsaved(), canSave(), save()
// It calls changed(files) when decisions change, and alarm(text) when a person must know something.
const cards = new Map(data.cards.map(([file, task, given, suggested, status, score, digest, cluster]) =>
  [file, { file, task, given, suggested: suggested === given ? "" : suggested, status, score, digest, cluster }]));
const stored = new Map(Object.entries(data.decisions));
const versionOf = (file) => stored.get(file)?.version ?? "none";
const randomName = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// A browser may deny a local page its storage, or run out of it.
const memory = {
  get(key) { try { return JSON.parse(localStorage.getItem(key)); } catch { return null; } },
  set(key, value) { try { localStorage.setItem(key, JSON.stringify(value)); return true; } catch { return false; } },
  remove(key) { try { localStorage.removeItem(key); } catch {} },
  keys() { try { return Object.keys(localStorage); } catch { return []; } },
};

let lastMade = 0;

function entriesFor(changes) {
  const made = lastMade = Math.max(Date.now(), lastMade + 1), by = document.querySelector("#who").value.trim();
  return changes.map(([card, label]) =>
    ({ ...card, label, by, made, before: store.decision(card.file)?.label ?? null, seen: versionOf(card.file) }));
}

// As in tables.py, an apostrophe keeps a spreadsheet from running or rewriting a cell.
const formula = new RegExp(`^(?:${data.formula})`), rewritten = new RegExp(`^(?:${data.rewritten})$`, "i");
const cell = (text) => '"' + (formula.test(text) || rewritten.test(text) ? "'" + text : text).replaceAll('"', '""') + '"';

function wordFor({ label, given, suggested }) {
  if (!label) return label === null ? "withdraw" : "exclude";
  return label === given ? "reject" : label === suggested ? "accept" : "retype";
}

// The table that `fedrnc decide` takes.
function download(entries, source) {
  const rows = [["file", "task", "given label", "suggested label", "decision", "label", "by", "stamp"]];
  for (const one of entries) {
    const stamp = ["s", one.digest, one.seen, source, one.made].join("/");
    rows.push([one.file, one.task, one.given, one.suggested, wordFor(one), one.label ?? "", one.by, stamp]);
  }
  const text = "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
  make("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "decisions.csv" }).click();
}
