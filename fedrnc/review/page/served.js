// The site's log is the truth. Decisions wait here only until the server has them.
const store = (() => {
  const BATCH = 50000, source = randomName(), waiting = new Map();
  let since = -1, busy = false, failure = "";
  for (const { version } of stored.values()) since = Math.max(since, Number(version));

  function take(decisions) {
    for (const [file, decision] of Object.entries(decisions)) {
      stored.set(file, decision);
      since = Math.max(since, Number(decision.version));
    }
    return Object.keys(decisions);
  }

  async function send(entries) {
    const body = JSON.stringify(entries.map(({ file, digest, label, seen, by, made }) =>
      ({ file, digest, label, seen, by, source, made: new Date(made).toISOString() })));
    // Without a referrer policy of its own, Firefox would hide the origin too.
    const options = { method: "POST", body, headers: { "Content-Type": "application/json" }, referrerPolicy: "same-origin" };
    const response = await fetch(`decisions?since=${since}`, options), answer = await response.json();
    if (response.status >= 500 || response.status === 403) throw new Error(answer.detail);
    for (const entry of entries) if (waiting.get(entry.file) === entry) waiting.delete(entry.file);
    if (!response.ok) alarm(`Not saved: ${typeof answer.detail === "string" ? answer.detail : "that is no valid label"}.`);
    else if (answer.stale.length) alarm(`Somebody else has just decided ${some(answer.stale)}. Their decision is shown; decide again to overrule it.`);
    else if (answer.missing.length) alarm(`The site no longer has ${some(answer.missing)}. Reload the page.`);
    return [...entries.map((entry) => entry.file), ...take(answer.decisions ?? {})];
  }

  async function look() {
    const response = await fetch(`decisions?since=${since}`), answer = await response.json();
    if (!response.ok) throw new Error(answer.detail);
    return take(answer);
  }

  async function exchange() {
    if (busy) return;
    busy = true;
    try {
      do {
        const files = await (waiting.size ? send([...waiting.values()].slice(0, BATCH)) : look());
        if (failure) alarm(failure = "");
        changed(files);
      } while (waiting.size);
    } catch (error) {
      failure = error instanceof TypeError ? "the review's server does not answer" : error.message;
      alarm(`Decisions are not being saved: ${failure}. This page keeps trying, or you can save them as a file for "fedrnc decide".`);
      changed([]);
    }
    busy = false;
  }
  setInterval(exchange, 2000);

  return {
    decision: (file) => waiting.get(file) ?? stored.get(file),
    decided: () => new Set([...stored.keys(), ...waiting.keys()]),
    put(changes) {
      for (const entry of entriesFor(changes)) waiting.set(entry.file, entry);
      exchange();
    },
    picture: (file, side) => "picture?" + new URLSearchParams({ file, side }),
    near: (file) => fetch("near?" + new URLSearchParams({ file })).then((response) => response.ok ? response.json() : null, () => null),
    status: () => !waiting.size ? "All saved" : failure ? `${waiting.size} not saved` : "Saving",
    unsaved: () => waiting.size > 0,
    canSave: () => Boolean(failure) && waiting.size > 0,
    save: () => download(waiting.values(), source),
  };
})();
