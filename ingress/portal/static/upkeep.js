// Resets, erasures and deletions. Each asks first, and says what it will do.
import { call, get, reloadInChosenWorkspace, session, tenant } from "./api.js";
import { ask, button, dialog, field, fill, h, table, time, toast } from "./dom.js";
import { importStories } from "./import.js";
import { killAcks } from "./kill-acks.js";
import { verified } from "./outcome.js";
import { tab } from "./storage.js";

const isGone = (path, rule) =>
  get(path).then(
    () => false,
    (error) => error.rule === rule || Promise.reject(error),
  );

function showCopies(title, { up_to, kafka_copies }) {
  const row = ({ topic, expires_at }) =>
    h("tr", h("td.mono", topic), h("td", expires_at ? time(expires_at) : "No limit is set"));
  return dialog(
    title,
    h(
      "div.stack",
      h("p", "What was received up to ", time(up_to), " is no longer served. Kafka has its own copies for longer:"),
      table(["Topic", "Its copy expires by"], h("tbody", kafka_copies.map(row))),
      h(
        "p.muted",
        "These times follow from the topics' present settings. What consumers have taken is theirs to remove.",
      ),
    ),
  );
}

/** Resolves when `node` says who has yet to ack the story's kill, or that this cannot be told. */
async function showAcks(node, story_id) {
  try {
    const overview = await get(`${tenant()}/on-air`, { story_id, limit: 1 });
    fill(node, overview.acks.verdict !== "not_killed" && killAcks(overview));
  } catch (error) {
    fill(node, h("p.notice", `It cannot be told who has yet to ack a kill. ${error.message}`));
  }
}

/** `path` is the story's. */
export function resetStory(path, { story_id, story_type, killed }, done) {
  const warning = `The bus forgets that the story is ${story_type}, and ${killed ? "its kill, " : "its "}owner, sequence number and assets. It takes the next snapshot as a first one. The messages stay on record.`;
  const acks = h("div", { role: "status" }, h("p.muted", "Asking who has yet to ack a kill…"));
  const send = verified(
    () => call("POST", `${path}/reset`),
    () => isGone(path, "story.not_found"),
  );
  const act = async (values, say) => {
    await send(values, say);
    done();
    toast("The story is reset.");
  };
  ask("Reset the story?", "Reset", [h("p", warning), acks], act, "danger");
  const confirm = acks.closest("form").querySelector("button.danger");
  confirm.disabled = true;
  showAcks(acks, story_id).then(() => (confirm.disabled = false));
}

/** `state` is null for a story of which there may only be refusals or other messages. */
export function eraseStory(path, state) {
  const fields = [
    h(
      "p",
      "Its messages leave the latest snapshots, the index, the queues and every page, for good. ",
      state
        ? `Its state stays, so it is still ${state.story_type}.`
        : "It has no state, so check that the id is right.",
    ),
    field(
      "Reason",
      h("input", { name: "reason", required: true, maxlength: 1000 }),
      "It stays on record for ever, so do not repeat what is being erased.",
    ),
  ];
  const act = async ({ reason }) => {
    if (!reason.trim()) throw new Error("The reason is blank.");
    const removed = await call("POST", `${path}/erase`, { reason, even_if_unknown: !state });
    dispatchEvent(new Event("outdated")); // so that nothing of the story stays on the screen
    showCopies("The story is erased", removed);
  };
  ask("Erase the story?", "Erase", fields, act, "danger");
}

function askByName(verb, warning, act) {
  const name = session.workspace;
  const typed = field(`Type ${name} to confirm`, h("input", { name: "name", required: true, autocomplete: "off" }));
  const checked = async (values, say) => {
    if (values.name.trim() !== name) throw new Error(`That is not the workspace's name, ${name}.`);
    await act(say);
  };
  ask(`${verb} the workspace ${name}?`, verb, [h("p", warning), typed], checked, "danger");
}

function resetWorkspace() {
  const path = `${tenant()}/reset`;
  const warning =
    "Its stories, messages, refusals and receipts are forgotten, and its queues are emptied. Its connections, its policy and the admins' actions stay. This cannot be undone.";
  askByName("Reset", warning, async () => showCopies("The workspace is reset", await call("POST", path)));
}

function deleteWorkspace() {
  const path = tenant();
  const warning =
    "Its connections stop working, and its stories, messages and queues are forgotten. A new workspace of the same name sees nothing of it. This cannot be undone.";
  const send = verified(
    () => call("DELETE", path),
    () => isGone(path, "route.not_found"),
  );
  askByName("Delete", warning, async (say) => {
    const removed = await send(null, say);
    const title = "The workspace is deleted";
    const shown = removed.up_to
      ? showCopies(title, removed)
      : dialog(title, h("p", "Kafka has its own copies until its topics' retention removes them."));
    tab.workspace = "";
    shown.addEventListener("close", reloadInChosenWorkspace);
  });
}

export function workspaceUpkeep() {
  const line = (about, label, act) => h("li.between", h("p", about), button(label, act));
  return h(
    "section.card.pad",
    { "aria-label": "Upkeep" },
    h("h2", "Upkeep"),
    h(
      "ul.stack",
      line(
        "Seed stories from another bus's last snapshots, without delivering them.",
        "Import stories…",
        importStories,
      ),
      line("Forget every story and message, and keep the connections.", "Reset the workspace…", resetWorkspace),
      session.busAdmin && line("End the workspace and its connections.", "Delete the workspace…", deleteWorkspace),
    ),
  );
}
