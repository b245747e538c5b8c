import { setTimeout as sleep } from "node:timers/promises";
import { afterEach, beforeEach, expect, it } from "@jest/globals";
import { rateLimit } from "flow-nodes";
import pg from "pg";
import { range } from "../support/async.js";
import { describeOn, each, until } from "./harness.js";

describeOn("PostgreSQL", "a cluster in a database that others manage", (site) => {
  const flows = { flow: each({ exec: (n) => n }, { limiter: rateLimit({ limit: 50, intervalMs: 1 }) }) };
  let admin: pg.Client;
  beforeEach(() => (admin = new pg.Client(site.server.url)).connect());
  afterEach(() => admin.end());

  async function expectToWork(prefix: string, connection = site.server.url): Promise<void> {
    // With so long a lease, no search of the store makes up for a job that could not be added.
    const worker = await site.worker(flows, {}, { prefix, connection, outageMs: 2000, leaseMs: 80_000 });
    expect((await worker.start("flow", "job", range(20), { timeoutMs: 3000 })).status).toBe("completed");
    expect(site.errors).toEqual([]);
  }
  const makeSchemas = async (prefix: string) => (await site.worker(flows, {}, { prefix })).close();

  it("takes a URL with options of its own", async () => {
    await expectToWork("opt", `${site.server.url}?options=-c%20statement_timeout%3D9000&sslmode=disable`);
  });

  it("needs no right to create anything once its schemas are there", async () => {
    await makeSchemas("app");
    await admin.query(`CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA app, app_jobs TO app;
      GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA app, app_jobs TO app;
      GRANT USAGE ON ALL SEQUENCES IN SCHEMA app_jobs TO app`);
    await expectToWork("app", site.server.url.replace("postgres@", "app@"));
  });

  it("starts while a backup is being made", async () => {
    await makeSchemas("dump");
    // The lock that pg_dump holds on each table.
    await admin.query("BEGIN; LOCK dump_jobs.migration IN ACCESS SHARE MODE");
    await expectToWork("dump");
  });

  it("has a worker rest between tries while the server refuses to hand out jobs", async () => {
    const worker = await site.worker(flows, {}, { prefix: "rest" });
    await admin.query("ALTER FUNCTION rest_jobs.move_to_active RENAME TO away");
    await worker.enqueue("flow", "job", []);
    await until(() => site.errors.length > 0);
    await sleep(400);
    expect(site.errors.length).toBeLessThan(8);
    await admin.query("ALTER FUNCTION rest_jobs.away RENAME TO move_to_active");
    expect((await worker.wait("job")).status).toBe("completed");
  });
});
