// The members of a connection that its role has, as fields of a form.
import { checkbox, field, fill, h, select } from "./dom.js";
import { checked } from "./field-problems.js";
import { skillsField, skillsOf } from "./skills.js";

const STARTS = [
  ["now", "New messages"],
  ["snapshots", "The latest snapshots"],
  ["time", "Messages since…"],
];
const TYPE = /^(\*|[a-z][a-z0-9_.]*(\.\*)?)$/;
const [MOST_ENTRIES, LONGEST_ENTRY] = [256, 256];

const list = (name, values) => h("textarea.mono", { name, rows: 3, spellcheck: "false" }, values.join("\n"));
const number = (name, value, more) => h("input", { name, value, type: "number", ...more });

export const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);

export const urlInput = (name, value, placeholder) =>
  h("input", { name, value, placeholder, type: "url", maxlength: 1024, spellcheck: "false", autocomplete: "off" });

export function nameField(value) {
  const input = h("input", { name: "name", value, required: true, maxlength: 256 });
  return field("Name", checked(input, (name) => !name.trim() && "The name is blank."));
}

/** A system id may hold a comma or a space, so a line that is `held` already stays whole. */
function entries(text, separator, held = []) {
  const split = (line) => (held.includes(line) ? line : line.split(separator).map((each) => each.trim()));
  return [...new Set(text.split(/\r?\n/).flatMap(split).filter(Boolean))];
}
const systemsIn = (text, held) => entries(text, /[,;\t]/, held);
const typesIn = (text) => entries(text, /[,;\s]/);

function tooMuch(given) {
  if (given.length > MOST_ENTRIES) return `Give ${MOST_ENTRIES} at most.`;
  return given.some((each) => [...each].length > LONGEST_ENTRY) && `Each may have ${LONGEST_ENTRY} characters at most.`;
}

function wrongWithSystems(role, systems) {
  if (role === "producer" && !systems.length)
    return "A producer needs a system id, or * for any. To stop it, suspend it.";
  return tooMuch(systems);
}

function wrongWithTypes(role, types) {
  if (!types.length)
    return `With no message type it could ${role === "producer" ? "send" : "get"} nothing. Name one, or * for all.`;
  const wrong = types.find((each) => !TYPE.test(each));
  return tooMuch(types) || (wrong && `"${wrong}" is no type. Give one in lower case, a prefix such as link.*, or *.`);
}

function startFields() {
  const input = h("input", { name: "since", type: "datetime-local", step: 1, required: true, max: "9999-12-31T23:59" });
  checked(input, (when) => new Date(when) > new Date() && "That is in the future. A queue can only start in the past.");
  const since = field("Since", input, "In this browser's time zone.");
  const start = select({ name: "start" }, STARTS);
  start.onchange = () => (since.hidden = input.disabled = start.value !== "time");
  start.onchange();
  return [field("Starts with", start, "Snapshots need the policy that keeps them."), since];
}

/**
 * For a connection, or for `{role}` to make a new one. `showRole(role)` shows that role's fields in `node`.
 * Every field keeps its value while it is out of the form.
 */
export function grantFields(connection) {
  const { client_id, system_ids = [], message_types = ["*"], max_receives = 10, kill_wait_seconds = 5 } = connection;
  let { role } = connection;
  // What is stored already does not stand in the way of another edit.
  const grant = (control, check) =>
    checked(control, (text) => !(client_id && text === control.defaultValue) && check(text));
  const systems = grant(list("system_ids", system_ids), (text) => wrongWithSystems(role, systemsIn(text, system_ids)));
  const types = grant(list("message_types", message_types), (text) => wrongWithTypes(role, typesIn(text)));
  const systemsHint = h("span");
  const filters = [
    field("System ids", systems, systemsHint),
    field("Message types", types, "Each is a type, link.* or *."),
  ];
  const quota = field(
    "Daily quota",
    number("daily_quota", connection.daily_quota, { min: 0, max: 1e12, placeholder: "None" }),
    "Accepted messages per UTC day.",
  );
  const receives = field(
    "Most receives",
    number("max_receives", max_receives, { min: 1, max: 1e6, placeholder: "No limit" }),
    "Then a message becomes a dead letter.",
  );
  const killWait = field(
    "Kill wait",
    number("kill_wait_seconds", kill_wait_seconds, { min: 0.1, max: 43_200, step: "any", placeholder: "Off" }),
    "The most seconds that a kill waits. If empty, it waits its turn.",
  );
  const rate = field(
    "Rate limit",
    number("rate_limit", connection.rate_limit, { min: 0.001, max: 1e9, step: "any", placeholder: "Default" }),
    "Requests a second.",
  );
  const push = field(
    "Push URL",
    urlInput("push_url", connection.push_url, "None: it pulls"),
    "Each message is posted there, and the queue cannot be pulled.",
  );
  const snapshots = checkbox(
    "May read snapshots",
    "read_snapshots",
    connection.read_snapshots,
    "The latest of every story, if the workspace keeps them.",
  );
  const ofRole = {
    producer: [filters, quota, rate, snapshots],
    consumer: [filters, receives, killWait, rate, push, !client_id && startFields()],
  };
  const [node, skills] = [h("div.stack"), skillsField(connection.skills ?? [])];
  function showRole(chosen) {
    role = chosen;
    systemsHint.textContent =
      role === "consumer"
        ? "Whose messages it gets: exact ids split by commas or lines, or * for all."
        : "Exact ids split by commas or lines, or * for any.";
    fill(node, h("div.pair", ofRole[role] ?? rate), role === "consumer" && skills);
  }
  showRole(role);
  return { node, showRole };
}

/** The members that the form's `values` give. Those that it had no field for are left out. */
export function grantsOf({ role, system_ids: held }, values) {
  const amount = (text) => (text === "" ? null : text && Number(text));
  const filtered = "system_ids" in values;
  return {
    name: values.name.trim(),
    system_ids: filtered ? systemsIn(values.system_ids, held) : undefined,
    message_types: filtered ? typesIn(values.message_types) : undefined,
    daily_quota: amount(values.daily_quota),
    rate_limit: amount(values.rate_limit),
    max_receives: amount(values.max_receives),
    kill_wait_seconds: amount(values.kill_wait_seconds),
    push_url: role === "consumer" ? values.push_url.trim() || null : undefined,
    skills: role === "consumer" ? skillsOf(values) : undefined,
    start: values.start === "time" ? new Date(values.since).toISOString() : values.start,
    read_snapshots: role === "producer" ? "read_snapshots" in values : undefined,
  };
}
