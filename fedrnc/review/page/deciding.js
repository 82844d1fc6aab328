// Making decisions, and undoing them. A choice gives a card its label, or undefined where it does not apply.
const CHOICES = [
  { text: "Accept", key: "a", labelFor: (card) => card.suggested || undefined },
  { text: "Keep", key: "r", labelFor: (card) => card.given || undefined },
  { text: "Exclude", key: "x", labelFor: () => "" },
  { text: "Withdraw", key: "w", labelFor: () => null },
];
const undos = [];

function decide(subjects, labelFor, undoable = true) {
  const wanted = subjects.map((subject) => [subject, labelFor(subject)]).filter(([, label]) => label !== undefined);
  for (const [subject] of wanted) discardDraft(subject);
  const changes = wanted.filter(([subject, label]) => label !== labelOf(subject));
  if (!changes.length) return;
  if (undoable) undos.push(changes.map(([subject, label]) => ({ subject, label, before: labelOf(subject) })));
  const fresh = [...new Set(changes.map(([, label]) => label))].find((label) => label && !knownClass(label));
  note(fresh ? `"${fresh}" is a new class, of ${counted(changes.length, "image")}. If that was a slip, press u.` : "");
  store.put(changes);
  if (changes[0][0].topic) redraw();
  changed(changes.map(([subject]) => idOf(subject)));
}

// What somebody else has changed since is theirs, and stays.
function undo() {
  const step = undos.pop() ?? [], ours = step.filter(({ subject, label }) => labelOf(subject) === label);
  const before = new Map(ours.map(({ subject, before }) => [subject, before]));
  decide([...before.keys()], (subject) => before.get(subject), false);
  sayUndone([...before.keys()], step.length);
  changed([]);
  const element = $$("main .card").find((one) => before.has(one.card));
  if (element) goTo(element);
}

// `shown` has the decisions of a past step as they were when it was drawn, by card.
function undoStep(shown) {
  const ours = [...shown.keys()].filter((card) => ["made", "label"].every((key) => store.decision(card.file)?.[key] === shown.get(card)[key]));
  decide(ours, (card) => shown.get(card).before);
  sayUndone(ours, shown.size);
}

function sayUndone(undone, asked) {
  if (undone.length) note(`Undone: ${abridged(undone.map(({ file }) => file))}.`);
  if (undone.length < asked) alarm(`${asked - undone.length} had been changed since, and stay so.`);
}
