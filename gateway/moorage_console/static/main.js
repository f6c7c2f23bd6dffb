// What every page does.

import "./chart.js";
import "./chat.js";
import "./editor.js";
import "./live.js";
import "./log.js";
import { one, present } from "./dom.js";
import { localize } from "./format.js";
import { switchTheme } from "./theme.js";

const COPIED_FOR_MS = 1500;

/**
 * @param {Element} button The one after the text.
 * @returns {Promise<void>}
 */
async function copy(button) {
  const code = present(button.previousElementSibling);
  getSelection()?.selectAllChildren(code); // all that can be done where a page without TLS has no clipboard
  await navigator.clipboard?.writeText(code.textContent);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), COPIED_FOR_MS);
}

/**
 * @param {MouseEvent} event
 * @returns {void}
 */
function onClick({ target }) {
  if (!(target instanceof Element)) return;
  const button = target.closest("[data-copy]");
  if (target.closest("#theme")) switchTheme();
  if (button) copy(button);
  if (!target.closest(".switcher")) document.querySelector(".switcher")?.removeAttribute("open");
}

/**
 * @param {KeyboardEvent} event
 * @returns {void}
 */
function onKey(event) {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof Element && event.target.matches("input, textarea, select");
  if (event.key === "/" && search instanceof HTMLInputElement && !isTyping) {
    event.preventDefault();
    search.select();
  }
  if (event.key === "Escape") document.querySelector(".switcher")?.removeAttribute("open");
}

/**
 * `moorage console` puts a ticket after the `#`.
 * @returns {void}
 */
function offerTicket() {
  const form = document.querySelector("form#ticket");
  if (!(form instanceof HTMLFormElement) || location.hash.length < 2) return;
  one(form, "[name=ticket]", HTMLInputElement).value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  form.hidden = false;
  if ("atOnce" in form.dataset) form.submit();
}

document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
addEventListener("hashchange", offerTicket);
localize(document);
offerTicket();
