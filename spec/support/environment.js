// Jest's environment, with the built-ins at their usual speed.
import { AsyncLocalStorage } from "node:async_hooks";
import { runInContext } from "node:vm";
import { TestEnvironment } from "jest-environment-node";

// Not Date or performance, which fake timers replace.
const BUILT_INS = `Array, ArrayBuffer, BigInt, Boolean, Error, Function, JSON, Map, Math, Number, Object, Promise, Proxy,
  Reflect, RegExp, Set, String, Symbol, Uint8Array, WeakMap, WeakSet`;

// Jest makes an AsyncLocalStorage for each spec file and leaves it on. Before Node 24, each slows all later promises.
const storages = new Set();
const { run } = AsyncLocalStorage.prototype;
AsyncLocalStorage.prototype.run = function (...args) {
  storages.add(this);
  return run.apply(this, args);
};

export default class Environment extends TestEnvironment {
  async setup() {
    await super.setup();
    // In a vm context, each read of a global calls into C++. A constant of the same name is found first.
    runInContext(`const { ${BUILT_INS} } = globalThis;`, this.getVmContext());
    // Node's default. A durable run stores each failure with its stack, and Jest would map 100 frames to their sources.
    this.global.Error.stackTraceLimit = 10;
  }

  async teardown() {
    for (const storage of storages) storage.disable();
    storages.clear();
    await super.teardown();
  }
}
