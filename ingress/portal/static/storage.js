// What the browser keeps of a sign-in, and when it stops keeping it. All that is secret is in the tab's own storage.

// Behind a proxy the portal may lie under a path prefix, on an origin that other buses and programs share.
export const ROOT = new URL("..", import.meta.url).pathname;
const tabKey = (name) => `somgate ${ROOT} ${name}`;
const keptKey = (name) => `somgate kept ${ROOT} ${name}`;
// All tabs share this entry. It changes at each Sign out, which so reaches a copied or a reopened tab too.
const SIGN_OUT = `somgate signed out ${ROOT}`;
const ASK_AGAIN = `somgate ask again ${ROOT}`;
const lastSignOut = () => localStorage.getItem(SIGN_OUT) ?? "";
let sealed = false;

const storage = (keyOf) =>
  new Proxy(sessionStorage, {
    get: (held, name) => held[keyOf(name)],
    set: (held, name, value) => sealed || Reflect.set(held, keyOf(name), value),
    deleteProperty: (held, name) => Reflect.deleteProperty(held, keyOf(name)),
  });
const clear = (keyOf) =>
  Object.keys(sessionStorage).forEach((key) => key.startsWith(keyOf("")) && sessionStorage.removeItem(key));

/** `tab` ends with the sign-in. `kept` outlasts one that ends by itself, for the same person only. */
export const tab = storage(tabKey);
export const kept = storage(keptKey);

export const clearSignIn = () => clear(tabKey);

export function beginSignIn(token) {
  followSignOuts();
  clearSignIn();
  kept.since = lastSignOut();
  tab.token = token;
}

/** Writes to a tab that is signed out, and has it outlast the earlier sign-outs. */
export function leaveForNextPage(values) {
  followSignOuts();
  kept.since = lastSignOut();
  Object.assign(tab, values);
}

/** Drops what was kept for anyone else. */
export function keepFor(owner) {
  if (kept.owner === owner) return;
  const since = kept.since ?? "";
  clear(keptKey);
  Object.assign(kept, { owner, since });
}

export function signOutEverywhere() {
  clear(tabKey);
  clear(keptKey);
  localStorage.setItem(SIGN_OUT, String(Math.random()));
}

/** Set from a person's Sign out or refusal until a sign-in, so that the next at the desk is not taken for the last. */
export const askAgain = (wanted) => (wanted ? localStorage.setItem(ASK_AGAIN, "1") : localStorage.removeItem(ASK_AGAIN));
export const mustAskAgain = () => ASK_AGAIN in localStorage;

/** Empties this tab's storage if Sign out was pressed in another. */
export function followSignOuts() {
  if ((kept.since ?? "") === lastSignOut()) return;
  clear(tabKey);
  clear(keptKey);
}

/** For a page that is on its way out: its late answers must write nothing. */
export function seal() {
  sealed = true;
}

followSignOuts();
