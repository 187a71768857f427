import { all, call, get, tab, tenant } from "./api.js";
import { badge, button, empty, failure, fill, h, head, load, select } from "./dom.js";
import { formatted, lineAt, linesOf, marked } from "./json.js";
import { findingList } from "./record.js";

const OUTCOMES = {
  passed: ["✓", "Passed"],
  noted: ["!", "Noted"],
  refused: ["✕", "Refused"],
  duplicate: ["=", "Duplicate"],
  skipped: ["–", "Not applied"],
  not_reached: ["", "Not reached"],
};

/** A trial's results, or without any the stages that it will have. */
function stages(listed, results) {
  const outcomes = new Map(results?.map(({ stage, outcome }) => [stage, outcome]));
  const shown = listed.filter((stage) => (results ? outcomes.has(stage.id) : stage.in_playground));
  return shown.map(({ id, title }) => {
    const outcome = outcomes.get(id);
    const [sign, word] = OUTCOMES[outcome] ?? ["", "Waiting"];
    return h(
      `li.${outcome ?? "waiting"}`,
      h("i", { "aria-hidden": "true" }, sign),
      h("strong", title),
      h("span", word),
    );
  });
}

function summary({ status, verdict }) {
  if (verdict.duplicate) return [badge("info", status), h("h2", "Already accepted: a resend would publish nothing")];
  if (verdict.accepted) return [badge("good", status), h("h2", "It would be accepted")];
  return [badge("bad", status), h("h2", "It would be refused")];
}

export function playgroundView({ rule }) {
  const pipeline = h("ol.card.pipeline", { "aria-label": "Stages" });
  const editor = h("textarea.editor", {
    "aria-label": "Message",
    spellcheck: "false",
    placeholder: "Paste a SOM message",
  });
  const result = h(
    "section.card.result",
    { "aria-label": "Verdict" },
    empty("No verdict yet", "Paste a message or pick an example, then check it."),
  );
  const picker = h("span");
  let latest = 0;
  let listed = [];

  async function listStages() {
    if (!listed.length) listed = await all("/v1/stages");
  }

  function write(text) {
    editor.value = text;
    editor.oninput();
  }
  editor.value = tab.draft ?? "";
  editor.oninput = () => (tab.draft = editor.value.length < 1e6 ? editor.value : "");
  editor.onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && check();

  function point(pointer) {
    const lines = linesOf(editor.value);
    if (!lines) return;
    const { start, end } = lineAt(lines, pointer);
    editor.setSelectionRange(start, start);
    editor.focus();
    editor.setSelectionRange(start, end);
  }

  function check() {
    const [text, turn, view] = [editor.value, ++latest, h("div")];
    fill(pipeline, stages(listed));
    fill(result, view);
    load(view, async () => {
      const trial = await call("POST", `${tenant()}/playground`, text);
      await listStages();
      if (turn === latest) fill(pipeline, stages(listed, trial.stages));
      const { violations, tolerated = [], truncated } = trial.verdict;
      const [findings, tone] = violations ? [violations, "bad"] : [tolerated, "warn"];
      const message = marked(text, findings, tone);
      const choose = (number) => (message.reveal(number), point(findings[number].path));
      return [
        h("header.bar", { role: "status" }, summary(trial)),
        findingList(findings, tone, choose),
        truncated && h("p.notice", "There are more: the list is capped."),
        message.node,
      ];
    });
  }

  async function offerExamples() {
    const samples = await all("/v1/samples");
    const onchange = ({ target }) => target.value && write(JSON.stringify(samples[target.value].message, null, 2));
    const options = samples.map((sample, number) => [String(number), sample.message_type]);
    fill(picker, select({ "aria-label": "Example", onchange }, [["", "Start from an example"], ...options]));
    const example = rule && (await get(`/v1/rules/${encodeURIComponent(rule)}`)).example;
    if (example?.message) {
      const text = typeof example.message === "string" ? example.message : JSON.stringify(example.message, null, 2);
      write(text.padEnd(example.pad_to));
      check();
    }
  }
  const showStages = () => pipeline.hasChildNodes() || fill(pipeline, stages(listed));
  Promise.all([listStages().then(showStages), offerExamples()]).catch((error) => fill(result, failure(error)));

  const run = button("Check", check, "primary");
  run.title = "Ctrl+Enter";
  return [
    head("Playground", "Runs the gateway's own stages against this workspace's live stories. Nothing is published."),
    pipeline,
    h(
      "div.split",
      h(
        "section.card",
        h(
          "header.bar",
          picker,
          button("Format", () => write(formatted(editor.value))),
          run,
        ),
        editor,
      ),
      result,
    ),
  ];
}
