// Lays JSON out from its own tokens. Nothing is parsed into a number, so 1.10 and 2^53+1 stay as sent.
import { h } from "./dom.js";

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s"{}[\],:]+/g;
const DEEPEST_INDENT = 40;

/** Lines of {depth, tokens, pointer, start, end}, or null if the text is not JSON. A closing line has no pointer. */
export function linesOf(text) {
  try {
    JSON.parse(text.replace(/^\ufeff/, ""));
  } catch {
    return null;
  }
  const lines = [];
  const open = [];
  let line = null;
  let last = "";
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    const closes = token === "}" || token === "]";
    const follows = last === "" || last === "," || last === "{" || last === "[";
    let kind = token[0] === '"' ? "string" : /^[{}[\],:]/.test(token) ? "mark" : "literal";
    if (closes) open.pop();
    if (closes !== follows) {
      line = { depth: Math.min(open.length, DEEPEST_INDENT), tokens: [], pointer: null, start: index };
      lines.push(line);
      const parent = open.at(-1);
      if (!closes && parent?.object) kind = "key";
      if (!closes) line.pointer = parent ? `${parent.pointer}/${parent.object ? step(token) : parent.length++}` : "";
    }
    if (token === "{" || token === "[") open.push({ pointer: line.pointer, object: token === "{", length: 0 });
    line.tokens.push([kind, token === ":" ? ": " : token]);
    line.end = index + token.length;
    last = token;
  }
  return lines;
}

const step = (key) => JSON.parse(key).replaceAll("~", "~0").replaceAll("/", "~1");

export function formatted(text) {
  const write = (line) => "  ".repeat(line.depth) + line.tokens.map(([, token]) => token).join("");
  return linesOf(text)?.map(write).join("\n") ?? text;
}

/** The line of a pointer, or of the nearest place around it that exists. */
export function lineAt(lines, pointer) {
  for (let at = pointer; ; at = at.slice(0, Math.max(0, at.lastIndexOf("/")))) {
    const line = lines.find((each) => each.pointer === at);
    if (line) return line;
  }
}

/** The message, with each finding's number at its place. `reveal(n)` scrolls to finding n. */
export function marked(text, findings, tone) {
  const lines = linesOf(text);
  const places = new Map();
  const node = h("div.code", { tabindex: 0, role: "region", "aria-label": "The message" });
  if (lines) {
    for (const line of lines) {
      const tokens = line.tokens.map(([kind, token]) => (kind === "mark" ? token : h(`span.${kind}`, token)));
      node.append((line.node = h("div.line", h("span.text", "  ".repeat(line.depth), tokens))));
    }
    findings.forEach((found, number) => {
      if (found.path == null) return;
      const line = lineAt(lines, found.path);
      line.node.classList.add("hit", tone);
      line.node.append(h("span.pin", { title: found.message }, h("b", number + 1), found.rule));
      places.set(number, line.node);
    });
  } else {
    node.append(brokenText(text, findings[0], places));
  }
  const reveal = (number) => {
    if (places.has(number)) node.scrollTop = places.get(number).offsetTop - node.clientHeight / 3;
  };
  requestAnimationFrame(() => reveal(0));
  return { node, reveal };
}

/** The JSON stage names the byte at which it gave up. */
function brokenText(text, found, places) {
  const byte = found?.rule === "message.not_json" && found.message.match(/\(byte (\d+)\)/);
  if (!byte) return h("pre", text);
  const before = new TextDecoder("utf-8", { ignoreBOM: true }).decode(new TextEncoder().encode(text).slice(0, byte[1]));
  const [fault = ""] = text.slice(before.length);
  places.set(0, h("mark", fault.trim() ? fault : ` ${fault}`));
  return h("pre", before, places.get(0), text.slice(before.length + fault.length));
}
