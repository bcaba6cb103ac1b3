// Shows the exact prompt that the form's settings make of a sample chat.
import { problemLines } from "./alerts.js";
import { byId, element, items } from "./dom.js";
import { pause, post } from "./gateway.js";
import { readFields } from "./settings-form.js";

const [BOT, USER] = ["Mara", "Traveller"];
let latest = null;

function sample() {
  const lines = byId("sample-messages").value.split("\n").filter((line) => line.trim());
  const chat_history = lines.map((message, at) => ({ sender: (lines.length - at) % 2 ? USER : BOT, message }));
  const [memory, prompt] = ["sample-memory", "sample-prompt"].map((id) => byId(id).value);
  return { bot_name: BOT, user_name: USER, memory, prompt, chat_history };
}

// Line breaks are marked, since one too many or too few changes what a model says.
const prompt = (text) =>
  element("pre", {}, text.split(/(\n)/).map((part) => (part === "\n" ? element("span", { className: "break" }, part) : part)));

function shown({ model_input, input_tokens, reward_input, notes }) {
  return [
    prompt(model_input),
    input_tokens && element("small", {}, `${input_tokens} tokens`),
    reward_input && [element("h3", {}, "What the reward model gets"), prompt(reward_input)],
    element("ul", { className: "muted" }, items(notes)),
  ];
}

export async function preview(checkId) {
  latest?.abort();
  const { signal } = (latest = new AbortController());
  await pause(0.25, signal);
  let content = element("p", { className: "muted" }, "It shows here once the repo is checked, or a format is chosen.");
  try {
    const submission = readFields();
    const body = { submission, request: sample(), check_id: checkId };
    if (submission.model_repo) content = shown(await post("/models/preview", body, { signal }));
  } catch (error) {
    if (error.code !== "check_needed") content = element("div", { className: "problem" }, problemLines(error));
  }
  if (!signal.aborted) byId("prompts").replaceChildren(...[content].flat(2).filter(Boolean));
}
