/**
 * The page's script. It is a string because compilers rewrite a function's source. It puts text into the
 * page as text nodes only, and makes elements only for the rows in view.
 */
export const SCRIPT = String.raw`
const ROW_HEIGHT = 24;
const FOLD_ABOVE = 12;
const ALIKE = 8;
const byId = (id) => document.getElementById(id);
const rows = JSON.parse(byId("data").textContent);
const [timeline, search, filter, zoom] = ["timeline", "search", "filter", "zoom"].map(byId);
const FILTERS = {
  all: () => true,
  errors: (row) => row.error !== undefined,
  open: (row) => row.graphNode !== undefined && (row.status === "paused" || row.status === "running"),
  calls: (row) => row.kind === "model" || row.kind === "tool",
};
/** All that labels begin with, by their first ALIKE characters. */
const starts = new Map();
let visible = [];
let isFiltered = false;
let selected = rows[0];
let range = rows[0];

rows.forEach((row, id) => {
  row.id = id;
  row.outer = rows[row.parent];
  row.depth = row.outer ? row.outer.depth + 1 : 0;
  row.size = 0;
  row.word = row.status === "recovered" ? "failed, handled" : row.status;
  if (row.outer) row.outer.size++;
  if (row.kind === "item") row.outer.isBatch = true;
  let start = starts.get(row.label.slice(0, ALIKE)) ?? row.label;
  while (!row.label.startsWith(start)) start = start.replace(/.$/su, "");
  starts.set(row.label.slice(0, ALIKE), start);
});
for (const row of rows) {
  row.isLargeBatch = row.isBatch && row.size > FOLD_ABOVE;
  row.isOpen = !row.isLargeBatch && (row.depth === 0 || (row.size <= FOLD_ABOVE && !(row.kind === "item" && row.outer.isLargeBatch)));
}

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function duration(ms, digits = 3) {
  const [value, unit] = ms < 1000 ? [ms, "ms"] : ms < 120000 ? [ms / 1000, "s"] : [ms / 60000, "min"];
  return Number(value.toPrecision(digits)) + " " + unit;
}

/** Only an item's end tells when it started. */
function took({ kind, status, ms, queuedMs = 0 }) {
  const isKnown = kind !== "item" || ["succeeded", "recovered", "failed"].includes(status);
  return (isKnown ? "" : "≥ ") + duration(Math.max(0, ms - queuedMs));
}

/** A label is cut first where it begins like others, and never at its end, which tells items and laps apart. */
function labelOf({ label }) {
  const end = (/\[\d+\]$/.exec(label) ?? /.{0,4}@\d+$|.{0,6}$/u.exec(label)).index;
  const shared = end < ALIKE ? 0 : Math.min(end, starts.get(label.slice(0, ALIKE)).length);
  const parts = [label.slice(0, shared), label.slice(shared, end), label.slice(end)];
  return element("span", "label", ...parts.map((part) => element("span", "", part)));
}

function lineage(row) {
  const line = [];
  for (let each = row; each; each = each.outer) line.push(each);
  return line.reverse();
}

/** Lists the rows that are unfolded or, while filtering, those that match and those around them. */
function list() {
  const text = search.value.toLowerCase();
  isFiltered = text !== "" || filter.value !== "all";
  if (!isFiltered) {
    for (const row of rows) row.isShown = !row.outer || (row.outer.isShown && (row.outer.isOpen || row.isPinned));
  } else {
    for (const row of rows) {
      const words = [row.label, row.error?.summary, row.error?.causes].join(" ").toLowerCase();
      row.isShown = FILTERS[filter.value](row) && words.includes(text);
    }
    for (const row of rows.toReversed()) if (row.isShown && row.outer) row.outer.isShown = true;
  }
  visible = rows.filter((row) => row.isShown);
  byId("rows").style.height = Math.max(1, visible.length) * ROW_HEIGHT + "px";
  draw();
}

function draw() {
  const first = Math.floor(timeline.scrollTop / ROW_HEIGHT);
  const inView = visible.slice(first, first + Math.ceil(timeline.clientHeight / ROW_HEIGHT) + 1);
  const lines = inView.map((row, offset) => drawRow(row, first + offset));
  byId("rows").replaceChildren(...(visible.length > 0 ? lines : [element("p", "notice", "Nothing matches.")]));
  const digits = range === rows[0] ? 3 : 5;
  const count = timeline.clientWidth < 560 ? 1 : 4;
  timeline.parentNode.style.setProperty("--ticks", count);
  const times = Array.from({ length: count + 1 }, (_, tick) => range.start + (range.ms * tick) / count);
  const ticks = times.map((time) => element("span", "", duration(time, digits)));
  byId("axis").replaceChildren(element("span", ""), element("div", "", ...ticks.slice(0, -1)), ticks.at(-1));
}

function drawRow(row, position) {
  const share = (ms) => Math.max(0, Math.min(100, (100 * (ms - range.start)) / (range.ms || 1)));
  const bar = element("i", "bar " + row.kind + " " + row.status);
  bar.style.left = share(row.start) + "%";
  bar.style.width = share(row.start + row.ms) - share(row.start) + "%";
  if (row.queuedMs) bar.style.setProperty("--queued", (100 * row.queuedMs) / row.ms + "%");
  bar.hidden = row.start > range.start + range.ms || row.start + row.ms < range.start;
  const isOpen = isFiltered ? visible[position + 1]?.outer === row : row.isOpen;
  const name = element(
    "span",
    "name",
    element("b", "fold", row.size === 0 ? "" : isOpen ? "▾" : "▸"),
    labelOf(row),
    row.status === "succeeded" ? "" : element("small", row.status, row.word),
    row.note ? element("small", "note " + row.kind, element("span", "", row.note)) : "",
  );
  name.style.setProperty("--depth", row.depth);
  const line = element("div", "row", name, element("span", "track", bar), element("span", "time", row.kind === "gap" ? "" : took(row)));
  line.style.top = position * ROW_HEIGHT + "px";
  line.id = "row" + row.id;
  line.role = "treeitem";
  line.ariaLevel = row.depth + 1;
  line.ariaSelected = row === selected;
  if (row.size > 0) line.ariaExpanded = isOpen;
  line.onclick = (event) => {
    if (event.target.className === "fold") fold(row, !row.isOpen);
    select(row);
  };
  return line;
}

function fold(row, isOpen) {
  row.isOpen = isOpen;
  for (const each of rows) if (each.outer === row) each.isPinned = false;
}

function select(row) {
  selected = row;
  timeline.setAttribute("aria-activedescendant", "row" + row.id);
  const graphNode = lineage(row).findLast((each) => each.graphNode !== undefined).graphNode;
  for (const node of document.querySelectorAll("[data-node]")) {
    node.classList.toggle("selected", Number(node.dataset.node) === graphNode);
  }
  const facts = {
    Path: lineage(row).map(({ kind, label }) => kind === "item" ? label.slice(label.lastIndexOf("[")) : " / " + label).join("").slice(3),
    [FILTERS.open(row) ? "At work" : "Took"]: took(row) + ", from " + duration(row.start),
    ...(row.queuedMs >= 0.5 && { "Limiter wait": duration(row.queuedMs) + " more, drawn pale" }),
    ...row.facts,
  };
  const { summary, causes = [], stack } = row.error ?? {};
  const payloads = Object.entries(row.payloads ?? {});
  byId("details").replaceChildren(
    element("h2", "", row.label),
    element("span", "badge " + row.status, row.word),
    summary === undefined ? "" : element("pre", "error", [summary, ...causes].join("\ncaused by ")),
    stack === undefined ? "" : element("details", "", element("summary", "", "Stack trace"), element("pre", "", stack)),
    element("dl", "", ...Object.entries(facts).flatMap(([name, value]) => [element("dt", "", name), element("dd", "", value)])),
    ...payloads.flatMap(([title, text]) => [element("h3", "", title), element("pre", "payload", text)]),
    payloads.length === 0 ? "" : element("p", "cut", byId("details").dataset.cut),
  );
  byId("details").scrollTop = 0;
  list();
  const top = visible.indexOf(row) * ROW_HEIGHT;
  if (top + ROW_HEIGHT <= timeline.scrollTop || top >= timeline.scrollTop + timeline.clientHeight) {
    timeline.scrollTop = top - timeline.clientHeight / 2;
    draw();
  }
  byId("row" + row.id)?.scrollIntoView({ block: "nearest" });
}

/** Selects a row, unfolding as needed. A large batch stays folded but for the one item. */
function reveal(row) {
  for (const each of isFiltered ? [] : lineage(row).slice(1)) {
    if (each.outer.isLargeBatch) each.isPinned = true;
    else each.outer.isOpen = true;
  }
  select(row);
}

/** The row that best tells what happened: where it failed, where it stands, where it fell back, or else the first. */
function mostRelevant(candidates) {
  return (
    candidates.findLast((row) => row.isRootCause && row.status === "failed") ??
    candidates.findLast(FILTERS.open) ??
    candidates.find((row) => row.isRootCause) ??
    candidates.find((row) => row.status === "recovered") ??
    candidates.find((row) => row.status === "failed") ??
    candidates[0]
  );
}

function goTo(row) {
  search.value = "";
  filter.value = "all";
  list();
  byId("panes").scrollIntoView({ block: "nearest" });
  if (row) reveal(row);
}

function sortBy(heading) {
  const { cellIndex, ariaSort } = heading;
  const isAscending = ariaSort ? ariaSort === "descending" : cellIndex === 0;
  for (const each of heading.parentNode.cells) each.ariaSort = null;
  heading.ariaSort = isAscending ? "ascending" : "descending";
  const body = document.querySelector("tbody");
  const compare = (a, b) => (cellIndex === 0 ? a.textContent.localeCompare(b.textContent) : a.dataset.value - b.dataset.value);
  body.append(...[...body.rows].sort((a, b) => (isAscending ? 1 : -1) * compare(a.cells[cellIndex], b.cells[cellIndex])));
}

for (const heading of document.querySelectorAll("th")) heading.onclick = () => sortBy(heading);
for (const button of document.querySelectorAll("[data-row]")) button.onclick = () => goTo(rows[button.dataset.row]);
for (const node of document.querySelectorAll("[data-node]")) {
  node.onclick = () => goTo(mostRelevant(rows.filter(({ graphNode }) => graphNode === Number(node.dataset.node))));
  node.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    node.onclick();
  };
}
timeline.onkeydown = (event) => {
  const page = Math.floor(timeline.clientHeight / ROW_HEIGHT);
  const step = { ArrowDown: 1, ArrowUp: -1, ArrowLeft: 0, ArrowRight: 0, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity }[event.key];
  if (step === undefined || visible.length === 0) return;
  event.preventDefault();
  const position = visible.indexOf(selected);
  if (event.key === "ArrowLeft" && (isFiltered || visible[position + 1]?.outer !== selected)) return reveal(selected.outer ?? selected);
  if (step === 0) fold(selected, event.key === "ArrowRight");
  reveal(visible[Math.max(0, Math.min(visible.length - 1, position + step))]);
};
zoom.onclick = () => {
  range = range === rows[0] ? selected : rows[0];
  zoom.textContent = range === rows[0] ? "Zoom to selection" : "Show the whole run";
  draw();
};
timeline.onscroll = window.onresize = draw;
search.oninput = filter.onchange = () => {
  list();
  if (!isFiltered || selected.isShown) reveal(selected);
  else timeline.scrollTop = 0;
};
const opening = mostRelevant(rows);
if (opening.size <= FOLD_ABOVE) opening.isOpen = true;
reveal(opening);
document.querySelector(".node.selected")?.scrollIntoView({ block: "nearest", inline: "center" });
scrollTo(0, 0);
`;
