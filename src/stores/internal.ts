// What the cluster uses of the stores. Users never see it.
export { Batcher } from "./batcher.js";
export { Lazy } from "./lazy.js";
export { persistently, ServerError } from "./outage.js";
export * from "./postgres/postgres-store.js";
export * from "./redis/connection.js";
export { redisStore } from "./redis/redis-store.js";
export { DEFAULT_LEASE_MS, DEFAULT_OUTAGE_MS, SERVER_RULES, type ServerStore } from "./server-store.js";
