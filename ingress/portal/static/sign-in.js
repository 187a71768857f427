import { signIn, useToken } from "./api.js";
import { field, form, h } from "./dom.js";
import { goToIssuer, ISSUER } from "./issuer.js";

// A failed sign-in leaves nothing in doubt.
const withoutDoubt = (error) => Promise.reject(new Error(error.message));

export function signInView(reason, done) {
  document.title = "Sign in · somgate";
  const input = (name, type, autocomplete) =>
    h("input", { name, type, autocomplete, required: true, spellcheck: "false" });
  const byConnection = form(
    "Sign in",
    [
      field("Client id", input("client_id", "text", "username")),
      field("Secret", input("client_secret", "password", "current-password")),
    ],
    async (values) => {
      await signIn({ client_id: values.client_id.trim(), client_secret: values.client_secret.trim() }).catch(withoutDoubt);
      done();
    },
  );
  const token = input("token", "password", "off");
  token.pattern = "\\s*[!-~]+\\s*";
  token.title = "A token is one word, with no spaces or accents.";
  const byToken = form(
    "Use the token",
    field("Token", token, "The bus's admin token, or any bearer token."),
    async (values) => {
      useToken(values.token.trim());
      done();
    },
    "plain",
  );
  const ways = ISSUER
    ? ["With your account at ", new URL(ISSUER).host, "."]
    : ["With a connection of your workspace, or by the link that ", h("code", "somgate up"), " prints."];
  return h(
    "section.card.sign-in",
    h("h1", "Sign in"),
    h("p.muted", ways),
    reason && h("p.problem", { role: "alert" }, reason),
    ISSUER && form("Sign in with your account", [], () => goToIssuer().catch(withoutDoubt)),
    ISSUER ? h("details", h("summary", "Sign in with a connection"), byConnection) : byConnection,
    h("details", h("summary", "Sign in with a token"), byToken),
  );
}
