// One image, with why it is doubted and what can be done about it.
function image(file, side, properties) {
  const src = store.picture(file, side), gone = () => make("span", {}, "no picture");
  return src ? make("img", { loading: "lazy", alt: file, title: file, src, onerror() { this.replaceWith(gone()); }, ...properties }) : gone();
}

function headingOf({ given, suggested, status }) {
  if (!suggested) return given || "No label";
  return status === "worth a look" ? `${given}, or ${suggested}?` : `${given || "No label"} → ${suggested}`;
}

function rulingOn(card) {
  const decision = store.decision(card.file), label = labelOf(card);
  const was = decision?.before == null ? "" : `, after ${decision.before || "being excluded"}`;
  if (label === null && !was) return "";
  return `${label ? `Now ${label}` : label === null ? "Withdrawn" : "Excluded"}${was}. ${whoAndWhen(decision)}`;
}

const isTrusted = (card, name) => isOpen(card) ? card.status === "ok" && !card.candidate && card.given === name : labelOf(card) === name;

const inSight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (isIntersecting) { inSight.unobserve(target); target.onsight(); }
}, { rootMargin: "400px" });

// The nearest trusted images of some classes, which are fetched once they are in sight. A decision may end the trust.
function examples(card, names, side, most = 3) {
  const holder = make("div", { className: "near" });
  holder.onsight = async () => {
    const near = (await store.near(card.file) ?? []).filter(([name]) => names.includes(name));
    holder.files = near.flatMap(([, files]) => files);
    holder.redraw = () => holder.replaceChildren(...near.map(([name, files]) => {
      const trusted = files.map((file) => cards.get(file)).filter((one) => one && isTrusted(one, name)).slice(0, most);
      return make("div", {}, make("small", { title: name }, trusted.length ? `Nearest ${name}` : `No trusted ${name} here`),
        ...trusted.map((one) => image(one.file, side, { onclick: () => enlarge(one) })));
    }));
    holder.redraw();
  };
  inSight.observe(holder);
  return holder;
}

function cardElement(card, large = false) {
  const buttons = CHOICES.filter(({ labelFor }) => labelFor(card) !== undefined).map(({ text, labelFor }) =>
    button(text, () => { decide([card], labelFor); element.focus(); }, { tabIndex: -1, title: labelFor(card) ?? "", label: labelFor(card) }));
  const box = labelBox(card.given ? "Other label" : "Label", card, () => [card], () => moveOn(element));
  box.tabIndex = -1;
  box.onchange = () => { if (drafts.has(card) && knownClass(box.value)) enterDraft(card); }; // a class from the list counts at once
  const tick = make("input", { type: "checkbox", className: "tick", ariaLabel: "Select", tabIndex: -1, onclick: (event) => pick(element, event.shiftKey) });
  const clicked = (event) => event.shiftKey || event.ctrlKey || event.metaKey || selected.size ? pick(element, event.shiftKey) : enlarge(card);
  const picture = large ? zoomable(card) : make("div", { className: "picture", onclick: clicked }, image(card.file, 640));
  const path = make("small", { className: "path" }), ruled = make("small", { className: "ruled" });
  const element = make("div", { className: "card", tabIndex: 0, card, box, heading: headingOf(card) }, picture, large ? "" : tick,
    make("div", {}, make("b", {}, headingOf(card)), " ", make("small", { className: "reason" }, card.reason || card.status)),
    examples(card, [card.given, card.suggested], large ? 320 : 128), path,
    make("div", { className: "choices" }, ...buttons, box, button("More like this", () => showAlike([card]), { tabIndex: -1, className: "alike" })), ruled);
  element.redraw = () => {
    const label = labelOf(card);
    element.classList.toggle("decided", label !== null);
    element.classList.toggle("selected", tick.checked = selected.has(card));
    for (const one of buttons) {
      if (one.label === null) one.disabled = label === null;
      else one.ariaPressed = one.label === label;
    }
    path.textContent = `${data.root}/${card.file}`;
    ruled.textContent = rulingOn(card);
  };
  element.redraw();
  return element;
}
