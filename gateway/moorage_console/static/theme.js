// Runs before the first paint, so that a page never flashes in the other theme.

const KEY = "moorage-theme";
const root = document.documentElement;

/**
 * Choosing what the system has goes back to following it.
 * @returns {void}
 */
export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  if (root.dataset.theme === system) root.dataset.theme = "";
  localStorage.setItem(KEY, root.dataset.theme);
}

root.dataset.theme = localStorage.getItem(KEY) ?? "";
