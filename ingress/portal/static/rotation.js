// Rotating a connection's secret, and whether the old one is still in use.
import { call, get } from "./api.js";
import { ask, badge, field, h, select, time } from "./dom.js";
import { showSecret } from "./new-connection.js";
import { verified } from "./outcome.js";

const OVERLAPS = [
  [0, "Not at all: it has leaked"],
  [3600, "For an hour"],
  [86_400, "For a day"],
  [604_800, "For a week"],
  [2_592_000, "For 30 days"],
];
const IN_USE = 180_000; // the bus notes one use in each minute

export function rotate(name, path, reload) {
  async function act(values, say) {
    const overlap_seconds = Number(values.overlap_seconds);
    const { rotated_at } = await get(path).catch((error) => Promise.reject(new Error(error.message)));
    const send = verified(
      () => call("POST", `${path}/rotate`, { overlap_seconds }),
      async () => (await get(path)).rotated_at !== rotated_at,
    );
    const rotated = await send(values, say);
    reload();
    if (rotated.client_secret) return showSecret(rotated);
    const old = overlap_seconds ? "The old secret still works" : "The old secret has stopped working";
    throw new Error(`${old}, but the answer with the new one was lost. Rotate again.`);
  }
  const overlap = field(
    "The old secret goes on working",
    select({ name: "overlap_seconds" }, OVERLAPS),
    "Then every earlier secret and its tokens stop. Give a running system time to change over.",
  );
  ask(`Rotate ${name}?`, "Rotate", overlap, act, "danger");
}

export const hasOldSecret = ({ old_secret_ends_at: end }) => end != null && Date.parse(end) > Date.now();

/** Whoever has just rotated is watching, and must not take a running system for one that has changed over. */
export const untilNextLook = ({ rotated_at, old_secret_used_at: used }) =>
  !used && Date.now() - Date.parse(rotated_at) < 60_000 ? 2000 : 10_000;

export function oldSecret(connection) {
  if (!hasOldSecret(connection)) return null;
  const { old_secret_ends_at: end, old_secret_used_at: used } = connection;
  return [
    used && Date.now() - Date.parse(used) < IN_USE && h("p", badge("warn", "old secret in use")),
    h("p.muted", "The old secret works until ", time(end), "."),
    h("p.muted", used ? ["It was last used at about ", time(used), "."] : "No use has been seen since the rotation."),
  ];
}
