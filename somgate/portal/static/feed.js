// A paged list that keeps itself current.
import { button, failure, fill, h, loading, notice, table } from "./dom.js";

/** Calls `work` now, and then again after each pause while the tab is visible. */
export async function repeat(work, milliseconds, signal) {
  await work();
  while (!signal.aborted) {
    await new Promise((resume) => setTimeout(resume, milliseconds));
    if (!signal.aborted && !document.hidden) await work();
  }
}

/**
 * `page(cursor)` fetches a page, `row(item)` makes its element and `nothing()` the empty state.
 * New items come at the start, or with `growsAtEnd` at the end. Rows that did not change are left alone.
 */
export function feed({ page, row, nothing, signal, list = h("ul.rows"), key = (item) => item.id, growsAtEnd, live }) {
  const { node: notices, say } = notice();
  const foot = h("div.foot", loading());
  const more = button("Show more", () => update(true));
  let shown = new Map();
  let items = null;
  let next = null;
  let last = { cursor: null, from: 0 }; // the last page that was fetched
  let queue = Promise.resolve();

  async function fetchInto(further) {
    if (further && next) last = { cursor: next, from: items.length };
    const atEnd = further || growsAtEnd || !last.cursor;
    const got = await page(atEnd ? last.cursor : null);
    const fresh = new Set(got.items.map(key));
    const others = (atEnd ? (items ?? []).slice(0, last.from) : items).filter((item) => !fresh.has(key(item)));
    if (atEnd) {
      [items, next] = [[...others, ...got.items], got.next];
    } else if (others.length === items.length) {
      [items, next, last] = [got.items, got.next, { cursor: null, from: 0 }]; // so many are new that a gap would open
    } else {
      items = [...got.items, ...others];
      last.from = items.length;
    }
    return got.complete;
  }

  function draw() {
    const before = shown;
    shown = new Map(items.map((item) => JSON.stringify(item)).map((id, at) => [id, before.get(id) ?? row(items[at])]));
    for (const [id, node] of before) if (!shown.has(id)) node.remove();
    let place = list.firstChild;
    for (const node of shown.values()) {
      if (node === place) place = place.nextSibling;
      else list.insertBefore(node, place);
    }
    if (!(next && more.parentNode)) fill(foot, next ? more : !items.length && nothing());
  }

  function update(further = false) {
    return (queue = queue.then(async () => {
      try {
        const complete = await fetchInto(further);
        draw();
        say(complete ? "" : "The index is catching up, so the latest records may be missing.");
      } catch (error) {
        if (items) say(`Not up to date. ${error.message}`);
        else if (!foot.textContent.includes(error.message))
          fill(
            foot,
            failure(error, () => update()),
          );
      }
    }));
  }

  repeat(() => (!items || (live?.() ?? true)) && update(), 1000, signal);
  return { notices, list, foot, parts: [notices, list, foot] };
}

export function feedTable(titles, options) {
  const { notices, list, foot } = feed({ ...options, list: h("tbody") });
  return [notices, table(titles, list), foot];
}
