import { memoryStore } from "flow-nodes/durable";
import { describeStoreContract } from "../durable/store-contract.js";

describeStoreContract("memoryStore", () => {
  const store = memoryStore();
  return { open: () => store };
});
