import { address, get, session, tenant } from "./api.js";
import { badge, empty, field, fill, form, h, head, time } from "./dom.js";
import { feed } from "./feed.js";
import { storyName } from "./record.js";

const TONES = { ACTIVE: "good", PLANNED: "info", KILLED: "bad", SPIKED: "bad" };
export const typeBadge = (type) => badge(Object.hasOwn(TONES, type) ? TONES[type] : "quiet", type);
export const isKill = (type) => type === "KILLED" || type === "SPIKED";
export const mayReadIndex = () => session.role !== "producer" && session.index;

function row({ story_id, snapshot, accepted, refused, active_at }) {
  return h(
    "li",
    h(
      "a.story-row",
      { href: address("story", { id: story_id }) },
      snapshot ? typeBadge(snapshot.story_type) : badge("quiet", "No snapshot"),
      h("span.name", h("strong", snapshot?.headline || storyName(story_id)), h("span.mono.muted", storyName(story_id))),
      h("span.muted", `${accepted.toLocaleString("en")} accepted`),
      h("span", refused > 0 && badge("bad", `${refused.toLocaleString("en")} refused`)),
      time(active_at),
    ),
  );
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
    placeholder: "Search headlines, slugs and ids",
  });
  let searching, typing;

  function search() {
    const words = input.value.trim();
    searching?.abort();
    searching = new AbortController();
    history.replaceState(null, "", address("stories", { q: words || null }));
    const { parts } = feed({
      page: (cursor) => get(`${tenant()}/stories`, { q: words, cursor, limit: 25 }),
      key: (story) => story.story_id,
      row,
      nothing: () =>
        words
          ? empty("No story matches", h("a", { href: address("story", { id: words }) }, "Look it up as a story id"))
          : empty("No stories yet", "A story shows here once a message names it."),
      signal: AbortSignal.any([signal, searching.signal]),
    });
    fill(results, parts);
  }
  input.oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => signal.aborted || search(), 200);
  };
  search();
  return [head("Stories", "The most recently active come first.", input), results];
}
