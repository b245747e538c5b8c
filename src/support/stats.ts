/** The time that one node took, over all of its runs. */
export interface NodeStats {
  runs: number;
  durationMs: number;
  /** Its share of `totalMs`. Parallel nodes can add up to more than 100. */
  percentage: number;
}

/** Where a run's time went. */
export interface Stats {
  totalMs: number;
  nodes: Record<string, NodeStats>;
}

/** A node's running totals. */
export interface Tally {
  runs: number;
  durationMs: number;
}

/** Turns tallies into stats, keeping any further counts that they hold. */
export function summarize<Counts extends Tally>(
  tallies: Iterable<readonly [name: string, counts: Counts]>,
  totalMs: number,
): { totalMs: number; nodes: Record<string, Counts & NodeStats> } {
  const entries = Array.from(tallies, ([name, counts]) => {
    const percentage = totalMs > 0 ? (100 * counts.durationMs) / totalMs : 0;
    return [name, { ...counts, percentage }] as const;
  });
  return { totalMs, nodes: Object.fromEntries(entries) };
}
