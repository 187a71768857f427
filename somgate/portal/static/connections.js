import { all, call, get, session, tab, tenant } from "./api.js";
import { ask, badge, button, dialog, empty, facts, field, form, h, head, load, select, toast } from "./dom.js";

const TONES = { active: "good", suspended: "warn", unverified: "info" };
const ROLES = [
  ["producer", "Producer: publishes messages"],
  ["auditor", "Auditor: reads everything, changes nothing"],
  ["admin", "Admin: manages this workspace"],
];

function grantFields({ system_ids = [], message_types = ["*"], daily_quota, rate_limit }) {
  const list = (name, values) => h("textarea.mono", { name, rows: 3, spellcheck: "false" }, values.join("\n"));
  const number = (name, value, more) => h("input", { name, value, type: "number", ...more });
  return h(
    "div.pair",
    field("System ids", list("system_ids", system_ids), "One a line, or * for any."),
    field("Message types", list("message_types", message_types), "One a line: a type, link.* or *."),
    field(
      "Daily quota",
      number("daily_quota", daily_quota, { min: 0, placeholder: "None" }),
      "Accepted messages per UTC day.",
    ),
    field(
      "Rate limit",
      number("rate_limit", rate_limit, { min: 0.001, step: "any", placeholder: "Default" }),
      "Requests a second.",
    ),
  );
}

function grantsOf(values) {
  const lines = (text) =>
    text
      .split("\n")
      .map((line) => line.trim())
      .filter(Boolean);
  const number = (text) => (text === "" ? null : Number(text));
  return {
    name: values.name,
    system_ids: lines(values.system_ids),
    message_types: lines(values.message_types),
    daily_quota: number(values.daily_quota),
    rate_limit: number(values.rate_limit),
  };
}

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
  const grants = grantFields({});
  const role = select({ name: "role", onchange: () => (grants.hidden = role.value !== "producer") }, ROLES);
  ask(
    "New connection",
    "Create",
    [nameField(), field("Role", role), grants, session.busAdmin && outside],
    async (values) => {
      const { issuer, audience, subject } = values;
      const principal = issuer || audience || subject ? { issuer, audience, subject } : null;
      const asked = { ...grantsOf(values), role: values.role, principal, jwks_uri: values.jwks_uri || null };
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
  const done = (text) => (toast(text), reload());
  const confirmed = (verb, warning, act) =>
    button(verb, () => ask(`${verb} ${name}?`, verb, h("p", warning), act, "danger"), "small");
  const direct = (verb, act) => button(verb, () => act().catch((error) => toast(error.message)), "small");
  const edit = async (values) => {
    await call("PATCH", path, grantsOf(values));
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
      : confirmed("Suspend", "Its requests are refused until it is resumed.", () =>
          call("POST", `${path}/suspend`).then(() => done(`${name} is suspended.`)),
        ),
    confirmed("Delete", "This cannot be undone.", () => call("DELETE", path).then(() => done(`${name} is deleted.`))),
  ];
}

function table(connections, reload) {
  if (!connections.length) return empty("No connections", "A system needs one to publish, and a person to sign in.");
  const admin = session.role === "admin";
  const chips = (values) => (values.length ? values.map((value) => h("span.chip", value)) : h("span.muted", "None"));
  const row = (each) => {
    const limits = [
      each.daily_quota != null && `${each.daily_quota.toLocaleString("en")} a day`,
      each.rate_limit != null && `${each.rate_limit.toLocaleString("en")} a second`,
    ];
    return h(
      "tr",
      h(
        "td.name",
        h("strong", each.name),
        h("p.mono.muted", each.client_id),
        each.principal && h("p.muted", each.principal.issuer),
        each.jwks_uri && h("p.muted", `Keys: ${each.jwks_uri}`),
      ),
      h("td", each.role),
      h("td", badge(TONES[each.status], each.status)),
      h("td", each.role === "producer" && chips(each.system_ids)),
      h("td", each.role === "producer" && chips(each.message_types)),
      h("td", limits.filter(Boolean).join(", ")),
      admin && h("td.end", actions(each, reload)),
    );
  };
  const titles = ["Name", "Role", "Status", "Systems", "Message types", "Limits", admin && "Manage"].filter(Boolean);
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        titles.map((title) => h("th", { scope: "col" }, title)),
      ),
    ),
    h("tbody", connections.map(row)),
  );
}

function policy({ ownership, unknown_types }) {
  const owners = "A snapshot from a system that does not own the story";
  const unknown = "A message type that SOM has no schema for";
  const choices = (lenient) => [
    [lenient, "Accept it with a note"],
    ["refuse", "Refuse it"],
  ];
  if (session.role !== "admin") {
    const word = (value) => (value === "refuse" ? "Refused" : "Accepted with a note");
    return h("dl.facts.list", facts({ [owners]: word(ownership), [unknown]: word(unknown_types) }));
  }
  const fields = h(
    "div.pair",
    field(owners, select({ name: "ownership" }, choices("warn"), ownership)),
    field(unknown, select({ name: "unknown_types" }, choices("allow"), unknown_types)),
  );
  return form(
    "Save the policy",
    fields,
    (values) => call("PATCH", tenant(), values).then(() => toast("The policy is saved.")),
    "plain",
  );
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
  const reload = () => load(list, async () => table(await all(`${tenant()}/connections`), reload));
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
