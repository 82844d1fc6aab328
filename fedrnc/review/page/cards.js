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
    if (event.key === "Enter" && box.value.trim() && !event.isComposing) typed(box.value.trim());
    else if (event.key === "Escape") (box.closest(".card") ?? box.closest("section").querySelector(".card")).focus();
    else return;
    box.value = "";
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
      ...near[i].map((file) => image(file, side, { onclick: () => enlarge(cards.get(file) ?? { file }, true) })))]));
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
  box.onchange = () => { if (box.value.trim()) decide([card], () => box.value.trim()); box.value = ""; };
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
    ruled.textContent = label === null ? "" : `${label ? `Now ${label}` : "Excluded"}. ${whoAndWhen(store.decision(card.file))}`;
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
function enlarge(card, example = false) {
  const dialog = $("#zoom"), close = make("button", { className: "close", onclick: () => shrink() }, "Close");
  const element = card.given === undefined
    ? make("div", { className: "card", tabIndex: 0 }, make("div", { className: "picture" }, image(card.file, 4096)), `${data.root}/${card.file}`)
    : Object.assign(cardElement(card, true), { example });
  dialog.replaceChildren(element, close);
  if (!dialog.open) dialog.showModal();
  element.focus();
}
