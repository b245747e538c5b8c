export const PARAMS = { step: 1, user: "ada", limits: { tokens: 500 } };
export const ours = () => import("../../dist/esm/index.js");
export const range = (length) => Array.from({ length }, (_, index) => index);
export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/**
 * Ten classes that each add one to `shared.count`, from a field and the params. Each is compiled from a text of
 * its own, as a real program's would be, so that they share no code and no shape.
 */
function tenClasses(modifier, Base, paramsKey, holder) {
  return range(10).map((index) => {
    const source = `return class Step${index} extends Base {
      amount${index} = ${holder ?? 1};
      ${modifier} prep(shared) { return shared.count; }
      ${modifier} exec(count) { return count + this.amount${index}${holder ? ".size" : ""} * this.${paramsKey}.step; }
      ${modifier} post(shared, count, next) { shared.count += next - count; ${index % 3 === 2 ? 'return "default";' : ""} }
    }`;
    return new Function("Base", source)(Base);
  });
}

/** `holder` is the source of an object with a `size` of 1, for the field to hold in place of a number. */
export const asyncClasses = (Base, paramsKey, holder) => tenClasses("async", Base, paramsKey, holder);
export const syncClasses = (Base, paramsKey) => tenClasses("", Base, paramsKey);

export function chainOf(classes, length) {
  const nodes = range(length).map((index) => new classes[index % classes.length]());
  nodes.reduce((last, node) => last.next(node));
  return nodes[0];
}

/** Runs a flow `runs` times, each of which must count to `steps`. */
export function counting(flow, steps, runs, options) {
  flow.setParams(PARAMS);
  async function run() {
    for (let lap = 0; lap < runs; lap++) {
      const shared = { count: 0 };
      const running = flow.run(shared, options);
      if (running instanceof Promise) await running;
      if (shared.count !== steps) throw new Error(`Counted to ${shared.count}, not ${steps}.`);
    }
  }
  return { units: steps * runs, run };
}
