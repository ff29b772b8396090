-- Carries out one replica's ops. Returns the time, the number of replicas, and each field with its
-- record, or with LATER or MALFORMED instead.
-- KEYS: the records, the replicas, then the votes of each circuit that an op is on.
-- Times are in milliseconds by this server's clock.
local records, replicas = KEYS[1], KEYS[2]
local replicaID, channel, ops = ARGV[1], ARGV[2], cjson.decode(ARGV[3])
local quorum, recentSize = tonumber(ARGV[4]), tonumber(ARGV[5])

local VERSION = 1
local MEMBER_TTL = 10000         -- a replica counts towards the fleet's size for this long after a sync
local VOTE_TTL = 15000
local MAX_VOTER_IDLE = 3000      -- a vote counts only if its replica has synced within this
local DOWN_TTL = 30000           -- of a 'down' record, from the last failed probe
local UP_TTL = 10000             -- of an 'up' record
local MIN_OVERRIDE_TTL = 60000
local LEASE_TTL = 1000
local MAX_PROBE_INTERVAL = 5000
local REPEAT_PROBER_DELAY = 300  -- the replica that probed last waits this much longer for the lease
local MAX_RECORDS = 256          -- of each kind

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local all, texts, counts = {}, {}, {circuit = 0, order = 0}
local changed = false

local function getKind(field) return string.sub(field, 1, 6) == 'order ' and 'order' or 'circuit' end

local kindByState = {down = 'circuit', up = 'circuit', open = 'order', closed = 'order', reset = 'order'}

local function isTime(t) return type(t) == 'number' and t % 1 == 0 and t > 0 and t < 1e13 end

-- parseRecord returns a record, or nil and why there is none.
local function parseRecord(field, text)
  local ok, r = pcall(cjson.decode, text)
  if not ok or type(r) ~= 'table' then r = {} end
  if type(r.v) == 'number' and r.v > VERSION then return nil, 'LATER' end
  if r.v == VERSION and kindByState[r.state] == getKind(field) and isTime(r.at) and isTime(r.keep) and isTime(r['until']) then
    return r
  end
  return nil, 'MALFORMED'
end

local function hasCapacity(field) return all[field] or counts[getKind(field)] < MAX_RECORDS end

local function cacheRecord(field, r, text)
  if not all[field] then counts[getKind(field)] = counts[getKind(field)] + 1 end
  all[field], texts[field] = r, text
end

local function saveRecord(field, r)
  r.v = VERSION
  cacheRecord(field, r, cjson.encode(r))
  redis.call('HSET', records, field, texts[field])
  if redis.call('PTTL', records) < r.keep - now then
    redis.call('PEXPIRE', records, r.keep - now)
  end
end

local stored = redis.call('HGETALL', records)
for i = 1, #stored, 2 do
  local field, text = stored[i], stored[i + 1]
  local r, parseError = parseRecord(field, text)
  if not r then
    texts[field] = parseError
  elseif r.keep <= now then
    redis.call('HDEL', records, field)
  elseif getKind(field) == 'circuit' and r['until'] > now + MAX_PROBE_INTERVAL then -- the clock has been set back
    r.at, r['until'], r.keep = math.min(r.at, now), now, now + DOWN_TTL
    saveRecord(field, r)
  else
    cacheRecord(field, r, text)
  end
end

-- addMember adds this replica to the sorted set key for lifetime, and returns how many are in it.
local function addMember(key, lifetime)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', now)
  redis.call('ZADD', key, now + lifetime, replicaID)
  redis.call('PEXPIRE', key, lifetime)
  return redis.call('ZCARD', key)
end

local replicaCount = addMember(replicas, MEMBER_TTL)
if quorum == 0 then quorum = math.max(2, math.ceil(math.max(replicaCount, recentSize) / 10)) end

-- A replica that has restarted has a new name, so the vote of its old one must not count.
local function hasQuorum(votes)
  local n = 0
  for _, voter in ipairs(redis.call('ZRANGE', votes, 0, -1)) do
    local synced = (tonumber(redis.call('ZSCORE', replicas, voter)) or 0) - MEMBER_TTL
    if math.abs(now - synced) < MAX_VOTER_IDLE then n = n + 1 end
  end
  return n >= quorum
end

-- releaseLease frees the lease after a pause that grows with the outage.
local function releaseLease(r)
  r.holder, r['until'] = '', now + math.min(math.max(50, math.floor((now - r.at) / 600)), MAX_PROBE_INTERVAL)
end

local handlers = {}

-- The replica's circuit opened, or its probe failed.
function handlers.failed(op, r)
  local votes = addMember(KEYS[op.votes], VOTE_TTL)
  if r and r.state == 'down' then
    if r.last ~= replicaID then r.keep = now + DOWN_TTL end -- one replica alone does not keep it down
    if r.holder == replicaID or r['until'] <= now then
      releaseLease(r)
      r.last = replicaID
    end
    saveRecord(op.field, r)
  elseif votes >= quorum and hasCapacity(op.field) and hasQuorum(KEYS[op.votes]) then
    r, changed = {state = 'down', at = now, keep = now + DOWN_TTL}, true
    releaseLease(r)
    saveRecord(op.field, r)
  end
end

-- The replica has had a success.
function handlers.passed(op, r)
  if r and r.state == 'down' then
    redis.call('DEL', KEYS[op.votes])
    saveRecord(op.field, {state = 'up', at = now, ['until'] = now, keep = now + UP_TTL})
    changed = true
  else
    redis.call('ZREM', KEYS[op.votes], replicaID)
  end
end

-- The replica has calls to probe with.
function handlers.want(op, r)
  if r and r.state == 'down' and r['until'] + (r.last == replicaID and REPEAT_PROBER_DELAY or 0) <= now then
    r.holder, r['until'] = replicaID, now + LEASE_TTL
    saveRecord(op.field, r)
  end
end

-- The replica's probe is out.
function handlers.renew(op, r)
  if r and r.state == 'down' and r.holder == replicaID then
    r['until'] = now + LEASE_TTL
    saveRecord(op.field, r)
  end
end

-- An override is kept as long as any before it, since it overrules those.
function handlers.order(op)
  if not hasCapacity(op.field) then error('the fleet has ' .. MAX_RECORDS .. ' overrides already') end
  local r = {state = op.state, at = now, ['until'] = now + op['for'], keep = now + math.max(op['for'], MIN_OVERRIDE_TTL)}
  for field, other in pairs(all) do
    if getKind(field) == 'order' then
      r.at = math.max(r.at, other.at + 1)
      r.keep = math.max(r.keep, field == op.field and other.keep or other['until'])
    end
  end
  saveRecord(op.field, r)
  changed = true
end

-- The replica knows an override that this server has lost.
function handlers.restore(op, r)
  local lost = parseRecord(op.field, op.value)
  if lost and lost.keep > now and (not r or r.at < lost.at) and hasCapacity(op.field) then
    saveRecord(op.field, lost)
    changed = true
  end
end

for _, op in ipairs(ops) do
  if texts[op.field] ~= 'LATER' then
    handlers[op['do']](op, all[op.field])
  elseif op['do'] == 'order' then
    error('a later release has an override on that host')
  end
end
-- A user without the right to the channel still gets through, since replicas also poll.
if changed then redis.pcall('PUBLISH', channel, '') end

local reply = {string.format('%d', now), string.format('%d', replicaCount)}
for field, text in pairs(texts) do
  table.insert(reply, field)
  table.insert(reply, text)
end
return reply
