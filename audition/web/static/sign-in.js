import { problemLines, showAlert } from "./alerts.js";
import { byId } from "./dom.js";
import { failure, post } from "./gateway.js";

// Takes a key, or a whole link that ends in #key=… or #invite=….
function openSession(pasted) {
  const [, kind, secret] = pasted.match(/#(key|invite)=([\w-]+)/) ?? [null, "key", pasted];
  if (kind === "invite") return post("/session/invite", { token: secret });
  if (!/^[!-~]+$/.test(secret)) throw failure("key_invalid", "That is not a key.", "Copy it again.");
  return post("/session", {}, { headers: { Authorization: `Bearer ${secret}` } });
}

async function signIn(open) {
  try {
    await open();
  } catch (error) {
    return showAlert(problemLines(error));
  }
  const asked = new URLSearchParams(location.search).get("next") ?? "/";
  const next = new URL(URL.canParse(asked, location.origin) ? asked : "/", location.origin);
  // Only the gateway's own pages, so that a link cannot send a visitor on to another site.
  const isOurs = next.origin === location.origin && next.href !== `${location.origin}/`;
  location.replace(isOurs && !next.pathname.startsWith("/sign-in") ? next.href : "/home");
}

function followLink() {
  const { hash, pathname, search } = location;
  if (!/^#(key|invite)=/.test(hash)) return;
  history.replaceState(null, "", pathname + search);
  byId("key").value = hash; // So that "Sign in" tries the same link again.
  signIn(() => openSession(hash));
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(() => openSession(byId("key").value.trim()));
});
byId("guest")?.addEventListener("click", () => signIn(() => post("/session/invite")));
addEventListener("hashchange", followLink);
followLink();
