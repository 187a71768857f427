// Admins' actions in words, for the audit and for a story's timeline.
import { count, h, time } from "./dom.js";
import { messageLink, storyLink } from "./record.js";

const TITLES = {
  "story.handoff": "Handed off a story",
  "story.reset": "Reset a story",
  "story.erase": "Erased a story",
  "story.erase_links": "Erased a story's links",
  "story.import": "Imported a story",
  "alarm.dismiss": "Dismissed an alarm",
  "queue.redrive": "Redrove dead letters",
  "queue.discard": "Discarded dead letters",
  "queue.seek": "Moved a queue",
  "queue.expired": "Messages expired unacked",
  "topic.incomplete": "A topic missed records",
  "connection.create": "Created a connection",
  "connection.update": "Changed a connection",
  "connection.rotate": "Rotated a secret",
  "connection.rotate_webhook_secret": "Rotated a push secret",
  "workspace.rotate_webhook_secret": "Rotated the alarm secret",
  "connection.suspend": "Suspended",
  "connection.resume": "Resumed",
  "connection.challenge": "Made a challenge",
  "connection.verify": "Verified an identity",
  "connection.delete": "Deleted a connection",
  "workspace.create": "Created the workspace",
  "workspace.update": "Changed the policy",
  "workspace.reset": "Reset the workspace",
  "workspace.close": "Began to delete a workspace",
  "workspace.delete": "Deleted a workspace",
  "schema.put": "Put a schema",
  "schema.delete": "Deleted a schema",
  "registry.load": "Loaded a saved registry",
  "registry.restore_removals": "Restored erasures, resets and deletions",
  "bus.record": "Recorded the bus's setup",
  "bus.restored": "Marked the bus as restored",
};
const MOST_UNFOLDED = 3;

/** An earlier release recorded only the dead letters' own ids. */
function settled({ count: number, ids, message_ids, story_ids }) {
  if (!message_ids) return `${count(number, "dead letter")}: ${ids.join(", ")}`;
  const story = (id) => (id == null ? "no story" : storyLink(id));
  const line = (id, at) => h("p", messageLink(id), " of ", story(story_ids[at]));
  const lines = message_ids.map(line);
  return number > MOST_UNFOLDED ? h("details", h("summary", count(number, "message")), lines) : lines;
}

const SENTENCES = {
  "story.reset": ({ forgotten: was }) =>
    `The bus forgot its state, which was ${was.story_type} at snapshot ${was.sequence_number}.` +
    (was.killed ? " That lifted its kill." : ""),
  "story.erase_links": ({ erased, spared_after: spared }) =>
    `Part of its erasure. It took the records of ${count(erased.length, "link")}, and spared ${Object.keys(spared).length} that had left the story.`,
  "story.erase": ({ up_to, reason }) => ["Its content up to ", time(up_to), " is gone. Reason: ", h("bdi", reason)],
  "alarm.dismiss": ({ kind, story_id, reason }) => [kind, ...(story_id == null ? [] : [" of ", storyLink(story_id)]), ". Reason: ", h("bdi", reason)],
  "story.import": ({ story_type }) => `Its state, ${story_type}, came from another bus. Nothing was delivered.`,
  "workspace.reset": ({ up_to }) => ["Its stories and messages up to ", time(up_to), " are gone."],
  "workspace.close": ({ connections }) => `${count(connections, "connection")} ended.`,
  "workspace.delete": () => "A new workspace of this name sees nothing of it.",
};
const UNSAID = ["client_id", "workspace", "created_at", "rotated_at", "old_secret_used_at", "intake"];

function text(value) {
  if (Array.isArray(value)) return value.map(text).join(", ") || "none";
  if (value == null) return "none";
  return typeof value === "string" ? value : JSON.stringify(value);
}

function detail([name, value]) {
  const said = (each) => (name.endsWith("_at") && typeof each === "string" ? time(each) : text(each));
  const shown = value?.to === undefined ? said(value) : [h("del", said(value.from)), " → ", h("ins", said(value.to))];
  return h("li", h("span.label", name), h("span", shown));
}

export function effectOf({ action, details }) {
  if (["queue.redrive", "queue.discard"].includes(action)) return h("div", settled(details));
  if (SENTENCES[action]) return h("p.summary", SENTENCES[action](details));
  const said = Object.entries(details).filter(([name, value]) => value != null && !UNSAID.includes(name));
  return said.length > 0 && h("ul.changes", said.map(detail));
}

export function actionRow(item) {
  const { when, who, action, target, target_name } = item;
  const named = action.startsWith("story.") ? storyLink(target) : (target_name ?? target);
  return h(
    "tr",
    h("td", time(when)),
    h("td", who),
    h("td", h("strong", { title: action }, TITLES[action] ?? action)),
    h("td", h("span.clip", { title: target }, named)),
    h("td.main", effectOf(item)),
  );
}
