// On returning from a case to the overview, focus the link that opened the case.
function initializeCaseFocus(overview) {
  const caseLinks = [...overview.querySelectorAll(".cases th > a")];
  let previousView = getCurrentView();
  let openedLink = null;

  overview.addEventListener("click", (event) => {
    openedLink = event.target.closest("a") ?? openedLink;
  });
  addNavigationListener(() => {
    const view = getCurrentView();
    if (view === overview && previousView !== overview) {
      // No link was clicked if the page was loaded with the case open.
      const link = openedLink ?? caseLinks.find(({ hash }) => hash === `#${previousView.dataset.case}`);
      link?.focus({ preventScroll: true });
      link?.scrollIntoView({ block: "nearest" });
      openedLink = null;
    }
    previousView = view;
  });
}

document.querySelectorAll(".overview").forEach(initializeCaseFocus);
