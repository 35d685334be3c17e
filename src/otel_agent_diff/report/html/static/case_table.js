// Sort and filter a suite's table of cases.
function initializeCaseTable(table) {
  const body = table.tBodies[0];
  const rows = [...body.rows];
  const [searchInput, verdictSelect, activeFilter] = ["search", "verdict", "active-filter"].map(getById);
  const filterButtons = [...document.querySelectorAll("[data-filter]")];
  const collator = new Intl.Collator("en", { numeric: true });

  function applyFilters() {
    const terms = searchInput.value.toLowerCase().split(/\s+/);
    const requiredKeys = [verdictSelect.value, activeFilter.value].filter(Boolean);
    for (const row of rows) {
      const text = `${row.cells[0].textContent} ${row.cells[2].textContent}`.toLowerCase();
      const keys = row.cells[1].dataset.keys.split(" ");
      row.hidden = !terms.every((term) => text.includes(term)) || !requiredKeys.every((key) => keys.includes(key));
    }
    const matchCount = rows.filter((row) => !row.hidden).length;
    const prefix = matchCount < rows.length ? `${matchCount.toLocaleString("en")} of ` : "";
    getById("match-count").value = prefix + rows.length.toLocaleString("en");
    getById("no-match").hidden = matchCount > 0;
    savePageState({ search: searchInput.value, verdict: verdictSelect.value, filter: activeFilter.value });
  }

  function setActiveFilter(button) {
    const { filter = "", label = "" } = button?.dataset ?? {};
    Object.assign(activeFilter, { value: filter, textContent: label, hidden: !filter });
    applyFilters();
  }

  // Metrics sort by their change from the baseline. Unknown values come last in both directions.
  function sortRows(header, direction) {
    savePageState({ sort: (direction < 0 ? "-" : "") + header.dataset.column });
    for (const cell of header.parentElement.cells) cell.ariaSort = null;
    header.ariaSort = direction > 0 ? "ascending" : "descending";
    const compareRows = (leftRow, rightRow) => {
      const [left, right] = [leftRow.cells[header.cellIndex], rightRow.cells[header.cellIndex]];
      const [leftKey, rightKey] = [left.dataset.sort, right.dataset.sort];
      if (leftKey === undefined) return direction * collator.compare(left.textContent, right.textContent);
      return leftKey && rightKey ? direction * (leftKey - rightKey) : !leftKey - !rightKey;
    };
    body.append(...rows.toSorted(compareRows));
  }

  searchInput.addEventListener("input", applyFilters);
  verdictSelect.addEventListener("change", applyFilters);
  activeFilter.addEventListener("click", () => setActiveFilter(null));
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => sortRows(header, header.ariaSort === "ascending" ? -1 : 1));
    if (pageState.sort === header.dataset.column) sortRows(header, 1);
    if (pageState.sort === `-${header.dataset.column}`) sortRows(header, -1);
  }
  for (const button of filterButtons) {
    button.addEventListener("click", () => {
      searchInput.value = verdictSelect.value = "";
      setActiveFilter(button);
      getById("cases").scrollIntoView();
    });
  }
  searchInput.value = pageState.search ?? "";
  verdictSelect.value = [...verdictSelect.options].find(({ value }) => value === pageState.verdict)?.value ?? "";
  setActiveFilter(filterButtons.find((button) => button.dataset.filter === pageState.filter));
}

document.querySelectorAll("table.cases").forEach(initializeCaseTable);
