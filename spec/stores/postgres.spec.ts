import { randomUUID } from "node:crypto";
import { afterAll, beforeAll, describe, expect, it } from "@jest/globals";
import { postgresStore } from "flow-nodes/postgres";
import pg from "pg";
import { describeStoreContract, put } from "../durable/store-contract.js";
import {
  hasPgBouncer,
  hasPostgres,
  startPgBouncer,
  startPostgres,
  type PostgresServer,
} from "../support/postgres-server.js";
import { describeServerFaults } from "./server-faults.js";

/** Under CI these specs run regardless, and fail for want of the program. */
const describeIf = (has: boolean) => (has || process.env.CI ? describe : describe.skip);

describeIf(hasPostgres)("PostgreSQL", () => {
  let server: PostgresServer;
  let pool: pg.Pool;
  const storageAt = (url: () => string) => () => {
    const schema = randomUUID();
    return { open: () => postgresStore(url(), { schema }), needsNextTick: true };
  };

  beforeAll(async () => {
    server = await startPostgres("fsync=off");
    pool = new pg.Pool({ connectionString: server.url }).on("error", () => undefined);
  });
  afterAll(async () => {
    await pool.end();
    await server.remove();
  });

  describeStoreContract(
    "postgresStore",
    storageAt(() => server.url),
  );

  describeIf(hasPgBouncer)("behind PgBouncer in transaction mode", () => {
    let bouncer: PostgresServer;
    beforeAll(async () => void (bouncer = await startPgBouncer(server)));
    afterAll(() => bouncer.remove());
    describeStoreContract(
      "postgresStore",
      storageAt(() => bouncer.url),
    );
  });

  describeServerFaults({
    server: () => server,
    open: (port, schema, options) =>
      postgresStore(`postgres://postgres@127.0.0.1:${port}/postgres`, { schema, ...options }),
    expire: (schema) => pool.query(`UPDATE "${schema}".flow_runs SET held_until = now()`),
    async replica() {
      const client = await pool.connect();
      await client.query("ALTER ROLE postgres SET default_transaction_read_only = on");
      return { leave: () => client.query("ALTER ROLE postgres RESET ALL").finally(() => client.release()) };
    },
  });

  it("makes its tables once when many start at a time, in a schema of any name", async () => {
    const schema = `a "b"; $$ 'c' $1`;
    const stores = Array.from({ length: 12 }, () => postgresStore(server.url, { schema }));
    await Promise.all(stores.map((store, index) => put(store, `job ${index}`)));
    expect(await stores[0]?.list()).toHaveLength(12);
    await Promise.all(stores.map((store) => store.close()));
  });

  it("works on a pool of one connection with settings of its own, and leaves it open", async () => {
    const own = new pg.Pool({
      connectionString: server.url,
      max: 1,
      options: "-c default_transaction_isolation=serializable -c search_path=nowhere",
      types: { getTypeParser: (type: number) => (type === 25 ? String : () => "parsed") } as never,
    });
    const [store, other] = [postgresStore(own), postgresStore(server.url)];
    await put(store, "job");
    const send = async (sender: typeof store) => {
      for (let sent = 0; sent < 20; sent++) await sender.send("job", "hello");
    };
    await Promise.all([send(store), send(other)]);
    expect(await store.read("job")).toMatchObject({ run: { messages: 40 }, entries: ["entry"] });
    await Promise.all([store.close(), other.close()]);
    expect((await own.query("SELECT id FROM flow_nodes.flow_runs")).rows).toEqual([{ id: "job" }]);
    expect(own.listenerCount("error")).toBe(0);
    await own.end();
  });

  it("needs no right to create anything once its tables are there", async () => {
    const maker = postgresStore(server.url, { schema: "granted" });
    await maker.list();
    await pool.query(`CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA granted TO app;
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA granted TO app`);
    const url = server.url.replace("postgres@", "app@");
    const store = postgresStore(url, { schema: "granted" });
    await put(store, "job");
    expect(await maker.list()).toHaveLength(1);
    await expect(postgresStore(url, { schema: "denied" }).list()).rejects.toThrow(/permission denied/);
    await Promise.all([maker.close(), store.close()]);
  });

  it("fails only the run whose write the server refuses, and leaves nothing of a deleted one", async () => {
    const store = postgresStore(pool, { schema: "checked" });
    await store.list();
    await pool.query("ALTER TABLE checked.flow_entries ADD CHECK (entry <> 'b')");
    const outcomes = await Promise.allSettled(["a", "b", "c"].map((id) => put(store, id, {}, id)));
    expect(outcomes.map(({ status }) => status)).toEqual(["fulfilled", "rejected", "fulfilled"]);
    await (await store.claim("a")).append("more", { checkpoint: "all", release: true });
    await store.send("a", "hello");
    await Promise.all([store.delete("a"), store.delete("c")]);
    await store.close();
    for (const table of ["runs", "entries", "checkpoints", "messages"])
      expect((await pool.query(`SELECT * FROM checked.flow_${table}`)).rows).toEqual([]);
  });

  it("refuses a database whose encoding cannot hold every text", async () => {
    const storeIn = async (encoding: string) => {
      await pool.query(`CREATE DATABASE "${encoding}" ENCODING '${encoding}' TEMPLATE template0`);
      return postgresStore(server.url.replace(/postgres$/, encoding));
    };
    await expect((await storeIn("LATIN1")).list()).rejects.toThrow(/in LATIN1 cannot hold.*UTF8/);
    const store = await storeIn("SQL_ASCII");
    await put(store, "job", {}, "é😀\0\ud800");
    expect((await store.read("job"))?.entries).toEqual(["é😀\0\ud800"]);
    await store.close();
  });

  it("refuses tables of a newer release", async () => {
    const store = postgresStore(pool, { schema: "newer" });
    await store.list();
    await store.close();
    await pool.query("INSERT INTO newer.flow_migrations VALUES (2)");
    await expect(store.list()).rejects.toThrow(/newer format 2.*Upgrade/);
  });
});

it("refuses what is no URL or pool, without showing a password", () => {
  expect(() => postgresStore("mysql://me:secret@localhost")).toThrow(/or a pg.Pool, not this text/);
  for (const password of ["se/cret", "se#cret", "se?cret", "a@se/cret", "12/cret", "12?cret"])
    expect(() => postgresStore(`postgres://me:${password}@localhost/app`)).toThrow(
      /^(?!.*cret).*encodeURIComponent/,
    );
  for (const url of [
    "postgres://me:pw@/app?host=/tmp",
    "postgres:///app",
    "postgres://host/app?user=a@b&options=x://y/z@w",
  ])
    expect(postgresStore(url)).toHaveProperty("claim");
  expect(() => postgresStore(new pg.Client() as never)).toThrow(/or a pg.Pool/);
  expect(() => postgresStore("postgres://localhost", { schema: "x".repeat(64) })).toThrow(/63 bytes/);
});
