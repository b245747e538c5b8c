import { quoted, UsageError } from "../internal.js";
import { jsonForModel } from "../llm/messages.js";
import type { State } from "./state.js";

const PLACEHOLDER = /\{(input|output|memory|(data|tools)\.([^{}]+))\}/g;

/** Fills a template in one pass, so that text that is put in is never expanded again. */
export function render(template: string, state: State): string {
  return template.replace(
    PLACEHOLDER,
    (placeholder, name: string, field?: "data" | "tools", key?: string) => {
      if (name === "memory") return state.memory.map(({ role, content }) => `${role}: ${content}`).join("\n");
      const value = field ? lookUp(state, field, key as string) : state[name as "input" | "output"];
      if (typeof value === "object" || typeof value === "function")
        return jsonForModel(`the template's ${placeholder}`, value);
      return (value as string | number | boolean | undefined)?.toString() ?? "";
    },
  );
}

function lookUp(state: State, field: "data" | "tools", key: string): unknown {
  let value: unknown = state[field];
  for (const part of Object.hasOwn(state[field], key) ? [key] : key.split(".")) {
    value = Object.hasOwn(Object(value) as object, part) ? (value as State["data"])[part] : undefined;
  }
  if (value !== undefined) return value;
  // With a space in it, it may be code or prose.
  if (/\s/.test(key)) return `{${field}.${key}}`;
  const why = Object.hasOwn(state[field], key) ? "undefined" : "not set";
  const known = quoted(Object.keys(state[field])) || "no keys";
  throw new UsageError(`the template has {${field}.${key}}, which is ${why}. ${field} has ${known}.`);
}
