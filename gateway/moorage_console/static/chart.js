// <time-chart data-chart>: draws a Chart of charts.py. The pointer and the arrow keys read its values.

import { one, present } from "./dom.js";
import { amount, sizeRank, TIMES } from "./format.js";

const [HEIGHT, TOP, BOTTOM, LEFT, RIGHT] = [156, 12, 134, 52, 4];
const COLOURS = 8;
const LABEL_WIDTH = 110;
const DAY = 86_400;

/**
 * @typedef {Object} Chart
 * @property {string} title
 * @property {string} unit
 * @property {number[]} times
 * @property {Object<string, (?number)[]>} series
 * @property {number} ceiling
 * @property {boolean} bars
 */

/**
 * @param {Element} parent
 * @param {string} tag
 * @param {Object<string, string | number>} attributes
 * @returns {SVGElement}
 */
function shape(parent, tag, attributes) {
  const element = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, String(value));
  return element;
}

/**
 * @param {HTMLElement | SVGElement} element
 * @param {number} series
 * @returns {void}
 */
function colour(element, series) {
  element.style.setProperty("--tone", `var(--series-${series % COLOURS})`);
}

/**
 * @param {number} most
 * @param {string} unit
 * @returns {number[]} Round values, from zero up to at least `most`.
 */
function ticksUpTo(most, unit) {
  const base = unit === "bytes" ? 1024 ** sizeRank(most) : 1;
  const rough = (most || 1) / base / 4;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = ([1, 2, 2.5, 5].find((factor) => factor * power >= rough) ?? 10) * power * base;
  return Array.from({ length: Math.ceil((most || 1) / step) + 1 }, (_, index) => index * step);
}

class TimeChart extends HTMLElement {
  static observedAttributes = ["data-chart"];
  /** @type {Chart} */
  #chart = { title: "", unit: "", times: [], series: {}, ceiling: 0, bars: false };
  /** @type {number[]} */
  #xs = [];
  /** @type {?number} The point that is being read. */
  #chosen = null;
  #sizes = new ResizeObserver(() => this.#draw());

  /** @returns {void} */
  connectedCallback() {
    this.tabIndex = 0;
    this.role = "group";
    for (const type of ["pointermove", "pointerleave", "keydown", "blur"]) this.addEventListener(type, this);
    this.#sizes.observe(present(this.parentElement));
  }

  /** @returns {void} */
  disconnectedCallback() {
    this.#sizes.disconnect();
  }

  /** @returns {void} */
  attributeChangedCallback() {
    this.#chart = JSON.parse(present(this.dataset.chart));
    this.ariaLabel = this.#chart.title;
    this.#draw();
  }

  /**
   * @param {Event} event
   * @returns {void}
   */
  handleEvent(event) {
    const key = event instanceof KeyboardEvent ? event.key : "";
    const [last, step] = [this.#xs.length - 1, { ArrowLeft: -1, ArrowRight: 1 }[key]];
    if (event instanceof PointerEvent && event.type === "pointermove") {
      const distances = this.#xs.map((x) => Math.abs(x + this.getBoundingClientRect().left - event.clientX));
      this.#chosen = distances.indexOf(Math.min(...distances));
    } else if (step) this.#chosen = Math.max(0, Math.min(last, (this.#chosen ?? last) + step));
    else if (event.type !== "keydown") this.#chosen = null;
    this.#read();
  }

  /** @returns {void} */
  #draw() {
    const { times, series, unit, ceiling, bars } = this.#chart;
    const [width, rows] = [this.clientWidth, Object.values(series)];
    if (!width) return;
    const filled = rows.map((row) => row.map((value) => value ?? 0));
    const tops = bars ? times.map((_, at) => filled.reduce((sum, row) => sum + row[at], 0)) : filled.flat();
    const ticks = ticksUpTo(Math.max(ceiling, ...tops), unit);
    const margin = bars ? DAY / 2 : 0;
    const [start, span] = [times[0] - margin, times[times.length - 1] - times[0] + 2 * margin];
    /** @type {(value: number) => number} */
    const y = (value) => BOTTOM - ((BOTTOM - TOP) * value) / ticks[ticks.length - 1];
    this.#xs = times.map((time) => LEFT + (width - LEFT - RIGHT) * (span ? (time - start) / span : 1));

    this.replaceChildren();
    const svg = shape(this, "svg", { "aria-hidden": "true" });
    for (const tick of ticks) {
      shape(svg, "line", { class: "rule", x1: LEFT, x2: width - RIGHT, y1: y(tick), y2: y(tick) });
      shape(svg, "text", { x: LEFT - 8, y: y(tick) + 4, "text-anchor": "end" }).textContent = amount(tick, unit);
    }
    this.#label(svg, bars ? TIMES.utcDay : span > 3 * DAY ? TIMES.day : span > 1200 ? TIMES.minute : TIMES.second);
    if (bars) this.#bars(svg, filled, y);
    else this.#lines(svg, rows, y);
    shape(svg, "line", { class: "cursor", y1: TOP, y2: BOTTOM });
    this.append(document.createElement("ul"));
    this.#read();
  }

