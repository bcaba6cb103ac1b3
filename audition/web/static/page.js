// What every page does: signing out, and the buttons that post to one of the API's routes.
import { clearAlert, confirmed, showError } from "./alerts.js";
import { byId } from "./dom.js";
import { isSignedOut, newIdempotencyKey, post } from "./gateway.js";
import { refresh } from "./live.js";

// One key for as long as the page is open, so a resubmit that is pressed twice is made once.
const headers = { "Idempotency-Key": newIdempotencyKey() };

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-post]");
  if (!button || button.ariaDisabled) return;
  const { post: route, body, question } = button.dataset;
  if (question && !(await confirmed(question, button.textContent))) return;
  button.ariaDisabled = "true";
  clearAlert();
  try {
    const answer = await post(route, JSON.parse(body), { headers });
    if (route.endsWith("/resubmit")) return location.assign(`/submissions/${answer.submission_id}`);
    // A run that has just been started takes some seconds to show.
    if (answer.flow_run_id) button.textContent += "…";
    await refresh();
  } catch (error) {
    showError(error);
  }
  button.ariaDisabled = null;
});

byId("sign-out")?.addEventListener("click", async () => {
  try {
    await post("/session/end");
  } catch (error) {
    if (!isSignedOut(error)) return showError({ message: `You are still signed in. ${error.message}` });
  }
  location.assign("/sign-in");
});

// A page that Back brings out of the browser's memory may be another person's, or out of date.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
