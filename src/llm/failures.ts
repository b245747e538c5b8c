import { FlowError, isRecord, messageOf } from "../internal.js";
import { causesOf, ModelError, PermanentModelError } from "./errors.js";
import { parsedIfJson } from "./messages.js";
import { PROVIDERS } from "./providers/built-in.js";
import type { Classification, ServerError } from "./providers/provider.js";

type ResponseHeaders = Partial<Record<string, string>>;

/** What is needed to write a failure's message. */
export interface FailureContext {
  label: string;
  maxWaitMs: number;
  /** The API key, to redact if a server echoes it, and the advice to give if it is refused. */
  key?: { value: string | undefined; advice?: string };
}

export const LONGEST_DETAIL = 1000;
const SHORTEST_SECRET = 4;
const TRANSIENT_STATUSES = [408, 409, 429];
const CERTIFICATE_CODE = /CERT|UNABLE_TO_VERIFY|INVALID_CA|INVALID_PURPOSE/;
const NOT_TLS_CODE = /^ERR_SSL_(WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG)$/;
const UNREADABLE = /^AI_(JSONParse|TypeValidation)Error$/;
const BAD_REQUEST =
  /^AI_(LoadAPIKey|LoadSetting|InvalidArgument|InvalidPrompt|UnsupportedFunctionality)Error$/;
const CERTIFICATE_ADVICE =
  "To trust its CA, add ca_file=/path/to/ca.pem to the URL or set SSL_CERT_FILE. For debugging only, insecure=1 turns the check off.";
const REDIRECT_ADVICE = "Put the final address in the URL, so that the key goes nowhere else.";
const PLAIN_ADVICE = "If it speaks plain HTTP and the network is trusted, use base_url=http://<host>:<port>.";
const ADDRESS_ADVICE = "Check the host and base path, and whether a proxy answers in the API's place.";
const REASONS = {
  "context-overflow": ["got more than its context holds", "Shorten the input, or use a larger context."],
  quota: ["has used up its quota", "Check the account's plan and balance."],
} as const;

export function redact(text: string, secrets: readonly (string | undefined)[]): string {
  for (const secret of secrets)
    if (secret && secret.length >= SHORTEST_SECRET) text = text.replaceAll(secret, "[key]");
  return text;
}

