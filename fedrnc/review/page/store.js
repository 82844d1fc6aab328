// What the two kinds of store share. A store has:
//   decision(id)    what holds now: { label, before, by, made }, where "" excludes and null withdraws
//   decided()       the ids that have one
//   put(changes)    takes a list of [card or membership, label]
//   acknowledge()   says that the person has been shown all decisions so far
//   picture(file, side), near(file), alike(cards), status(), unsaved(), canSave(), save()
// It calls changed(ids) when decisions change.
const stored = new Map(Object.entries(data.decisions));
const versionOf = (id) => stored.get(id)?.version ?? "none";
const randomName = () => crypto.getRandomValues(new BigUint64Array(1))[0].toString(36);

// A browser may deny a page its storage, or run out of it.
const storage = (kind) => ({
  get(key) { try { return JSON.parse(window[kind].getItem(key)); } catch { return null; } },
  set(key, value) { try { window[kind].setItem(key, JSON.stringify(value)); return true; } catch { return false; } },
  remove(key) { try { window[kind].removeItem(key); } catch {} },
  keys(prefix) { try { return Object.keys(window[kind]).filter((key) => key.startsWith(prefix)); } catch { return []; } },
});
const memory = storage("localStorage"), tabMemory = storage("sessionStorage");

let lastMade = 0;

// `seen` gives the version of a decision that the person knew of.
function entriesFor(changes, seen = versionOf) {
  const made = lastMade = Math.max(Date.now(), lastMade + 1), by = $("#who").value.trim();
  return changes.map(([subject, label]) => {
    const { file, digest, topic, task, given, suggested } = subject;
    return { file, digest, topic, task, given, suggested, label, by, made, before: labelOf(subject), seen: seen(idOf(subject)) };
  });
}
