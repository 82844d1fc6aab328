// The table of decisions that `fedrnc decide` takes.
// As in tables.py, an apostrophe keeps a spreadsheet from running or rewriting a cell.
const formula = new RegExp(`^(?:${data.formula})`), rewritten = new RegExp(`^(?:${data.rewritten})$`, "i");
const cell = (text) => '"' + (formula.test(text) || rewritten.test(text) ? "'" + text : text).replaceAll('"', '""') + '"';

function wordFor({ topic, label, given, suggested }) {
  if (topic === "cluster") return label === null ? "restore" : "dismiss";
  if (!label) return label === null ? "withdraw" : "exclude";
  return label === given ? "reject" : label === suggested ? "accept" : "retype";
}

function download(entries, source) {
  const rows = [["file", "task", "given label", "suggested label", "decision", "label", "by", "stamp"]];
  for (const one of entries) {
    const stamp = ["s", one.digest, one.seen, source, one.made].join("/");
    rows.push([one.file, one.task, one.given, one.suggested, wordFor(one), one.label ?? "", one.by, stamp]);
  }
  const text = "\ufeff" + rows.map((row) => row.map(cell).join(",") + "\r\n").join("");
  make("a", { href: URL.createObjectURL(new Blob([text], { type: "text/csv" })), download: "decisions.csv" }).click();
}
