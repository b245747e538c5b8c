// Jest's environment, with the built-ins at their usual speed.
import { runInContext } from "node:vm";
import { TestEnvironment } from "jest-environment-node";

// Not Date or performance, which fake timers replace.
const BUILT_INS = `Array, ArrayBuffer, BigInt, Boolean, Error, Function, JSON, Map, Math, Number, Object, Promise, Proxy,
  Reflect, RegExp, Set, String, Symbol, Uint8Array, WeakMap, WeakSet`;

export default class Environment extends TestEnvironment {
  async setup() {
    await super.setup();
    // In a vm context, each read of a global calls into C++. A constant of the same name is found first.
    runInContext(`const { ${BUILT_INS} } = globalThis;`, this.getVmContext());
  }
}
