// What a provider's file in this folder can say about that provider.
import type { EmbeddingModel, LanguageModel } from "../from-model.js";
import type { Metadata, Part } from "../messages.js";
import type { Refuses } from "../portable-schema.js";
import type { JsonSchema } from "../schema.js";
import type { ModelUrl } from "../url.js";

export type Params = Record<string, unknown>;
export type Send = (address: string, init: Omit<RequestInit, "body"> & { body: string }) => Promise<Response>;

/** A reply as the server sent it, where the provider package changes or drops some of that. */
export interface RawReply {
  /** These replace the package's parts, all but its text. */
  calls: Part[];
  /** What goes back to the server with the message. */
  metadata?: Metadata;
  refusal: string;
  finishReason: string | undefined;
}

/** How requests are written for a server, and how its replies are read. */
export interface Dialect {
  /** The provider's name in OpenTelemetry's GenAI conventions, where it has another here. */
  name?: string;
  /** Marks replies whose `original` only this API can take back. Default: the provider's name. */
  author?: string;
  /** Call options for every request, and fields for every tool. */
  settings?: Params;
  toolSettings?: Params;
  /** The form that it demands of a call's id. Ids must then be unique in a conversation too. */
  callId?: RegExp;
  refuses?: Refuses;
  /** Whether the JSON mode is given the schema, is only turned on, or is left off. Default: the schema. */
  jsonMode?: (schema: JsonSchema, params: Params) => "schema" | "plain" | "off";
  /** Default: whatever its package takes. */
  takesFile?: (mediaType: string, isUrl: boolean, model: string) => boolean;
  /** The media types of a tool's files that are sent to it. Default: PNG, JPEG, GIF, WebP and PDF. */
  toolFiles?: RegExp;
  /** A tool's result can hold images and PDFs. */
  hasFilesInResults?: boolean;
  lacksEmbeddings?: boolean;
  /** Its text may start with reasoning in `<think>` tags. */
  hasThinkTags?: boolean;
  /** The opening `<think>` is in the chat template, so a reply starts with reasoning and has only the closing tag. */
  startsWithReasoning?: boolean;
  /** Finds the reply as it was sent in the metadata of the package's result. */
  rawReply?: (metadata: Metadata | undefined) => RawReply;
  /** The words of a refusal in a body or an event, where the package would give them as the answer. */
  refusalIn?: (sent: object) => string | undefined;
}

/** What a provider package is given. The key is never `undefined`, or the package would read its own variable. */
export interface Connection {
  baseURL: string;
  apiKey: string;
  fetch: typeof fetch;
}

export interface Models {
  language?: LanguageModel;
  embedding?: EmbeddingModel;
}

/** A wire format, and the package that speaks it. */
export interface Protocol extends Dialect {
  open(model: string, connection: Connection): Promise<Models>;
  /** The base path, where it is not the provider's. */
  path?: string;
  /** For each URL parameter that the body has elsewhere, the fields that it becomes. */
  place?: Record<string, (value: unknown) => Params>;
  /** Stands between the package and the network. */
  intercept?(send: Send): Send;
}

/** The error that a server sent. */
export interface ServerError {
  code: string | undefined;
  message: string;
  error: Params;
}

/** What a failure means, where its status does not tell. */
export interface Classification {
  kind?: "transient" | "permanent" | "quota" | "context-overflow";
  retryAfterMs?: number;
}

export interface Provider {
  /** The default host and base path. */
  base: string;
  keyVariable?: string;
  protocol: Protocol;
  /** For a provider whose URLs reach several APIs. */
  protocolAt?: (hostname: string, url: ModelUrl) => Protocol;
  /** The default port, if the URL's host serves plain HTTP. */
  plainPort?: (url: ModelUrl) => string | undefined;
  /** Its words for why a reply ended, where the packages do not know them or misread them. */
  finishReasons?: Record<string, "stop" | "length" | "context-full" | "content-filter" | "paused" | "error">;
  classify?: (error: ServerError) => Classification | undefined;
}

/** Hosted providers check a pattern with engines that have no lookaround, back-reference or Unicode class. */
export const refusesRarePatterns: Refuses = (keyword, value) =>
  keyword === "pattern" && /\(\?<?[=!]|\\[1-9kpP]/.test(String(value));
