import { types } from "node:util";
import { isSameList, type Members } from "./edits.js";
import {
  clearFields,
  defineField,
  FIELDS,
  fieldsOf,
  flawInFields,
  OWN_CLASS,
  shape,
  symbolKey,
  type Shape,
} from "./shapes.js";

export interface Class {
  name: string;
  prototype: object;
}

/** An instance is stored as its own fields. `ownClass` is for classes such as Decimal, which put themselves in a field. */
export function instanceShape(
  name: string,
  prototype: object,
  isImmutable: boolean,
  ownClass?: Class,
): Shape {
  function membersOf(object: object): Members {
    const members = fieldsOf(object);
    if (ownClass !== undefined && Object.hasOwn(object, "constructor"))
      for (let index = 1; index < members.length; index += 2)
        if (members[index] === ownClass) members[index] = OWN_CLASS;
    return members;
  }
  return shape({
    name,
    layout: "fields",
    isPlain: false,
    isImmutable,
    membersOf,
    holds: (object, members) => isSameList(membersOf(object), members) && symbolKey(object) === undefined,
    flawOf: flawInFields,
    create: () => Object.create(prototype) as object,
    fill(object, members) {
      clearFields(object, members);
      for (let index = 0; index < members.length; index += 2)
        defineField(object, members[index], members[index + 1] === OWN_CLASS ? ownClass : members[index + 1]);
    },
  });
}

/**
 * An error is its enumerable fields, then the others. A field that cannot be stored, such as a socket, is
 * replaced by a note that `problemIn` words: reporting a failure must not fail.
 */
export function errorShape(
  name: string,
  prototype: object,
  problemIn: (value: unknown, key: string) => string | undefined,
): Shape {
  function membersOf(error: object): Members {
    const shown: unknown[] = [];
    const hidden: unknown[] = [FIELDS, null];
    const inherited = ["name", "message", "code"].filter(
      (key) => !Object.hasOwn(error, key) && fieldOf(error, key) !== fieldOf(prototype, key),
    );
    for (const key of Object.getOwnPropertyNames(error).concat(inherited)) {
      const value = fieldOf(error, key);
      const problem = problemIn(value, key);
      const isShown = Object.prototype.propertyIsEnumerable.call(error, key);
      // A note must not hide a method, such as the toString that Node gives its own errors.
      if (problem !== undefined && typeof fieldOf(prototype, key) === "function") continue;
      (isShown ? shown : hidden).push(key, problem === undefined ? value : `[not stored: ${problem}]`);
    }
    return shown.concat(hidden);
  }
  return shape({
    name,
    layout: "error",
    isPlain: false,
    membersOf,
    holds: (error, members) => isSameList(membersOf(error), members),
    flawOf: () => undefined,
    create: () => Object.setPrototypeOf(new Error(), prototype) as object,
    fill(error, members) {
      clearFields(error, members, Object.getOwnPropertyNames(error));
      for (let index = 0, isShown = true; index < members.length; index += 2) {
        if (members[index] === FIELDS) isShown = false;
        else defineField(error, members[index], members[index + 1], isShown);
      }
    },
  });
}

/** Whether `members` lack something of the error's own: a symbol key, a getter, or a field that cannot be stored. */
export function losesFields(error: object, members: Members): boolean {
  return Reflect.ownKeys(error).some((key) => {
    const position = members.findIndex((member, index) => member === key && index % 2 === 0);
    const field = Object.getOwnPropertyDescriptor(error, key) as PropertyDescriptor;
    // From Node 22 on, every stack is a getter.
    return (
      key !== "stack" &&
      (position < 0 || !("value" in field) || !Object.is(field.value, members[position + 1]))
    );
  });
}

function fieldOf(object: object, key: string): unknown {
  try {
    return Reflect.get(object, key);
  } catch {
    return undefined;
  }
}

export function isError(object: object): boolean {
  return object instanceof Error || / (Error|DOMException)]/.test(Object.prototype.toString.call(object));
}

export function extendsBuiltIn(object: object): boolean {
  const { isMap, isSet, isDate, isRegExp, isPromise, isWeakMap, isWeakSet, isBoxedPrimitive } = types;
  const tests = [isMap, isSet, isDate, isRegExp, isPromise, isWeakMap, isWeakSet, isBoxedPrimitive];
  const isList = Array.isArray(object) || ArrayBuffer.isView(object) || types.isAnyArrayBuffer(object);
  return isList || tests.some((test) => test(object));
}

/** Whether a getter or a conversion works on the instance, but throws on a replica that has all of its fields. */
export function hasPrivateState(instance: object): boolean {
  let prototype = Object.getPrototypeOf(instance) as object | null;
  const replica = Object.create(prototype, Object.getOwnPropertyDescriptors(instance)) as object;
  for (; prototype !== null; prototype = Object.getPrototypeOf(prototype) as object | null) {
    for (const key of Object.getOwnPropertyNames(prototype)) {
      const field = Object.getOwnPropertyDescriptor(prototype, key) as { get?: unknown; value?: unknown };
      const read = ["toJSON", "toString", "valueOf"].includes(key) ? field.value : field.get;
      if (typeof read === "function" && throws(read, replica) && !throws(read, instance)) return true;
    }
  }
  return false;
}

function throws(read: unknown, object: object): boolean {
  try {
    const value = (read as () => unknown).call(object);
    if (types.isPromise(value)) value.catch(() => undefined);
    return false;
  } catch {
    return true;
  }
}
