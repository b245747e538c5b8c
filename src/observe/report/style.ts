/** The page's style sheet. A status class sets `--tone`, the foreground colour, from which `--wash` is mixed. */
export const STYLE = `
:root {
  color-scheme: light dark;
  --page: #f4f5f7; --card: #fff; --ink: #1c2330; --dim: #566072; --line: #dfe3e9;
  --good: #146c45; --bad: #b8222d; --warn: #8a5200; --blue: #2459c2; --call: #7040cc;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #12151b; --card: #1b2029; --ink: #e4e8ee; --dim: #a3adbd; --line: #303846;
    --good: #4cc38a; --bad: #ff8890; --warn: #f0b04c; --blue: #82adff; --call: #c0a4f5;
  }
}
* { box-sizing: border-box; --wash: color-mix(in srgb, var(--tone) 11%, var(--card)); }
.succeeded { --tone: var(--good); }
.failed, .error { --tone: var(--bad); }
.recovered { --tone: var(--warn); }
.running, .paused { --tone: var(--blue); }
.cancelled, .unvisited { --tone: var(--dim); }

body, main { display: grid; grid-template-columns: minmax(0, 1fr); gap: 12px; }
body {
  max-width: 1600px; margin: 0 auto; padding: 16px 20px;
  background: var(--page); color: var(--ink); font: 13px/1.45 system-ui, sans-serif; font-variant-numeric: tabular-nums;
}
section { background: var(--card); border: 1px solid var(--line); border-radius: 10px; overflow: auto; }
h1, h2 { display: inline; margin: 0 8px 0 0; font-size: 14px; vertical-align: middle; overflow-wrap: anywhere; }
h1 { font-size: 21px; }
h3 { margin: 12px 0 -6px; font-size: 13px; }
dl, dd, p { margin: 0; }
dt, th, summary, header p, nav span, .cut, .notice, .time, #axis { color: var(--dim); }
pre { margin: 10px 0; padding: 8px 10px; border-radius: 6px; background: var(--page); font-size: 12px; white-space: pre-wrap; overflow-wrap: anywhere; }
pre.error { background: var(--wash); color: var(--tone); }
summary, button, .row, [data-node] { cursor: pointer; }
.notice { padding: 4px 14px; }
.badge { padding: 2px 9px; border-radius: 10px; background: var(--wash); color: var(--tone); font-weight: 600; vertical-align: middle; }
header, header dl { display: flex; flex-wrap: wrap; justify-content: space-between; align-items: center; gap: 8px 28px; }
nav { display: flex; flex-wrap: wrap; align-items: center; gap: 6px 8px; }
nav button { max-width: 100%; height: auto; min-height: 28px; overflow-wrap: anywhere; }
header p { overflow-wrap: anywhere; }
header .part { flex-basis: 100%; color: var(--warn); }
header dd { font-size: 18px; font-weight: 600; }

#graph { max-height: 55vh; padding: 6px; }
svg { display: block; margin: auto; overflow: visible; }
svg text { fill: var(--ink); font-weight: 600; }
svg .caption, .link text { fill: var(--dim); font-size: 11px; font-weight: 400; }
.node { outline: none; }
.node rect { fill: var(--wash); stroke: var(--tone); stroke-width: 1.2; }
.node.frame rect { fill: var(--card); }
.node.unvisited rect { fill: var(--card); stroke-dasharray: 4 3; opacity: 0.7; }
.node.unvisited text { fill: var(--dim); }
.node.selected rect:last-of-type, .node:focus-visible rect:last-of-type { stroke-width: 3; }
.link path { fill: none; stroke: var(--ink); stroke-width: 1.6; marker-end: url(#taken); }
.link.untaken path { stroke: var(--dim); stroke-width: 1; stroke-dasharray: 4 3; marker-end: url(#untaken); }
.link.on-error path { stroke: var(--bad); }
.link text { paint-order: stroke; stroke: var(--card); stroke-width: 6; stroke-linejoin: round; }
.link.taken text, #taken, .end.taken { fill: var(--ink); }
.link.on-error text { fill: var(--bad); }
#untaken, .end { fill: var(--dim); }

#panes { display: grid; grid-template-columns: minmax(0, 1fr) 380px; gap: 12px; }
.tools { display: flex; flex-wrap: wrap; align-items: center; gap: 8px; padding: 10px 14px; }
.tools h2 { margin-right: auto; }
input, select, button { height: 28px; padding: 0 8px; border: 1px solid var(--line); border-radius: 6px; background: var(--card); color: inherit; font: inherit; }
#axis, #timeline { overflow-y: auto; scrollbar-gutter: stable; }
#axis, .row { display: grid; grid-template-columns: 36% minmax(0, 1fr) 72px; padding: 0 12px 0 6px; }
#axis { border-bottom: 1px solid var(--line); font-size: 11px; white-space: nowrap; }
#axis div { display: grid; grid-template-columns: repeat(var(--ticks), minmax(0, 1fr)); }
#axis div span, #axis div + span { padding-left: 4px; border-left: 1px solid var(--line); overflow: hidden; }
#timeline { max-height: max(360px, 56vh); min-height: 360px; outline-offset: -2px; }
#rows { position: relative; }
.row { position: absolute; width: 100%; height: 24px; line-height: 24px; white-space: nowrap; }
.row:hover { background: var(--page); }
.row[aria-selected="true"] { background: color-mix(in srgb, var(--blue) 14%, var(--card)); }
.name { display: flex; overflow: hidden; padding: 0 8px 0 calc(min(var(--depth), 10) * 14px); }
.label { display: contents; white-space: pre; }
.label :not(:last-child), .note { overflow: hidden; text-overflow: ellipsis; }
.label :first-child:not(:empty) { flex-shrink: 1e5; min-width: 4ch; }
.fold { flex: 0 0 18px; color: var(--dim); text-align: center; }
small { margin-left: 6px; color: var(--tone); font-size: 11px; }
.note { --tone: var(--dim); flex: 1 0 0; container-type: inline-size; }
/* With no room for the ellipsis, "5,000 items" would read "5". */
@container (width < 4ch) { .note span { display: none; } }
.track { position: relative; background: repeating-linear-gradient(90deg, var(--line) 0 1px, transparent 1px calc(100% / var(--ticks))); }
.bar { position: absolute; top: 6px; height: 12px; min-width: 3px; border-radius: 3px; background: linear-gradient(90deg, color-mix(in srgb, var(--tone) 25%, var(--card)) var(--queued, 0%), var(--tone) 0); }
.bar.run, .bar.flow, .bar.batch { top: 9px; height: 6px; }
.bar.attempt { opacity: 0.6; }
.bar.model.succeeded, .bar.tool.succeeded, .bar.emit, .note.model, .note.tool { --tone: var(--call); }
.bar.gap { --tone: var(--blue); top: 0; height: 24px; }
.time { text-align: right; }

#details, #state { padding: 14px; }
#details { contain: size; }
#details dl { display: grid; grid-template-columns: auto 1fr; gap: 4px 14px; margin-top: 12px; overflow-wrap: anywhere; }
#details dt { white-space: nowrap; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: 5px 14px; text-align: right; font-weight: 400; }
td { border-top: 1px solid var(--line); }
th:first-child, td:first-child { min-width: 20ch; text-align: left; overflow-wrap: anywhere; }
th button { padding: 0; border: 0; white-space: nowrap; }
[aria-sort="ascending"] button::after { content: " ▴" / ""; }
[aria-sort="descending"] button::after { content: " ▾" / ""; }
td + td { white-space: nowrap; }
tfoot td { font-weight: 600; }
#stats { max-height: 70vh; }
@media (max-width: 860px) {
  /* Leaves room for the details below a row that is scrolled into view. */
  html { scroll-padding-bottom: calc(38vh + 8px); }
  body { padding: 12px 8px; }
  nav, #panes { order: -1; }
  header dl { justify-content: start; gap: 4px 18px; }
  #panes { display: block; }
  #timeline { max-height: clamp(120px, 100vh - 530px, 32vh); min-height: 0; }
  #details { contain: none; max-height: 45vh; margin-top: 6px; }
  #axis, .row { grid-template-columns: 56% minmax(0, 1fr) 72px; padding: 0 6px 0 0; }
  .name { padding-left: calc(min(var(--depth), 6) * 8px); }
  .note.batch, .note.flow, .note.run { display: none; }
  .tools { padding: 8px; }
  th, td { padding-inline: 8px; }
  #search { flex: 1 1 55%; min-width: 0; }
}
`;
