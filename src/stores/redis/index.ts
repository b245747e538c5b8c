export { redisStore } from "./redis-store.js";

export type { Connection } from "./redis-store.js";
export type { RedisOptions } from "./redis-store.js";
