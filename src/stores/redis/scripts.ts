/**
 * Every script gets the prefix as its key, and its arguments as one JSON text. An id or a flow's name comes last in
 * each key, so that a colon in it cannot cause a collision.
 */
const COMMON = `
local args = cjson.decode(ARGV[1])
local clock = redis.call("TIME")
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local function key(...) return table.concat({ KEYS[1], ... }, ":") end
local function flowKey(kind, flow) return flow and key(kind, flow) or key(kind) end
local FIELDS = { "status", "name", "createdAt", "updatedAt", "wakeAt", "entries", "messages", "seen", "owner", "until", "grace" }

local function set(run, ...)
  redis.call("HSET", key("run", run.id), ...)
  local pairs = { ... }
  for at = 1, #pairs, 2 do run[pairs[at]] = pairs[at + 1] end
end
local function setOrClear(run, field, value)
  if value then set(run, field, value)
  elseif run[field] then redis.call("HDEL", key("run", run.id), field); run[field] = false end
end
local function unindex(run)
  if not run.createdAt then return end
  for _, index in ipairs({ key("status", run.status), flowKey("flow-" .. run.status, run.name), flowKey("ready", run.name), flowKey("timed", run.name) }) do
    redis.call("ZREM", index, run.id)
  end
end
local function index(run)
  local order = redis.call("ZSCORE", key("runs"), run.id)
  redis.call("ZADD", key("status", run.status), order, run.id)
  if run.name then redis.call("ZADD", key("flow-" .. run.status, run.name), order, run.id) end
  local isPaused = run.status == "paused"
  if run.status == "queued" or run.status == "running" or isPaused and tonumber(run.messages) > tonumber(run.seen) then
    redis.call("ZADD", flowKey("ready", run.name), run.updatedAt, run.id)
  elseif isPaused and run.wakeAt then
    redis.call("ZADD", flowKey("timed", run.name), run.wakeAt, run.id)
  end
end
local function create(run, entries)
  local last = redis.call("ZRANGE", key("runs"), -1, -1, "WITHSCORES")
  redis.call("ZADD", key("runs"), "NX", (last[2] or 0) + 1, run.id)
  set(run, "createdAt", args.time, "updatedAt", args.time, "entries", entries, "messages", 0, "seen", 0)
end
-- A run exists once it has createdAt. One of format 1 has only a status and a log, and gets the rest here.
local function load(id)
  local run = { id = id }
  for at, value in ipairs(redis.call("HMGET", key("run", id), unpack(FIELDS))) do run[FIELDS[at]] = value end
  if run.status and not run.createdAt then
    local entries = redis.call("LLEN", key("log", id))
    if entries > 0 then
      setOrClear(run, "name", redis.call("HGET", key("run", id), "flow"))
      create(run, entries)
      index(run)
    end
  end
  return run
end
local function rowOf(run)
  return run.createdAt and { run.id, run.status, run.name, run.createdAt, run.updatedAt, run.wakeAt, run.entries, run.messages, run.seen }
end
local function isClaimed(run) return run["until"] and tonumber(run["until"]) > 0 end
local function isHeld(run) return isClaimed(run) and run["until"] + (run.grace or 0) > now end
`;

/** Applies a list of `Write`s. An ended claim keeps its `owner`, so that a resent write is recognised. */
const WRITE = `
local function endClaim(run) set(run, "until", 0, "grace", 0) end
local function isOver(run) return run.status == "completed" or run.status == "cancelled" end
local kinds = {}
function kinds.claim(run, w)
  if run.owner ~= w.token and isHeld(run) then return "busy" end
  set(run, "owner", w.token, "until", now + w.ms)
  return rowOf(run)
end
function kinds.renew(run, w)
  if run.owner == w.token and isClaimed(run) then set(run, "until", now + w.ms) end
end
function kinds.append(run, w)
  local log = key("log", run.id)
  local length = redis.call("LLEN", log)
  if run.owner ~= w.token then return "lost" end
  if length == w.position + 1 then return end
  if length ~= w.position or not isClaimed(run) or run.status == "cancelled" then return "lost" end
  redis.call("RPUSH", log, w.text)
  if w.status then unindex(run) end
  if not run.createdAt then create(run, 0) end
  set(run, "entries", length + 1, "updatedAt", w.time)
  if w.checkpoint then set(run, "checkpoint", w.checkpoint, "checkpointed", length + 1) end
  if w.status then
    set(run, "status", w.status, "seen", w.seen)
    setOrClear(run, "name", w.flow)
    setOrClear(run, "wakeAt", w.wake ~= cjson.null and w.wake)
    index(run)
  end
  if w.release then endClaim(run) end
end
function kinds.release(run, w)
  if run.owner ~= w.token then
    if isClaimed(run) then set(run, "grace", math.max(w.ms, run.grace or 0)) end
  elseif run.createdAt then endClaim(run)
  else redis.call("HDEL", key("run", run.id), "owner", "until", "grace") end
end
function kinds.send(run, w)
  if not run.createdAt then return end
  local keys = key("message-keys", run.id)
  if isOver(run) then return redis.call("SISMEMBER", keys, w.token) == 1 and "known" or run.status end
  if redis.call("SADD", keys, w.token) == 1 then
    unindex(run)
    set(run, "messages", redis.call("RPUSH", key("messages", run.id), w.text))
    index(run)
  end
  return run.status
end
function kinds.cancel(run, w)
  if not run.createdAt then return end
  if run.owner and string.sub(run.owner, 1, 36) == w.token then return string.sub(run.owner, 37) end
  local status = run.status
  if isOver(run) then return status end
  unindex(run)
  set(run, "status", "cancelled", "updatedAt", w.time, "owner", w.token .. status)
  setOrClear(run, "wakeAt", false)
  endClaim(run)
  index(run)
  return status
end
function kinds.delete(run, w)
  if redis.call("EXISTS", key("run", w.token)) == 1 then return 1 end
  if isHeld(run) then return "busy" end
  if w.created and (tonumber(run.createdAt or -1) ~= w.created or tonumber(run.entries) ~= w.position or run.status ~= w.status) then return end
  unindex(run)
  redis.call("ZREM", key("runs"), run.id)
  for _, kind in ipairs({ "run", "log", "messages", "message-keys", "requests", "batches" }) do
    redis.call("UNLINK", key(kind, run.id))
  end
  if not run.createdAt then return end
  set({ id = w.token }, "owner", w.token)
  return 1
end
local replies = {}
for at, w in ipairs(args.writes) do
  args.time = w.time
  replies[at] = kinds[w.kind](load(w.id), w) or false
end
return replies`;

