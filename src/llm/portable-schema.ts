// Simplifies a user's JSON Schema for a provider. The result may allow more, since the original checks the replies.
import { isRecord } from "../internal.js";
import type { JsonSchema } from "./schema.js";

/** Whether a provider fails on a keyword. Such a keyword is put into the description. */
export type Refuses = (keyword: string, value: unknown) => boolean;

const HOLDS_SCHEMAS = new Set([
  ...["items", "prefixItems", "additionalItems", "contains", "additionalProperties", "propertyNames"],
  ...["anyOf", "oneOf", "allOf", "not", "if", "then", "else", "unevaluatedProperties", "unevaluatedItems"],
]);
const NAMES_SCHEMAS = new Set(["properties", "patternProperties", "dependentSchemas", "dependencies"]);
const DROPPED = new Set(["$ref", "$defs", "definitions", "$schema", "$id"]);
/** Inlining stops after this many subschemas, since it can grow exponentially. */
const MOST_WRITTEN_OUT = 2000;

/** Inlines `$ref`s, which some providers drop. Those that cannot be inlined point into `$defs`. */
export function portableSchema(root: JsonSchema, refuses?: Refuses): JsonSchema {
  const kept = new Map<JsonSchema, string>();
  let count = 0;

  function convert(given: unknown, within: readonly unknown[]): unknown {
    if (Array.isArray(given)) return given.map((each) => convert(each, within));
    if (!isRecord(given)) return given;
    const target = targetOf(given.$ref, root);
    let schema: JsonSchema = {};
    if (target !== undefined && (within.includes(target) || count > MOST_WRITTEN_OUT)) {
      if (!kept.has(target)) kept.set(target, `schema${kept.size}`);
      schema.$ref = `#/$defs/${kept.get(target)}`;
    } else if (target !== undefined) schema = convert(target, [...within, target]) as JsonSchema;
    // Zod wraps a reference in an allOf of one, which Ollama would drop.
    const [only, ...more] = Array.isArray(given.allOf) ? (given.allOf as unknown[]) : [];
    const isWrapper = target === undefined && isRecord(only) && more.length === 0;
    if (isWrapper) schema = convert(only, within) as JsonSchema;
    count++;

    const notes: string[] = [];
    for (const [keyword, value] of Object.entries(given)) {
      if (DROPPED.has(keyword) || (isWrapper && keyword === "allOf")) continue;
      if (refuses?.(keyword, value)) notes.push(`${keyword}: ${String(value)}`);
      else if (keyword === "required" && Array.isArray(schema.required)) {
        schema.required = [...new Set([schema.required, value].flat())];
      } else if (NAMES_SCHEMAS.has(keyword) && isRecord(value)) {
        const named = Object.entries(value).map(([name, each]) => [name, convert(each, within)] as const);
        schema[keyword] = { ...(schema[keyword] as object), ...Object.fromEntries(named) };
      } else schema[keyword] = HOLDS_SCHEMAS.has(keyword) ? convert(value, within) : value;
    }
    if (notes.length > 0) schema.description = [schema.description, ...notes].filter(Boolean).join("\n");
    // OpenAI and Gemini refuse an array without items.
    if (schema.type === "array") schema.items ??= {};
    return schema;
  }

  const schema = convert(root, [root]) as JsonSchema;
  const $defs: JsonSchema = {};
  // Converting a definition can add more entries, which this loop then reaches.
  for (const [target, name] of kept) $defs[name] = convert(target, [...kept.keys()]);
  return kept.size === 0 ? schema : { ...schema, $defs };
}

function targetOf(reference: unknown, root: JsonSchema): JsonSchema | undefined {
  if (typeof reference !== "string" || !/^#(\/|$)/.test(reference)) return undefined;
  let target: unknown = root;
  for (const step of reference.split("/").slice(1)) {
    const name = step
      .replace(/(%[\da-f]{2})+/gi, decodeURIComponent)
      .replaceAll("~1", "/")
      .replaceAll("~0", "~");
    target = (target as JsonSchema | undefined)?.[name];
  }
  return isRecord(target) ? target : undefined;
}

/** A tool as providers take it: its parameters are one object with `properties`, and no union at the root. */
export function portableTool(description: string, parameters: JsonSchema, refuses?: Refuses) {
  const schema = portableSchema(parameters, refuses);
  const { anyOf, oneOf, allOf, not, enum: values, const: value, ...rest } = schema;
  const { properties, required } = fieldsOf(schema);
  const inputSchema = { ...rest, type: "object", properties, ...(required.length > 0 && { required }) };
  if (!(anyOf ?? oneOf ?? allOf ?? not ?? values ?? value)) return { description, inputSchema };
  const moved = JSON.stringify({ anyOf, oneOf, allOf, not, enum: values, const: value });
  return { description: `${description}\n\nThe arguments must also fit: ${moved}`.trim(), inputSchema };
}

/** Every property that any branch has, and those that are needed whichever branch is taken. */
function fieldsOf(schema: JsonSchema): { properties: JsonSchema; required: string[] } {
  const branches = (list: unknown) => (Array.isArray(list) ? list.filter(isRecord).map(fieldsOf) : []);
  const [all, any, one] = [branches(schema.allOf), branches(schema.anyOf), branches(schema.oneOf)];
  const forms = new Map<string, unknown[]>();
  for (const { properties } of [...all, ...any, ...one]) {
    for (const [name, form] of Object.entries(properties))
      forms.set(name, [...(forms.get(name) ?? []), form]);
  }
  const needed = [any, one].flatMap((union) =>
    (union[0]?.required ?? []).filter((name) => union.every(({ required }) => required.includes(name))),
  );
  const own = Array.isArray(schema.required) ? (schema.required as string[]) : [];
  const joined = Object.fromEntries([...forms].map(([name, each]) => [name, eitherOf(each)]));
  return {
    properties: { ...joined, ...(schema.properties as object) },
    required: [...new Set([...own, ...all.flatMap(({ required }) => required), ...needed])],
  };
}

function eitherOf(forms: unknown[]): unknown {
  const distinct = [...new Map(forms.map((form) => [JSON.stringify(form), form as JsonSchema])).values()];
  if (distinct.length === 1) return distinct[0];
  const values = distinct.flatMap((form) => form.enum ?? form.const);
  const isTag = values.every((each) => typeof each === "string");
  return isTag ? { type: "string", enum: [...new Set(values)] } : { anyOf: distinct };
}
