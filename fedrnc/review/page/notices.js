// What a person must know. It lies in the footer, which goes along into the enlarged view.
const notices = new Map();

// A notice describes a state, and goes when it is given no text. An action is [its text, what it does].
function notify(kind, text, ...actions) {
  if (notices.get(kind)?.text === text) return;
  notices.get(kind)?.remove();
  notices.delete(kind);
  if (!text) return;
  notices.set(kind, make("p", { className: "warning bar", text }, make("span", {}, text), ...actions.map((action) => button(...action))));
  $("#alert").append(notices.get(kind));
}

// An alarm describes an event, and stays until it is answered.
function alarm(text, ...actions) {
  const answered = ([name, act]) => [name, () => { notify(text, ""); act?.(); (currentCard() ?? document.body).focus({ preventScroll: true }); }];
  notify(text, text, ...[...actions, ["OK"]].map(answered));
}

// A note stays until the next decision.
const note = (text) => { $("#note").textContent = text; };