const READ = `
local row = rowOf(load(args.id))
if not row then return false end
local saved = args.from and { false, args.from } or redis.call("HMGET", key("run", args.id), "checkpoint", "checkpointed")
local start = saved[2] or 0
return { row, saved[1], start, redis.call("LRANGE", key("log", args.id), start, -1) }`;

const INBOX = `return redis.call("LRANGE", key("messages", args.id), args.from, -1)`;

/** Returns the row and the rank by age of each run in `ids` that exists. */
const ROWS = `
local rows = {}
for _, id in ipairs(args.ids) do
  local row = rowOf(load(id))
  if row then rows[#rows + 1] = { redis.call("ZSCORE", key("runs"), id), row } end
end
return rows`;

/** Like `ROWS`, for the first `count` runs after the rank `after` in any of `indexes`. */
const PAGE = `
local found, rows = {}, {}
for _, name in ipairs(args.indexes) do
  local page = redis.call("ZRANGEBYSCORE", key(name), "(" .. args.after, "+inf", "WITHSCORES", "LIMIT", 0, args.count)
  for at = 1, #page, 2 do found[#found + 1] = { tonumber(page[at + 1]), page[at] } end
end
table.sort(found, function(a, b) return a[1] < b[1] end)
for at = 1, math.min(#found, args.count) do rows[at] = { found[at][1], rowOf(load(found[at][2])) } end
return rows`;

/** The first `limit` runs that nobody holds, among `indexes`. Each of those comes with its highest score that counts. */
const UNHELD = `
local due, ids = {}, {}
for kind, latest in pairs(args.indexes) do
  local offset, taken = 0, 0
  repeat
    local page = redis.call("ZRANGEBYSCORE", flowKey(kind, args.flow), "-inf", latest, "WITHSCORES", "LIMIT", offset, args.limit - taken)
    for at = 1, #page, 2 do
      if not isHeld(load(page[at])) then taken = taken + 1; due[#due + 1] = { tonumber(page[at + 1]), page[at] } end
    end
    offset = offset + #page / 2
  until #page == 0 or taken == args.limit
end
table.sort(due, function(a, b) return a[1] < b[1] end)
for at = 1, math.min(#due, args.limit) do ids[at] = due[at][2] end
return ids`;

/** Indexes the next runs of format 1. Gives the format, which becomes 2 when none is left. */
const MIGRATE = `
local format = tonumber(redis.call("GET", key("format")) or 1)
if format > 1 then return format end
local after = redis.call("GET", key("migrated")) or 0
local page = redis.call("ZRANGEBYSCORE", key("runs"), "(" .. after, "+inf", "WITHSCORES", "LIMIT", 0, 500)
for at = 1, #page, 2 do load(page[at]) end
if #page > 0 then redis.call("SET", key("migrated"), page[#page]); return 1 end
redis.call("SET", key("format"), 2)
redis.call("DEL", key("migrated"))
return 2`;

/** The policy by which the server may evict a run's keys, if any. Some hosts forbid `INFO`, and are trusted. */
const EVICTION = `
local info = redis.pcall("INFO", "memory")
return type(info) == "string" and string.match(info, "maxmemory:[1-9].*maxmemory_policy:(allkeys%S+)")`;

export const FORMAT = 2;

const SCRIPTS = { WRITE, READ, INBOX, ROWS, PAGE, UNHELD, MIGRATE, EVICTION };
export type ScriptName = keyof typeof SCRIPTS;

export const sourceOf = (name: ScriptName): string => COMMON + SCRIPTS[name];
