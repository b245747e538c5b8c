import { UsageError } from "../internal.js";

/** An `@` past the host, and in no parameter's value. A `/`, `#` or `?` in a password has made it pass for the host. */
const CUT_PASSWORD = /^[^/]*\/\/[^/?#]*([/#][^?]*|\?[^=]*)@/;

/** Refuses a server's URL that its driver would misread, or would print in an error with its password. */
export function checkUrl(owner: string, text: string): void {
  // A URL of a Unix socket may have a user and no host.
  if (URL.canParse(text.replace("@/", "@host/")) && !CUT_PASSWORD.test(text)) return;
  throw unreadableUrl(owner);
}

export function unreadableUrl(owner: string): UsageError {
  return new UsageError(
    `${owner} cannot read this URL. If its password has characters such as / # ? or %, write it with encodeURIComponent.`,
  );
}
