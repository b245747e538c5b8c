import { readFileSync } from "node:fs";
import { describe, expect, it } from "@jest/globals";
import { AskNode, AsyncFlow, type AsyncNode } from "flow-nodes";
import { redisStore } from "flow-nodes/bullmq";
import { durable } from "flow-nodes/durable";
import { Redis } from "ioredis";
import { raise } from "../support/async.js";
import { asyncNode, make } from "../support/nodes.js";
import { hasRedis, startRedis } from "../support/redis-server.js";

(hasRedis || process.env.CI ? describe : describe.skip)("a Redis that release 0.1 has written", () => {
  it("has runs that take the answers to their questions", async () => {
    const server = await startRedis();
    const client = new Redis(server.url);
    const store = redisStore(client);
    try {
      const dump = readFileSync(new URL("../stores/format-1-redis.json", import.meta.url), "utf8");
      for (const [name = "", ...args] of JSON.parse(dump) as string[][]) await client.call(name, ...args);
      const draft = asyncNode("Draft", { exec: () => raise(new Error("It had finished.")) });
      draft.next(make<AsyncNode>(AskNode, "Approve", { prep: (_, ctx) => ctx.input }));
      const runs = durable(new AsyncFlow(draft), { store, name: "review" });
      const id = "AsyncFlow/Approve#oahEhVScrj2B";

      expect((await runs.get("paused"))?.questions).toEqual([{ id, question: "draft é" }]);
      expect(await runs.answer("paused", id, "yes")).toMatchObject({ status: "completed", output: "yes" });
      expect((await runs.start("completed")).status).toBe("completed");
      await runs.prune({ before: new Date(Date.now() + 1000) });
      expect([await runs.get("completed"), await runs.get("paused")]).toEqual([undefined, undefined]);
    } finally {
      await store.close();
      client.disconnect();
      await server.remove();
    }
  });
});
