// The page's header, and its start.
function changed(ids) {
  const names = new Set(ids);
  for (const element of $$(".card")) if (names.has(element.card.file)) element.redraw();
  for (const holder of $$(".near")) if (holder.files?.some((file) => names.has(file))) holder.redraw();
  $("#saved").textContent = drafts.size ? `${counted(drafts.size, "typed label")} not entered` : store.status();
  $("#save").disabled = !store.canSave();
  $("#save").hidden = Boolean(data.served) && !store.canSave();
  $("#undo").disabled = undos.length === 0;
  sayDrafts();
  if (!ids.length) return;
  new Set(ids.map((id) => store.decision(id)?.label)).forEach(offer);
  recount();
}

for (const one of VIEWS) $("#views").append(one.tab = button("", () => choose(one)));
$("#who").value = memory.get("fedrnc name") ?? data.user ?? "";
$("#who").oninput = ({ target }) => memory.set("fedrnc name", target.value);
$("#all").onchange = () => show(view);
$("#back").onclick = () => view.back();
$("#end button").onclick = goOnward;
$("#undo").onclick = undo;
$("#save").onclick = () => store.save();
addEventListener("beforeunload", (event) => { if (store.unsaved() || drafts.size) event.preventDefault(); });

judge();
sayContent(data.content);
for (const id of store.decided()) offer(store.decision(id).label);
choose(firstView());
changed([]);
