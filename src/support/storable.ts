/** A library class whose instances a durable run stores, as their own enumerable fields. */
export interface StorableClass {
  /** Part of the stored format, like the names of the fields. */
  name: string;
  prototype: object;
  /** Instances are deeply immutable, so each is stored once and never compared again. */
  isImmutable: boolean;
  /** Called with each restored instance, after everything that it refers to is filled in and before freezing. */
  onRevived?(instance: object): void;
}

export const storableByPrototype = new Map<unknown, StorableClass>();
export const storableByName = new Map<string, StorableClass>();

export function storable<Instance extends object>(
  name: string,
  { prototype }: { prototype: Instance },
  options?: { isImmutable: boolean; onRevived?: (instance: Instance) => void },
): void {
  const entry = { name, prototype, isImmutable: false, ...options };
  storableByPrototype.set(prototype, entry);
  storableByName.set(name, entry);
}

/** The hidden field of an error that holds a failed agent's messages. A string, since no symbol key is stored. */
export const CONVERSATION = "flowNodesConversation";
