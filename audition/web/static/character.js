// The panel that says who the bot is: one of those shipped, a card, or what is typed in.
import { clearAlert, showError } from "./alerts.js";
import { button, byId, items } from "./dom.js";
import { get, post } from "./gateway.js";

const inputs = document.querySelectorAll("[data-character]");

export const NOBODY = { name: "", userName: "", memory: "", prompt: "", greeting: "" };

// The character as a chat needs it, with both names filled in.
export function inPlay({ name, userName, memory, prompt, greeting }) {
  const bot = name.trim() || "Bot";
  const user = [userName.trim(), "User", "You"].find((each) => each && each !== bot);
  const filled = (text) =>
    text.replace(/\{\{(char|user)\}\}/gi, (_, who) => (who.toLowerCase() === "char" ? bot : user));
  return { bot, user, memory: filled(memory), prompt: filled(prompt), greeting: filled(greeting).trim() };
}

export function showCharacter(character) {
  byId("shown-name").textContent = inPlay(character).bot;
  for (const input of inputs) {
    if (input.value !== character[input.dataset.character]) input.value = character[input.dataset.character];
  }
}

export function watchCharacter({ onEdit, onChoice }) {
  function choose({ name, memory, prompt, greeting, notes = [] }) {
    byId("card-notes").replaceChildren(...items(notes));
    byId("character").open = notes.length > 0;
    onChoice({ name, memory, prompt, greeting });
  }
  for (const input of inputs) {
    input.addEventListener("input", () => onEdit({ [input.dataset.character]: input.value }));
  }
  byId("card").addEventListener("change", async ({ target }) => {
    const [file] = target.files;
    clearAlert();
    if (file) await post("/characters/read", file).then(choose, showError);
    target.value = "";
  });
  const offer = (characters) =>
    byId("shipped").replaceChildren(
      ...[...characters, NOBODY].map((each) => button(each.name || "No character", () => choose(each))),
    );
  get("/characters").then(offer, () => offer([]));
}
