import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { connect, createServer, type AddressInfo } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeEach, describe, expect, it } from "@jest/globals";
import { RunBusyError, StoreError, type Store } from "flow-nodes/durable";
import { put, stateOf } from "../durable/store-contract.js";
import { startRelay } from "./relay.js";

export interface Site {
  server(): { port: number; kill(): Promise<void>; boot(): Promise<void> };
  /** `space` is a schema or a prefix. */
  open(port: number, space: string, options: { leaseMs?: number; outageMs?: number }): Store;
  /** Makes the lease of the run "job" run out. */
  expire(space: string): Promise<unknown>;
  /** Has new connections through the relay be read-only, until `leave`. */
  replica(relay: { target: number }): Promise<{ leave(): unknown }>;
}

/** What a store on a server must bear. */
export function describeServerFaults(site: Site): void {
  describe("when things go wrong", () => {
    const stores: Store[] = [];
    let space: string;
    const open = (options = {}, port = site.server().port): Store => {
      const store = site.open(port, space, options);
      stores.push(store);
      return store;
    };
    beforeEach(() => void (space = randomUUID()));
    afterEach(() => Promise.all(stores.splice(0).map((store) => store.close())));

    it("renews a lease while its process lives, and gives it back on close", async () => {
      const [store, rival] = [open({ leaseMs: 1200 }), open()];
      await store.claim("job");
      await sleep(1600);
      await expect(rival.claim("job")).rejects.toThrow(RunBusyError);
      await store.close();
      await rival.claim("job");
    });

    it("passes on a lease that has run out, and fences off its holder", async () => {
      const [store, rival] = [open({ leaseMs: 100_000 }), open()];
      const stale = await store.claim("job");
      await stale.append("one", stateOf());
      await site.expire(space);
      expect(await rival.due("orders", 0, 5)).toEqual(["job"]);
      const successor = await rival.claim("job");
      await successor.append("two", {});
      await expect(stale.append("two", {})).rejects.toThrow(StoreError);
      await stale.release();
      await successor.append("three", {});
      expect((await store.read("job"))?.entries).toEqual(["one", "two", "three"]);
    });

    it("gives the successor of a blocked holder the time to get past the same step", async () => {
      const [store, rival] = [open({ leaseMs: 100 }), open({ leaseMs: 100_000 })];
      await rival.list();
      const blocked = await store.claim("job");
      const taking = rival.claim("job").catch(async function again(): Promise<unknown> {
        await site.expire(space);
        return rival.claim("job").catch(again);
      });
      await taking;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1500);
      await blocked.release();
      await site.expire(space);
      await expect(store.claim("job")).rejects.toThrow(RunBusyError);
    });

    it("counts a write once when its reply is lost", async () => {
      let losesNext = false;
      let lost = 0;
      let meanwhile = (): Promise<unknown> => Promise.resolve();
      const proxy = createServer((client) => {
        const upstream = connect(site.server().port, "127.0.0.1");
        client.on("error", () => undefined).pipe(upstream);
        upstream.on("error", () => undefined).on("close", () => client.destroy());
        upstream.on("data", (data) => {
          if (!losesNext) return void client.write(data);
          [losesNext, lost] = [false, lost + 1];
          void meanwhile().then(() => upstream.destroy());
        });
      }).listen(0, "127.0.0.1");
      await once(proxy, "listening");
      const store = open({ leaseMs: 100_000 }, (proxy.address() as AddressInfo).port);
      const losing = <Result>(call: () => Promise<Result>) => ((losesNext = true), call());
      await put(store, "first");
      const claim = await losing(() => store.claim("job"));
      await losing(() => claim.append("one", stateOf()));
      await losing(() => claim.append("two", { release: true }));
      expect(await losing(() => store.send("job", "hello"))).toBe("running");
      expect(await losing(() => store.cancel("job"))).toBe("running");
      expect(await store.read("job")).toMatchObject({ run: { messages: 1 }, entries: ["one", "two"] });
      expect(await losing(() => store.delete("job"))).toBe(true);
      expect(await losing(() => store.delete("job"))).toBe(false);
      // The id is taken again before the deletion is repeated.
      meanwhile = () => put(open(), "first");
      expect(await losing(() => store.delete("first"))).toBe(true);
      expect((await store.list()).map(({ id }) => id)).toEqual(["first"]);
      expect(lost).toBe(8);
      await store.close();
      proxy.close();
    });

    it("carries claims and writes over a crash of the server", async () => {
      const store = open({ outageMs: 25_000 });
      const claims = await Promise.all(["a", "b", "c"].map((id) => store.claim(id)));
      const entries = Array.from({ length: 60 }, (_, index) => String(index));
      let restart: Promise<void> | undefined;
      await Promise.all(
        claims.map(async (claim) => {
          for (const entry of entries) {
            if (entry === "20")
              restart ??= site
                .server()
                .kill()
                .then(() => site.server().boot());
            await claim.append(entry, stateOf());
          }
        }),
      );
      await restart;
      for (const id of ["a", "b", "c"]) expect((await store.read(id))?.entries).toEqual(entries);
    });

    it("replaces a connection that has gone silent", async () => {
      const relay = await startRelay(site.server().port);
      const store = open({ outageMs: 400 }, relay.port);
      await put(store, "job");
      relay.silence();
      const list = () => store.list();
      expect(await list().catch(list).catch(list).catch(list)).toHaveLength(1);
    });

    it("repeats a write that reaches a replica during a failover", async () => {
      const relay = await startRelay(site.server().port);
      await put(open(), "job");
      const replica = await site.replica(relay);
      const store = open({}, relay.port);
      await store.list();
      await replica.leave();
      expect(await store.send("job", "hello")).toBe("running");
      expect(await open().inbox("job", 0)).toEqual(["hello"]);
    });

    it("says that the server is away, and works again when it is back", async () => {
      const store = open({ outageMs: 1000 });
      await site.server().kill();
      const error = await store.list().catch((error: unknown) => error);
      await site.server().boot();
      expect(error).toBeInstanceOf(StoreError);
      expect(String(error)).toMatch(/127.0.0.1:\d+ could not be reached for 1000 ms.*ECONNREFUSED/);
      expect(await store.list()).toEqual([]);
    });
  });
}
