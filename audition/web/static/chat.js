// A developer's chat with one model or several, with the candidates behind each reply.
import { problemLines } from "./alerts.js";
import { Conversation, onceAwake } from "./conversation.js";
import { button, byId, element } from "./dom.js";
import { formatted, parsed } from "./markdown.js";

const models = JSON.parse(byId("turns").dataset.models);
const ENDINGS = { stop: "ended by itself", length: "cut at the token limit" };

// The gateway's own fixes for these name commands.
const ON_A_PAGE = {
  wrong_status: ["This model is not deployed.", "Wait for its deploy, or use the buttons on its page."],
  service_unreachable: ["The model has stopped answering.", "It is started again by itself. Try again in a minute."],
};

function explain(error) {
  const [message, fix] = ON_A_PAGE[error.code] ?? [error.message, error.fix];
  return { message, fix };
}

async function replyOf(model, request, signal) {
  const reply = await onceAwake(`/models/${model}/chat`, request, signal);
  const { model_output, model_input, candidates, finish_reason } = reply;
  return { model, ...(await parsed(model_output.trim(), signal)), model_input, candidates, finish_reason };
}

// A model that fails has its error in place of a reply. If all fail, the message is kept.
async function ask(request, signal) {
  const outcomes = await Promise.allSettled(models.map((model) => replyOf(model, request, signal)));
  const goesOn = outcomes.findIndex((each) => each.value);
  if (goesOn < 0) throw outcomes[0].reason;
  const replies = outcomes.map(
    ({ value, reason }, at) => value ?? { model: models[at], error: explain(reason) },
  );
  return { replies, goesOn };
}

function ranking(candidates) {
  const rows = candidates.map(({ score, text, finish_reason, trimmed }) =>
    element(
      "li",
      {},
      element("b", { className: "number" }, score.toFixed(3)),
      element("span", { className: "text", dir: "auto" }, text.trim()),
      element("small", {}, trimmed ? "trimmed to a sentence" : ENDINGS[finish_reason]),
    ),
  );
  return element("ol", { className: "candidates" }, rows);
}

const fold = (summary, content, open = false) =>
  element("details", { open }, element("summary", {}, summary), content);

function card({ replies, goesOn }, at, bot, isLast) {
  const { model, error, candidates, model_input, finish_reason } = replies[at];
  const isAlone = replies.length === 1;
  const settings = document.querySelector(`[data-model="${CSS.escape(model)}"] code`)?.textContent;
  const name = !isAlone && [element("bdi", { className: "name" }, model), element("code", {}, settings)];
  const title = element("h2", {}, element("bdi", {}, bot), name);
  if (error) return element("article", { className: "card" }, title, element("div", { className: "problem" }, problemLines(error)));
  const isOn = !isAlone && goesOn === at;
  const count = candidates.length === 1 ? "1 candidate" : `${candidates.length} candidates, best first`;
  return element(
    "article",
    { className: `card ${isOn ? "chosen" : ""}` },
    title,
    formatted(replies[at], "reply"),
    finish_reason === "length" && element("small", {}, "Cut at the token limit."),
    candidates.length > 0 && fold(count, ranking(candidates), isAlone && isLast && candidates.length > 1),
    fold("The prompt", element("pre", {}, model_input)),
    isOn && element("p", { className: "mark" }, "The chat goes on from this one"),
    !isAlone && isLast && !isOn && button("Go on from this one instead", () => chat.changeLast({ goesOn: at }), "link"),
  );
}

const draw = (turn, bot, isLast) =>
  element("div", { className: "replies" }, turn.replies.map((_, at) => card(turn, at, bot, isLast)));

// Each turn holds its prompt and candidates, and all chats share the browser's room.
const chat = new Conversation(`chat ${models}`, { ask, draw, explain, mostTurns: 100 });
