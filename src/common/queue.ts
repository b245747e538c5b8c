/** First in, first out. `Array.shift` copies the whole array once it is large. */
export class Queue<Entry> {
  private entries: (Entry | undefined)[] = [];
  private head = 0;

  get size(): number {
    return this.entries.length - this.head;
  }

  add(entry: Entry): void {
    this.entries.push(entry);
  }

  /** Adds an entry before those at the end that are later, and tells its place. */
  insert(entry: Entry, isLater: (other: Entry) => boolean): number {
    let place = this.size;
    while (place > 0 && isLater(this.peek(place - 1) as Entry)) place--;
    this.entries.splice(this.head + place, 0, entry);
    return place;
  }

  peek(offset = 0): Entry | undefined {
    return this.entries[this.head + offset];
  }

  take(): Entry | undefined {
    if (this.size === 0) return undefined;
    const entry = this.entries[this.head];
    this.entries[this.head++] = undefined;
    if (this.head > 1024 && this.head > this.size) {
      this.entries = this.entries.slice(this.head);
      this.head = 0;
    }
    return entry;
  }
}
