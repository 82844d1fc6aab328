// The store of the served page. The site's log is the truth, and the page follows it and every new fit.
const store = (() => {
  const BATCH = 50000, PATIENCE = 60000, MOST_ASKED = 24, { waiting } = outbox;
  let since = -1, fingerprint = data.fingerprint, busy = false, failure = "";

  async function ask(path, options) {
    const response = await fetch(path, { signal: AbortSignal.timeout(PATIENCE), ...options }), answer = await response.json();
    if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status, detail: answer.detail });
    return answer;
  }

  function reach(decisions) {
    for (const { version } of Object.values(decisions)) since = Math.max(since, Number(version));
  }

  // Names change at once, since the server knows no others. Verdicts wait for a calm moment.
  async function followFit() {
    const answer = await ask("content"), placeOf = placesIn(answer.content), names = rename(placeOf);
    for (const byId of [stored, unseen]) {
      const moved = [...byId].filter(([id]) => names.has(fileOf(id)));
      for (const [id] of moved) byId.delete(id);
      for (const [id, value] of moved) byId.set(id.replace(/[^\0]+/, () => names.get(fileOf(id))), value);
      for (const id of byId.keys()) if (!Object.hasOwn(answer.decisions, id)) byId.delete(id);
    }
    outbox.follow(placeOf);
    fingerprint = answer.fingerprint;
    announce(answer.content);
    return answer.decisions;
  }

  async function take(answer) {
    const decisions = answer.fingerprint === fingerprint ? answer.decisions : await followFit();
    reach(decisions);
    return takeIn(decisions);
  }

  async function send(entries) {
    const body = JSON.stringify(entries.map(({ file, digest, topic, label, seen, by, made }) =>
      ({ file, digest, topic, label, seen, by, source, made: new Date(made).toISOString() })));
    // Without a referrer policy of its own, Firefox would hide the origin too.
    const options = { method: "POST", body, headers: { "Content-Type": "application/json" }, referrerPolicy: "same-origin" };
    try {
      const answer = await ask(`decisions?since=${since}`, options), stale = new Set(answer.stale);
      const ids = await take(answer), refused = entries.filter((entry) => stale.has(idOf(entry)));
      outbox.settle(entries);
      if (refused.length) sayRefused(refused);
      if (answer.missing.length) alarm(`Not saved: the site no longer has ${abridged(answer.missing)}.`);
      return [...entries.map(idOf), ...ids];
    } catch (error) {
      if (error.status !== 422) throw error;
      const invalid = error.detail.flatMap(({ loc }) => entries[loc[1]] ?? entries);
      outbox.settle(invalid);
      alarm(`Not saved: the decision on ${abridged(invalid.map(({ file }) => file))} is not valid.`);
      return invalid.map(idOf);
    }
  }

  function sayFailure(text) {
    failure = text;
    const kept = outbox.durable() ? "This browser keeps them, and sends them" : "Keep this page open: it sends them";
    notify("failure", text && `Decisions are not being saved: ${text}. ${kept} as soon as it can.`, ["Save them as a file", () => store.save()]);
  }

  async function exchange() {
    if (busy) return;
    busy = true;
    try {
      do {
        const ids = await (waiting.size ? send([...waiting.values()].slice(0, BATCH)) : ask(`decisions?since=${since}`).then(take));
        sayFailure("");
        changed(ids);
      } while (waiting.size);
    } catch (error) {
      sayFailure(error.status ? error.message : "the review's server does not answer");
      changed([]);
    }
    busy = false;
  }

  // The server may take seconds to read a new fit, so this is asked apart from the decisions.
  async function watch() {
    try {
      if (await ask("fingerprint") !== fingerprint) exchange();
      notify("unread", "");
    } catch (error) {
      notify("unread", error.status && !failure ? `The verdicts on this page may be old: ${error.message}.` : "");
    }
    setTimeout(watch, 2000);
  }
  reach(data.decisions);
  setTimeout(watch, 2000);
  setInterval(exchange, 2000);
  if (waiting.size) setTimeout(exchange);

  return {
    decision: (id) => waiting.get(id) ?? stored.get(id),
    decided: () => new Set([...stored.keys(), ...waiting.keys()]),
    put(changes) { outbox.put(entriesFor(changes, seenOf)); exchange(); },
    acknowledge: () => unseen.clear(),
    picture: (file, side) => "picture?" + new URLSearchParams(side ? { file, side } : { file }),
    near: (file) => ask("near?" + new URLSearchParams({ file })).catch(() => null),
    alike: (some) => ask("alike?" + new URLSearchParams(some.slice(0, MOST_ASKED).map(({ file }) => ["file", file]))).catch(() => null),
    status: () => !waiting.size ? "All saved" : failure ? `${number(waiting.size)} not saved` : "Saving",
    unsaved: () => waiting.size > 0,
    canSave: () => Boolean(failure) && waiting.size > 0,
    save: () => download(waiting.values(), source),
  };
})();
