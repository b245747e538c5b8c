import { DEFAULT_ACTION, ON_ERROR } from "../../internal.js";
import type { NodeTotals, Route } from "../node-totals.js";
import { labelOfAction, leaf, type Link, type Outline } from "../outline.js";

/** The most nodes and edges that are drawn. Layout time grows much faster than their number. */
export const MOST_PARTS = 400;

/** Adds a run's totals to its flow's outline, with what only the run knows: inner runs and dynamic edges. */
export function overlay(outline: Outline, totals: NodeTotals | undefined): Outline {
  const outlines = new Map(outline.nodes.map((node) => [node.name, node]));
  for (const { name: own, routes } of totals?.children?.values() ?? []) {
    for (const name of [own, ...routes.flatMap(({ next }) => next)])
      if (!outlines.has(name)) outlines.set(name, leaf(name));
  }
  const nodes = Array.from(outlines.values(), (node) => overlay(node, totals?.children?.get(node.name)));
  const links = nodes.length > MOST_PARTS ? [] : linksOf(outline.links, nodes);
  return { ...outline, isBatch: outline.isBatch || totals?.isBatch, totals, nodes, links };
}

function linksOf(wired: Link[], nodes: Outline[]): Link[] {
  const links = wired.flatMap((link): Link[] => {
    const target = typeof link.to === "number" ? nodes[link.to]?.name : undefined;
    const isTaken = nodes[link.from]?.totals?.routes.some((route) => takes(route, link, target));
    return link.to === "anywhere" ? [] : [{ ...link, isTaken }];
  });
  const taken = new Set(links.filter(({ isTaken }) => isTaken).map(({ from, to }) => [from, to].join()));
  const added = new Map<string, Link>();
  for (const [from, { totals }] of nodes.entries()) {
    for (const { action, next } of totals?.routes ?? []) {
      for (const name of next) {
        const to = nodes.findIndex((node) => node.name === name);
        const isError = action === ON_ERROR;
        const label = isError || !lists(action, name) ? labelOfAction(action) : undefined;
        const link: Link = { from, to, label, kind: isError ? "error" : "plain", isTaken: true };
        if (!taken.has([from, to].join())) added.set([from, to, label].join(), link);
      }
    }
  }
  // An edge is drawn as taken only if its target ran, which a DAG's skipped step or an unfinished join has not.
  return [...links, ...added.values()].map((link) =>
    typeof link.to === "number" && !nodes[link.to]?.totals ? { ...link, isTaken: false } : link,
  );
}

/** Whether a route went along a link. `target` names the node at its end, if it has one. */
function takes({ action, next }: Route, { label, kind }: Link, target: string | undefined): boolean {
  if (target !== undefined && !next.includes(target)) return false;
  if (action === ON_ERROR || kind === "error") return action === ON_ERROR && kind === "error";
  // An action that is its target's name is drawn without a label.
  return (
    lists(action, label ?? DEFAULT_ACTION) || (label === undefined && lists(action, target ?? DEFAULT_ACTION))
  );
}

/** Events give the several actions of a `goto` as one text, joined by commas. */
function lists(actions: string, action: string): boolean {
  return `, ${actions}, `.includes(`, ${action}, `);
}