/** Makes a new error with no `cause`, since a provider's own holds the whole prompt and may echo the key. */
export function explainFailure(error: unknown, { label, maxWaitMs, key }: FailureContext): unknown {
  const chain = causesOf(error);
  const own = chain.find((cause) => cause instanceof FlowError);
  if (own !== undefined) return own;
  const [outer = {}] = chain;
  const root = chain.at(-1) ?? error;
  const hasCode = (pattern: RegExp): boolean => chain.some(({ code }) => pattern.test(textIn(code)));
  const unreadable = chain.find(({ name }) => UNREADABLE.test(String(name)));
  const sent = outer.responseBody ?? unreadable?.text ?? unreadable?.value ?? outer.data;
  const reported = serverErrorIn(sent ?? outer);
  // Gateways pass on the errors of the provider behind them, so every provider's rules apply to every host.
  const known = [...PROVIDERS.values()].map(({ classify }) => classify?.(reported)).find(Boolean);
  const code = reported.code && redact(reported.code, [key?.value]);
  // An error inside a stream has no status of its own, but some servers give one as its code.
  const status = [outer.statusCode, outer.code, reported.error.code].find(isFailureStatus);

  const address = textIn(outer.url);
  const url = URL.canParse(address) ? new URL(address) : undefined;
  const place = url ? ` at ${url.host}${url.pathname}` : "";

  const say = (what: string, detail: string, advice?: string): string =>
    `${label} ${what}: ${redact(detail, [key?.value]).slice(0, LONGEST_DETAIL)}${advice ? ` (${advice})` : ""}`;
  const transient = (message: string, waitMs?: number) =>
    new ModelError(message, status, waitMs && Math.min(waitMs, maxWaitMs), code);
  const permanent = (message: string, reason?: keyof typeof REASONS) =>
    new PermanentModelError(message, status, code, reason);

  if ((status ?? 400) < 400 || chain.some((each) => messageOf(each) === "unexpected redirect"))
    return permanent(say("was not reached", "the server redirects", REDIRECT_ADVICE));
  const kind = known?.kind ?? kindOf(status);
  if (kind !== undefined) {
    const what =
      status === undefined ? "failed" : `failed with status ${status}${status === 404 ? place : ""}`;
    const detail = reported.message || textIn(sent) || messageOf(error);
    const headers = (outer.responseHeaders ?? {}) as ResponseHeaders;
    const shouldRetry = headers["x-should-retry"];
    if (shouldRetry === "true" || (shouldRetry !== "false" && kind === "transient"))
      return transient(say(what, detail), retryAfterMs(headers) ?? known?.retryAfterMs);
    if (kind === "transient" || kind === "permanent")
      return permanent(say(what, detail, status === 401 ? key?.advice : undefined));
    const [how, advice] = REASONS[kind];
    return permanent(say(`${how}, and ${what}`, detail, advice), kind);
  }
  if (hasCode(CERTIFICATE_CODE))
    return permanent(say("has an untrusted certificate", messageOf(root), CERTIFICATE_ADVICE));
  if (hasCode(NOT_TLS_CODE))
    return permanent(say("was not reached", "the server does not speak HTTPS", PLAIN_ADVICE));
  if (BAD_REQUEST.test(String(outer.name)) || reported.error.type === "invalid_request_error")
    return permanent(say("cannot take the request", reported.message || messageOf(error)));
  if (unreadable !== undefined) {
    // An unreadable chunk is often the server's own error message, so it is quoted.
    const detail = typeof sent === "string" ? sent.trim() : JSON.stringify(sent);
    const what = `sent a reply that cannot be read${place}`;
    return transient(say(what, detail || "nothing", url && ADDRESS_ADVICE));
  }
  const what = url ? `failed at ${url.host}` : "failed";
  return transient(say(what, messageOf(root) || textIn(chain.at(-1)?.code)));
}

function kindOf(status: number | undefined): Classification["kind"] {
  if (status === undefined) return undefined;
  if (status === 402) return "quota";
  return status >= 500 || TRANSIENT_STATUSES.includes(status) ? "transient" : "permanent";
}

/** Finds the error in what a server sent: a response's body, or an event of a stream. */
function serverErrorIn(sent: unknown): ServerError {
  const [body] = [typeof sent === "string" ? parsedIfJson(sent) : sent].flat();
  const outer = isRecord(body) ? body : {};
  const { error: failed } = isRecord(outer.response) ? outer.response : outer;
  const error = [failed, outer.base_resp].find(isRecord) ?? outer;
  const code = [error.code, error.status_code, error.status, error.type].find(
    (each) => typeof each === "string" || (typeof each === "number" && !isFailureStatus(each)),
  );
  return { error, message: textIn(error.message ?? error.status_msg ?? failed), code: code?.toString() };
}

function isFailureStatus(value: unknown): value is number {
  return typeof value === "number" && value >= 300 && value < 600;
}

function textIn(value: unknown): string {
  return typeof value === "string" ? value.trim() : "";
}

/** Retry-After is seconds or a date. */
function retryAfterMs(headers: ResponseHeaders): number | undefined {
  const exact = Number.parseFloat(headers["retry-after-ms"] ?? "");
  if (exact >= 0) return exact;
  const given = headers["retry-after"]?.trim();
  if (!given) return undefined;
  const ms = Number.isNaN(Number(given)) ? Date.parse(given) - Date.now() : Number(given) * 1000;
  return Number.isNaN(ms) ? undefined : Math.max(ms, 0);
}
