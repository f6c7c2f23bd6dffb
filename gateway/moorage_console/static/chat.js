// <model-chat src model>: a conversation with an OpenAI-compatible model. It lasts as long as the page.

import { one, present } from "./dom.js";
import { linesOf } from "./streams.js";

const MAX_ERROR = 500;

/**
 * @param {Response} response
 * @returns {AsyncGenerator<string>} The answer's pieces.
 */
async function* answerIn(response) {
  let other = "";
  for await (const line of linesOf(response)) {
    const data = line.match(/^data:\s*(.*\S)/s)?.[1];
    if (data === "[DONE]") return;
    if (!data) other += line;
    else {
      const { choices, error } = JSON.parse(data);
      if (error) throw new Error(error.message ?? error);
      yield choices?.[0]?.delta?.content ?? "";
    }
  }
  if (other.trim().startsWith("{")) yield JSON.parse(other).choices?.[0]?.message?.content ?? ""; // it does not stream
}

/**
 * @param {Response} response
 * @returns {Promise<string>}
 */
async function refusalIn(response) {
  const text = await response.text();
  if (response.headers.get("Content-Type")?.startsWith("text/html")) return `The console refused it (${response.status}).`;
  try {
    return JSON.parse(text).error.message.slice(0, MAX_ERROR);
  } catch {
    return text.slice(0, MAX_ERROR) || `The model answered ${response.status}.`;
  }
}

class ModelChat extends HTMLElement {
  /** @type {{role: string, content: string}[]} */
  #messages = [];
  /** @type {?AbortController} */
  #answering = null;

  /** @returns {void} */
  connectedCallback() {
    for (const type of ["submit", "reset", "keydown"]) this.addEventListener(type, this);
  }

  /**
   * @param {Event} event
   * @returns {void}
   */
  handleEvent(event) {
    const isEnter = event instanceof KeyboardEvent && event.key === "Enter" && !event.shiftKey && !event.isComposing;
    if (event.type === "reset") {
      this.#answering?.abort();
      this.#messages = [];
      one(this, "ol", HTMLElement).replaceChildren();
    } else if (event.type === "submit" || (isEnter && event.target instanceof HTMLTextAreaElement)) {
      event.preventDefault();
      if (!this.#answering) this.#send(one(this, "textarea", HTMLTextAreaElement));
    }
  }

  /**
   * @param {HTMLTextAreaElement} box
   * @returns {Promise<void>}
   */
  async #send(box) {
    const [content, button, turns] = [box.value.trim(), one(this, ".primary", HTMLButtonElement), one(this, "ol", HTMLElement)];
    if (!content) return;
    const messages = [...this.#messages, { role: "user", content }];
    const { signal } = (this.#answering = new AbortController());
    [box.value, button.disabled, turns.ariaBusy] = ["", true, "true"];
    this.#add("user", content);
    const answer = this.#add("assistant", "");
    try {
      const body = JSON.stringify({ model: this.getAttribute("model"), messages, stream: true });
      const response = await fetch(present(this.getAttribute("src")), { method: "POST", body, signal });
      if (!response.ok) throw new Error(await refusalIn(response));
      for await (const piece of answerIn(response)) {
        if (piece) answer.append(piece);
        turns.scrollTop = turns.scrollHeight;
      }
      if (!answer.textContent) throw new Error("The model sent no text.");
      this.#messages = [...messages, { role: "assistant", content: answer.textContent }];
    } catch (error) {
      if (!answer.textContent) answer.remove();
      if (!signal.aborted) this.#add("notice bad", error instanceof Error ? error.message : String(error));
    }
    [this.#answering, button.disabled, turns.ariaBusy] = [null, false, "false"];
  }

  /**
   * @param {string} className
   * @param {string} textContent
   * @returns {HTMLElement}
   */
  #add(className, textContent) {
    const turns = one(this, "ol", HTMLElement);
    const turn = turns.appendChild(Object.assign(document.createElement("li"), { className, textContent }));
    turns.scrollTop = turns.scrollHeight;
    return turn;
  }
}

customElements.define("model-chat", ModelChat);
