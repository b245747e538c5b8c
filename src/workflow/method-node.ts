import {
  DefaultHooks,
  describe,
  executionOf,
  Goto,
  isThenable,
  quoted,
  unwrap,
  UsageError,
  type Adapter,
  type Context,
  type Execution,
} from "../internal.js";
import type { Methods } from "./pass.js";
import { hooksOf, passOf } from "./workflow-flow.js";

/** Inside a flow, a workflow's state is not the run's shared state, but it must use the same mutex. */
export const METHOD: Adapter = {
  stateOf(ctx) {
    const flow = executionOf(ctx).enclosing as Execution;
    return hooksOf(flow.definition).passes.find(flow)?.state;
  },
};

/** The node that calls one `@node` method. All instances of the class share it, so it looks up `this` for each call. */
export class MethodNode extends DefaultHooks {
  /** `choices` are the names that it may go to, if it is `DYNAMIC`. */
  constructor(
    private readonly name: string,
    private readonly position: number,
    private readonly choices: readonly string[] | undefined,
  ) {
    super();
  }

  override exec(_params: unknown, ctx: Context<unknown>): unknown {
    const pass = passOf(ctx);
    const execution = executionOf(ctx);
    const isTimed = execution.origin !== execution;
    const self = (isTimed ? pass.selfFor(execution) : pass.self) as unknown as Methods;
    const tally = pass.enter(this.position, this.name, ctx.attempt === 1);
    let isCounted = true;
    const stopClock = (): void => {
      if (isCounted) pass.stopClock(tally);
      isCounted = false;
    };
    if (isTimed) execution.scope.watch(stopClock);
    const succeed = (returned: unknown): unknown => {
      stopClock();
      pass.leave();
      if (this.choices || (typeof returned === "object" && returned instanceof Goto))
        return this.choose(returned, self);
      return isTimed ? unwrap(returned) : returned;
    };
    const fail = (error: unknown): never => {
      stopClock();
      pass.leave();
      throw pass.explain(error);
    };
    let returned: unknown;
    try {
      returned = pass.call(this.name, self, ctx);
    } catch (error) {
      fail(error);
    }
    return isThenable(returned) ? Promise.resolve(returned).then(succeed, fail) : succeed(returned);
  }

  /** Checks the returned `goto()`, and replaces methods in it by their names, which a durable run can store. */
  private choose(returned: unknown, self: Methods): Goto {
    const { choices } = this;
    if (choices === undefined) {
      throw new UsageError("it returned goto(), but its successors are fixed. Declare goto: DYNAMIC.");
    }
    if (!(returned instanceof Goto)) {
      throw new UsageError(
        `a DYNAMIC node must return goto(target, data), not ${describe(returned)}. To end the branch, return goto([]).`,
      );
    }
    const { targets, data, hasData } = returned as Goto<unknown>;
    const names = targets.map((target) => {
      const name = choices.find((choice) => choice === target || self[choice] === target);
      if (name !== undefined) return name;
      const shown = describe(typeof target === "function" && target.name ? target.name : target);
      throw new UsageError(`it cannot go to ${shown}. Its targets are ${quoted(choices)}.`);
    });
    return new Goto(names, unwrap(data), hasData);
  }
}
