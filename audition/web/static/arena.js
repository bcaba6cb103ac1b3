// The arena: each turn is a battle, and the chat goes on from the reply that is voted for.
import { Conversation, hint, onceAwake } from "./conversation.js";
import { button, byId, element } from "./dom.js";
import { get, post } from "./gateway.js";
import { formatted, parsed } from "./markdown.js";

const SIDES = ["a", "b"];
const VOTES = [["a", "A is better"], ["tie", "Tie"], ["b", "B is better"]];

// The gateway's own messages are for developers and operators.
const KEPT = "Nothing is lost. Try again shortly.";
const FOR_VOTERS = {
  too_few_models: ["There are not enough models here just now.", KEPT],
  waking: ["The models are still waking up.", KEPT],
  battle_void: ["One of the models did not answer.", KEPT],
  overloaded: ["The models are busy.", KEPT],
  no_answer: ["The site cannot be reached.", KEPT],
  rate_limited: ["That was a lot in one minute.", KEPT],
  request_too_large: ["Your message, or the character, is too long.", "Shorten it, and try again."],
  invalid_field: ["Your message or the character holds something that is not text.", "Take it out."],
};

function explain({ code }) {
  const [message, fix] = FOR_VOTERS[code] ?? ["Something went wrong on our side.", KEPT];
  return { message, fix };
}

async function ask(request, signal) {
  const battle = await onceAwake("/battles", request, signal);
  const replies = await Promise.all(SIDES.map((side) => parsed(battle[`reply_${side}`], signal)));
  // Both or neither, or the one with its Markdown drawn would be favoured.
  if (replies.some((each) => !each.nodes)) for (const each of replies) each.nodes = null;
  return { battleId: battle.battle_id, replies, goesOn: null };
}

async function cast(battleId, winner, signal) {
  try {
    return await post(`/battles/${battleId}/vote`, { winner }, { signal });
  } catch (error) {
    // The vote arrived, and only its answer was lost.
    if (error.code === "already_voted") return get(`/battles/${battleId}`, { signal });
    if (error.code !== "battle_not_found") throw error;
    hint("That battle has closed, so this vote was not counted. The chat goes on from your pick.");
    return { winner };
  }
}

function vote(choice) {
  if (!chat.isVoteDue) return;
  const { battleId, replies } = chat.last;
  const request = async (signal) => {
    const { winner, model_a, model_b } = await cast(battleId, choice, signal);
    if (chat.last?.battleId !== battleId) return;
    const isB = winner === "b" || (winner === "tie" && !replies[0].text);
    chat.changeLast({ winner, models: [model_a, model_b], goesOn: Number(isB) });
    byId("message").focus();
  };
  chat.attempt(request, () => vote(choice));
}

function card({ replies, models, winner, goesOn }, at, bot, isLast) {
  const isOn = goesOn === at;
  const mark = winner === "tie" ? "Tie: the chat goes on from this one" : "✓ Your pick";
  const goOn = () => {
    chat.changeLast({ goesOn: at });
    byId("message").focus();
  };
  return element(
    "article",
    { className: `card ${isOn ? "chosen" : ""}` },
    element(
      "h2",
      {},
      element("bdi", {}, bot),
      element("span", { className: "side" }, `Model ${SIDES[at].toUpperCase()}`),
      element("bdi", { className: "name" }, models?.[at]),
    ),
    formatted(replies[at], "reply"),
    isOn && element("p", { className: "mark" }, mark),
    winner === "tie" && isLast && !isOn && button("Go on from this one instead", goOn, "link"),
  );
}

function draw(turn, bot, isLast) {
  const votes = VOTES.map(([choice, label], at) => {
    const made = button(label, () => vote(choice));
    made.append(element("kbd", { ariaHidden: "true" }, `${at + 1}`));
    return Object.assign(made, { ariaKeyShortcuts: `${at + 1}` });
  });
  return element(
    "div",
    {},
    element("div", { className: "replies" }, SIDES.map((_, at) => card(turn, at, bot, isLast))),
    !turn.winner && element("fieldset", { className: "votes", ariaLabel: "Your vote", tabIndex: -1 }, votes),
  );
}

// The focus goes to the group and not to a button, so that a second Enter casts no vote.
function askForVote() {
  hint("Vote first: which reply is better? What you have typed is kept.");
  const votes = document.querySelector(".votes");
  votes.scrollIntoView({ block: "center" });
  if (!byId("message").value.trim()) votes.focus();
}

const chat = new Conversation("arena", { ask, draw, explain, askForVote, mostTurns: 500 });

document.addEventListener("keydown", ({ key, target, altKey, ctrlKey, metaKey }) => {
  const isTyping = target.matches("input, textarea") || altKey || ctrlKey || metaKey;
  if (!isTyping && /^[123]$/.test(key)) vote(VOTES[key - 1][0]);
});
