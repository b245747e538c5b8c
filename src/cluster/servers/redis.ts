import { randomUUID } from "node:crypto";
import type { Redis } from "ioredis";
import { UsageError } from "../../internal.js";
import {
  connectToRedis,
  isClient,
  isRedisRefusal,
  keepAlive,
  redisStore,
  serverOf,
} from "../../stores/internal.js";
import { loadPeer } from "../../support/peer.js";
import { ALL_WORKERS } from "../notices.js";
import { takeOverRequests } from "./format-1.js";
import type { Connection, Server, Settings } from "./server.js";

/** Redis drops a subscriber that falls megabytes behind, so a longer message is stored, and only its key is published. */
const LONGEST_PUBLISHED = 32_000;
const KEPT_MS = 600_000;

/** The window's key lists the sets of marks in use (see `Window`). Each has one key for slots and one for a pause. */
const TAKE_SLOTS = `
local limit, interval, wanted, pause = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local window, own = KEYS[1], KEYS[1] .. ":" .. ARGV[6]
local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
if pause > math.max(0, redis.call("PTTL", own .. ":pause")) then redis.call("SET", own .. ":pause", 1, "PX", pause) end
local lasting = math.max(interval, pause) + 1
redis.call("ZADD", window, "GT", now + lasting, own)
redis.call("ZREMRANGEBYSCORE", window, "-inf", now - 1)
redis.call("PEXPIRE", window, math.max(lasting, redis.call("PTTL", window)))
local free, paused, soonest = limit, 0, now + interval
for _, slots in ipairs(redis.call("ZRANGE", window, 0, -1)) do
  local counts = true
  for at = 7, #ARGV do counts = counts and not string.find(slots, ARGV[at], #window, true) end
  if counts then
    redis.call("ZREMRANGEBYSCORE", slots, "-inf", now - 1)
    free = free - redis.call("ZCARD", slots)
    paused = math.max(paused, redis.call("PTTL", slots .. ":pause"))
    soonest = math.min(soonest, redis.call("ZRANGE", slots, 0, 0, "WITHSCORES")[2] or soonest)
  end
end
local taken = paused > 0 and 0 or math.max(0, math.min(wanted, free))
for slot = 1, taken do redis.call("ZADD", own, now + interval, ARGV[5] .. slot) end
if taken > 0 then redis.call("PEXPIRE", own, interval + 1) end
return { taken, taken == wanted and 0 or paused > 0 and paused or soonest - now + 1 }`;

export function redisServer(given: string | object, settings: Settings): Server {
  const name = serverOf("connect()", given, ", or a postgres:// URL");
  const address = isClient(given) ? given.options : given;
  if (typeof address === "object" && Reflect.get(address, "keyPrefix"))
    throw new UsageError("connect(): BullMQ cannot work with keyPrefix. Use the option prefix.");
  return {
    name,
    store: redisStore(given, settings),
    isRefusal: isRedisRefusal,
    open: () => connect(address, settings),
  };
}

async function connect(
  address: string | object,
  { prefix = "flow-nodes", outageMs }: Settings,
): Promise<Connection> {
  const [bullmq] = await loadPeer(() => Promise.all([import("bullmq"), import("ioredis")]), "bullmq ioredis");
  // BullMQ requires commands to wait for a connection, and disconnects in the middle of a blocking command.
  const { ready, close } = await connectToRedis(address, outageMs, {
    maxRetriesPerRequest: null,
    disconnectTimeout: 10,
  });
  let subscriber: Redis | undefined;
  let closeSubscriber: (() => void) | undefined;
  let delivered: Promise<unknown> = Promise.resolve();
  const listeners = new Map<string, (text: string) => void>();
  // Channels are the same in all of a server's databases.
  const channelOf = (name: string): string => `${prefix}:${ready().options.db ?? 0}:${name}`;
  const fetch = async (key: string): Promise<string | null> => ready().getdel(key);
  const deliver = (channel: string, message: string): void => {
    const text = message.startsWith("@") ? fetch(message.slice(1)).catch(() => null) : message;
    delivered = delivered.then(() => text).then((text) => text && listeners.get(channel)?.(text));
  };

  return {
    bullmq,
    queueOptions: () => Promise.resolve([{ connection: ready(), prefix: `${prefix}:jobs` }, undefined]),
    async publish(channel, text) {
      const key =
        text.length > LONGEST_PUBLISHED && channel !== ALL_WORKERS && `${prefix}:notice:${randomUUID()}`;
      if (key) await ready().set(key, text, "PX", KEPT_MS);
      await ready().publish(channelOf(channel), key ? `@${key}` : text);
    },
    async subscribe(channel, listener) {
      subscriber ??= ready()
        .duplicate()
        .on("message", deliver)
        .on("error", () => undefined);
      closeSubscriber ??= keepAlive(subscriber, outageMs);
      listeners.set(channelOf(channel), listener);
      await subscriber.subscribe(channelOf(channel));
    },
    async takeSlots({ key, marks, foreign, limit, intervalMs }, wanted, pauseMs) {
      const args = [limit, Math.ceil(intervalMs), wanted, Math.ceil(pauseMs), randomUUID(), marks.join("")];
      const reply = await ready().eval(TAKE_SLOTS, 1, `${prefix}:slots:${key}`, ...args, ...foreign);
      return reply as [number, number];
    },
    upgrade: (access, repeat) => takeOverRequests((call) => repeat(() => call(ready())), prefix, access),
    close() {
      closeSubscriber?.();
      close();
    },
  };
}
