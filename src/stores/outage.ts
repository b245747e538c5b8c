import { clearInterval, setInterval } from "node:timers";
import { setTimeout as sleep } from "node:timers/promises";
import { StoreError } from "../durable/store.js";
import { messageOf } from "../internal.js";

const TICKS = 10;
const RETRY_MS = 25;

/** A server is unreachable or refuses a command, as opposed to holding damaged data. */
export class ServerError extends StoreError {}

/** An error that a retry would not fix. */
export class Refusal extends ServerError {}

/**
 * Retries a call until the server answers or refuses it, for at most `outageMs`. The driver's error is not kept as a
 * cause, since it can hold a password or a run's state.
 */
export function persistently<Result>(
  server: string,
  outageMs: number,
  isRefusal: (error: unknown) => boolean,
  call: () => Promise<Result>,
): Promise<Result> {
  return new Promise((resolve, reject) => {
    let ticks = 0;
    let reason = "";
    // Counts ticks and not time, so that a blocked event loop is not taken for an outage.
    const timer = setInterval(() => {
      if (++ticks < TICKS) return;
      clearInterval(timer);
      const advice = "Check the connection, and that the server is running.";
      reject(new ServerError(`${server} could not be reached for ${outageMs} ms${reason}. ${advice}`));
    }, outageMs / TICKS);
    const attempt = async (): Promise<void> => {
      while (ticks < TICKS) {
        try {
          resolve(await call());
          return;
        } catch (error) {
          if (isRefusal(error)) throw new Refusal(`${server} refused a command: ${messageOf(error)}`);
          reason = ` (${messageOf(error) || String((error as { code?: string }).code)})`;
          await sleep(RETRY_MS * (ticks + 1));
        }
      }
    };
    void attempt()
      .catch(reject)
      .finally(() => clearInterval(timer));
  });
}
