// Calls the JSON routes. The token lasts as long as the tab; a secret is only ever held in memory.
import {
  askAgain,
  beginSignIn,
  clearSignIn,
  followSignOuts,
  leaveForNextPage,
  ROOT,
  seal,
  signOutEverywhere,
  tab,
} from "./storage.js";

export const session = { who: null, role: null, busAdmin: false, index: true, workspace: null, roles: null };
let credentials = null;
let token; // of the one sign-in that this page serves
let leaving = false;

export const underRoot = (path) => ROOT + path.slice(1);
const PATIENCE = 30_000;
const STANDING_PERIOD = 5000;
const WHEN = { day: "numeric", month: "short", hour: "2-digit", minute: "2-digit" };
const NEVER = new Promise(() => {});

class Unanswered extends Error {}

/** Whether a request that failed so may have taken effect. */
export const inDoubt = (error) => error instanceof Unanswered || error.status >= 500;

export class Refusal extends Error {
  constructor(status, body) {
    super(body.message ?? body.error_description ?? `The server answered with status ${status}.`);
    this.status = status;
    this.rule = body.violations?.[0].rule;
    this.path = body.violations?.[0].path;
  }
}

export const query = (values) => new URLSearchParams(Object.entries(values).filter(([, value]) => value != null));
// A person's links name the workspace, because whoever follows one may have several.
export const address = (view, values = {}) =>
  `#/${view}?${query({ ...values, workspace: session.roles && session.workspace })}`.replace(/\?$/, "");

/** The address may still name the workspace that was left. */
export function reloadInChosenWorkspace() {
  if (session.roles) history.replaceState(null, "", location.hash.split("?")[0]);
  location.reload();
}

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
  if (hasEnded()) return NEVER;
  const headers = { ...options.headers, Authorization: `Bearer ${(token = tab.token)}` };
  const isFile = body instanceof Blob;
  const text = typeof body === "object" && !isFile ? JSON.stringify(body) : body;
  if (body !== undefined) headers["Content-Type"] = isFile ? "application/octet-stream" : "application/json";
  try {
    return await send(path, { ...options, method, headers, body: text });
  } catch (error) {
    if (error.rule === "producer.not_registered" && (await isHalted())) return NEVER;
    if (error.status !== 401) throw error;
    if (mayRenew && (credentials || tab.renewal)) {
      try {
        await renew();
        return request(method, path, body, options, false);
      } catch (renewal) {
        if (renewal.status !== 401) throw renewal; // an outage is no reason to sign out
      }
    }
    if (!session.who) throw error;
    endSession("Sign in again.");
    return NEVER;
  }
}

function endSession(why) {
  if (hasEnded()) return;
  clearSignIn();
  tab.reason = `Your session has ended, as of ${new Date().toLocaleString("en-GB", WHEN)}. ${why}`;
  startAnew();
}

/** For the routes that sign a person in and out, which take no token. */
export async function signInStep(step, body) {
  const options = { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(PATIENCE) };
  const response = await send(`/v1/sign-in/${step}`, { ...options, headers: { "Content-Type": "application/json" } });
  return response.json().catch(unanswered);
}

/** Whether the person's roles have changed. */
export function keepRenewal({ renewal, renew_in, roles, issuer_down }) {
  const [before, standing] = [tab.standing, JSON.stringify([roles, issuer_down])];
  Object.assign(tab, { renewal, standing, renewAt: Date.now() + renew_in * 1000, issuerDown: issuer_down || "" });
  return standing !== before;
}

async function renewPerson() {
  const renewed = await signInStep("renew", { renewal: tab.renewal }).catch((error) => {
    if (![401, 404].includes(error.status)) throw error;
    endSession(error.message);
    return NEVER;
  });
  if (hasEnded()) return;
  tab.token = token = renewed.access_token;
  if (keepRenewal(renewed) && session.who) dispatchEvent(new Event("roleschange"));
}

async function renewConnection() {
  const renewed = await newToken(credentials);
  if (!hasEnded()) tab.token = token = renewed;
}

let renewing = null; // one at a time, as an issuer may take each refresh token only once
const renew = () => (renewing ??= (credentials ? renewConnection() : renewPerson()).finally(() => (renewing = null)));

/** Ahead of the token's end, so that a slow issuer holds no request up. An outage is for the views to show. */
function renewIfDue() {
  if (session.roles && Date.now() >= tab.renewAt && !hasEnded()) renew().catch(console.warn);
}

let spentToken; // the next request renews it, or ends the session

/** Ends the session if its connection is suspended or deleted. A publish gets the same rule for a wrong role too. */
async function isHalted() {
  if (!session.who || session.busAdmin || session.roles || token === spentToken) return false;
  const asked = token;
  const options = { headers: { Authorization: `Bearer ${asked}` }, signal: AbortSignal.timeout(STANDING_PERIOD) };
  const { rule, status, message } = await send("/v1/session", options).then(
    () => ({}),
    (error) => error, // an outage is for the views to show
  );
  if (status === 401) spentToken = asked;
  if (rule === "producer.not_registered") endSession(message);
  return leaving;
}

// Some pages ask for nothing once they are drawn.
setInterval(() => document.hidden || isHalted(), STANDING_PERIOD);
setInterval(renewIfDue, STANDING_PERIOD);

export async function call(method, path, body, headers, patience = PATIENCE) {
  const response = await request(method, path, body, { headers, signal: AbortSignal.timeout(patience) });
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

async function newToken(given) {
  const body = query({ grant_type: "client_credentials", ...given });
  const signal = AbortSignal.timeout(PATIENCE);
  return (await (await send("/v1/oauth/token", { method: "POST", body, signal })).json()).access_token;
}

export async function signIn(given) {
  useToken(await newToken(given));
  credentials = given;
}

export function useToken(given) {
  beginSignIn(given);
  if (token) startAnew();
}

/** For a token that was turned away at the door. */
export function forget() {
  credentials = null;
  token = undefined;
  clearSignIn();
}

export function signOut() {
  const { renewal } = tab;
  signOutEverywhere();
  history.replaceState(null, "", underRoot("/"));
  if (renewal) {
    askAgain(true);
    leaveForNextPage({ ending: renewal }); // which tells the issuer, so that this one is gone at once
  }
  startAnew();
}

/** Whether the page's sign-in has ended elsewhere, as while it was in the back-forward cache. If so, the page ends. */
export function hasEnded() {
  followSignOuts();
  if (token && token !== tab.token) startAnew();
  return leaving;
}

/** Only a new page is rid of all that this one holds: the secret, the views, and the answers on their way. */
function startAnew() {
  if (leaving) return;
  leaving = true;
  credentials = null;
  seal();
  document.documentElement.style.display = "none";
  location.reload();
}
