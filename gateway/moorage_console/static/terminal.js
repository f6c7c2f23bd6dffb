// A job's text as lines with colours. It only ever makes text nodes, so markup in a log stays text.

const MAX_LINE = 20_000;
const MAX_ESCAPE = 2000;
// A control sequence, a title or link, any other escape, or a control character other than tab.
const CONTROL = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]|[\x00-\x08\x0a-\x1f\x7f]/g;
const UNFINISHED = /\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)$/;
/** @type {Object<number, Object<string, string>>} */
const SWITCHES = {
  1: { fontWeight: "700" },
  2: { opacity: "0.65" },
  3: { fontStyle: "italic" },
  4: { textDecoration: "underline" },
  22: { fontWeight: "", opacity: "" },
  23: { fontStyle: "" },
  24: { textDecoration: "" },
  39: { color: "" },
  49: { backgroundColor: "" },
};

/**
 * @param {number} index One of a terminal's 256.
 * @returns {string}
 */
function paletteColour(index) {
  if (index < 16) return `var(--ansi-${index})`;
  if (index >= 232) return `rgb(${Array(3).fill(8 + 10 * (index - 232))})`;
  return `rgb(${[36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6).map((level) => level && 55 + 40 * level)})`;
}

/**
 * @param {Object<string, string>} style
 * @param {number[]} codes Those of one `m` sequence.
 * @returns {Object<string, string>}
 */
function restyled(style, codes) {
  let next = { ...style };
  for (let code; (code = codes.shift()) !== undefined; ) {
    const [tens, units] = [Math.floor(code / 10), code % 10];
    const layer = tens === 3 || tens === 9 ? "color" : "backgroundColor";
    if (code === 0) next = {};
    else if (code in SWITCHES) Object.assign(next, SWITCHES[code]);
    else if (code === 38 || code === 48) {
      // A sequence that is cut short gives no valid colour.
      next[layer] = codes.shift() === 5 ? paletteColour(codes.shift() ?? NaN) : `rgb(${codes.splice(0, 3)})`;
    } else if ([3, 4, 9, 10].includes(tens) && units < 8) next[layer] = paletteColour(units + (tens > 4 ? 8 : 0));
  }
  return next;
}

export class Terminal {
  #screen;
  #style = {};
  #held = "";
  /** @type {?HTMLElement} */
  #line = null;
  #length = 0;
  #hasReturned = false;

  /** @param {HTMLElement} screen */
  constructor(screen) {
    this.#screen = screen;
  }

  /**
   * @param {string} piece It may end inside an escape.
   * @returns {void}
   */
  write(piece) {
    const whole = this.#held + piece;
    this.#held = whole.slice(-MAX_ESCAPE).match(UNFINISHED)?.[0] ?? "";
    const text = whole.slice(0, whole.length - this.#held.length);
    let at = 0;
    for (const { 0: control, 1: codes, 2: letter, index } of text.matchAll(CONTROL)) {
      this.#print(text.slice(at, index));
      at = index + control.length;
      if (letter === "m") this.#style = restyled(this.#style, codes.split(/[;:]/).map(Number));
      else if (control === "\r" || (letter === "G" && Number(codes) <= 1)) this.#hasReturned = true;
      else if (control === "\n") {
        if (!this.#line) this.#newLine();
        this.#line = null;
      }
    }
    this.#print(text.slice(at));
  }

  /** @returns {HTMLElement} */
  #newLine() {
    this.#line = this.#screen.appendChild(document.createElement("div"));
    [this.#length, this.#hasReturned] = [0, false];
    return this.#line;
  }

  /**
   * After a carriage return it replaces the line, as a progress bar expects.
   * @param {string} text
   * @returns {void}
   */
  #print(text) {
    if (!text) return;
    if (this.#line && this.#hasReturned) this.#line.remove();
    const line = !this.#line || this.#hasReturned || this.#length > MAX_LINE ? this.#newLine() : this.#line;
    this.#length += text.length;
    if (!Object.values(this.#style).some(Boolean)) return line.append(text);
    const span = line.appendChild(document.createElement("span"));
    span.textContent = text;
    Object.assign(span.style, this.#style);
  }
}
