// Finds text in a log, without changing its nodes.

const MAX_MATCHES = 2000;

/**
 * @param {HTMLElement} line
 * @param {number} start
 * @param {number} end
 * @returns {Range} It may span several colours.
 */
function rangeIn(line, start, end) {
  const range = new Range();
  const walker = document.createTreeWalker(line, NodeFilter.SHOW_TEXT);
  for (let at = 0, node; at < end && (node = walker.nextNode()) instanceof Text; at += node.length) {
    if (start >= at && start < at + node.length) range.setStart(node, start - at);
    if (end <= at + node.length) range.setEnd(node, end - at);
  }
  return range;
}

export class Search {
  #screen;
  #count;
  /** @type {{line: HTMLElement, range: Range}[]} */
  #matches = [];
  #current = -1;

  /**
   * @param {HTMLElement} screen
   * @param {HTMLOutputElement} count
   */
  constructor(screen, count) {
    this.#screen = screen;
    this.#count = count;
  }

  /**
   * @param {string} text In any letter case.
   * @returns {void}
   */
  find(text) {
    const pattern = new RegExp(text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"), "gi");
    this.#matches = [];
    for (const line of text ? this.#screen.querySelectorAll("div") : []) {
      for (const { 0: found, index } of line.textContent.matchAll(pattern)) {
        if (this.#matches.length === MAX_MATCHES) break;
        this.#matches.push({ line, range: rangeIn(line, index, index + found.length) });
      }
    }
    CSS.highlights?.set("match", new Highlight(...this.#matches.map((match) => match.range)));
    this.#mark(Math.max(0, Math.min(this.#current, this.#matches.length - 1)));
    if (!text) this.#count.value = "";
  }

  /**
   * @param {number} by How many matches on. Zero goes to the first.
   * @returns {void}
   */
  step(by) {
    if (!this.#matches.length) return;
    const line = this.#mark(by && (this.#current + by + this.#matches.length) % this.#matches.length);
    if (line) this.#screen.scrollTop = line.offsetTop - this.#screen.clientHeight / 2;
  }

  /**
   * @param {number} index
   * @returns {HTMLElement | undefined} Its line.
   */
  #mark(index) {
    const [total, line] = [this.#matches.length, this.#matches[index]?.line];
    this.#current = index;
    this.#screen.querySelector(".current")?.classList.remove("current");
    line?.classList.add("current");
    this.#count.value = total ? `${index + 1} of ${total}${total === MAX_MATCHES ? "+" : ""}` : "No match";
    return line;
  }
}
