import { UsageError } from "../common/errors.js";
import { checkVersion, type Definition } from "./definition.js";
import { overrides, type DEFAULT_HOOKS } from "./hooks.js";
import { planOf, Vertex } from "./plan.js";

const LIKE_A_HOOK = /^(?:prep|exec|post|(exec_?fall_?back))(?=(?:_?async)?$)/i;

/** What would keep `root`, or anything nested in it, from running. */
export function findProblems(root: Definition): string[] {
  const problems: string[] = [];
  const report = (name: string, problem: string | undefined): void => {
    if (problem !== undefined) problems.push(`Node "${name}" ${problem}`);
  };
  const checkSources = (target: Definition, name: string): void => {
    const leftOut = target.sources && findLeftOut(target);
    if (leftOut === undefined) return;
    report(
      leftOut.name,
      `leads to "${name}" but would never run: no flow starts at it or reaches it. next() and to() return ` +
        "their target, so wire a chain in a statement of its own, and pass its first node.",
    );
  };
  report(root.name, problemOf(root, root));
  checkSources(root, root.name);
  const flows = new Set([root]);
  for (const flow of flows) {
    if (flow.start === undefined || flow.adapter?.isSealed) continue;
    for (const { definition, name } of planOf(flow).vertices) {
      report(name, problemOf(definition, root));
      if (definition.isAsync && !flow.isAsync) {
        const fix = flow.batch ? "AsyncBatchFlow" : "AsyncFlow";
        report(name, `is asynchronous, and "${flow.name}" is a synchronous flow. Use ${fix}.`);
      }
      checkSources(definition, name);
      if (definition.start !== undefined) flows.add(definition);
    }
  }
  return problems;
}

/** Checks `root` once for each state of the wiring, and gives its place as the top of a run. */
export function checkedRoot(root: Definition): Vertex {
  if (root.checkedAt !== checkVersion) {
    const problems = findProblems(root);
    if (root.routes.some((route) => route.targets.length > 0)) {
      const flow = root.isAsync ? "AsyncFlow" : "Flow";
      problems.push(
        `Node "${root.name}" has successors, which run() would skip. Use new ${flow}(node).run().`,
      );
    }
    if (problems.length > 0) throw new UsageError(problems.join("\n"));
    root.isPlanned = true;
    root.root = new Vertex(root);
    root.checkedAt = checkVersion;
    // So that on("timeout").end() holds for a node that is run alone.
    for (const { action } of root.routes)
      if (root.isWait && action === "timeout") root.root.labelled = new Map([[action, []]]);
  }
  return root.root as Vertex;
}

/** Finds a node that leads here and belongs to no flow. If there is none, it drops `sources` so that they can be collected. */
function findLeftOut(target: Definition): Definition | undefined {
  for (let source = target.sources; source !== undefined; source = source.others) {
    if (source.node.isInFlow) continue;
    const upstream = new Set([source.node]);
    let isReached = false;
    for (const node of upstream) {
      if (node.isInFlow) isReached = true;
      else if (!node.isLedTo) return node;
      else for (let before = node.sources; before; before = before.others) upstream.add(before.node);
    }
    if (!isReached) return source.node;
  }
  target.sources = undefined;
  return undefined;
}

function problemOf(definition: Definition, root: Definition): string | undefined {
  const { target: node, options, start, batch } = definition;
  if (!root.isAsync && (options.limiter ?? options.defaults?.limiter))
    return "has a limiter, which a synchronous run cannot wait for. Use AsyncNode or AsyncFlow.";
  if (start !== undefined) {
    const unused = (batch ? (["exec"] as const) : (["exec", "execFallback"] as const)).find((hook) =>
      overrides(node, hook),
    );
    if (unused) return `is a flow, whose ${unused} is never called. Move that work into one of its nodes.`;
  }
  if (Object.hasOwn(node, "params"))
    return "has a field named params, which would hide the run's. Call setParams(), or give it another name.";
  for (const [name, hook] of misspeltHooks(node)) {
    // Beside the real hook, a name such as postAsync may be a helper. PocketFlow's post_async is one only in
    // the class that has the hook, and no other spelling of execFallback is.
    const isUnused = !overrides(node, hook) || /_|back$/i.test(name);
    if (isUnused && typeof Reflect.get(node, name) === "function")
      return `has a method ${name}, which is never called. Name it ${hook}.`;
  }
  return undefined;
}

type Misspelling = [name: string, hook: keyof typeof DEFAULT_HOOKS];

const misspeltByClass = new WeakMap<object, Misspelling[]>();

/** The members of an object and its classes whose names are another library's spelling of a hook. */
function misspeltHooks(object: object, names = Object.keys(object)): Misspelling[] {
  const prototype = Object.getPrototypeOf(object) as object | null;
  if (prototype === null) return [];
  let found = misspeltByClass.get(prototype);
  if (found === undefined)
    misspeltByClass.set(prototype, (found = misspeltHooks(prototype, Object.getOwnPropertyNames(prototype))));
  for (const name of names) {
    const match = LIKE_A_HOOK.exec(name);
    const hook = match && (match[1] ? "execFallback" : match[0].toLowerCase());
    if (hook && hook !== name && (match[1] || !names.includes(hook)))
      found = [...found, [name, hook as Misspelling[1]]];
  }
  return found;
}
