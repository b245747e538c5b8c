import type { Link } from "./links.js";
import type { Shape } from "./shapes.js";

interface Range {
  link: Link;
  start: number;
  end: number;
}

/** Ranges are listed under each page that they touch, so that a buffer's many rows are not all compared. */
const PAGE = 4096;

/** Whether an object of this shape can show the same data as another: bytes, or a URL and its `searchParams`. */
export function mayOverlap({ layout, name }: Shape): boolean {
  return layout === "bytes" || name === "URL" || name === "URLSearchParams";
}

/** Finds stored objects that are views of the same data. They are revived as separate objects. */
export class Overlaps {
  private readonly pages = new WeakMap<object, Map<number, Range[]>>();
  /** Those that have been stored in this call, and so are still tied to what they overlap. */
  readonly added = new WeakSet<Link>();

  /** Gives the earlier links that this one overlaps. */
  add(link: Link): Link[] {
    this.added.add(link);
    const view = link.object as Partial<ArrayBufferView & URL>;
    const { byteOffset: start = 0, byteLength = 1 } = view;
    const range = { link, start, end: start + byteLength };
    const owner = view.buffer ?? view.searchParams ?? view;
    const pages = this.pages.get(owner) ?? new Map<number, Range[]>();
    this.pages.set(owner, pages);
    const found = new Set<Link>();
    for (let page = Math.floor(start / PAGE); byteLength > 0 && page * PAGE < range.end; page++) {
      const ranges = pages.get(page) ?? [];
      for (const other of ranges)
        if (other.start < range.end && start < other.end && !other.link.isCut) found.add(other.link);
      ranges.push(range);
      pages.set(page, ranges);
    }
    return [...found];
  }
}
