import { post, showError } from "./gateway.js";

async function signIn(key) {
  try {
    if (!/^[!-~]+$/.test(key)) throw new Error("That is not a key. Copy it again.");
    const { role } = await post("/session", {}, { Authorization: `Bearer ${key}` });
    const next = new URLSearchParams(location.search).get("next") ?? "";
    // Only the gateway's own pages, so that a link cannot send a visitor on to another site.
    const ours = /^\/(arena|submissions\/[\w-]+)?$/.test(next);
    location.replace(ours ? next : role === "developer" ? "/" : "/arena");
  } catch (error) {
    showError(error);
  }
}

function followLink() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return;
  history.replaceState(null, "", location.pathname + location.search);
  signIn(key);
}

document.getElementById("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(document.getElementById("key").value.trim());
});
addEventListener("hashchange", followLink);
followLink();
