// Signs in, and shows the view that the address names.
import { address, all, forget, get, hasEnded, session, signOut, underRoot, useToken } from "./api.js";
import { actionsView, auditView } from "./audit.js";
import { connectionsView, newWorkspace } from "./connections.js";
import { consumersView } from "./consumers.js";
import { deadLettersView } from "./dead-letters.js";
import { badge, button, empty, failure, fill, h, loading, select, showSection, toast } from "./dom.js";
import { hasIssuerStep, takeIssuerStep } from "./issuer.js";
import { messageView } from "./message.js";
import { playgroundView } from "./playground.js";
import { signInView } from "./sign-in.js";
import { keepFor, tab } from "./storage.js";
import { storiesView } from "./stories.js";
import { storyView } from "./story.js";
import { wallView } from "./wall.js";

const VIEWS = new Map([
  ["wall", { view: wallView, section: "wall", readers: true }],
  ["stories", { view: storiesView, section: "stories" }],
  ["story", { view: storyView, section: "stories" }],
  ["message", { view: messageView, section: "stories", readers: true }],
  ["audit", { view: auditView, section: "audit", readers: true }],
  ["actions", { view: actionsView, section: "audit", readers: true }],
  ["consumers", { view: consumersView, section: "consumers", readers: true }],
  ["dead-letters", { view: deadLettersView, section: "consumers", readers: true }],
  ["playground", { view: playgroundView, section: "playground" }],
  ["connections", { view: connectionsView, section: "connections", readers: true }],
]);
const ISSUER_DOWN = "The issuer that signed you in is down. Until it is back, you can only read.";
const main = document.getElementById("main");
const account = document.getElementById("account");
let showing = new AbortController();
let names = []; // of the workspaces that may be entered

/** Only a person's role differs between workspaces. */
function choose(workspace) {
  session.workspace = workspace;
  if (session.roles) session.role = [session.roles[workspace], session.roles["*"]].includes("admin") ? "admin" : "auditor";
  tab.role = session.role;
  account.querySelector(".who").title = `${session.who}, ${session.role}`;
  account.querySelector(".role").hidden = !session.roles || session.role === "admin" || Boolean(tab.issuerDown);
  if (names.length > 1) account.querySelector("select").value = workspace;
}

function place() {
  const [, name, query] = location.hash.match(/^(?:#\/?([^?]*)\??(.*))?/s);
  const { workspace, ...parameters } = Object.fromEntries(new URLSearchParams(query));
  return { name, workspace, parameters };
}

/** Only a person's address names it. Left in anyone else's, it would undo their next choice. */
function nameWorkspaceInAddress() {
  const { name = "", workspace, parameters } = place();
  if (session.roles || workspace) history.replaceState(null, "", address(name, parameters));
}

async function enter() {
  const { who, role, workspace, index, roles = null } = await get("/v1/session");
  names = workspace && !roles ? [workspace] : (await all("/v1/tenants")).map((each) => each.name);
  if (hasEnded()) return;
  keepFor(who.match(/\(([^()]+)\)$/)?.[1] ?? who); // the client id or subject, which a new name does not change
  const chosen = names.includes(tab.workspace) ? tab.workspace : names[0];
  Object.assign(session, { who, role, index, roles, busAdmin: !workspace });
  const onchange = (event) => {
    choose((tab.workspace = event.target.value));
    nameWorkspaceInAddress();
    show();
  };
  fill(
    account,
    names.length > 1
      ? select(
          { "aria-label": "Workspace", onchange },
          names.map((name) => [name, name]),
          chosen,
        )
      : chosen && h("span.workspace", { title: "Workspace" }, chosen),
    Boolean(tab.issuerDown) && h("span", { title: ISSUER_DOWN }, badge("warn", "Read-only")),
    h("span.role", { title: "Your groups let you read this workspace, and change nothing." }, badge("quiet", "Auditor")),
    h("span.who", who.replace(/ \((c[0-9a-f]+|oidc:.*)\)$/, "")),
    h("button", { type: "button", onclick: signOut }, "Sign out"),
  );
  choose(chosen);
}

/** A dialog may hold a secret that is shown only once, so a new role alone leaves it open. */
async function followRoles() {
  const { role, workspace } = session;
  tab.workspace = workspace ?? "";
  if (tab.issuerDown) toast(ISSUER_DOWN);
  try {
    await enter();
  } catch (error) {
    delete tab.standing; // so the next renewal tries again
    return toast(`Your roles have changed, but this page could not follow. ${error.message}`);
  }
  if (session.workspace !== workspace || (session.role !== role && !document.querySelector("dialog[open]"))) show();
}

function content(signal) {
  const { name, workspace, parameters } = place();
  if (workspace && !names.includes(workspace))
    return empty(
      `You have no workspace called ${workspace}`,
      "Choose a section above, or ask the bus's admin for access.",
    );
  if (workspace) choose((tab.workspace = workspace));
  nameWorkspaceInAddress();
  const found = VIEWS.get(name || (session.role === "producer" ? "playground" : "wall"));
  showSection(found?.section, session.role);
  if (!found) return empty("There is no such page", "Choose a section above.");
  if (found.readers && session.role === "producer") return empty("For auditors and admins", "You are a producer.");
  if (!session.workspace && !session.busAdmin)
    return empty("None of your workspaces exists", `Your groups name ${Object.keys(session.roles).join(", ")}.`);
  if (!session.workspace)
    return empty("This bus has no workspace yet", button("New workspace", newWorkspace, "primary"));
  return found.view(parameters, signal);
}

function leaveView() {
  showing.abort();
  for (const open of document.querySelectorAll("dialog")) open.close();
}

async function show() {
  leaveView();
  const { signal } = (showing = new AbortController());
  if (location.hash.startsWith("#token=")) {
    const token = location.hash.slice("#token=".length);
    history.replaceState(null, "", underRoot("/")); // out of the address bar and the history
    useToken(token);
  }
  if (hasEnded()) return;
  if (hasIssuerStep()) {
    fill(main, loading());
    await takeIssuerStep();
  }
  let { reason } = tab;
  delete tab.reason;
  if (!session.who && tab.token) {
    fill(main, loading());
    try {
      await enter();
    } catch (error) {
      if (![401, 403].includes(error.status))
        return fill(
          main,
          failure(error, () => show()),
        );
      forget();
      reason =
        error.rule === "admin.required"
          ? "A consumer cannot use the portal. Sign in as an auditor to see its queue."
          : error.message;
    }
  }
  if (signal.aborted || hasEnded()) return;
  if (!session.who) {
    fill(account);
    showSection(null, null);
    return fill(
      main,
      signInView(reason, () => show()),
    );
  }
  fill(main, content(signal));
}

addEventListener("hashchange", async () => {
  await show();
  main.focus({ preventScroll: true });
  scrollTo(0, 0);
});
addEventListener("roleschange", followRoles);
addEventListener("outdated", () => show());
// The back-forward cache gets an empty page, because someone else may be there when it comes back.
addEventListener("pagehide", () => (leaveView(), fill(main), fill(document.getElementById("toast"))));
addEventListener("pageshow", (event) => event.persisted && show());
addEventListener("storage", hasEnded);
show();
