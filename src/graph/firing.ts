import type { Vertex } from "./plan.js";

/**
 * One firing of a fan-out that can repeat, linked to the firings upstream that led to it. Two branches that
 * came from different firings of one fan-out are in different laps, and no join pairs them.
 */
export interface Firing {
  readonly vertex: Vertex;
  readonly lap: number;
  readonly outer: Firings;
  /** The firing downstream from which a branch had come round when this node first fanned out. */
  readonly after: Firings;
}

export type Firings = Firing | undefined;

/** Adds a firing, which replaces those of the same fan-out and of any downstream. */
export function addFiring(outer: Firings, vertex: Vertex, lap: number): Firing {
  let after: Firings;
  for (; outer !== undefined && outer.vertex.rank >= vertex.rank; outer = outer.outer)
    after = outer.vertex === vertex ? outer.after : outer;
  return { vertex, lap, outer, after };
}

export function firingAt(firing: Firings, vertex: Vertex): Firings {
  while (firing !== undefined && firing.vertex.rank > vertex.rank) firing = firing.outer;
  return firing?.vertex === vertex ? firing : undefined;
}

/** Negative if `one` is in an earlier lap than `other`, positive if in a later one, and 0 if they may meet. */
export function compareLaps(one: Firings, other: Firings): number {
  let order = 0;
  for (let a = one, b = other; one && other && a !== b;) {
    const distance = (a?.vertex.rank ?? -1) - (b?.vertex.rank ?? -1);
    if (distance === 0) order = (a as Firing).lap - (b as Firing).lap || order;
    else if (distance > 0 ? follows(a, other) : follows(b, one)) order = distance;
    if (distance >= 0) a = a?.outer;
    if (distance <= 0) b = b?.outer;
  }
  return order;
}

/** Whether `other` lacks this firing because it had passed the node, by a single edge, in an earlier lap. */
function follows(firing: Firings, other: Firing): boolean {
  for (let after = firing?.after; after !== undefined; after = after.after)
    if ((firingAt(other, after.vertex)?.lap ?? Infinity) <= after.lap) return true;
  return false;
}

/** The firings of two branches that meet. */
export function mergeFirings(a: Firings, b: Firings): Firings {
  const apart: Firing[] = [];
  while (a !== b && a !== undefined && b !== undefined) {
    const distance = a.vertex.rank - b.vertex.rank;
    apart.push(distance < 0 ? b : a);
    if (distance >= 0) a = a.outer;
    if (distance <= 0) b = b.outer;
  }
  return apart.reduceRight((outer, firing) => ({ ...firing, outer }), a ?? b);
}
