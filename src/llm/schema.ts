import type { StandardJSONSchemaV1, StandardSchemaV1 } from "@standard-schema/spec";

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

/** A mistake in each row of a long list would otherwise fill the model's context. */
const MOST_ISSUES = 20;

/** The value that `schema` makes of `input`, or what is wrong, in words that a model can act on. */
export async function validate<Output>(
  schema: StandardSchemaV1<unknown, Output>,
  input: unknown,
): Promise<{ value: Output } | { problem: string }> {
  const result = await schema["~standard"].validate(input);
  if (!result.issues) return { value: result.value };
  const problems = Array.from(result.issues.slice(0, MOST_ISSUES), ({ path = [], message }) => {
    const place = Array.from(path, (step) => String(typeof step === "object" ? step.key : step)).join(".");
    return place === "" ? message : `${place}: ${message}`;
  });
  if (result.issues.length > MOST_ISSUES) problems.push(`and ${result.issues.length - MOST_ISSUES} more`);
  return { problem: problems.join("; ") };
}
