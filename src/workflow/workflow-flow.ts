import type { StandardSchemaV1 } from "@standard-schema/spec";
import {
  checkSchema,
  DEFAULT_ACTION,
  DEFAULT_HOOKS,
  DefaultHooks,
  Disagreement,
  executionOf,
  type Context,
  type Definition,
  type Execution,
} from "../internal.js";
import { handOn, isTopOfRun, routerOf } from "../support/front-end.js";
import type { Pass, Passes } from "./pass.js";
import type { Slots } from "./stand-in.js";
import { fillIn } from "./state.js";

export const hooksOf = ({ node }: Definition): WorkflowFlow => node as unknown as WorkflowFlow;

/** The pass that a node of a workflow is part of. */
export function passOf(ctx: Context<unknown>): Pass {
  const { parent, scope } = executionOf(ctx).owner as { parent: Execution; scope: Execution["scope"] };
  return hooksOf(parent.definition).passes.of(parent, scope);
}

/**
 * The hooks of a workflow's flow, kept off the user's class so that its methods may have any name. A run's instance
 * also holds the user's fields, which may shadow `passes` and `schema`, so read those through `hooksOf`.
 */
export class WorkflowFlow extends DefaultHooks<object> {
  declare state: object;

  constructor(
    readonly passes: Passes,
    readonly schema: StandardSchemaV1 | undefined,
  ) {
    super();
  }

  override prep(shared: object, ctx: Context<unknown>): undefined {
    const { passes } = hooksOf(executionOf(ctx).definition);
    passes.fields.tieToState(this as unknown as Slots, isTopOfRun(ctx) ? shared : passes.fields.freshState());
  }

  override post(_shared: object, _prepared: unknown, _result: unknown, ctx: Context<unknown>): unknown {
    const flow = executionOf(ctx);
    const { passes, schema } = hooksOf(flow.definition);
    const pass = passes.of(flow, flow.scope);
    const { state } = pass;
    const { returned } = flow;
    pass.end();
    const finish = (): unknown =>
      returned instanceof Disagreement && returned.actions.some((action) => isRouted(ctx, action))
        ? returned
        : handOn(ctx, state, typeof returned === "string" ? returned : DEFAULT_ACTION);
    return schema === undefined
      ? finish()
      : checkSchema(schema, state, "state", "the final state").then(finish);
  }
}

/** Whether the action would not simply take `next`, on the workflow or on a flow that takes its action from it. */
function isRouted(ctx: Context<unknown>, action: string): boolean {
  const { labelled, next } = routerOf(
    ctx,
    (step) => step.enclosing?.instance.post !== DEFAULT_HOOKS.post,
  ).vertex;
  return labelled !== undefined && (labelled.has(action) || next === undefined);
}

/** Checks the initial state. It is a node, so that a resumed run does not repeat the check on a half-finished state. */
export class SchemaNode extends DefaultHooks {
  constructor(private readonly schema: StandardSchemaV1) {
    super();
  }

  override async exec(_params: unknown, ctx: Context<unknown>): Promise<unknown> {
    const { state } = passOf(ctx).self;
    fillIn(state, await checkSchema(this.schema, state, "state", "the initial state"));
    return ctx.input;
  }
}
