import { address, get, session, tenant } from "./api.js";
import { badge, empty, field, fill, form, h, head, time } from "./dom.js";
import { feed } from "./feed.js";
import { storyName } from "./record.js";

const TONES = { ACTIVE: "good", PLANNED: "info", KILLED: "bad", SPIKED: "bad" };
export const typeBadge = (type) => badge(Object.hasOwn(TONES, type) ? TONES[type] : "quiet", type);
export const isKill = (type) => type === "KILLED" || type === "SPIKED";
export const mayReadIndex = () => session.role !== "producer" && session.index;

// As it is copied from JSON, with quotes and a comma.
const uuidIn = (text) => text.match(/^\W*([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})\W*$/i)?.[1];

function row({ story_id, snapshot, accepted, refused, active_at, earlier_headline, erased_at, reset_at }) {
  const remarks = [earlier_headline && `earlier “${earlier_headline}”`, erased_at && "erased"].filter(Boolean);
  return h(
    "li",
    h(
      "a.story-row",
      { href: address("story", { id: story_id }) },
      snapshot && !reset_at ? typeBadge(snapshot.story_type) : badge("quiet", reset_at ? "Reset" : "No snapshot"),
      h(
        "span.name",
        h("strong", snapshot?.headline || storyName(story_id)),
        h("span.mono.muted", storyName(story_id)),
        remarks.length > 0 && h("span.muted", remarks.join(", ")),
      ),
      h("span.muted", `${accepted.toLocaleString("en")} accepted`),
      h("span", refused > 0 && badge("bad", `${refused.toLocaleString("en")} refused`)),
      time(active_at),
    ),
  );
}

/** A message with that id, if there is one. A story's id may be a UUID too. */
async function messageRow(id) {
  try {
    const { verdict, story_id } = await get(`${tenant()}/messages/${id}`, { limit: 1 });
    const story = story_id === null ? "Of no story" : `Of ${storyName(story_id)}`;
    const name = h("span.name", h("strong", `Message ${id}`), h("span.mono.muted", story));
    return h(
      "a.story-row",
      { href: address("message", { id }) },
      badge(verdict === "accepted" ? "good" : "bad", verdict),
      name,
    );
  } catch (error) {
    const missing = error.rule === "route.not_found";
    return h("p.notice", missing ? error.message : `It could not be looked up as a message id. ${error.message}`);
  }
}

function noMatch(id) {
  const link = (view) => h("a", { href: address(view, { id }) }, `a ${view} id`);
  const asMessage = !uuidIn(id) && [", or as ", link("message")]; // the search itself looks a UUID up
  return empty("No story matches", ["Look it up as ", link("story"), asMessage, "."]);
}

function lookUp() {
  const id = field("Story id", h("input", { name: "id", required: true, spellcheck: "false" }));
  return [
    head("Stories", "Look up the state that a story's next snapshot must follow."),
    h(
      "section.card.pad.narrow",
      form("Look up", id, async (values) => (location.hash = address("story", values))),
    ),
  ];
}

export function storiesView({ q = "" }, signal) {
  if (!mayReadIndex()) return lookUp();
  const results = h("section.card", { "aria-label": "Stories" });
  const input = h("input", {
    type: "search",
    value: q,
    maxlength: 200,
    "aria-label": "Search stories",
    placeholder: "Search headlines, slugs, story and message ids",
  });
  let searching, typing;

  function search() {
    const words = input.value.trim();
    searching?.abort();
    searching = new AbortController();
    history.replaceState(null, "", address("stories", { q: words || null }));
    const nothing = words ? noMatch(words) : empty("No stories yet", "A story shows here once a message names it.");
    const { parts } = feed({
      page: (cursor, limit) => get(`${tenant()}/stories`, { q: words, cursor, limit }),
      step: 25,
      key: (story) => story.story_id,
      row,
      nothing: () => nothing,
      signal: AbortSignal.any([signal, searching.signal]),
    });
    const message = h("div");
    fill(results, message, parts);
    if (!uuidIn(words)) return;
    messageRow(uuidIn(words)).then((found) => {
      fill(message, found);
      nothing.hidden = found.matches(".story-row");
    });
  }
  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || search(), 200);
  };
  search();
  return [head("Stories", "The most recently active come first.", input), results];
}
