import { sleep } from "../internal.js";

/** How long to wait for an exit after each of: closing stdin, SIGTERM and SIGKILL. */
const GRACE_MS = 1000;
const POLL_MS = 10;

type PidSource = () => number | null;
const running = new Set<PidSource>();

function killRunning(): void {
  for (const pidOf of running) send(pidOf(), "SIGKILL");
}

/** Kills a process when this one exits. Returns a function that cancels that. */
export function endAtExit(pidOf: PidSource): () => void {
  if (running.size === 0) process.on("exit", killRunning);
  running.add(pidOf);
  return () => {
    running.delete(pidOf);
    if (running.size === 0) process.off("exit", killRunning);
  };
}

/** Finds none if the process has already exited, or on a system without `ps`. */
export function descendantsOf(pid: number): Promise<number[]> {
  return import("pidtree").then(({ default: pidtree }) => pidtree(pid)).catch(() => []);
}

/** Waits for processes to exit, escalating to SIGTERM and then SIGKILL. `asked` is the transport's own shutdown. */
export async function endAll(pids: readonly number[], asked: Promise<void>): Promise<void> {
  let alive = pids;
  const forgets = pids.map((pid) => endAtExit(() => (alive.includes(pid) ? pid : null)));
  for (const signal of [0, "SIGTERM", "SIGKILL"] as const) {
    alive = alive.filter((pid) => send(pid, signal));
    for (const end = performance.now() + GRACE_MS; alive.length > 0 && performance.now() < end;) {
      await sleep(POLL_MS);
      alive = alive.filter((pid) => send(pid, 0));
    }
  }
  for (const forget of forgets) forget();
  await asked;
}

/** Signals a process, and returns whether it existed. */
function send(pid: number | null, signal: NodeJS.Signals | 0): boolean {
  try {
    return pid !== null && process.kill(pid, signal);
  } catch {
    return false;
  }
}
