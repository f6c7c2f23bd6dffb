// <log-view src>: follows one attempt's output, and resumes by offset after any break.

import { one, present } from "./dom.js";
import { amount } from "./format.js";
import { Search } from "./search.js";
import { linesOf } from "./streams.js";
import { Terminal } from "./terminal.js";

const MAX_LINES = 10_000;
const MAX_CHARACTERS = 2 << 20;
const RETRY_MS = 2000;
const DRAW_EVERY_MS = 100;
const NEAR_THE_END = 30;

/**
 * @param {string} base64
 * @returns {Uint8Array}
 */
function bytesOf(base64) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

class LogView extends HTMLElement {
  static observedAttributes = ["src"];
  // Modules run after parsing, so the children are there.
  #screen = one(this, ".log", HTMLElement);
  #query = one(this, "input", HTMLInputElement);
  #search = new Search(this.#screen, one(this, "output", HTMLOutputElement));
  #terminal = new Terminal(this.#screen);
  #decoder = new TextDecoder();
  /** @type {?number} */
  #offset = null;
  #hasEnded = false;
  #undrawn = "";
  #pause = DRAW_EVERY_MS;
  #reading = new AbortController();

  /** @returns {void} */
  connectedCallback() {
    for (const type of ["input", "keydown", "click"]) this.addEventListener(type, this);
    document.addEventListener("visibilitychange", this);
    this.#restart();
  }

  /** @returns {void} */
  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this);
    this.#reading.abort();
  }

  /**
   * @param {string} name
   * @param {?string} before
   * @returns {void}
   */
  attributeChangedCallback(name, before) {
    if (before !== null) this.#restart();
  }

  /**
   * @param {Event} event
   * @returns {void}
   */
  handleEvent(event) {
    const { type, target } = event;
    const button = target instanceof Element && target.closest("button");
    if (type === "visibilitychange") this.#follow();
    else if (type === "input") {
      this.#search.find(this.#query.value);
      this.#search.step(0);
    } else if (event instanceof KeyboardEvent && event.key === "Enter" && target === this.#query) {
      this.#search.step(event.shiftKey ? -1 : 1);
    } else if (type === "click" && button) this.#search.step(Number(button.dataset.step));
  }

  /** @returns {void} */
  #restart() {
    this.#screen.replaceChildren();
    delete this.#screen.dataset.cut;
    [this.#terminal, this.#decoder] = [new Terminal(this.#screen), new TextDecoder()];
    [this.#offset, this.#hasEnded, this.#undrawn] = [null, false, ""];
    this.#follow();
  }

  /**
   * A hidden tab lets go of its stream, since a browser opens only six connections to a server.
   * @returns {Promise<void>}
   */
  async #follow() {
    this.#reading.abort();
    const { signal } = (this.#reading = new AbortController());
    while (!(this.#hasEnded || signal.aborted || document.hidden)) {
      try {
        const from = this.#offset === null ? "" : `&offset=${this.#offset}`;
        const response = await fetch(this.getAttribute("src") + from, { signal, headers: { "X-Live": "1" } });
        if (response.status === 404) return this.#say("There is no such log");
        for await (const line of response.ok ? linesOf(response) : []) {
          if (!signal.aborted) this.#take(JSON.parse(line));
        }
      } catch {
        // It is asked for again, from where it broke.
      }
      if (this.#hasEnded || signal.aborted) return;
      this.#say("Reconnecting");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }

  /**
   * @param {{chunk?: {offset?: string, data?: string}, end?: {dropped?: string, incomplete?: boolean}}} reply
   * @returns {void}
   */
  #take({ chunk, end }) {
    if (end) {
      this.#hasEnded = true;
      const dropped = end.dropped && `Ended. ${amount(Number(end.dropped), "bytes")} more was dropped`;
      return this.#say(end.incomplete ? "Its host has not sent the rest" : dropped || "Ended");
    }
    if (!chunk) throw new TypeError("A reply is neither a chunk nor the end");
    const [start, bytes] = [Number(chunk.offset ?? 0), bytesOf(chunk.data ?? "")];
    if (this.#offset === null && start) this.#screen.dataset.cut = "";
    this.#offset = start + bytes.length;
    if (!this.#undrawn && bytes.length) setTimeout(() => this.#draw(), this.#pause);
    this.#undrawn += this.#decoder.decode(bytes, { stream: true });
    this.#say("Following");
  }

  /**
   * Of a flood it draws only the end, and then leaves the page time for its reader.
   * @returns {void}
   */
  #draw() {
    const [screen, start] = [this.#screen, performance.now()];
    const isAtEnd = screen.scrollHeight - screen.scrollTop - screen.clientHeight < NEAR_THE_END;
    const kept = this.#undrawn.slice(-MAX_CHARACTERS).split("\n").slice(-MAX_LINES - 1).join("\n");
    if (kept.length < this.#undrawn.length) {
      screen.replaceChildren();
      screen.dataset.cut = "";
      this.#terminal = new Terminal(screen);
    }
    this.#terminal.write(kept);
    this.#undrawn = "";
    let [lines, characters] = [screen.childElementCount, screen.textContent.length];
    for (; lines > MAX_LINES || (lines > 1 && characters > MAX_CHARACTERS); lines--) {
      const first = present(screen.firstElementChild);
      characters -= first.textContent.length;
      first.remove();
      screen.dataset.cut = "";
    }
    if (this.#query.value) this.#search.find(this.#query.value);
    else if (isAtEnd) screen.scrollTop = screen.scrollHeight;
    this.#pause = DRAW_EVERY_MS + 3 * (performance.now() - start);
  }

  /**
   * @param {string} state
   * @returns {void}
   */
  #say(state) {
    const label = one(this, ".log-state", HTMLElement);
    if (label.textContent !== state) label.textContent = state;
  }
}

customElements.define("log-view", LogView);
