import { actionRow } from "./actions.js";
import { address, all, get, query, request, session, tenant } from "./api.js";
import { chart } from "./chart.js";
import { badge, button, empty, failure, field, fill, h, head, loading, select, time, toast } from "./dom.js";
import { evidenceButton, saveExport } from "./evidence.js";
import { feedTable, repeat } from "./feed.js";
import { ruleLink, sender, showRecord, storyLink } from "./record.js";

const RANGES = [
  ["900", "Last 15 minutes"],
  ["3600", "Last hour"],
  ["86400", "Last 24 hours"],
  ["604800", "Last 7 days"],
  ["all", "All time"],
  ["custom", "Between…"],
];
const SOURCES = [["", "Any"], ...["schema", "conformance", "sequence", "policy"].map((name) => [name, name])];

function tabs(view, bus) {
  const tab = (label, name, scope) =>
    h(
      "a",
      { href: address(name, { bus: scope }), "aria-current": name === view && scope === bus ? "page" : null },
      label,
    );
  const ofBus = session.busAdmin && [tab("Unidentified callers", "audit", "1"), tab("Bus events", "actions", "1")];
  return h("nav.tabs", { "aria-label": "Audit" }, tab("Refusals", "audit"), tab("Admin actions", "actions"), ofBus);
}

function refusalRow(scope, item) {
  const [first, ...others] = item.violations;
  const extra = [others.length > 0 && `+${others.length} more`, item.attempts > 1 && `× ${item.attempts}`].filter(
    Boolean,
  );
  return h(
    "tr",
    h("td", time(item.received_at)),
    h("td", badge(item.status === 429 || item.status >= 500 ? "warn" : "bad", item.status)),
    h(
      "td.main",
      ruleLink(first.rule),
      extra.map((text) => h("span.source", text)),
      h("p.clip", { title: first.message }, first.message),
    ),
    h("td", h("span.clip", sender(item))),
    h("td", item.story_id != null && h("span.clip", item.producer ? storyLink(item.story_id) : item.story_id)),
    h(
      "td.end",
      button("Body", () => showRecord(scope, item.id), "small"),
    ),
  );
}

function filterForm(state, changed, signal) {
  const text = (name, more) =>
    h("input", { name, value: state[name], placeholder: "Any", spellcheck: "false", ...more });
  const rules = h("datalist", { id: "rule-ids" });
  const known = [["", "Any"], ...(state.producer ? [[state.producer, state.producer]] : [])];
  const producers = select({ name: "producer" }, known, state.producer);
  const between = [
    field("From", text("from", { type: "datetime-local" })),
    field("Until", text("to", { type: "datetime-local" })),
  ];
  const node = h(
    "form.filters",
    { "aria-label": "Filters" },
    field("Rule", text("rule", { list: "rule-ids" })),
    field("Source", select({ name: "source" }, SOURCES, state.source)),
    field("Producer", producers),
    field("Story", text("story_id")),
    field("Time", select({ name: "range" }, RANGES, state.range ?? "3600")),
    between,
    rules,
  );
  node.onsubmit = (event) => event.preventDefault();
  node.onchange = () => {
    for (const each of between) each.hidden = node.elements.range.value !== "custom";
    changed(Object.fromEntries([...new FormData(node)].filter(([, value]) => value)));
  };
  const offer = ([entries, connections]) => {
    if (signal.aborted) return;
    fill(
      rules,
      entries.filter((rule) => rule.status).map((rule) => h("option", { value: rule.id })),
    );
    for (const { client_id, name } of connections.filter((each) => each.role === "producer")) {
      const option = [...producers.options].find((each) => each.value === client_id);
      fill(option ?? producers.appendChild(h("option", { value: client_id })), name);
    }
  };
  Promise.all([all("/v1/rules"), all(`${tenant()}/connections`)]).then(offer, (error) => toast(error.message));
  return node;
}

function filtersOf({ range, from, to, ...others }) {
  if (range === "custom")
    return { ...others, since: from && new Date(from).toISOString(), until: to && new Date(to).toISOString() };
  return { ...others, since: range === "all" ? null : new Date(Date.now() - range * 1000).toISOString() };
}

export function auditView({ bus, ...initial }, signal) {
  const scope = bus ? "/v1/bus" : tenant();
  const graph = h("section.card.pad", { "aria-label": "Refusals by rule" });
  const rows = h("section.card", { "aria-label": "Refusals" });
  const live = h("button.button.live", { type: "button", "aria-pressed": "true" }, "Live");
  const isLive = () => live.ariaPressed === "true";
  live.onclick = () => (live.ariaPressed = String(!isLive()));
  let state, watching;

  function watch(chosen) {
    if (JSON.stringify(chosen) === JSON.stringify(state)) return;
    state = chosen;
    watching?.abort();
    watching = new AbortController();
    const until = AbortSignal.any([signal, watching.signal]);
    history.replaceState(null, "", address("audit", { bus, ...chosen }));
    fill(graph, loading());
    let drawn, newest;
    async function drawChart() {
      try {
        const counts = await get(`${scope}/refusals/chart`, filtersOf(chosen));
        if (!until.aborted && drawn !== (drawn = JSON.stringify(counts))) fill(graph, chart(counts, chooseRule));
      } catch (error) {
        if (!until.aborted && !drawn) fill(graph, failure(error, drawChart));
      }
    }
    async function page(cursor) {
      const got = await get(`${scope}/refusals`, { ...filtersOf(chosen), cursor });
      if (!cursor && newest !== (newest = got.items[0]?.id ?? "")) await drawChart();
      return got;
    }
    repeat(() => (!drawn || isLive()) && drawChart(), 15_000, until); // time moves on, even when nothing is refused
    const nothing = () => empty("No refusals", "None matches these filters. New ones show here as they happen.");
    const options = { page, row: (item) => refusalRow(scope, item), nothing, signal: until, live: isLive };
    fill(rows, feedTable(["Received", "Status", "Rule", "Producer", "Story", "Original"], options));
  }

  function chooseRule(rule) {
    filters.elements.rule.value = rule;
    filters.onchange();
  }

  async function download(format) {
    try {
      const response = await request("GET", `${scope}/refusals/export?${query({ ...filtersOf(state), format })}`);
      await saveExport(response, `refusals.${format}`);
    } catch (error) {
      toast(`The export failed. ${error.message}`);
    }
  }

  const filters = filterForm(initial, watch, signal);
  filters.onchange();
  const about = bus
    ? "Refusals of callers who could not be identified. These are samples."
    : "What the bus refused, and why.";
  const exports = [button("Export CSV", () => download("csv")), button("Export JSON Lines", () => download("jsonl"))];
  if (!bus) exports.push(evidenceButton(() => filtersOf(state)));
  return [head("Audit", about, live, exports), tabs("audit", bus), filters, graph, rows];
}

export function actionsView({ bus }, signal) {
  const page = (cursor) => get(`${bus ? "/v1/bus" : tenant()}/actions`, { cursor });
  const nothing = () =>
    empty(
      "Nothing yet",
      bus ? "A loss of intake records would show here." : "Hand-offs, rotations and changes to grants show here.",
    );
  const rows = feedTable(["When", "Who", "Action", "Target", "Details"], { page, row: actionRow, nothing, signal });
  return [head("Audit", "Who changed what, and when."), tabs("actions", bus), h("section.card", rows)];
}
