// A conversation that loses nothing: every change is saved in the browser before it is shown.
//
// A turn is what the user `said`, the `replies` to it, and the place of the one that `goesOn`.
// A page gives `ask`, which gets a turn's replies, `draw`, which shows them, `explain`, which
// words an error, and the `mostTurns` to keep. One that leaves `goesOn` null gives `askForVote`.
import { clearAlert, showError } from "./alerts.js";
import { NOBODY, inPlay, showCharacter, watchCharacter } from "./character.js";
import { byId, element } from "./dom.js";
import { failure, isSignedOut, pause, post } from "./gateway.js";
import { formatted, parsed } from "./markdown.js";
import { Saved } from "./saved.js";

const WAKING_SECONDS = 600;
const message = byId("message");

export const hint = (text) => (byId("hint").textContent = text);

export class Conversation {
  #drawn = new WeakMap();
  #work = null;
  #before = null; // The chat that New chat has cleared.

  constructor(name, page) {
    this.page = page;
    this.saved = new Saved(name);
    this.savedDraft = new Saved(`${name} draft`);
    this.#load();
    message.value = (this.savedDraft.read() ?? "") + message.value; // It may have been typed in already.
    if (this.state.sending) this.#takeBack("Your last message got no reply. It is here to send again.");
    this.#listen();
    this.#show(true);
    this.#parseGreeting();
  }

  get last() {
    return this.state.turns.at(-1);
  }

  get isVoteDue() {
    return this.last?.goesOn === null;
  }

  changeLast(changes) {
    this.#change({ turns: this.state.turns.with(-1, { ...this.last, ...changes }) });
  }

  // Runs one request at a time, which Cancel stops. An error is shown with a way to try again.
  async attempt(request, retry, onFailure) {
    if (this.#work) return;
    const work = (this.#work = new AbortController());
    clearAlert();
    hint("");
    this.#showButtons();
    try {
      await request(work.signal);
    } catch (error) {
      hint("");
      onFailure?.();
      if (isSignedOut(error)) showError(error);
      else if (error.code !== "cancelled") showError(this.page.explain(error), !isFinal(error) && retry);
    }
    this.#work = null;
    this.#showButtons();
  }

  #send = () => {
    const text = message.value.trim();
    if (this.isVoteDue) return this.page.askForVote();
    if (this.#work) return hint("Wait for the reply, or cancel it. What you have typed is kept.");
    if (!text) return;
    this.attempt((signal) => this.#exchange(text, signal), this.#send, () => this.#takeBack(""));
  };

  async #exchange(text, signal) {
    const request = this.#request(text);
    this.#before = null;
    this.#change({ sending: text }, true);
    this.#setDraft("");
    const [said, answer] = await Promise.all([parsed(text, signal), this.page.ask(request, signal)]);
    if (signal.aborted) throw failure("cancelled", "Cancelled.");
    hint("");
    this.#change({ sending: null, turns: [...this.state.turns, { said, ...answer }] }, true);
  }

  // The newest messages that fit in a request. The model's own budget cuts further.
  #request(text) {
    const { bot, user, memory, prompt, greeting } = inPlay(this.state.character);
    const spoken = this.state.turns.flatMap(({ said, replies, goesOn }) => [
      { sender: user, message: said.text },
      { sender: bot, message: replies[goesOn].text.trim() },
    ]);
    const earlier = [{ sender: bot, message: greeting }, ...spoken].filter((each) => each.message);
    const chat_history = [{ sender: user, message: text }];
    const request = { bot_name: bot, user_name: user, memory, prompt, chat_history };
    const bytes = (value) => new TextEncoder().encode(JSON.stringify(value)).length + 1;
    let room = Number(byId("turns").dataset.maxBytes) - bytes(request);
    while (earlier.length && (room -= bytes(earlier.at(-1))) >= 0) chat_history.unshift(earlier.pop());
    return request;
  }

  #takeBack(why) {
    const text = this.state.sending;
    if (text && !message.value.startsWith(text)) this.#setDraft([text, message.value].join("\n").trim());
    this.#change({ sending: null });
    hint(why);
  }

  #startAfresh(character) {
    this.#work?.abort();
    // Trying out characters does not push out the chat that was cleared before them.
    const isWorthKeeping = this.state.turns.length || (character && !this.#before?.turns.length);
    if (isWorthKeeping) this.#before = { ...this.state, sending: null };
    clearAlert();
    hint("");
    this.#change({ character: { ...this.state.character, ...character }, turns: [] });
    this.#parseGreeting();
    message.focus();
  }

