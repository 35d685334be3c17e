// Draw an arrow from each changed result to the steps that use it, and redraw when the table is resized.
const LANE_SPACING_PX = 6;
const SIGN_CENTER_PX = 18; // From the top of a row.

function createSvgElement(name, attributes) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return element;
}

function drawCauseLinks(table) {
  const tableTop = table.getBoundingClientRect().top;
  const getSignY = (row) => Math.round(row.getBoundingClientRect().top - tableTop) + SIGN_CENTER_PX;
  const targetYsBySource = new Map();
  for (const row of table.querySelectorAll("[data-sources]")) {
    for (const source of row.dataset.sources.trim().split(" ").map(getById).filter(Boolean)) {
      if (!targetYsBySource.has(source)) targetYsBySource.set(source, []);
      targetYsBySource.get(source).push(getSignY(row));
    }
  }
  table.querySelector(".cause-links")?.remove();
  if (!targetYsBySource.size) return;
  const rightX = parseFloat(getComputedStyle(table).getPropertyValue("--gutter")) - 32;
  const links = [...targetYsBySource].map(([source, targetYs]) => ({ sourceY: getSignY(source), targetYs }));
  const svg = createSvgElement("svg", { class: "cause-links", "aria-hidden": "true" });
  const laneEndYs = [0, 0, 0].slice(0, Math.floor((rightX - 6) / LANE_SPACING_PX));
  for (const { sourceY, targetYs } of links.sort((left, right) => left.sourceY - right.sourceY)) {
    const freeLane = laneEndYs.findIndex((endY) => endY < Math.min(sourceY, ...targetYs));
    const lane = freeLane < 0 ? laneEndYs.length - 1 : freeLane;
    laneEndYs[lane] = Math.max(laneEndYs[lane], sourceY, ...targetYs);
    const laneX = rightX - 11 - lane * LANE_SPACING_PX;
    // If the source is also a target, offset its dot so that it does not overlap the arrowhead.
    const startY = sourceY + (links.some((link) => link.targetYs.includes(sourceY)) ? 11 : 0);
    for (const targetY of targetYs) {
      const curve = targetY > startY ? 6 : -6;
      const path = `M${rightX - 3} ${startY}H${laneX + 6}q-6 0 -6 ${curve}V${targetY - curve}q0 ${curve} 6 ${curve}H${rightX}`;
      svg.append(createSvgElement("path", { d: `${path}m-4 -4l4 4l-4 4` }));
    }
    svg.append(createSvgElement("circle", { cx: rightX - 3, cy: startY, r: 3.5 }));
  }
  table.prepend(svg);
}

const resizeObserver = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) if (contentRect.height) drawCauseLinks(target);
});
for (const table of document.querySelectorAll(".step-table")) resizeObserver.observe(table);
