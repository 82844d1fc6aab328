// Bring what an earlier release's page left in the browser to today's form.
// Format 1 kept all of a run's decisions under one key.
(() => {
  const moved = (memory.get(data.key) ?? []).filter(([file]) => !stored.has(file)).map(([file, { label }]) => {
    const { task = "", given = "", digest = "" } = cards.get(file) ?? {}, card = { file, task, given, digest, suggested: "" };
    return memory.set(`${data.key} file ${file}`, { ...card, label, by: "", made: 0, before: null, seen: "none" });
  });
  if (moved.every(Boolean)) memory.remove(data.key);
})();
