import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";
import { describeIssues } from "../internal.js";

/** A JSON Schema, as plain data. */
export type JsonSchema = Record<string, unknown>;

const described = new WeakMap<StandardSchemaV1, JsonSchema>();

export function isSchema(value: unknown): value is StandardSchemaV1 {
  return typeof (value as Partial<StandardSchemaV1> | null)?.["~standard"]?.validate === "function";
}

/** The JSON Schema of what `schema` accepts, if its library can give one. */
export function jsonSchemaOf(schema: StandardSchemaV1): JsonSchema | undefined {
  const known = described.get(schema);
  const { jsonSchema } = schema["~standard"] as Partial<StandardJSONSchemaV1.Props>;
  if (known !== undefined || jsonSchema === undefined) return known;
  // Without the option zod refuses a whole schema for one z.coerce.date() or z.custom().
  const made = { ...jsonSchema.input({ target: "draft-07", libraryOptions: { unrepresentable: "any" } }) };
  delete made.$schema;
  described.set(schema, made);
  return made;
}

/** The value that `schema` makes of `input`, or what is wrong, in words that a model can act on. */
export async function validate<Output>(
  schema: StandardSchemaV1<unknown, Output>,
  input: unknown,
): Promise<{ value: Output } | { problem: string }> {
  const result = await schema["~standard"].validate(input);
  return result.issues ? { problem: describeIssues(result.issues) } : { value: result.value };
}
