// One image, with why it is doubted and what can be done about it.
const $ = (selector) => document.querySelector(selector);
const some = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${names.length - 3} more` : "");

// Names only ever become text nodes and properties, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function image(file, side, properties) {
  const src = store.picture(file, side), gone = () => make("span", {}, "no picture");
  return src ? make("img", { loading: "lazy", alt: file, title: file, src, onerror() { this.replaceWith(gone()); }, ...properties }) : gone();
}

function labelBox(placeholder, typed) {
  const box = make("input", { placeholder, ariaLabel: placeholder, maxLength: 200 });
  box.setAttribute("list", "classes");
  box.onkeydown = (event) => {
    const label = box.value.trim();
    if (event.isComposing || !(event.key === "Escape" || (event.key === "Enter" && label))) return;
    box.value = ""; // first, or leaving the box would count as a change
    if (event.key === "Enter") typed(label);
    else (box.closest(".card") ?? box.closest("section").querySelector(".card")).focus();
    event.preventDefault();
    event.stopPropagation();
  };
  return box;
}

function why(card) {
  if (card.score == null || !card.status) return "";
  const chance = data.chance ? `${Math.round(100 * card.score)}% likely wrong` : `score ${card.score.toFixed(2)}`;
  return card.status === "suspect" || card.status === "worth a look" ? chance : `${card.status}, ${chance}`;
}

async function showNearest(card, holder, side) {
  const near = await store.near(card.file);
  holder.replaceChildren(...[card.given, card.suggested].flatMap((name, i) => !name || !near ? [] : [
    make("div", {}, make("small", { title: name }, near[i].length ? `Nearest ${name}` : `No trusted ${name} here`),
      ...near[i].map((file) => image(file, side, { onclick: () => enlarge({ file, example: name }) })))]));
}

const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) { inSight.unobserve(target); target.oncesight(); }
}, { rootMargin: "400px" });

function cardElement(card, large = false) {
  const choices = [["Accept", card.suggested || undefined], ["Keep", card.given || undefined], ["Exclude", ""], ["Withdraw", null]];
  const buttons = choices.filter(([, label]) => label !== undefined).map(([text, label]) =>
    Object.assign(make("button", { tabIndex: -1, title: label ?? "", onclick() { decide([card], () => label); element.focus(); } }, text), { label }));
  const box = labelBox("Other label", (label) => decideAndMoveOn(element, label));
  box.tabIndex = -1;
  box.onchange = () => { // a class from the list counts at once, and anything else needs Enter
    if (offered.has(box.value) && box.value) { decide([card], () => box.value); box.value = ""; }
  };
  const near = make("div", { className: "near" }), ruled = make("small", { className: "ruled" });
  const picture = make("div", { className: "picture", onclick: (event) => large ? closer(picture, event) : enlarge(card) },
    image(card.file, large ? 4096 : 640));
  const element = make("div", { className: "card", tabIndex: 0, card, box }, picture,
    make("div", {}, make("b", {}, card.suggested ? `${card.given} → ${card.suggested}` : card.given), " ", make("small", {}, why(card))),
    near, make("small", { className: "path" }, `${data.root}/${card.file}`),
    make("div", { className: "choices" }, ...buttons, box), ruled);
  element.redraw = () => {
    const label = labelOf(card);
    element.classList.toggle("decided", label !== null);
    for (const button of buttons) {
      if (button.label === null) button.disabled = label === null;
      else button.ariaPressed = button.label === label;
    }
    const decision = store.decision(card.file), was = decision?.before == null ? "" : `, after ${decision.before || "being excluded"}`;
    ruled.textContent = label === null && !was ? ""
      : `${label ? `Now ${label}` : label === null ? "Withdrawn" : "Excluded"}${was}. ${whoAndWhen(decision)}`;
  };
  element.redraw();
  near.oncesight = () => showNearest(card, near, large ? 320 : 128);
  inSight.observe(near);
  return element;
}

// A click in the enlarged picture goes closer, towards the place that was clicked.
function closer(picture, event) {
  const box = picture.getBoundingClientRect();
  picture.classList.toggle("closer");
  picture.scrollTo(3 * (event.clientX - box.left) - box.width / 2, 3 * (event.clientY - box.top) - box.height / 2);
}

// An example is only looked at: keys must not decide the card that it was opened from.
function enlarge(card) {
  const dialog = $("#zoom"), close = make("button", { className: "close", onclick: () => shrink() }, "Close");
  const element = card.example
    ? make("div", { className: "card", tabIndex: 0 }, make("div", { className: "picture" }, image(card.file, 4096)), 
      `A trusted ${card.example}: ${data.root}/${card.file}`)
    : cardElement(card, true);
  dialog.replaceChildren(element, close);
  if (!dialog.open) dialog.showModal();
  element.focus();
}
