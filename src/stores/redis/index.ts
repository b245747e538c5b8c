export { redisStore } from "./redis-store.js";

export type { Connection, RedisOptions } from "./redis-store.js";