  async #parseGreeting() {
    const current = () => inPlay(this.state.character).greeting;
    if (!current() || (this.state.greeting?.nodes && this.state.greeting.text === current())) return;
    const greeting = await parsed(current());
    if (greeting.text === current()) this.#change({ greeting });
  }

  #load() {
    this.state = this.saved.read() ?? { character: NOBODY, turns: [], sending: null };
  }

  #setDraft(text) {
    message.value = text;
    this.savedDraft.write(text);
  }

  #change(changes, scrolls = false) {
    this.state = { ...this.state, ...changes };
    this.state.turns = this.state.turns.slice(-this.page.mostTurns);
    let { turns } = this.state;
    // If the browser has no room for all of it, the newest part is kept.
    while (!this.saved.write({ ...this.state, turns })) {
      if (!turns.length) {
        hint("This browser cannot keep the chat, so it will be gone when you leave the page.");
        break;
      }
      turns = turns.slice(Math.ceil(turns.length / 4));
    }
    this.#show(scrolls);
  }

  #show(scrolls) {
    const { character, turns, sending, greeting: kept } = this.state;
    const { bot, greeting } = inPlay(character);
    const shown = [
      greeting && this.#once(kept?.text === greeting ? kept : { text: greeting }, bot, (text) =>
        element("article", { className: "card greeting" }, element("h2", {}, bot), formatted(text, "reply"))),
      ...turns.map((turn) => {
        const isLast = turn === this.last && !sending;
        return this.#once(turn, `${bot} ${isLast}`, () => section(turn.said, this.page.draw(turn, bot, isLast)));
      }),
      sending && section({ text: sending }, element("p", { className: "card waiting" }, `${bot} is writing…`)),
    ].filter(Boolean);
    // What has not changed stays in place, so that a screen reader says only what is new.
    const place = byId("turns");
    for (const old of [...place.children]) if (!shown.includes(old)) old.remove();
    shown.forEach((each, at) => place.children[at] !== each && place.insertBefore(each, place.children[at] ?? null));
    showCharacter(character);
    byId("cleared").hidden = !this.#before || !(this.#before.turns.length || this.#before.character.memory);
    message.placeholder = this.isVoteDue ? "Vote to go on" : "Say something";
    if (scrolls) place.querySelector(".turn:last-child")?.scrollIntoView();
  }

  #once(value, version, draw) {
    if (this.#drawn.get(value)?.version !== version) this.#drawn.set(value, { version, made: draw(value) });
    return this.#drawn.get(value).made;
  }

  #showButtons() {
    const hadFocus = byId("composer").contains(document.activeElement);
    byId("cancel").hidden = !this.#work;
    byId("send").ariaDisabled = this.#work ? "true" : null;
    if (hadFocus && !this.#work) message.focus({ preventScroll: true });
  }

  #listen() {
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#send();
    });
    message.addEventListener("input", () => this.savedDraft.write(message.value));
    message.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#send();
    });
    byId("cancel").addEventListener("click", () => this.#work?.abort());
    byId("new-chat").addEventListener("click", () => this.#startAfresh());
    byId("undo").addEventListener("click", () => {
      const before = this.#before;
      this.#before = null;
      this.#change(before, true);
    });
    byId("character").addEventListener("focusout", () => this.#parseGreeting());
    watchCharacter({
      onEdit: (edit) => this.#change({ character: { ...this.state.character, ...edit } }),
      onChoice: (character) => this.#startAfresh(character),
    });
    // Another tab has gone on with the same conversation.
    addEventListener("storage", ({ key }) => {
      if (key === this.savedDraft.key) message.value = this.savedDraft.read() ?? "";
      if (key !== this.saved.key || this.#work) return;
      this.#load();
      this.#show(false);
    });
  }
}

// Sending the same again would only be refused again.
const isFinal = ({ code }) => ["wrong_status", "request_too_large", "invalid_field"].includes(code);

const section = (said, replies) => element("section", { className: "turn" }, formatted(said, "said"), replies);

// Posts a chat, and waits for a model that is parked.
export async function onceAwake(path, request, signal) {
  const due = Date.now() + WAKING_SECONDS * 1000;
  while (true) {
    try {
      return await post(path, request, { signal });
    } catch (error) {
      if (error.code !== "waking" || Date.now() > due) throw error;
    }
    hint("A model is waking up, which can take a few minutes.");
    await pause(5, signal);
  }
}
