import { quoted, UsageError } from "../internal.js";
import { asJson } from "../llm/messages.js";
import type { State } from "./state.js";

const PLACEHOLDER = /\{(input|output|memory|data\.[^{}\s]+)\}/g;

/** Fills a template in one pass, so that text that is put in is never expanded again. */
export function render(template: string, state: State): string {
  return template.replace(PLACEHOLDER, (_placeholder, name: string) => {
    if (name === "memory") return state.memory.map(({ role, content }) => `${role}: ${content}`).join("\n");
    const value = name === "input" || name === "output" ? state[name] : lookUp(state.data, name);
    return textOf(value);
  });
}

function textOf(value: unknown): string {
  if (typeof value === "object") return asJson(value);
  return (value as string | number | boolean | undefined)?.toString() ?? "";
}

function lookUp(data: State["data"], name: string): unknown {
  const key = name.slice("data.".length);
  let value: unknown = data;
  for (const part of Object.hasOwn(data, key) ? [key] : key.split(".")) {
    value = Object.hasOwn(Object(value) as object, part) ? (value as State["data"])[part] : undefined;
  }
  if (value !== undefined) return value;
  const known = quoted(Object.keys(data));
  throw new UsageError(`the template has {${name}}, which is not set. data has ${known || "no keys"}.`);
}
