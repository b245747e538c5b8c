// The mistakes between nodes that the compiler finds, as sentences: see checks.ts.
import type { HookProblem, Unless } from "./checks.js";
import type { Fits, MayBe, Overlaps } from "./relations.js";
import type { ActionOf, ChoiceOf, DataOf, InputOf, Lacks, SharedOf } from "./types.js";

/**
 * What is known at the start of an edge. `IsCertain` is `true` if all of `Data` may come along it, `false` if perhaps
 * only a part does, and `boolean` after a list of nodes.
 */
export interface Origin<Shared = unknown, Data = unknown, IsCertain = boolean> {
  shared: Shared;
  data: Data;
  isCertain: IsCertain;
}

/** The state that a node and those before it in its chain need. */
export type SharedUpTo<Node> = Node extends { earlierType?: [infer Earlier] }
  ? Earlier & SharedOf<Node>
  : SharedOf<Node>;

/** A node that chooses between edges may send each its own part of a union. */
export type OriginOf<Node, Action extends string> = Node extends unknown
  ? Origin<
      SharedUpTo<Node>,
      DataOf<Node, Action>,
      [ChoiceOf<Node>] extends [never]
        ? true
        : [Lacks<Node, "post">, Action] extends [true, "default"]
          ? true
          : false
    >
  : never;

export type EdgeProblem<From extends Origin, To> = To extends readonly (infer Member)[]
  ? EdgeProblem<From, Member>
  : To extends { execFallback: unknown }
    ? HookProblem<To> | SharedProblem<From["shared"], SharedOf<To>> | InputProblem<From, InputOf<To>>
    : never;

type SharedProblem<Earlier, Later> = [Earlier] extends [Later]
  ? never
  : {
      [Key in keyof Earlier & keyof Later]-?: Unless<
        Overlaps<NonNullable<Earlier[Key]>, NonNullable<Later[Key]>>,
        `shared.${Key & string} has another type in an earlier node`
      >;
    }[keyof Earlier & keyof Later];

type InputProblem<From extends Origin, Input, Data = From["data"]> = true extends
  | Fits<Data, Input>
  | (From["isCertain"] extends true ? never : MayBe<Data, Input>)
  | (Input extends object ? MayJoin<Data, Input, From["isCertain"]> : never)
  ? never
  : "ctx.input is not what the node before gives";

/**
 * At a join, `ctx.input` is a record by node name. Its edges may be wired one by one, so any record of several keys
 * may be a join's. One of a single key counts only after a list of nodes.
 */
type MayJoin<Data, Input, IsCertain, Key extends keyof Input = keyof Input> = Input extends readonly unknown[]
  ? false
  : Key extends unknown
    ? [string extends Key ? Key : boolean extends IsCertain ? Key : Exclude<keyof Input, Key>] extends [never]
      ? false
      : MayBe<Data, Input[Key]> | Fits<Data, Input[Key]>
    : never;

export type RouteProblem<Node, Edges, Wired = `${keyof Edges & (string | number)}`> = string extends Wired
  ? never
  : [Exclude<Wired, `${ActionOf<Node>}`>] extends [never]
    ? MissingProblem<`${ChoiceOf<Node>}`, Wired> | TargetProblem<Node, Edges>
    : `post never returns the action ${Exclude<Wired, `${ActionOf<Node>}`> & string}`;

/** A type that stands for endless actions, such as `string` or `tool:${string}`, needs no edge. */
type MissingProblem<Action extends string, Wired> = Action extends unknown
  ? // eslint-disable-next-line @typescript-eslint/no-empty-object-type -- only such a record requires no key
    {} extends Record<Action, true>
    ? never
    : `route() lacks an edge for the action ${Exclude<Action, Wired | "default">}`
  : never;

type TargetProblem<Node, Edges, Action = keyof Edges> = Action extends keyof Edges & string
  ? EdgeProblem<OriginOf<Node, Action>, Edges[Action]>
  : never;
