import { expect } from "@jest/globals";
import type { Store } from "flow-nodes/durable";
import { put } from "../durable/store-contract.js";

/** A run that was listed as failed, and has been cancelled since, is not deleted. */
export async function expectToKeepCancelled(store: Store): Promise<void> {
  await put(store, "job", { status: "failed" });
  const [failed] = await store.list();
  await store.cancel("job");
  const [cancelled] = await store.list();
  expect([await store.delete("job", failed), await store.delete("job", cancelled)]).toEqual([false, true]);
}
