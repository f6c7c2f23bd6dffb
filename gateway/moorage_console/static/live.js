// <live-part id src every>: fetches its page again every so many seconds, and takes over what has changed.

import { one } from "./dom.js";
import { localize } from "./format.js";

const RETRY_SECONDS = 3;
// A large page, or a busy server, is left alone for this many times as long as it took to answer.
const [REST, LONGEST_REST] = [4, 20];
const PATIENCE_MS = 40_000;

/**
 * The content security policy lets no script turn text into markup, so the browser parses the reply itself.
 * @param {string} url
 * @returns {Promise<XMLHttpRequest>}
 */
function fetchPage(url) {
  return new Promise((resolve) => {
    const request = new XMLHttpRequest();
    request.open("GET", url);
    request.setRequestHeader("X-Live", "1");
    request.responseType = "document";
    request.timeout = PATIENCE_MS;
    request.onloadend = () => resolve(request);
    request.send();
  });
}

/**
 * @param {Node} node
 * @returns {?string} Not `node.id`, which for a form is its field of that name.
 */
function idOf(node) {
  return node instanceof Element ? node.getAttribute("id") : null;
}

/**
 * Keeps nodes in place where it can, so that focus, selections and open dialogs stay.
 * @param {Element} own
 * @param {Element} fresh
 * @returns {void}
 */
function mergeChildren(own, fresh) {
  const wanted = [...fresh.childNodes];
  const ids = new Set(wanted.map(idOf));
  /** @type {Map<?string, ChildNode>} */
  const named = new Map();
  for (const child of [...own.children].filter(idOf)) {
    if (ids.has(idOf(child))) named.set(idOf(child), child);
    else child.remove();
  }
  let next = own.firstChild;
  for (const node of wanted) {
    const isAlike = next && !idOf(next) && next.nodeName === node.nodeName;
    const match = idOf(node) ? named.get(idOf(node)) : isAlike ? next : null;
    while (match && next && next !== match && !idOf(next)) next = drop(next);
    if (match && match === next) next = next.nextSibling;
    else own.insertBefore(match ?? node, next);
    if (match) merge(match, node);
  }
  while (next) next = drop(next);
}

/**
 * @param {ChildNode} node
 * @returns {?ChildNode} The one after it.
 */
function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/**
 * A custom element looks after its own children.
 * @param {Node} own
 * @param {Node} fresh
 * @returns {void}
 */
function merge(own, fresh) {
  if (!(own instanceof Element && fresh instanceof Element)) {
    if (own.nodeValue !== fresh.nodeValue) own.nodeValue = fresh.nodeValue;
    return;
  }
  const isCustom = own.localName.includes("-");
  for (const { name } of isCustom ? [] : [...own.attributes]) {
    if (!fresh.hasAttribute(name) && name !== "open") own.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (own.getAttribute(name) !== value) own.setAttribute(name, value);
  }
  if (!isCustom) mergeChildren(own, fresh);
}

class LivePart extends HTMLElement {
  static observedAttributes = ["src"];
  #timer = 0;
  #round = 0;

  /** @returns {void} */
  connectedCallback() {
    document.addEventListener("visibilitychange", this);
    if (this.hasAttribute("lazy")) this.#refresh();
    else this.#schedule(Number(this.getAttribute("every")));
  }

  /** @returns {void} */
  disconnectedCallback() {
    document.removeEventListener("visibilitychange", this);
    clearTimeout(this.#timer);
  }

  /**
   * @param {string} name
   * @param {?string} before
   * @returns {void}
   */
  attributeChangedCallback(name, before) {
    if (before !== null) this.#refresh();
  }

  /** @returns {void} */
  handleEvent() {
    this.#refresh();
  }

  /**
   * @param {number} seconds Zero means never.
   * @returns {void}
   */
  #schedule(seconds) {
    if (seconds) this.#timer = setTimeout(() => this.#refresh(), seconds * 1000);
  }

  /** @returns {Promise<void>} */
  async #refresh() {
    clearTimeout(this.#timer);
    if (document.hidden) return;
    const [round, start] = [++this.#round, performance.now()];
    const { status, response } = await fetchPage(this.getAttribute("src") ?? location.href);
    if (round !== this.#round || !this.isConnected) return;
    const fresh = status === 200 && response?.getElementById(this.id);
    const isGone = [200, 401, 403, 404].includes(status) && !fresh;
    if (isGone && !this.hasAttribute("lazy")) return location.replace(location.pathname + location.search);
    one(document, "#stale", HTMLElement).hidden = Boolean(fresh);
    if (!fresh) return this.#schedule(RETRY_SECONDS);
    localize(fresh);
    mergeChildren(this, fresh);
    const [every, took] = [Number(fresh.getAttribute("every")), (performance.now() - start) / 1000];
    this.#schedule(every && Math.max(every, Math.min(took * REST, LONGEST_REST)));
  }
}

customElements.define("live-part", LivePart);