  /**
   * @param {SVGElement} svg
   * @param {Intl.DateTimeFormat} format
   * @returns {void}
   */
  #label(svg, format) {
    let free = this.clientWidth;
    for (const [at, x] of [...this.#xs.entries()].reverse()) {
      if (x > free) continue;
      const anchor = x > this.clientWidth - 24 ? "end" : "middle";
      shape(svg, "text", { x, y: HEIGHT - 5, "text-anchor": anchor }).textContent = format.format(this.#chart.times[at] * 1000);
      free = x - LABEL_WIDTH;
    }
  }

  /**
   * @param {SVGElement} svg
   * @param {(?number)[][]} rows
   * @param {(value: number) => number} y
   * @returns {void}
   */
  #lines(svg, rows, y) {
    for (const [series, row] of rows.entries()) {
      /** @type {number[][][]} */
      const stretches = [[]];
      for (const [at, value] of row.entries()) {
        if (value === null) stretches.push([]);
        else stretches[stretches.length - 1].push([this.#xs[at], y(value)]);
      }
      for (const points of stretches.filter((each) => each.length)) {
        const [line, foot] = [`M${points.join("L")}h0`, `V${BOTTOM}H${points[0][0]}Z`];
        if (rows.length === 1) colour(shape(svg, "path", { class: "area", d: line + foot }), series);
        colour(shape(svg, "path", { class: "line", d: line }), series);
      }
    }
  }

  /**
   * @param {SVGElement} svg
   * @param {number[][]} rows
   * @param {(value: number) => number} y
   * @returns {void}
   */
  #bars(svg, rows, y) {
    const width = (this.#xs[1] - this.#xs[0]) * 0.7;
    for (const [at, x] of this.#xs.entries()) {
      let sum = 0;
      for (const [series, row] of rows.entries()) {
        const height = y(0) - y(row[at]);
        colour(shape(svg, "rect", { class: "bar", x: x - width / 2, y: y((sum += row[at])), width, height }), series);
      }
    }
  }

  /**
   * Without a chosen point, lines give their last values and bars their sums.
   * @returns {void}
   */
  #read() {
    const { times, series, unit, bars } = this.#chart;
    const legend = this.querySelector("ul");
    const at = this.#chosen === null ? null : Math.min(this.#chosen, times.length - 1);
    if (!legend) return;
    one(this, ".cursor", SVGElement).setAttribute("transform", `translate(${at === null ? -10 : this.#xs[at]})`);
    legend.replaceChildren();
    for (const [index, [name, row]] of Object.entries(series).entries()) {
      const value = bars && at === null ? row.reduce((sum, each) => (sum ?? 0) + (each ?? 0)) : row[at ?? row.length - 1];
      const [item, figure] = [legend.appendChild(document.createElement("li")), document.createElement("b")];
      figure.textContent = value === null ? "–" : amount(value, unit);
      item.append(`${name} `, figure);
      colour(item, index);
    }
    const when = at === null ? "" : (bars ? TIMES.utcDay : TIMES.moment).format(times[at] * 1000);
    legend.appendChild(document.createElement("li")).textContent = when;
  }
}

customElements.define("time-chart", TimeChart);
