// The theme, the filter and the sort order. The URL's query holds them, so that they survive a reload.
const STATE_KEYS = ["theme", "search", "verdict", "filter", "sort"];
const initialQuery = new URLSearchParams(location.search);
// Other parameters may be a signature, as in the URL of a CI artifact, which an added parameter would invalidate.
const isQueryWritable = [...initialQuery.keys()].every((key) => STATE_KEYS.includes(key));
const pageState = { ...(isQueryWritable ? Object.fromEntries(initialQuery) : history.state) };

function savePageState(changes = {}) {
  Object.assign(pageState, changes);
  const url = new URL(location);
  if (isQueryWritable) url.search = new URLSearchParams(Object.entries(pageState).filter(([, value]) => value));
  try {
    history.replaceState(pageState, "", url);
  } catch {
    // A sandboxed frame cannot change its URL. The state then lasts until the page is reloaded.
  }
}

function applyTheme() {
  if (["light", "dark"].includes(pageState.theme)) document.documentElement.dataset.theme = pageState.theme;
}

function toggleTheme() {
  const { theme } = document.documentElement.dataset;
  const isDark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  savePageState({ theme: isDark ? "light" : "dark" });
  applyTheme();
}

// Another history entry has the state of the time when it was left.
addEventListener("popstate", () => savePageState());
getById("theme").addEventListener("click", toggleTheme);
applyTheme();
