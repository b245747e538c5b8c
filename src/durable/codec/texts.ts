import type { Change, Objects, Stored } from "./objects.js";

export const SHORTEST_SHARED = 64;
const CHARACTERS_A_GENERATION = 8_000_000;
/** A changed stretch of this length is searched for a part that is unchanged, and each side of that again. */
const SHORTEST_SPLIT = 1000;
const MOST_SPLITS = 3;

/** Writes a long text once however often it occurs, and an edited text without the parts that it has kept. */
export class Texts {
  private recent = new Map<string, number>();
  private older: Map<string, number> | undefined = undefined;
  private characters = 0;

  constructor(
    private readonly objects: Objects,
    private readonly write: (change: Change) => void,
  ) {}

  /** `replaced` is what stood in the same place before. */
  encode(text: string, replaced: unknown): Stored {
    const id = this.idOf(text) ?? this.add(text, typeof replaced === "string" ? replaced : "");
    this.remember(text, id);
    return [id];
  }

  remember(text: string, id: number): string {
    if (this.recent.get(text) === id) return text;
    if (this.characters > CHARACTERS_A_GENERATION) {
      this.older = this.recent;
      this.recent = new Map();
      this.characters = 0;
    }
    this.recent.set(text, id);
    this.characters += text.length;
    return text;
  }

  /** About how many characters it keeps in memory. */
  get size(): number {
    return this.characters + (this.older ? CHARACTERS_A_GENERATION : 0);
  }

  /** Forgets the texts that a compaction has dropped. */
  prune(): void {
    for (const ids of [this.recent, this.older])
      ids?.forEach((id, text) => this.objects.has(id) || ids.delete(text));
    this.characters = [...this.recent.keys()].reduce((sum, { length }) => sum + length, 0);
  }

  /** Writes `text`, as an edit of `before` if that saves space, and gives its id. */
  private add(text: string, before: string, base = this.idOf(before), splits = MOST_SPLITS): number {
    const most = base === undefined ? 0 : Math.min(text.length, before.length);
    const head = longest(most, (from, to) => text.slice(from, to) === before.slice(from, to));
    const endOf = (whole: string, from: number, to: number): string => whole.slice(-to, whole.length - from);
    const tail = longest(most - head, (from, to) => endOf(text, from, to) === endOf(before, from, to));
    if (splits > 0 && most - head - tail >= SHORTEST_SPLIT) {
      // Where the old text's middle is still there, the changes before and after it are two edits.
      const center = (head + before.length - tail) >> 1;
      const found = nearest(text, before.slice(center, center + SHORTEST_SPLIT / 2), center);
      if (found >= head && found < text.length - tail) {
        const between = text.slice(0, found) + before.slice(center);
        return this.add(text, between, this.add(between, before, base, splits - 1), splits - 1);
      }
    }
    const id = this.objects.nextId;
    if (head + tail < SHORTEST_SHARED) this.write(["text", id, text]);
    else {
      // A copy, since a slice would keep the whole of this version in memory.
      const middle = structuredClone(text.slice(head, text.length - tail));
      this.write(
        head === before.length ? ["text", id, middle, base] : ["text", id, middle, base, head, tail],
      );
    }
    return id;
  }

  private idOf(text: string): number | undefined {
    return this.recent.get(text) ?? this.older?.get(text);
  }
}

/** How far, up to `most`, two texts are the same. It compares stretches, which is far quicker than characters. */
function longest(most: number, isSame: (from: number, to: number) => boolean): number {
  let length = 0;
  for (let stretch = most; stretch > 0; stretch >>= 1)
    while (length + stretch <= most && isSame(length, length + stretch)) length += stretch;
  return length;
}

/** Where `part` is in `text`, as near to `position` as can be, or -1. */
function nearest(text: string, part: string, position: number): number {
  const [before, after] = [text.lastIndexOf(part, position), text.indexOf(part, position)];
  return after < 0 || (before >= 0 && position - before < after - position) ? before : after;
}
