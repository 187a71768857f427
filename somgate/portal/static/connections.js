import { all, call, get, session, tab, tenant } from "./api.js";
import { ask, badge, button, count, dialog, empty, field, fill, h, head, load, select, table, toast } from "./dom.js";
import { grantFields, grantsOf } from "./grants.js";
import { policy } from "./policy.js";

const TONES = { active: "good", suspended: "warn", unverified: "info" };
export const statusBadge = (status) => badge(TONES[status] ?? "quiet", status);
const ROLES = [
  ["producer", "Producer: publishes messages"],
  ["consumer", "Consumer: pulls messages from its queue"],
  ["auditor", "Auditor: reads everything, changes nothing"],
  ["admin", "Admin: manages this workspace"],
];

const nameField = (value) => field("Name", h("input", { name: "name", value, required: true, maxlength: 256 }));

function showOnce(title, values) {
  const line = ([label, value]) => {
    const input = h("input.mono", { value, readonly: true, "aria-label": label, onfocus: () => input.select() });
    const copy = button("Copy", async () => {
      input.select();
      await navigator.clipboard?.writeText(value).then(
        () => (copy.textContent = "Copied"),
        () => {},
      );
    });
    return h("div.field", h("span", label), h("div.copy", input, copy));
  };
  dialog(title, h("div.stack", h("p.notice", "Copy it now. It is not shown again."), Object.entries(values).map(line)));
}

const showSecret = ({ name, client_id, client_secret }) =>
  showOnce(`The secret of ${name}`, { "Client id": client_id, Secret: client_secret });

function create(reload) {
  const text = (label, name, hint) => field(label, h("input", { name, spellcheck: "false" }), hint);
  const outside = h(
    "details",
    h("summary", "Use an outside OIDC identity instead of a secret"),
    h(
      "div.stack",
      text("Issuer", "issuer"),
      text("Audience", "audience", "The token's aud, or its client_id if it has no aud."),
      text("Subject", "subject"),
      text("Key set URL", "jwks_uri", "Optional. For an issuer whose discovery document cannot be read."),
    ),
  );
  const grants = h("div", grantFields({ role: "producer" }));
  const role = select({ name: "role", onchange: () => fill(grants, grantFields({ role: role.value })) }, ROLES);
  ask(
    "New connection",
    "Create",
    [nameField(), field("Role", role), grants, session.busAdmin && outside],
    async (values) => {
      const { issuer, audience, subject } = values;
      const principal = issuer || audience || subject ? { issuer, audience, subject } : null;
      const asked = {
        ...grantsOf(values.role, values),
        role: values.role,
        principal,
        jwks_uri: values.jwks_uri || null,
      };
      if (asked.role === "producer" && !asked.system_ids.length)
        throw new Error("A producer needs a system id, or * for any.");
      const created = await call("POST", `${tenant()}/connections`, asked);
      if (created.client_secret) showSecret(created);
      reload();
    },
  );
}

function actions(connection, reload) {
  const { name, status, principal } = connection;
  const path = `${tenant()}/connections/${connection.client_id}`;
  const queue = (fate) => (connection.role === "consumer" ? ` Its queue ${fate}.` : "");
  const done = (text) => (toast(text), reload());
  const confirmed = (verb, warning, act) =>
    button(verb, () => ask(`${verb} ${name}?`, verb, h("p", warning), act, "danger"), "small");
  const direct = (verb, act) => button(verb, () => act().catch((error) => toast(error.message)), "small");
  const edit = async (values) => {
    await call("PATCH", path, grantsOf(connection.role, values));
    done("The grants are saved.");
  };
  return [
    button("Edit", () => ask(`Edit ${name}`, "Save", [nameField(name), grantFields(connection)], edit), "small"),
    principal
      ? direct("Challenge", async () =>
          showOnce("The challenge", { Code: (await call("POST", `${path}/challenge`)).challenge }),
        )
      : confirmed("Rotate", "The old secret and its tokens stop working at once.", async () =>
          showSecret(await call("POST", `${path}/rotate`)),
        ),
    status === "suspended"
      ? direct("Resume", () => call("POST", `${path}/resume`).then(() => done(`${name} is resumed.`)))
      : confirmed("Suspend", `Its requests are refused until it is resumed.${queue("goes on filling")}`, () =>
          call("POST", `${path}/suspend`).then(() => done(`${name} is suspended.`)),
        ),
    confirmed("Delete", `This cannot be undone.${queue("goes with it, dead letters included")}`, () =>
      call("DELETE", path).then(() => done(`${name} is deleted.`)),
    ),
  ];
}

function listing(connections, reload) {
  if (!connections.length)
    return empty("No connections", "A system needs one to publish or to consume, and a person to sign in.");
  const admin = session.role === "admin";
  const chips = (values) => (values.length ? values.map((value) => h("span.chip", value)) : h("span.muted", "None"));
  const row = (each) => {
    const limits = [
      each.daily_quota != null && `${each.daily_quota.toLocaleString("en")} a day`,
      each.rate_limit != null && `${each.rate_limit.toLocaleString("en")} a second`,
      each.role === "consumer" &&
        (each.max_receives ? `Dead after ${count(each.max_receives, "receive")}` : "No dead letters"),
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
      h("td", each.role, each.read_snapshots && h("p.muted", "reads snapshots")),
      h("td", statusBadge(each.status)),
      h("td", filtered && chips(each.system_ids)),
      h("td", filtered && chips(each.message_types)),
      h("td", limits.filter(Boolean).join(", ")),
      admin && h("td.end", actions(each, reload)),
    );
  };
  const titles = ["Name", "Role", "Status", "Systems", "Message types", "Limits", admin && "Manage"];
  return table(titles, h("tbody", connections.map(row)));
}

export function newWorkspace() {
  const name = field("Name", h("input", { name: "name", required: true, maxlength: 63 }), "Letters, digits, - and _.");
  ask("New workspace", "Create", name, async (values) => {
    tab.workspace = (await call("POST", "/v1/tenants", values)).name;
    location.reload();
  });
}

export function connectionsView() {
  const list = h("section.card", { "aria-label": "Connections" });
  const settings = h("div");
  const reload = () => load(list, async () => listing(await all(`${tenant()}/connections`), reload));
  reload();
  load(settings, async () => policy(await get(tenant())));
  const tools = [
    session.busAdmin && button("New workspace", newWorkspace),
    session.role === "admin" && button("New connection", () => create(reload), "primary"),
  ];
  return [
    head("Connections", "Who may use this workspace, and for what.", tools),
    list,
    h("section.card.pad", h("h2", "Policy"), settings),
  ];
}
