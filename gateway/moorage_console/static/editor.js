// <yaml-editor max-size marked>: line numbers for a textarea, its bad lines marked, and a file read into it.

import { amount } from "./format.js";

const MAX_NUMBERED = 5000;

class YamlEditor extends HTMLElement {
  #box;

  /** @returns {void} */
  connectedCallback() {
    this.#box = this.querySelector("textarea");
    for (const type of ["input", "click", "keydown"]) this.addEventListener(type, this);
    this.#number(this.getAttribute("marked").split(" "));
  }

  /**
   * @param {Event} event
   * @returns {void}
   */
  handleEvent({ type, target, key, ctrlKey, metaKey }) {
    if (type === "input") target === this.#box ? this.#changed() : this.#open(target.files[0]);
    else if (key === "Enter" && (ctrlKey || metaKey)) this.querySelector("[value=plan]").click();
    else if (type === "click" && target.dataset.line) this.#select(Number(target.dataset.line));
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
    this.#box.form.classList.add("outdated");
    this.#box.form.querySelector("[value=apply]")?.setAttribute("disabled", "");
    this.querySelector("[value=plan]").classList.add("primary");
  }

  /**
   * @param {string[]} marked
   * @returns {void}
   */
  #number(marked) {
    this.#box.rows = this.#box.value.split("\n").length + 1;
    const rows = Array.from({ length: Math.min(this.#box.rows - 1, MAX_NUMBERED) }, (_, index) => String(index + 1));
    this.querySelector(".gutter").replaceChildren(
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
    this.querySelector(".gutter").children[line - 1]?.scrollIntoView({ block: "center" });
  }
}

customElements.define("yaml-editor", YamlEditor);
