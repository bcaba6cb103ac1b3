import { post, showError } from "./gateway.js";

const byId = (id) => document.getElementById(id);
const [composer, message, send] = ["composer", "message", "send"].map(byId);
const history = [];

function conversation(text) {
  const bot_name = byId("bot-name").value.trim() || "Bot";
  const user_name = bot_name === "User" ? "You" : "User";
  const chat_history = [...history, { sender: user_name, message: text }];
  return { bot_name, user_name, memory: byId("memory").value, chat_history };
}

function addTurn(text) {
  const turn = byId("turn").content.firstElementChild.cloneNode(true);
  turn.querySelector(".said").textContent = text;
  byId("turns").append(turn);
  turn.scrollIntoView({ block: "nearest" });
  return turn;
}

function show(turn, battle) {
  for (const card of turn.querySelectorAll("[data-side]")) {
    const { side } = card.dataset;
    card.querySelector(".reply").classList.remove("waiting");
    card.querySelector(".reply").textContent = battle[`reply_${side}`];
    card.querySelector(".name").textContent = battle[`model_${side}`] ?? "";
    card.classList.toggle("chosen", battle.winner === side);
    card.classList.toggle("tied", battle.winner === "tie");
  }
  turn.querySelector(".votes").hidden = Boolean(battle.winner);
  turn.scrollIntoView({ block: "nearest" });
}

async function cast(battle, winner) {
  const path = `/battles/${battle.battle_id}`;
  try {
    return await post(`${path}/vote`, { winner });
  } catch (error) {
    if (error.code !== "already_voted") throw error;
    return (await fetch(path)).json(); // The vote arrived, and only its answer was lost.
  }
}

function voted(turn, battle) {
  const votes = turn.querySelector(".votes");
  return new Promise((resolve) => {
    votes.addEventListener("click", async ({ target }) => {
      if (!target.value) return;
      votes.disabled = true;
      showError(null);
      await cast(battle, target.value).then(resolve, showError);
      votes.disabled = false;
    });
  });
}

async function play(text) {
  const request = conversation(text);
  const turn = addTurn(text);
  let battle;
  try {
    battle = await post("/battles", request);
  } catch (error) {
    turn.remove();
    message.value = [text, message.value].filter(Boolean).join("\n");
    return showError(error);
  }
  byId("character").disabled = true;
  message.placeholder = "Vote to go on";
  show(turn, battle);
  battle = await voted(turn, battle);
  show(turn, battle);
  message.placeholder = "Say something";
  const reply = battle.winner === "b" ? battle.reply_b : battle.reply_a;
  history.push(request.chat_history.at(-1), { sender: request.bot_name, message: reply });
}

composer.addEventListener("submit", async (event) => {
  event.preventDefault();
  const text = message.value.trim();
  if (!text || send.disabled) return;
  showError(null);
  message.value = "";
  send.disabled = true;
  await play(text);
  send.disabled = false;
  message.focus();
});

message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  composer.requestSubmit();
});
