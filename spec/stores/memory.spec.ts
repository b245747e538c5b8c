import { it } from "@jest/globals";
import { memoryStore } from "flow-nodes/durable";
import { describeStoreContract } from "../durable/store-contract.js";
import { expectToKeepCancelled } from "./listed.js";

describeStoreContract("memoryStore", () => {
  const store = memoryStore();
  return { open: () => store };
});

it("keeps a run that was cancelled after it was listed", () => expectToKeepCancelled(memoryStore()));
