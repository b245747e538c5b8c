import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { connect, createServer, type AddressInfo, type Socket } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { afterAll, beforeAll, describe, expect, it } from "@jest/globals";
import { redisStore } from "flow-nodes/bullmq";
import { Redis } from "ioredis";
import { hasRedis, startRedis, type RedisServer } from "../support/redis-server.js";
import { describeStoreContract, put } from "../durable/store-contract.js";
import { startRelay } from "./relay.js";
import { describeServerFaults } from "./server-faults.js";

(hasRedis || process.env.CI ? describe : describe.skip)("Redis", () => {
  let server: RedisServer;
  let replica: RedisServer | undefined;
  let client: Redis;

  beforeAll(async () => {
    server = await startRedis("--appendonly", "yes", "--appendfsync", "no");
    client = new Redis(server.url).on("error", () => undefined);
  });
  afterAll(async () => {
    client.disconnect();
    await replica?.remove();
    await server.remove();
  });

  describeStoreContract("redisStore", () => {
    const prefix = randomUUID();
    return { open: () => redisStore(server.url, { prefix }), needsNextTick: true };
  });

  it("closes a connection that was opened while an earlier one was still failing", async () => {
    const sockets: Socket[] = [];
    const proxy = createServer((near) => {
      // The first connection gets no reply.
      if (sockets.push(near.on("error", () => undefined)) === 1) near.resume();
      else near.pipe(connect(server.port, "127.0.0.1").unref()).pipe(near);
    }).listen(0, "127.0.0.1");
    await once(proxy.unref(), "listening");
    const store = redisStore(`redis://127.0.0.1:${(proxy.address() as AddressInfo).port}`, {
      prefix: "late",
      outageMs: 1000,
    });
    const failing = expect(store.list()).rejects.toThrow(/could not be reached/);
    await once(proxy, "connection");
    await Promise.all([store.close(), sleep(0).then(() => store.list()), failing]);
    await store.close();
    // This waits for every connection to end.
    await once(proxy.close(), "close");
  });

  describeServerFaults({
    server: () => server,
    open: (port, prefix, options) => redisStore({ host: "127.0.0.1", port }, { prefix, ...options }),
    expire: async (prefix) =>
      client.hset(`${prefix}:run:job`, "until", Number((await client.time())[0]) * 1000),
    async replica(relay) {
      await client.config("SET", "repl-diskless-sync-delay", 0);
      replica = await startRedis("--replicaof", "127.0.0.1", String(server.port));
      const probe = new Redis(replica.url);
      while (!(await probe.info()).includes("master_link_status:up")) await sleep(10);
      probe.disconnect();
      relay.target = replica.port;
      return { leave: () => (relay.target = server.port) };
    },
  });

  it("works on a client that it is given, and leaves nothing of a deleted run", async () => {
    const store = redisStore(client, { prefix: "tidy" });
    await put(store, "job", { status: "paused", wakeAt: 5 });
    await store.send("job", "hello", "key");
    await store.claim("never begun");
    await store.delete("job");
    await store.close();
    expect(await client.keys("tidy:*")).toEqual(["tidy:format"]);
  });

  it("has the runs of a cluster of format 1, and keeps what was still asked of them", async () => {
    const commands = JSON.parse(
      readFileSync(new URL("format-1-redis.json", import.meta.url), "utf8"),
    ) as string[][];
    for (const [name = "", ...args] of commands) await client.call(name, ...args);
    const [store, other] = [redisStore(client), redisStore(client)];
    const [rows, same] = await Promise.all([store.list(), other.list()]);
    expect(same).toEqual(rows);
    expect(rows.map(({ id, status, flow }) => [id, status, flow])).toEqual([
      ["paused", "paused", "review"],
      ["completed", "completed", "review"],
      ["cancelled", "failed", "review"],
      ["answered", "paused", "review"],
      ["failed", "failed", "review"],
    ]);
    for (const { id, entries } of rows) {
      const log = commands.find(([, key]) => key === `flow-nodes:log:${id}`)?.slice(2);
      expect([entries, (await store.read(id))?.entries]).toEqual([log?.length, log]);
    }
    await put(store, "paused");
    await put(store, "queued", { status: "queued" });
    expect((await store.list({ flow: "orders" })).map(({ id }) => id)).toEqual(["paused", "queued"]);
    expect(await client.hget("flow-nodes:run:queued", "flow")).toBe("review");
    expect(await client.exists("flow-nodes:requests:queued", "flow-nodes:requests:answered")).toBe(2);
    await Promise.all([store.close(), other.close()]);
  });

  it("refuses a server that may evict runs, unless it will not say", async () => {
    const listUnder = async (bytes: string, policy: string, connection: string | object = server.url) => {
      await client.config("SET", "maxmemory", bytes);
      await client.config("SET", "maxmemory-policy", policy);
      const store = redisStore(connection, { prefix: "evicting" });
      return store.list().finally(() => store.close());
    };
    await expect(listUnder("1gb", "allkeys-lru")).rejects.toThrow(/evict runs \(allkeys-lru\).*noeviction/);
    await client.acl("SETUSER", "blind", "on", ">word", "~*", "+@all", "-info");
    const blind = {
      host: "127.0.0.1",
      port: server.port,
      username: "blind",
      password: "word",
      enableReadyCheck: false,
    };
    expect(await listUnder("1gb", "allkeys-lru", blind)).toEqual([]);
    expect(await listUnder("1gb", "volatile-lru")).toEqual([]);
    expect(await listUnder("0", "allkeys-lru")).toEqual([]);
  });

  it("refuses a database that the server lacks, also if the connection is slow to open", async () => {
    const relay = await startRelay(server.port);
    relay.cut();
    setTimeout(relay.mend, 100);
    const store = redisStore(`redis://127.0.0.1:${relay.port}/99`);
    await expect(store.list().finally(() => store.close())).rejects.toThrow(/DB index is out of range/);
  });

  it("reads a URL with a space before it, and uses TLS however its scheme is written", async () => {
    const spaced = redisStore(` ${server.url}`, { prefix: "spaced" });
    expect(await spaced.list().finally(() => spaced.close())).toEqual([]);
    const secure = redisStore(server.url.replace("redis", "REDISS"), { outageMs: 200 });
    await expect(secure.list().finally(() => secure.close())).rejects.toThrow(/could not be reached/);
  });

  it.each([
    ["redis://me:se%cret@127.0.0.1", /^(?!.*cret).*encodeURIComponent/],
    ["redis://me:se/cret@127.0.0.1", /^(?!.*cret).*encodeURIComponent/],
    ["redis://127.0.0.1/app", /a database's number/],
  ])("refuses the URL %s", (url, message) => {
    expect(() => redisStore(url)).toThrow(message);
  });

  it("refuses a newer format, and a wrong password without showing it", async () => {
    await client.set("newer:format", 3);
    await expect(redisStore(client, { prefix: "newer" }).list()).rejects.toThrow(/newer format 3.*Upgrade/);
    const refused = redisStore(server.url.replace("//", "//me:secret@")).list();
    await expect(refused).rejects.toThrow(/^Redis at 127.0.0.1:\d+ refused a command: WRONGPASS(?!.*secret)/);
  });
});
