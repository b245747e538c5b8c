import { append } from "./facts.js";
import type { Print } from "./prints.js";

/** Matches a batch's items, or a hook's inner runs, to their places: the numbers that they had in their paths. */
export class Places {
  readonly taken = new Set<number>();
  private readonly byPrint = new Map<string, number[]>();
  /** By fingerprint: how many of its places in `byPrint` have been taken. */
  private readonly used = new Map<string, number>();
  private count: number;

  /** `recorded` has each place with the fingerprints that it is known by. */
  constructor(private readonly recorded: readonly string[][]) {
    this.count = recorded.length;
    for (const [place, prints] of recorded.entries())
      for (const print of prints) append(this.byPrint, print, place);
  }

  /** Matches by identity before content, since the work may have mutated its own item. */
  take(prints: readonly (Print | undefined)[]): (number | undefined)[] {
    return prints
      .map((print) => this.takeBy(print?.identity))
      .map((place, position) => place ?? this.takeBy(prints[position]?.content));
  }

  /** Takes this place, or by default one that nothing has had. */
  reserve(place = this.count): number {
    this.taken.add(place);
    this.count = Math.max(this.count, place + 1);
    return place;
  }

  /** The recorded places from this one on that are not taken. */
  left(from = 0): number[] {
    return [...this.recorded.keys()].filter((place) => place >= from && !this.taken.has(place));
  }

  isShared({ content, identity = "" }: Print): boolean {
    return [content, identity].some((print) => (this.byPrint.get(print)?.length ?? 0) > 1);
  }

  private takeBy(print = ""): number | undefined {
    const places = this.byPrint.get(print) ?? [];
    let index = this.used.get(print) ?? 0;
    while (this.taken.has(places[index] as number)) index++;
    this.used.set(print, index);
    return index < places.length ? this.reserve(places[index]) : undefined;
  }
}
