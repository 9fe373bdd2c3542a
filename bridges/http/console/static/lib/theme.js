// Light or dark: the system's choice, until the reader makes another.

const THEME = "headrace.theme";
const root = document.documentElement;

root.dataset.theme = localStorage.getItem(THEME) ?? "";

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem(THEME, root.dataset.theme);
}
