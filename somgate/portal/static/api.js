// Calls the JSON routes. The token lasts as long as the tab; a secret is only ever held in memory.

export const session = { who: null, role: null, busAdmin: false, index: true, workspace: null };
let credentials = null;

// Behind a proxy the portal may lie under a path prefix, on an origin that other buses and programs share.
const ROOT = new URL("..", import.meta.url).pathname;
export const underRoot = (path) => ROOT + path.slice(1);
const storageKey = (name) => `somgate ${ROOT} ${name}`;
const keptKey = (name) => `somgate kept ${ROOT} ${name}`;
const PATIENCE = 30_000;

const storage = (keyOf) =>
  new Proxy(sessionStorage, {
    get: (held, name) => held[keyOf(name)],
    set: (held, name, value) => Reflect.set(held, keyOf(name), value),
  });
const clear = (keyOf) =>
  Object.keys(sessionStorage).forEach((key) => key.startsWith(keyOf("")) && sessionStorage.removeItem(key));

/** This bus's part of the tab's storage. `kept` outlasts a sign-in that ends by itself. */
export const tab = storage(storageKey);
export const kept = storage(keptKey);

class Unanswered extends Error {}

/** Whether a request that failed so may have taken effect. */
export const inDoubt = (error) => error instanceof Unanswered || error.status >= 500;

export class Refusal extends Error {
  constructor(status, body) {
    super(body.message ?? body.error_description ?? `The server answered with status ${status}.`);
    this.status = status;
    this.rule = body.violations?.[0].rule;
  }
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));
export const address = (view, values = {}) => `#/${view}?${query(values)}`.replace(/\?$/, "");
export const tenant = () => `/v1/tenants/${encodeURIComponent(session.workspace)}`;

// An integer past 2^53 stays as the digits that were sent.
const exact = (_, value, context) =>
  typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER && context ? context.source : value;

function unanswered(error) {
  throw new Unanswered(
    error.name === "TimeoutError" ? "The bus did not answer in time." : "The bus cannot be reached.",
  );
}

async function send(path, options) {
  // Without credentials, a 401 cannot raise the browser's own password box.
  const response = await fetch(underRoot(path), { credentials: "omit", ...options }).catch(unanswered);
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

export async function request(method, path, body, options = {}, mayRenew = true) {
  const headers = { ...options.headers, Authorization: `Bearer ${tab.token}` };
  const text = typeof body === "object" ? JSON.stringify(body) : body;
  if (body !== undefined) headers["Content-Type"] = "application/json";
  try {
    return await send(path, { ...options, method, headers, body: text });
  } catch (error) {
    if (error.status !== 401) throw error;
    if (mayRenew && credentials) {
      try {
        await signIn(credentials);
        return request(method, path, body, options, false);
      } catch (renewal) {
        if (renewal.status !== 401) throw renewal; // an outage is no reason to sign out
      }
    }
    if (session.who) signOut("Your session has ended. Sign in again.");
    throw error;
  }
}

export async function call(method, path, body, headers) {
  const response = await request(method, path, body, { headers, signal: AbortSignal.timeout(PATIENCE) });
  return JSON.parse(await response.text().catch(unanswered), exact);
}

export const get = (path, values = {}) => call("GET", `${path}?${query(values)}`);

export async function all(path, values) {
  const items = [];
  for (let page = { next: undefined }; page.next !== null; items.push(...page.items)) {
    page = await get(path, { ...values, limit: 500, cursor: page.next });
  }
  return items;
}

export async function signIn(given) {
  const body = query({ grant_type: "client_credentials", ...given });
  tab.token = (await (await send("/v1/oauth/token", { method: "POST", body })).json()).access_token;
  credentials = given;
}

export function forget() {
  credentials = session.who = session.role = null;
  clear(storageKey);
}

/** With no `reason`, it was asked for. */
export function signOut(reason) {
  if (!reason) clear(keptKey);
  forget();
  dispatchEvent(new CustomEvent("signedout", { detail: reason }));
}
