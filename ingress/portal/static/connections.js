import { all, call, get, reloadInChosenWorkspace, session, tenant } from "./api.js";
import { ask, badge, button, count, dialog, empty, field, fill, h, head, load, problemOf, table, toast } from "./dom.js";
import { grantFields, grantsOf, nameField, same } from "./grants.js";
import { newConnection, showOnce } from "./new-connection.js";
import { verified } from "./outcome.js";
import { policy } from "./policy.js";
import { hasOldSecret, oldSecret, rotate, untilNextLook } from "./rotation.js";
import { tab } from "./storage.js";
import { workspaceUpkeep } from "./upkeep.js";
import { LOST_SECRET, pushButton, showWebhookSecret } from "./webhooks.js";

const TONES = { active: "good", suspended: "warn", unverified: "info" };
export const statusBadge = (status) => badge(TONES[status] ?? "quiet", status);

/** Starts from the connection as it is now, and sends only what was changed here, with what it was changed from. */
async function edit(path, done) {
  const seen = await get(path);
  const save = verified(
    (changes) => {
      const expected = Object.fromEntries(Object.keys(changes).map((name) => [name, seen[name]]));
      return call("PATCH", path, { ...changes, expected });
    },
    (changes) => get(path).then((now) => Object.keys(changes).every((name) => same(now[name], changes[name]))),
  );
  ask(`Edit ${seen.name}`, "Save", [nameField(seen.name), grantFields(seen).node], async (values, say) => {
    const wanted = Object.entries(grantsOf(seen, values));
    const changes = Object.fromEntries(
      wanted.filter(([name, value]) => value !== undefined && !same(value, seen[name])),
    );
    if (!Object.keys(changes).length) return done("Nothing was changed.");
    const isShown = showWebhookSecret(await save(changes, say));
    done(changes.push_url && !seen.push_url && !isShown ? LOST_SECRET : "The grants are saved.");
  });
}

function actions(connection, reload) {
  const { name, status, principal } = connection;
  const path = `${tenant()}/connections/${connection.client_id}`;
  const queue = (fate) => (connection.role === "consumer" ? ` Its queue ${fate}.` : "");
  const done = (text) => (toast(text), reload());
  const current = () =>
    get(path).catch((error) => (error.status === 404 ? { status: "deleted" } : Promise.reject(error)));
  const confirmed = (verb, warning, act) =>
    button(verb, () => ask(`${verb} ${name}?`, verb, h("p", warning), act, "danger"), "small");
  const direct = (verb, act) => {
    const failed = (error) => dialog(`${verb} ${name}`, h("p.problem", { role: "alert" }, problemOf(error)));
    return button(verb, () => act(null, toast).catch(failed), "small");
  };
  const change = (method, route, past, holds) => {
    const send = verified(
      () => call(method, path + route),
      async () => holds((await current()).status),
    );
    return (values, say) => send(values, say).then(() => done(`${name} is ${past}.`));
  };
  return [
    button("Edit", () => edit(path, done).catch((error) => done(error.message)), "small"),
    principal
      ? direct("Challenge", async () =>
          showOnce("The challenge", { Code: (await call("POST", `${path}/challenge`)).challenge }),
        )
      : button("Rotate", () => rotate(name, path, reload), "small"),
    status === "suspended"
      ? direct(
          "Resume",
          change("POST", "/resume", "resumed", (now) => !["suspended", "deleted"].includes(now)),
        )
      : confirmed(
          "Suspend",
          `Its requests are refused until it is resumed.${queue("goes on filling")}`,
          change("POST", "/suspend", "suspended", (now) => now === "suspended"),
        ),
    confirmed(
      "Delete",
      `This cannot be undone.${queue("goes with it, dead letters included")}`,
      change("DELETE", "", "deleted", (now) => now === "deleted"),
    ),
  ];
}

