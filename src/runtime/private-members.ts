import { messageOf, UsageError } from "../common/errors.js";

/** As V8, JavaScriptCore, SpiderMonkey and the compilers' stand-ins for `#private` put it. */
const PRIVATE_ACCESS =
  /whose class did not declare it|^Receiver must be an instance of class|^Cannot (read from|write to) private field$|^Cannot access (invalid private field|private method)|^can't (access|set) private field|^Private element is not present|private field on non-instance/;

/** Turns the runtime's complaint about `#private` members of a per-run instance into one that names the fix. */
export function explainPrivateAccess(error: unknown, isOnInstance: boolean): unknown {
  const isTypeError = (error as { name?: unknown } | null | undefined)?.name === "TypeError";
  if (!isOnInstance || !isTypeError || !PRIVATE_ACCESS.test(messageOf(error))) return error;
  return new UsageError(
    "#private members are out of reach of the instance that each run gets. Use TypeScript's `private`, " +
      "or pass { isolate: false } and read ctx.params.",
    { cause: error },
  );
}
