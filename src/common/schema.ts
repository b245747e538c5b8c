import type { StandardSchemaV1 } from "@standard-schema/spec";
import { FlowError } from "./errors.js";

/** A mistake in each row of a long list would otherwise fill a log, or a model's context. */
const MOST_ISSUES = 20;

/** Gives what a Standard Schema makes of `value`, or says what is wrong with it. `name` starts each path. */
export async function checkSchema(
  schema: StandardSchemaV1,
  value: unknown,
  name: string,
  subject = `The ${name}`,
): Promise<unknown> {
  const result = await schema["~standard"].validate(value);
  if (result.issues === undefined) return result.value;
  const problems = describeIssues(result.issues, name);
  throw new FlowError(`${subject} does not fit the schema. ${problems}`, { cause: result.issues });
}

/** `root` starts each path. */
export function describeIssues(issues: readonly StandardSchemaV1.Issue[], ...root: string[]): string {
  const problems = Array.from(issues.slice(0, MOST_ISSUES), ({ path = [], message }) => {
    const place = [...root, ...path]
      .map((step) => String(typeof step === "object" ? step.key : step))
      .join(".");
    return place === "" ? message : `${place}: ${message}`;
  });
  if (issues.length > MOST_ISSUES) problems.push(`and ${issues.length - MOST_ISSUES} more`);
  return problems.join("; ");
}
