import { describe, it } from "@jest/globals";

export interface Variant {
  name: string;
  canRun: boolean;
  run: () => Promise<void>;
}

/** Runs the variants of a test at the same time. For tests that mostly wait, each on a server of its own. */
export function sideBySide(title: string, variants: Variant[], timeoutMs?: number): void {
  describe(title, () => {
    const running: Promise<void>[] = [];
    for (const { name, canRun, run } of variants) {
      const test = async (): Promise<void> => {
        const own = run();
        running.push(own);
        // Once any test has ended, Jest refuses the `import()` that loads a driver. So they all end together.
        await own.finally(() => Promise.allSettled(running));
      };
      (canRun ? it.concurrent : it.skip)(`on ${name}`, test, timeoutMs);
    }
  });
}
