// A workspace's policy: a form for admins, and a list for auditors.
import { call, session, tenant } from "./api.js";
import { ask, checkbox, facts, field, form, h, select, toast } from "./dom.js";

// Each member, its label, and the value that accepts.
const VERDICTS = [
  ["ownership", "A snapshot from a system that does not own the story", "warn"],
  ["unknown_types", "A message type that SOM has no schema for", "allow"],
  ["killed_stories", "A link that is committed or cleared for a killed story", "warn"],
];
const SWITCHES = [
  ["keep_snapshots", "Keep each story's latest snapshot", "It then outlasts the accepted topic's retention."],
  ["own_topics", "Copy its records to topics of its own", "For Kafka readers who may see no other workspace."],
];
const REMOVAL =
  "The kept snapshots are removed. If you turn this on again, only those that the accepted topic still holds come back.";

export function policy(saved) {
  if (session.role !== "admin") {
    const pairs = [
      ...VERDICTS.map(([name, label]) => [label, saved[name] === "refuse" ? "Refused" : "Accepted with a note"]),
      ...SWITCHES.map(([name, label]) => [label, saved[name] ? "Yes" : "No"]),
    ];
    return h("dl.facts.list", facts(Object.fromEntries(pairs)));
  }
  const choices = (lenient) => [
    [lenient, "Accept it with a note"],
    ["refuse", "Refuse it"],
  ];
  const fields = [
    h(
      "div.pair.level",
      VERDICTS.map(([name, label, lenient]) => field(label, select({ name }, choices(lenient), saved[name]))),
    ),
    h(
      "div.pair",
      SWITCHES.map(([name, label, hint]) => checkbox(label, name, saved[name], hint)),
    ),
  ];

  async function submit(values) {
    const wanted = [
      ...VERDICTS.map(([name]) => [name, values[name]]),
      ...SWITCHES.map(([name]) => [name, name in values]),
    ];
    // Only what was changed here, so that a form left open cannot undo another admin's change.
    const changes = Object.fromEntries(wanted.filter(([name, value]) => value !== saved[name]));
    const save = async () => {
      await call("PATCH", tenant(), changes);
      Object.assign(saved, changes);
      toast("The policy is saved.");
    };
    if (!Object.keys(changes).length) toast("Nothing was changed.");
    else if (changes.keep_snapshots !== false) await save();
    else ask("Stop keeping snapshots?", "Remove them", h("p", REMOVAL), save, "danger");
  }
  return form("Save the policy", fields, submit, "plain");
}
