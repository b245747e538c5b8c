export { Classes, type HeapOptions } from "./classes.js";
export { Heap } from "./heap.js";
export { isChange, isReference, Objects, type Change, type Stored } from "./objects.js";
export type { Snapshot } from "./snapshot.js";
export { decodeValue, encodeValue } from "./value-text.js";
export type { Pristine } from "./pristine.js";
export { ABSENT, WHOLE, type Assignment } from "./assignments.js";
export { isSameList, type Members } from "./edits.js";
export { builtInShapes, isKeyed, type Shape } from "./shapes.js";
