// One story: its state from the worker, and its timeline from the index.
import { address, call, get, session, tenant } from "./api.js";
import {
  ask,
  badge,
  button,
  count,
  empty,
  facts,
  failure,
  field,
  fill,
  h,
  loading,
  select,
  time,
  toast,
} from "./dom.js";
import { feed, repeat } from "./feed.js";
import { findingList, sender, showRecord, storyName } from "./record.js";
import { mayReadIndex, typeBadge } from "./stories.js";

const ALWAYS_CHANGE = ["/payload/sequence_number", "/payload/updated_at"];
const CHANGES_SHOWN = 6;

function changeRow({ label, path, before, after }) {
  return h(
    "li",
    h("span.label", { title: path }, label),
    h(
      "span",
      before != null && h("del", before),
      before != null && after != null && " → ",
      after != null && h("ins", after),
    ),
  );
}

async function describeChanges(node, id) {
  try {
    const { previous, changes, truncated } = await get(`${tenant()}/records/${id}/changes`);
    const rows = changes.filter((change) => !ALWAYS_CHANGE.includes(change.path)).map(changeRow);
    const rest = rows.splice(CHANGES_SHOWN);
    fill(
      node,
      rows.length
        ? h("ul.changes", rows)
        : h("p.muted", previous ? "The content is as before." : "The first snapshot on record."),
      rest.length > 0 && h("details", h("summary", count(rest.length, "more change")), h("ul.changes", rest)),
      truncated && h("p.muted", "There are more changes than are listed."),
    );
  } catch (error) {
    fill(
      node,
      h(
        "p.muted",
        `The changes could not be read. ${error.message} `,
        button("Try again", () => describeChanges(node, id)),
      ),
    );
  }
}

/** Each comparison reads two messages from Kafka, so it waits until it is about to be seen. */
function changesOf(id) {
  const node = h("div", h("p.muted", "Comparing…"));
  const observer = new IntersectionObserver(
    (seen) => seen.some((each) => each.isIntersecting) && (observer.disconnect(), describeChanges(node, id)),
    { rootMargin: "600px" },
  );
  observer.observe(node);
  return node;
}

function entry(item) {
  if (item.kind === "admin") {
    const { from, to } = item.details.owner;
    const title = h("header", h("strong", "Handed off"), h("span.muted", "by ", h("bdi", item.who)));
    return h(
      "li.info",
      time(item.when),
      h("article", title, h("ul.changes", changeRow({ label: "owner", before: from, after: to }))),
    );
  }
  const refused = item.kind === "refused";
  const title = h(
    "header",
    h(
      "strong",
      item.snapshot ? `Snapshot ${item.snapshot.sequence_number}` : (item.message_type ?? "Unreadable message"),
    ),
    item.snapshot && typeBadge(item.snapshot.story_type),
    refused && badge("bad", `${item.status} refused`),
    h("span.muted", "from ", h("bdi", sender(item)), item.system_id != null && [" as ", h("bdi.mono", item.system_id)]),
    button("Message", () => showRecord(tenant(), item.id), "small"),
  );
  const findings = refused
    ? findingList(item.violations.slice(0, 3), "bad")
    : findingList(item.tolerated.slice(0, 3), "warn");
  const unlisted = (item.violations ?? item.tolerated).length - 3;
  return h(
    `li.${refused ? "bad" : item.snapshot ? "good" : "quiet"}`,
    time(item.received_at),
    h(
      "article",
      title,
      item.snapshot && changesOf(item.id),
      findings,
      unlisted > 0 && h("p.muted", `And ${unlisted} more.`),
    ),
  );
}

function statePanel(id, signal) {
  const node = h("aside.card.pad.stack", { "aria-label": "State" }, loading());
  const path = `${tenant()}/stories/${encodeURIComponent(id)}`;
  let drawn;

  function handOff(state) {
    const owner = field(
      "New owner",
      h("input", { name: "owner", required: true, maxlength: 1024 }),
      `A system id. ${state.owner} owns the story now.`,
    );
    ask("Hand off the story", "Hand off", owner, async (values) => {
      draw(await call("POST", `${path}/handoff`, values));
      toast(`${values.owner} now owns the story.`);
    });
  }

  function draw(state) {
    if (drawn === (drawn = JSON.stringify(state))) return;
    const assets = Object.entries(state.assets).map(([asset, type]) =>
      h("li", h("span.mono", asset), badge("quiet", type)),
    );
    fill(
      node,
      h("header.between", h("h2", "State"), typeBadge(state.story_type)),
      h(
        "dl.facts.list",
        facts({
          Owner: h("span.mono", state.owner),
          "Last writer": h("span.mono", state.writer),
          "Sequence number": h("span.mono", String(state.sequence_number)),
          "Updated at": h("span.mono", state.updated_at),
          "Correlation id": h("span.mono", state.correlation_id),
          Assets: assets.length ? h("ul.assets", assets) : "None",
          Members: h("small.muted", state.members.join(", ")),
        }),
      ),
      session.role === "admin" && button("Hand off…", () => handOff(state)),
    );
  }

  async function refresh() {
    try {
      draw(await get(path));
    } catch (error) {
      const missing =
        error.rule === "story.not_found" && empty("No state", "No snapshot of this story has been accepted.");
      if (!drawn) fill(node, missing || failure(error, refresh));
    }
  }

  if (["", ".", ".."].includes(id) || new TextEncoder().encode(id).length > 1024) {
    fill(node, empty("No state to show", "A browser cannot put this story's id in a path."));
    return { node, refresh() {} };
  }
  repeat(refresh, 30_000, signal); // a look-up travels through the intake, so it is not made every second
  return { node, refresh };
}

export function storyView({ id = "", order = "newest" }, signal) {
  document.title = "Story · somgate";
  const state = statePanel(id, signal);
  const title = h("h1", storyName(id));
  const top = [
    h("a.back", { href: address("stories") }, "Stories"),
    h("header.head", h("div", title, h("p.mono", storyName(id)))),
  ];
  if (!mayReadIndex()) return [top, h("div.narrow", state.node)];

  let newest;
  let headed = -1; // the offset of the snapshot that gave the headline
  async function page(cursor) {
    const got = await get(`${tenant()}/timeline`, { story_id: id, order, cursor });
    for (const { id: record, snapshot } of got.items) {
      const offset = Number(record.split("-")[2]);
      if (snapshot && offset > headed) [headed, title.textContent] = [offset, snapshot.headline || storyName(id)];
    }
    const changing = got.items
      .filter((item) => item.snapshot || item.kind === "admin")
      .map((item) => item.id)
      .join();
    if (newest !== undefined && newest !== changing) state.refresh();
    newest = changing;
    return got;
  }
  const nothing = () => empty("No messages", "None names this story, or the topics' retention has removed them.");
  const { parts } = feed({ page, row: entry, nothing, signal, list: h("ol.timeline"), growsAtEnd: order === "oldest" });
  const onchange = (event) => (location.hash = address("story", { id, order: event.target.value }));
  const tools = [
    h("a.button", { href: address("audit", { story_id: id, range: "all" }) }, "Its refusals"),
    select(
      { "aria-label": "Order", onchange },
      [
        ["newest", "Newest first"],
        ["oldest", "Oldest first"],
      ],
      order,
    ),
  ];
  return [top, h("div.with-aside", h("section.card", h("header.bar", h("h2", "Timeline"), tools), parts), state.node)];
}
