import type { Change, Objects, Stored } from "./objects.js";

export const SHORTEST_SHARED = 64;
const CHARACTERS_A_GENERATION = 8_000_000;

/** Writes a long text once however often it occurs, and an edited text without the start and end that it has kept. */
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
    let id = this.idOf(text);
    if (id === undefined) {
      id = this.objects.nextId;
      this.write(this.editOf(id, text, replaced) ?? ["text", id, text]);
    }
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

  private editOf(id: number, text: string, before: unknown): Change | undefined {
    if (typeof before !== "string") return undefined;
    const most = Math.min(text.length, before.length);
    const head = longest(most, (from, to) => text.slice(from, to) === before.slice(from, to));
    const endOf = (whole: string, from: number, to: number): string => whole.slice(-to, whole.length - from);
    const tail = longest(most - head, (from, to) => endOf(text, from, to) === endOf(before, from, to));
    const base = head + tail < SHORTEST_SHARED ? undefined : this.idOf(before);
    if (base === undefined) return undefined;
    // A copy, since a slice would keep the whole of this version in memory.
    const middle = structuredClone(text.slice(head, text.length - tail));
    return head === before.length ? ["text", id, middle, base] : ["text", id, middle, base, head, tail];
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