/** Follows the old secret's use for as long as it works, and the cell is on the page. */
function statusCell(connection) {
  const [cell, path] = [h("td"), `${tenant()}/connections/${connection.client_id}`];
  function draw(now, error) {
    const about = error ? h("p.problem", `The old secret's use is not known. ${error.message}`) : oldSecret(now);
    fill(cell, statusBadge(now.status), about);
    const again = () => cell.isConnected && get(path).then(draw, (failed) => draw(now, failed));
    if (hasOldSecret(now)) setTimeout(again, untilNextLook(now));
  }
  draw(connection);
  return cell;
}

/** An earlier release took such a grant, which has never been a pattern. */
const literal = (id) => id !== "*" && /[*?]/.test(id) && h("p.problem", `${id} matches only that exact id.`);

function listing(connections, reload) {
  if (!connections.length)
    return empty("No connections", "A system needs one to publish or to consume, and a screen to show the wall.");
  const admin = session.role === "admin";
  const chips = (values) => (values.length ? values.map((value) => h("span.chip", value)) : h("span.muted", "None"));
  const row = (each) => {
    const limits = [
      each.daily_quota != null && `${each.daily_quota.toLocaleString("en")} a day`,
      each.rate_limit != null && `${each.rate_limit.toLocaleString("en")} a second`,
      each.role === "consumer" &&
        (each.max_receives ? `Dead after ${count(each.max_receives, "receive")}` : "No limit on receives"),
      each.role === "consumer" &&
        (each.kill_wait_seconds ? `A kill waits up to ${each.kill_wait_seconds} s` : "A kill waits its turn"),
    ];
    const filtered = ["producer", "consumer"].includes(each.role);
    return h(
      "tr",
      h(
        "td.name",
        h("strong", each.name),
        h("p.mono.muted", each.client_id),
        each.principal && h("p.muted", each.principal.issuer),
        each.jwks_uri && h("p.muted", `Keys: ${each.jwks_uri}`),
      ),
      h(
        "td",
        each.role,
        each.read_snapshots && h("p.muted", "reads snapshots"),
        each.skills.map((it) => h("p.muted", `${it.skill_id} (${it.instance_label}${it.paused ? ", paused" : ""})`)),
        each.push_url && h("p", pushButton(each)),
      ),
      statusCell(each),
      h("td", filtered && [chips(each.system_ids), each.system_ids.map(literal)]),
      h("td", filtered && chips(each.message_types)),
      h("td", limits.filter(Boolean).join(", ")),
      admin && h("td.end", actions(each, reload)),
    );
  };
  const titles = ["Name", "Role", "Status", "Systems", "Message types", "Limits", admin && "Manage"];
  return table(titles, h("tbody", connections.map(row)));
}

export function newWorkspace() {
  const pattern = "\\s*[A-Za-z0-9][A-Za-z0-9_\\-]*\\s*";
  const title = "Use only letters, digits, - and _, and start with a letter or digit.";
  const input = h("input", { name: "name", required: true, maxlength: 63, pattern, title });
  const name = field("Name", input, "Letters, digits, - and _.");
  const create = verified(
    (values) => call("POST", "/v1/tenants", values),
    async (values) => (await all("/v1/tenants")).find((each) => each.name === values.name),
  );
  ask("New workspace", "Create", name, async (values, say) => {
    tab.workspace = (await create({ name: values.name.trim() }, say)).name;
    reloadInChosenWorkspace();
  });
}

export function connectionsView() {
  const list = h("section.card", { "aria-label": "Connections" });
  const settings = h("div");
  const reload = () => load(list, async () => listing(await all(`${tenant()}/connections`), reload));
  reload();
  const showPolicy = () => load(settings, async () => policy(await get(tenant()), showPolicy));
  showPolicy();
  const tools = [
    session.busAdmin && button("New workspace", newWorkspace),
    session.role === "admin" && button("New connection", () => newConnection(reload), "primary"),
  ];
  return [
    head("Connections", "Who may use this workspace, and for what.", tools),
    list,
    h("section.card.pad", h("h2", "Policy"), settings),
    session.role === "admin" && workspaceUpkeep(),
  ];
}
