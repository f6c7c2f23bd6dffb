// <yaml-editor max-size marked>: line numbers for a textarea, its bad lines marked, and a file read into it.

import { one, present } from "./dom.js";
import { amount } from "./format.js";

const MAX_NUMBERED = 5000;

class YamlEditor extends HTMLElement {
  // Modules run after parsing, so the children are there.
  #box = one(this, "textarea", HTMLTextAreaElement);

  /** @returns {void} */
  connectedCallback() {
    for (const type of ["input", "click", "keydown"]) this.addEventListener(type, this);
    this.#number(present(this.getAttribute("marked")).split(" "));
  }

  /**
   * @param {Event} event
   * @returns {void}
   */
  handleEvent(event) {
    const { type, target } = event;
    const isShortcut = event instanceof KeyboardEvent && event.key === "Enter" && (event.ctrlKey || event.metaKey);
    if (type === "input") target instanceof HTMLInputElement ? this.#open(target.files?.[0]) : this.#changed();
    else if (isShortcut) one(this, "[value=plan]", HTMLElement).click();
    else if (type === "click" && target instanceof HTMLElement && target.dataset.line) this.#select(Number(target.dataset.line));
  }

  /**
   * @param {File | undefined} file
   * @returns {Promise<void>}
   */
  async #open(file) {
    if (!file || !this.#admits(file.size)) return void this.#box.reportValidity();
    this.#box.value = await file.text();
    this.#changed();
  }

  /**
   * @param {number} size In bytes.
   * @returns {boolean}
   */
  #admits(size) {
    const most = Number(this.getAttribute("max-size"));
    this.#box.setCustomValidity(size > most ? `That is over ${amount(most, "bytes")}. Use moorage apply.` : "");
    return size <= most;
  }

  /** @returns {void} */
  #changed() {
    this.#admits(new Blob([this.#box.value]).size);
    this.#number([]);
    const form = present(this.#box.form);
    form.classList.add("outdated");
    form.querySelector("[value=apply]")?.setAttribute("disabled", "");
    one(this, "[value=plan]", HTMLElement).classList.add("primary");
  }

  /**
   * @param {string[]} marked
   * @returns {void}
   */
  #number(marked) {
    this.#box.rows = this.#box.value.split("\n").length + 1;
    const rows = Array.from({ length: Math.min(this.#box.rows - 1, MAX_NUMBERED) }, (_, index) => String(index + 1));
    one(this, ".gutter", HTMLElement).replaceChildren(
      ...rows.map((textContent) =>
        Object.assign(document.createElement("div"), { textContent, className: marked.includes(textContent) ? "marked" : "" }),
      ),
    );
  }

  /**
   * @param {number} line From 1.
   * @returns {void}
   */
  #select(line) {
    const lines = this.#box.value.split("\n");
    const start = lines.slice(0, line - 1).reduce((sum, each) => sum + each.length + 1, 0);
    this.#box.focus({ preventScroll: true });
    this.#box.setSelectionRange(start, start + (lines[line - 1]?.length ?? 0));
    one(this, ".gutter", HTMLElement).children[line - 1]?.scrollIntoView({ block: "center" });
  }
}

customElements.define("yaml-editor", YamlEditor);
