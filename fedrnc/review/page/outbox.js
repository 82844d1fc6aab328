// The served page's decisions until the server has them. They outlast a reload or a closed tab.
const outbox = (() => {
  const waiting = new Map(), key = `${data.key} ${randomName()}`;
  let durable = true;

  function keep() {
    durable = waiting.size === 0 || memory.set(key, [...waiting.values()]);
    if (!durable || waiting.size === 0) memory.remove(key);
  }

  function put(entries) {
    for (const entry of entries) waiting.set(idOf(entry), entry);
    keep();
  }

  function follow(entries, placeOf) {
    waiting.clear();
    put(entries.map((entry) => Object.assign(entry, { file: placeOf(entry) })));
  }

  const left = memory.keys(data.key), earlier = left.flatMap((one) => memory.get(one) ?? []);
  left.forEach(memory.remove);
  if (earlier.length) follow(earlier.sort((a, b) => a.made - b.made), placesIn(data.content));

  return {
    waiting, put, durable: () => durable,
    follow: (placeOf) => follow([...waiting.values()], placeOf),
    settle(entries) {
      for (const entry of entries) if (waiting.get(idOf(entry)) === entry) waiting.delete(idOf(entry));
      keep();
    },
  };
})();
