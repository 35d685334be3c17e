// Keyboard shortcuts, row expansion and anchor navigation. The page is readable without any of them.
"use strict";

const getById = (id) => document.getElementById(id);
const getHashTarget = () => getById(location.hash.slice(1));
const getCurrentView = () => getHashTarget()?.closest(".view") ?? document.querySelector(".view");
const listDifferenceRows = () => [...getCurrentView().querySelectorAll(".row:not(.same)")];

// Chromium fires no hashchange event between two history entries whose queries differ.
function addNavigationListener(listener) {
  for (const type of ["popstate", "hashchange"]) addEventListener(type, () => setTimeout(listener));
}

// Expand and scroll to the element that the URL fragment names, and update the position indicator.
function revealHashTarget() {
  const target = getHashTarget();
  document.querySelector(".current")?.classList.remove("current");
  for (let ancestor = target?.closest("details"); ancestor; ancestor = ancestor.parentElement.closest("details")) {
    ancestor.open = true;
  }
  if (target?.matches(".row")) {
    target.classList.add("current");
    const details = target.querySelector("details");
    if (details) details.open = true;
    target.querySelector("summary")?.focus({ preventScroll: true });
    target.scrollIntoView();
  } else if (target?.closest(".turn")) {
    getCurrentView().querySelector('[data-turns][aria-pressed="false"]')?.click();
    target.closest(".turn").classList.add("current");
    target.scrollIntoView();
  } else if (target?.matches(".view")) {
    scrollTo(0, 0);
  }
  const rows = listDifferenceRows();
  const position = rows.indexOf(target) + 1;
  const total = rows.length.toLocaleString("en");
  document.querySelector(".stepper").hidden = !rows.length;
  getById("position").value = position
    ? `${position.toLocaleString("en")} of ${total}`
    : `${total} difference${rows.length === 1 ? "" : "s"}`;
}

// Start from the row in the URL fragment, which may be an unchanged one, and wrap around at either end.
function goToAdjacentDifference(isForward) {
  const rows = isForward ? listDifferenceRows() : listDifferenceRows().reverse();
  const currentRow = getHashTarget()?.closest(".row, .turn");
  const positionMask = isForward ? Node.DOCUMENT_POSITION_FOLLOWING : Node.DOCUMENT_POSITION_PRECEDING;
  const nextRow = rows.find((row) => currentRow && currentRow.compareDocumentPosition(row) & positionMask) ?? rows[0];
  if (!nextRow) return;
  location.replace(`#${nextRow.id}`);
  revealHashTarget();
}

function toggleTableOption(button) {
  const isPressed = button.ariaPressed !== "true";
  button.ariaPressed = isPressed;
  const table = button.closest(".steps").querySelector(".step-table");
  if (button.matches("[data-turns]")) table.classList.toggle("with-turns", isPressed);
  else for (const group of table.querySelectorAll(".row-group")) group.open = isPressed;
}

const clickInView = (selector) => getCurrentView().querySelector(selector)?.click();
const KEY_BINDINGS = {
  j: () => goToAdjacentDifference(true),
  n: () => goToAdjacentDifference(true),
  k: () => goToAdjacentDifference(false),
  p: () => goToAdjacentDifference(false),
  t: () => clickInView("[data-turns]"),
  u: () => clickInView("[data-expand]"),
  "/": () => getCurrentView().querySelector("#search")?.focus(),
  Escape: () => getCurrentView().id && getById("back").click(),
};

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  if (!Object.hasOwn(KEY_BINDINGS, event.key)) return;
  event.preventDefault();
  KEY_BINDINGS[event.key]();
});
addEventListener("click", (event) => {
  const button = event.target.closest("[data-turns], [data-expand]");
  if (button) toggleTableOption(button);
  // A link to the current fragment fires no hashchange event, but its row may have been collapsed since.
  if (location.hash && event.target.closest("a")?.getAttribute("href") === location.hash) revealHashTarget();
});
addNavigationListener(revealHashTarget);
getById("next").addEventListener("click", () => goToAdjacentDifference(true));
getById("previous").addEventListener("click", () => goToAdjacentDifference(false));
for (const toolbar of document.querySelectorAll(".toolbar")) toolbar.hidden = false;
revealHashTarget();
