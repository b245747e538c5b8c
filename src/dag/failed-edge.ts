import { DEFAULT_HOOKS, Pass, type Context, type Execution } from "../internal.js";
import { isTopOfRun, routerOf } from "../support/front-end.js";

/**
 * Whether the action "failed" is certain to reach an `on("failed")` edge. On its way to an enclosing flow's edge, it
 * could be replaced by that flow's `post`, or clash with the action of another branch.
 */
export function takesFailedEdge(ctx: Context<unknown>): boolean {
  if (isTopOfRun(ctx)) return false;
  const mayLoseIt = ({ enclosing, owner }: Execution): boolean =>
    (owner instanceof Pass && owner.branches && owner.branches.joins.live + owner.branches.ends.size > 1) ||
    enclosing?.instance.post !== DEFAULT_HOOKS.post;
  const { vertex } = routerOf(ctx, (step) => step.vertex.onError !== undefined || mayLoseIt(step));
  return vertex.labelled?.has("failed") === true;
}

/** Like an error edge, a lone `on("failed")` says nothing of success, unless a flow further out waits for that action. */
export function ignoresSuccess(ctx: Context<unknown>): boolean {
  const router = routerOf(ctx);
  for (let outer = router.enclosing; outer?.run === router.run; outer = outer.enclosing)
    if (outer.vertex.labelled?.has("succeeded")) return false;
  return router.vertex.labelled?.size === 1 && router.vertex.labelled.has("failed");
}
