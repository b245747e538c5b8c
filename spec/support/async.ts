import type { NodeError } from "flow-nodes";

/** What a run of either kind threw. It is an error if the run succeeds. */
export async function failureOf<Thrown = NodeError>(
  run: (() => unknown) | Promise<unknown>,
): Promise<Thrown> {
  try {
    await (typeof run === "function" ? run() : run);
  } catch (error) {
    return error as Thrown;
  }
  throw new Error("Expected a failure, but the run succeeded.");
}

/** `throw` as an expression. */
export function raise(thrown: unknown): never {
  throw thrown;
}

/** A promise that the spec settles, so that order never rests on timing. */
export function gate<Value = void>(): { opened: Promise<Value>; open: (value: Value) => void } {
  let open!: (value: Value) => void;
  return { opened: new Promise<Value>((resolve) => (open = resolve)), open };
}

export const forever = (): Promise<never> => new Promise(() => undefined);

/** Lets all work that is not waiting for a timer or a gate go as far as it can. */
export async function settle(turns = 5): Promise<void> {
  for (let turn = 0; turn < turns; turn++) await new Promise((resolve) => setImmediate(resolve));
}

/** Blocks the thread, as a slow synchronous hook does, but leaves the processor to other specs. */
export function spin(ms: number): void {
  const never = new Int32Array(new SharedArrayBuffer(4));
  for (const end = performance.now() + ms; performance.now() < end;)
    Atomics.wait(never, 0, 0, Math.max(0, end - performance.now() - 1));
}

export const range = (length: number): number[] => Array.from({ length }, (_, index) => index);
