// The groups of the view that is shown, drawn a few at a time. Small groups share a row.
const CARDS = 24, GROUPS = 12;
let view = null, chosen = null, groups = [], drawn = 0; // `chosen` is the view of the tab that was pressed last

// A group's buttons cover all of its undecided cards, drawn or not.
function section(group) {
  const open = () => group.cards.filter(isOpen), progress = make("small", {}), holder = make("div", { className: "cards" });
  const { choices = ["Accept", "Keep", "Exclude"], actions = [] } = group, bulk = choices && group.cards.length > (group.wide ? 0 : 1);
  const forOpen = !bulk ? [] : [
    ...CHOICES.filter(({ text, labelFor }) => choices.includes(text) && group.cards.every((card) => labelFor(card) !== undefined))
      .map(({ text, labelFor }) => button(`${text} the rest`, () => decide(open(), labelFor))),
    labelBox("Name the rest", `${view.name} ${group.title}`, open), button("Select", () => toggle(open()))];
  const more = button("Show more", () => draw());

  function draw() {
    const start = holder.childElementCount;
    holder.append(...group.cards.slice(start, start + CARDS * (view.sheet ? 2 : 1)).map((card) => cardElement(card)));
    more.hidden = holder.childElementCount === group.cards.length;
  }
  group.recount = () => {
    const left = open().length;
    if (group.cards.length > 1) progress.textContent = `${number(group.cards.length - left)} of ${number(group.cards.length)} decided`;
    for (const action of forOpen) action.disabled = left === 0;
  };
  draw();
  group.recount();
  const head = make("div", { className: "head" },
    make("div", { className: "bar" }, make("h2", {}, group.title), progress,
      make("span", { className: "bar" }, ...forOpen, ...actions.map((action) => button(...action)))),
    group.about ? make("p", {}, group.about) : "", group.contrast ? examples(group.contrast[0], [group.contrast[1]], 320, 8) : "");
  group.element = make("section", { group, draw, more, className: group.wide ? "wide" : "" }, head, make("div", { className: "body" }, holder, more));
  group.element.style.setProperty("--cards", group.wide ? 99 : group.cards.length);
  return group.element;
}

function drawGroups() {
  $("main").append(...groups.slice(drawn, drawn + GROUPS).map(section));
  drawn = Math.min(drawn + GROUPS, groups.length);
  sayEnd();
}

// Returns a card's element, and draws it first, unless that would take thousands of others.
function reveal(card) {
  const index = groups.findIndex((group) => group.cards.includes(card)), position = groups[index]?.cards.indexOf(card);
  if (index < 0 || index > 20 * GROUPS || position > 20 * CARDS) return null;
  while (drawn <= index) drawGroups();
  const { element } = groups[index], drawnCards = element.getElementsByClassName("card");
  while (drawnCards.length <= position) element.draw();
  return drawnCards[position];
}

function fitColumns() {
  $("main").style.setProperty("--columns", Math.max(1, Math.floor($("main").clientWidth / (view.sheet ? 165 : 295))));
}

function show(next) {
  catchUp();
  view = next;
  const everything = view.whole || $("#all").checked;
  groups = view.groups(view.cards().filter((card) => everything || isOpen(card)));
  [drawn, place] = [0, null];
  $("main").replaceChildren();
  clearSelection();
  $("main").classList.toggle("sheet", Boolean(view.sheet));
  $("#meaning").textContent = view.meaning;
  $("#all").parentElement.hidden = view.past || !VIEWS.includes(view);
  $("#back").hidden = !view.back;
  fitColumns();
  drawGroups();
  scrollTo(0, 0);
  recount();
  sayDrafts();
}

function choose(next) {
  $("#search").value = "";
  show(chosen = next);
}

function recount() {
  for (const one of VIEWS) {
    one.tab.textContent = `${one.name} (${number(one.count?.() ?? one.cards().filter((card) => one.past || isOpen(card)).length)})`;
    one.tab.ariaPressed = one === view;
    one.tab.hidden = one !== view && !isPresent(one);
  }
  for (const group of groups.slice(0, drawn)) group.recount();
  sayEnd();
}

addEventListener("resize", fitColumns);
const atTheEnd = new IntersectionObserver(([{ isIntersecting }]) => {
  if (!isIntersecting || drawn === groups.length) return;
  drawGroups();
  atTheEnd.unobserve($("#end")); // so that it is told again if the end is still in sight
  atTheEnd.observe($("#end"));
}, { rootMargin: "600px" });
atTheEnd.observe($("#end"));
