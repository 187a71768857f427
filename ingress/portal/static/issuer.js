// A person's way to the newsroom's OIDC issuer and back. The tab keeps the attempt, so no other browser can finish it.
import { keepRenewal, signInStep } from "./api.js";
import { askAgain, beginSignIn, leaveForNextPage, mustAskAgain, ROOT, tab } from "./storage.js";

export const ISSUER = document.body.dataset.issuer || null;

export async function goToIssuer() {
  const portal = new URL(document.body.dataset.redirectUri);
  // The issuer sends people back there, and what this tab keeps here would be out of reach.
  if (portal.origin !== location.origin) return location.assign(portal.href + location.hash);
  const { url, attempt } = await signInStep("start", { ask_again: mustAskAgain() });
  leaveForNextPage({ attempt, returnTo: location.hash });
  location.assign(url);
}

/** In the fragment, or from some issuers in the query. */
const issuersAnswer = () =>
  [location.hash, location.search]
    .map((part) => (part.startsWith("#/") ? {} : Object.fromEntries(new URLSearchParams(part.slice(1)))))
    .find((said) => said.state && (said.code || said.error));

export const hasIssuerStep = () => Boolean(tab.ending || issuersAnswer());

/** Finishes a sign-in or a sign-out. Leaves the reason for a failure in the tab. */
export const takeIssuerStep = () => (tab.ending ? endAtIssuer() : finish(issuersAnswer()));

async function finish({ code, state, error, error_description }) {
  const { attempt, returnTo = "" } = tab;
  delete tab.attempt;
  history.replaceState(null, "", ROOT + returnTo); // the code leaves the address bar and the history
  try {
    if (!attempt) throw new Error("This sign-in was not begun in this tab, or is over. Sign in again.");
    if (error) throw new Error(`The issuer did not sign you in: ${error_description ?? error}`);
    const signedIn = await signInStep("finish", { attempt, code, state });
    beginSignIn(signedIn.access_token);
    keepRenewal(signedIn);
    askAgain(false);
  } catch (failure) {
    if (error || failure.rule === "admin.required") askAgain(true); // they may have another account
    tab.reason = failure.message;
  }
}

async function endAtIssuer() {
  const renewal = tab.ending;
  delete tab.ending;
  try {
    const { url } = await signInStep("end", { renewal });
    if (url) location.assign(url);
  } catch (error) {
    tab.reason = `You are signed out here, but perhaps not at the issuer. ${error.message}`;
  }
}
