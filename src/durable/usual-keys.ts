import { isCollection } from "../internal.js";
import { ABSENT, type Assignment, type Heap } from "./codec/index.js";

/** Keys of nested objects get only the first half, since each pass may change another row. */
const MOST_KEYS = 32;

/** The keys that the `post` of one node has changed. Assigning the value that is there leaves no other trace. */
export class UsualKeys {
  /** One without a holder is at the top of whichever state the node runs on. */
  private readonly keys: [holder: object | undefined, key: unknown][] = [];

  constructor(private readonly heap: Heap) {}

  /** Takes in the latest assignments. Gives the keys that are new, each with the value that it had before. */
  learn(shared: unknown): Assignment[] {
    const { heap, keys } = this;
    const learnt: Assignment[] = [];
    for (const [object, key, , earlier] of heap.assignments(shared)) {
      const holder = object === shared ? undefined : object;
      if (isCollection(object) || keys.length >= (holder ? MOST_KEYS / 2 : MOST_KEYS)) continue;
      if (holder && (earlier === ABSENT || !heap.isState(holder))) continue;
      if (keys.some((known) => known[0] === holder && known[1] === key)) continue;
      keys.push([holder, key]);
      learnt.push([object, key, earlier]);
    }
    return learnt;
  }

  /** Each with its stored value. */
  list(shared: object): Assignment[] {
    const { heap } = this;
    return this.keys
      .filter(([holder]) => (holder ? heap.isState(holder) : !isCollection(shared)))
      .map(([holder = shared, key]) => [holder, key, heap.storedEntry(holder, key)]);
  }
}
