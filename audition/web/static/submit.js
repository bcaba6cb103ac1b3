// Checks what the form holds, and only then offers to deploy it.
import { clearAlert, problemLines, showError } from "./alerts.js";
import { button, byId, element, items } from "./dom.js";
import { get, isSignedOut, newIdempotencyKey, pause, post } from "./gateway.js";
import { preview } from "./preview.js";
import { Saved } from "./saved.js";
import { readFields, readSweep, showDefaults, writeFields } from "./settings-form.js";

const form = byId("submission");
const draft = new Saved(`submit ${location.search}`, "sessionStorage");
let checking = null;
let checkId;
let passed = null; // The body that the check passed, and the key that makes one deploy of it.

const say = (...content) => byId("verdict").replaceChildren(...content.flat().filter(Boolean));
const size = (bytes) => (bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`);

function offerDeploy(body) {
  passed = body && { body, headers: { "Idempotency-Key": newIdempotencyKey() } };
  const count = Object.values(body?.vary ?? {}).reduce((product, values) => product * values.length, 1);
  Object.assign(byId("deploy"), { hidden: !body, textContent: count > 1 ? `Deploy ${count} variants` : "Deploy" });
  byId("check").classList.toggle("primary", !body);
}

function verdict({ ok, problems, notes, estimate, placement }) {
  const facts = [
    estimate && `It downloads ${size(estimate.download_bytes)}, stores ${size(estimate.stored_bytes)}, and takes ${size(estimate.serving_bytes)} of memory to serve.`,
    placement && `It runs on ${placement.gpu_count} × ${placement.gpu_class}.`,
  ];
  return [
    ok ? element("p", { className: "verdict" }, "It can be deployed.") : refusal({ problems }),
    element("ul", { className: "muted" }, items([...facts.filter(Boolean), ...notes])),
  ];
}

function refusal(error) {
  const needsToken = error.problems.some(({ fix }) => fix.includes("token"));
  const toToken = () => {
    byId("hub-token").closest("details").open = true;
    byId("hub-token").focus();
  };
  return element(
    "div",
    { className: "problem" },
    element("b", {}, "It cannot be deployed as it is."),
    problemLines(error),
    needsToken && button("Give a Hub token here", toToken, "link"),
  );
}

async function check() {
  checking?.abort();
  const { signal } = (checking = new AbortController());
  clearAlert();
  offerDeploy(null);
  say(element("p", { className: "waiting" }, "Checking the repo…"));
  try {
    const body = { ...readFields(), vary: readSweep(), hub_token: byId("hub-token").value || undefined };
    const { check_id } = await post("/models/check", body, { signal });
    let report;
    while (!({ report } = await get(`/models/checks/${check_id}`, { signal })).report) await pause(1, signal);
    say(verdict(report));
    showDefaults(report.submission);
    offerDeploy(report.ok ? body : null);
    preview((checkId = check_id));
  } catch (error) {
    if (signal.aborted) return;
    const isRefused = error.kind === "refused" && !isSignedOut(error);
    say(isRefused && refusal(error));
    if (!isRefused) showError(error, check);
  }
  checking = null;
}

async function deploy() {
  const { body, headers } = passed;
  const fields = { ...body, follow_ups: byId("follow-ups").checked };
  byId("deploy").disabled = true;
  clearAlert();
  try {
    const made = await post(body.vary ? "/models/sweep" : "/models/submit", fields, { headers });
    const ids = [made].flat().map((each) => ["ids", each.submission_id]);
    draft.write(null);
    return location.assign(ids.length > 1 ? `/compare?${new URLSearchParams(ids)}` : `/submissions/${ids[0][1]}`);
  } catch (error) {
    showError(error, deploy);
  }
  byId("deploy").disabled = false;
}

function changed() {
  if (passed || checking) say(element("p", { className: "muted" }, "The settings have changed, so check them again."));
  checking?.abort();
  checking = null;
  clearAlert();
  offerDeploy(null);
  preview(checkId);
  try {
    draft.write(readFields());
  } catch {
    // A list is half typed. The preview says so.
  }
}

async function readPasted() {
  try {
    const { fields, notes } = await post("/models/read", { text: byId("pasted").value });
    writeFields(fields);
    byId("read-notes").replaceChildren(...items(notes));
    changed();
    byId("check").focus();
    check();
  } catch (error) {
    showError(error);
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  check();
});
form.addEventListener("input", ({ target }) => ["pasted", "follow-ups"].includes(target.id) || changed());
// A whole file that is pasted in place of the repo's name.
byId("model_repo").addEventListener("paste", (event) => {
  const text = event.clipboardData.getData("text");
  if (!text.includes("model_repo")) return;
  event.preventDefault();
  byId("pasted").value = text;
  byId("pasted").closest("details").open = true;
  readPasted();
});
byId("preview").addEventListener("input", () => preview(checkId));
byId("read").addEventListener("click", readPasted);
byId("deploy").addEventListener("click", deploy);

// On a slow line, a name may have been typed before this script came.
writeFields({ ...(draft.read() ?? JSON.parse(form.dataset.given)), ...readFields() });
preview();
if (new URLSearchParams(location.search).has("from")) check();
