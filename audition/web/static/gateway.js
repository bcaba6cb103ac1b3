// Calls to the gateway's routes. The server takes a session's POST only with this header.
export async function post(path, body = {}, headers = {}) {
  const response = await fetch(path, {
    method: "POST",
    headers: { "Audition-Page": "1", "Content-Type": "application/json", ...headers },
    body: JSON.stringify(body),
  }).catch(() => {
    throw new Error("The gateway does not answer. Try again shortly.");
  });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const { code, message = `The gateway answered ${response.status}.`, fix = "" } = answer?.error ?? {};
  throw Object.assign(new Error(`${message} ${fix}`), { code });
}

export function showError(error, place = "alert") {
  const alert = document.getElementById(place);
  alert.textContent = error?.message ?? "";
  alert.hidden = !error;
  if (error) alert.scrollIntoView({ block: "center" });
}

document.getElementById("sign-out")?.addEventListener("click", async () => {
  try {
    await post("/session/end");
  } catch (error) {
    const isOver = ["key_invalid", "key_missing"].includes(error.code);
    const message = `You are still signed in. ${error.message}`;
    if (!isOver) return showError({ message }, "sign-out-alert");
  }
  location.assign("/sign-in");
});
