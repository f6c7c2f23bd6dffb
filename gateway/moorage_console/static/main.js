// What every page does.

import "./chart.js";
import "./chat.js";
import "./editor.js";
import "./live.js";
import "./log.js";
import { localize } from "./format.js";
import { switchTheme } from "./theme.js";

const COPIED_FOR_MS = 1500;

/**
 * @param {HTMLElement} button The one after the text.
 * @returns {Promise<void>}
 */
async function copy(button) {
  const code = button.previousElementSibling;
  getSelection().selectAllChildren(code); // all that can be done where a page without TLS has no clipboard
  await navigator.clipboard?.writeText(code.textContent);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), COPIED_FOR_MS);
}

/**
 * @param {MouseEvent} event
 * @returns {void}
 */
function onClick({ target }) {
  if (target.closest("#theme")) switchTheme();
  if (target.closest("[data-copy]")) copy(target.closest("[data-copy]"));
  if (!target.closest(".switcher")) document.querySelector(".switcher")?.removeAttribute("open");
}

/**
 * @param {KeyboardEvent} event
 * @returns {void}
 */
function onKey(event) {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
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
  if (!form || location.hash.length < 2) return;
  form.elements.ticket.value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  form.hidden = false;
  if ("atOnce" in form.dataset) form.submit();
}

document.addEventListener("click", onClick);
document.addEventListener("keydown", onKey);
addEventListener("hashchange", offerTicket);
localize(document);
offerTicket();
