// The types that describe a provider. Each provider's file in this folder fills them in.
import type { EmbeddingModel, LanguageModel } from "../from-model.js";
import type { Metadata, Part } from "../messages.js";
import type { Refuses } from "../portable-schema.js";
import type { JsonSchema } from "../schema.js";
import type { ModelUrl } from "../url.js";

export type Params = Record<string, unknown>;
export type Send = (address: string, init: Omit<RequestInit, "body"> & { body: string }) => Promise<Response>;

/** A reply as the server sent it, where the provider package changes or drops some of that. */
export interface RawReply {
  /** These replace all of the package's parts except its text. */
  calls: Part[];
  /** What goes back to the server with the message. */
  metadata?: Metadata;
  refusal: string;
  finishReason: string | undefined;
  /** Some servers count reasoning here, and not in the output. */
  totalTokens: number | undefined;
}

/** How requests are written for a server, and how its replies are read. */
export interface Dialect {
  /** The provider's name in OpenTelemetry's GenAI conventions, if that differs from ours. */
  name?: string;
  /** Stored as `original.provider`, so that only this API gets those parts back. Default: the provider's name. */
  author?: string;
  /** Call options for every request, and fields for every tool. */
  settings?: Params;
  toolSettings?: Params;
  /** The pattern that a tool call's id must match. If set, ids must also be unique in a conversation. */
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
  /** Extracts the raw reply from the metadata of the package's result. */
  rawReply?: (metadata: Metadata | undefined) => RawReply;
  /** Repairs a reply that the package has refused. It comes after the error, so that valid replies cost nothing extra. */
  repairedReply?: (error: unknown) => Response | undefined;
  /** Extracts a refusal from a body or stream event, where the package would report it as the answer. */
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
  /** Takes the place of `language` for streamed requests. */
  streaming?: LanguageModel;
  /** Makes these models again, over another way to send. */
  open?: (send: Send) => Promise<Models>;
}

/** A wire format, and the package that speaks it. */
export interface Protocol extends Dialect {
  open(model: string, connection: Connection): Promise<Models>;
  /** The base path, where it is not the provider's. */
  path?: string;
  /** Maps a URL parameter to the body fields that this API uses for it. */
  place?: Record<string, (value: unknown) => Params>;
  /** Middleware for the package's HTTP requests. */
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
  classify?: (error: ServerError) => Classification | undefined;
}

/** Hosted providers check a pattern with engines that have no lookaround, back-reference or Unicode class. */
export const refusesRarePatterns: Refuses = (keyword, value) =>
  keyword === "pattern" && /\(\?<?[=!]|\\[1-9kpP]/.test(String(value));
