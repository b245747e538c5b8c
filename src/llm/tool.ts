import type { StandardSchemaV1 } from "@standard-schema/spec";
import { brand, checkOptions, describe, is, isPlainObject, keepName, share } from "../internal.js";
import { PermanentError, UsageError, type Context, type Rule, type Rules } from "../internal.js";
import { StepToolContext } from "./caller.js";
import { areFiles, FILES, type MessageFile } from "./messages.js";
import { checkRequired, isText } from "./options.js";
import { isSchema, jsonSchemaOf, validate, type JsonSchema } from "./schema.js";

/** What a tool's `execute` gets. */
export interface ToolContext {
  /** Fires when the call that needs this tool is cancelled. */
  signal: AbortSignal;
  /** The id of the model's call. There is none when the program calls the tool itself. */
  toolCallId?: string;
  /** Differs for each call of each run, and is the same when the loop repeats that call. */
  idempotencyKey: string;
  /** Pass it as the `parent` of a flow that the tool runs. There is none when the program calls the tool itself. */
  parent?: Context<unknown>;
}

/** What `defineTool` takes. */
export interface ToolOptions<Input, Output, Name extends string = string> {
  /** 1 to 64 letters, digits, `_` or `-`. */
  name: Name;
  /** Tells the model what the tool is for. */
  description?: string | undefined;
  /** A Standard Schema, which checks the arguments, or a plain JSON Schema, which only describes them. */
  parameters?: StandardSchemaV1<unknown, Input> | (JsonSchema & { "~standard"?: undefined }) | undefined;
  /** The JSON Schema that the model is shown, if the library of `parameters` cannot supply one. */
  jsonSchema?: JsonSchema | undefined;
  /** Whether a person must approve the model's call before it runs. A function gets the checked input. */
  needsApproval?: boolean | ((input: Input) => boolean | PromiseLike<boolean>) | undefined;
  /** Does the work. The model gets a returned string as it is, anything else as JSON, or a thrown error's message. */
  execute: (input: Input, ctx: ToolContext) => Output | PromiseLike<Output>;
}

/** Something that a model can call. To rename one, copy it: `{ ...tool, name }`. */
export interface Tool<Output = unknown, Name extends string = string> {
  readonly name: Name;
  readonly description: string;
  /** The JSON Schema that the model is shown. */
  readonly parameters: JsonSchema;
  /** Whether a call must be approved. A function that you put on a copy gets the checked input. */
  readonly needsApproval?: boolean | ((input: unknown) => boolean | PromiseLike<boolean>);
  /** Checks `input` against the schema, and runs the tool. It asks for no approval. */
  readonly execute: (input?: unknown, ctx?: Partial<ToolContext>) => Promise<Output>;
}

export const LONGEST_TOOL_NAME = 64;

export const isToolName: Rule = [
  (name) => typeof name === "string" && /^[\w-]+$/.test(name) && name.length <= LONGEST_TOOL_NAME,
  `1 to ${LONGEST_TOOL_NAME} letters, digits, "_" or "-"`,
];

const RULES: Rules = {
  name: isToolName,
  description: isText,
  parameters: [(value) => isSchema(value) || is.object[0](value), "a Standard Schema or a JSON Schema"],
  jsonSchema: is.object,
  needsApproval: [(value) => ["boolean", "function"].includes(typeof value), "true, false or a function"],
  execute: is.function,
};

type Check<Input = unknown> = (input: unknown) => Promise<Input>;

/** A copy, `{ ...tool }`, has only the JSON Schema. Its `execute` or `needsApproval` leads back to the real check. */
const approvalChecks = new WeakMap<object, Check>();

/** A copy's `needsApproval` may hand its checked input to the original's, and no transform must apply twice. */
function skippingOwnResults<Input>(check: Check<Input>): Check<Input> {
  const results = new WeakSet<object>();
  return async (input) => {
    const checked = results.has(input as object) ? (input as Input) : await check(input);
    if (typeof checked === "object" && checked !== null) results.add(checked);
    return checked;
  };
}

export class DefinedTool<Input = unknown, Output = unknown> implements Tool<Output> {
  static {
    keepName(this, "Tool");
  }

  readonly name: string;
  readonly description: string;
  readonly parameters: JsonSchema;
  readonly needsApproval: ((input: unknown) => Promise<boolean>) | undefined;
  readonly execute: Tool<Output>["execute"];

