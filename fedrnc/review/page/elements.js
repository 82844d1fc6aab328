// Small helpers for making elements and sentences.
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const number = (count) => count.toLocaleString("en");
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const abridged = (names) => names.slice(0, 3).join(", ") + (names.length > 3 ? ` and ${number(names.length - 3)} more` : "");

// Names only ever become text nodes and properties, never markup.
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const button = (text, onclick, properties) => make("button", { onclick, ...properties }, text);

function whoAndWhen({ by, made }) {
  const when = made ? new Date(made).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }) : "before times were kept";
  return `${by || "Unnamed"}, ${when}`;
}