  constructor(options: ToolOptions<Input, Output>) {
    checkRequired("defineTool()", options, RULES);
    const { name, description = "", parameters, jsonSchema, needsApproval = false, execute } = options;
    const schema = isSchema(parameters) ? parameters : undefined;
    const shown = schema ? jsonSchemaOf(schema) : (parameters ?? { type: "object", properties: {} });
    this.name = name;
    this.description = description;
    this.parameters = checkedShape(name, jsonSchema ?? (shown as JsonSchema | undefined));
    const check = async (input: unknown): Promise<Input> => {
      const checked = schema ? await validate(schema, input) : { value: input as Input };
      if ("value" in checked) return checked.value;
      throw new PermanentError(`Invalid arguments for "${name}": ${checked.problem}`);
    };
    const inherited = schema ? undefined : (approvalChecks.get(execute) as Check<Input> | undefined);
    const checkForApproval = inherited ?? skippingOwnResults(check);
    if (needsApproval !== false) {
      const checksItself = approvalChecks.has(needsApproval as object);
      this.needsApproval = async (input) => {
        const checked = await (checksItself ? check : checkForApproval)(input);
        const isNeeded: unknown = needsApproval === true || (await needsApproval(checked));
        if (typeof isNeeded === "boolean") return isNeeded;
        throw new UsageError(
          `The needsApproval of "${name}" must return true or false, not ${describe(isNeeded)}.`,
        );
      };
    }
    this.execute = async (input = {}, ctx = {}) => {
      const checked = await check(input);
      if (ctx instanceof StepToolContext) {
        ctx.parent.throwIfStopped();
        return execute(checked, ctx);
      }
      const { signal = new AbortController().signal, idempotencyKey = crypto.randomUUID() } = ctx;
      signal.throwIfAborted();
      return execute(checked, { ...ctx, signal, idempotencyKey });
    };
    for (const own of [this.execute, this.needsApproval]) if (own) approvalChecks.set(own, checkForApproval);
    share(this);
  }
}

function checkedShape(name: string, shape: JsonSchema | undefined): JsonSchema {
  if (shape === undefined) {
    throw new UsageError(`The parameters of "${name}" cannot describe themselves. Pass jsonSchema as well.`);
  }
  if (shape.type === "object") return shape;
  // A union of objects has no type of its own, and providers insist on one.
  if (shape.type === undefined && !Object.values(shape).some(isSchema)) return { type: "object", ...shape };
  throw new UsageError(
    `The parameters of "${name}" must be the schema of an object, such as z.object({ ... }).`,
  );
}

/**
 * Makes a tool for `model.run` or an agent.
 *
 * @example
 * const weather = defineTool({
 *   name: "weather",
 *   description: "Today's weather in a city.",
 *   parameters: z.object({ city: z.string() }),
 *   execute: ({ city }, { signal }) => lookUp(city, signal),
 * });
 */
export function defineTool<Input = Record<string, unknown>, Output = unknown, Name extends string = string>(
  options: ToolOptions<Input, Output, Name>,
): Tool<Output, Name> {
  return new DefinedTool(options) as Tool<Output> as Tool<Output, Name>;
}

/** A tool's output with files, from {@link toolResult}. */
export class ToolResult<Content = unknown> {
  static {
    brand(this, "ToolResult");
  }

  /** @hidden */
  constructor(
    readonly content: Content,
    readonly files: MessageFile[],
  ) {}
}

/**
 * What a tool's `execute` returns to show the model files. `content` is sent as any other output is.
 *
 * @example
 * execute: async () => toolResult({ content: "The page.", files: [{ mediaType: "image/png", data: await shot() }] })
 */
export function toolResult<Content = string>(result: {
  content?: Content | undefined;
  files?: readonly MessageFile[] | undefined;
}): ToolResult<Content> {
  checkOptions("toolResult()", result, { content: is.anything, files: [areFiles, FILES] });
  const { content = "" as Content, files = [] } = result;
  return new ToolResult(content, [...files]);
}

/** A tool's output as content and files. The plain shape counts too, or its bytes would be sent as lists of numbers. */
export function asToolResult(output: unknown): ToolResult {
  if (output instanceof ToolResult) return output as ToolResult;
  const { content = "", files, ...others } = isPlainObject(output) ? output : ({} as Record<string, unknown>);
  const hasFiles = areFiles(files) && (files as unknown[]).length > 0 && Object.keys(others).length === 0;
  return hasFiles ? new ToolResult(content, files as MessageFile[]) : new ToolResult(output, []);
}

/** Indexes tools by name, and refuses two of one name. */
export function toolsByName(tools: readonly Tool[] = []): Map<string, DefinedTool> {
  const byName = new Map<string, DefinedTool>();
  for (const given of tools as readonly unknown[]) {
    if (!is.object[0](given) || Array.isArray(given)) {
      throw new UsageError(`Expected a tool from defineTool() or connectMcp(), but got ${describe(given)}.`);
    }
    const tool = given instanceof DefinedTool ? (given as DefinedTool) : new DefinedTool(given as Tool);
    if (byName.has(tool.name)) {
      throw new UsageError(`Two tools are named "${tool.name}". Rename one, or give connectMcp() a prefix.`);
    }
    byName.set(tool.name, tool);
  }
  return byName;
}
