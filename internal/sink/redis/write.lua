-- Applies one piece, unless another writer or a restore has changed the sink's stamp.
-- KEYS: the sink's state, its fresh key, its places.
-- ARGV: the stamp expected, the next one, the state, when fresh expires (0 to leave it off),
-- the prefix of fill tokens, and then commands, each as its name, a count and its arguments.
-- A script is not rolled back. So fresh goes first and the state last: after a failure,
-- readers do not trust what is half done, and the piece is applied again.
if (redis.call('HGET', KEYS[1], 'stamp') or '') ~= ARGV[1] then
    redis.call('DEL', KEYS[2])
    return false
end
-- Redis checks for memory only at a script's first write, and only if that can take some.
redis.call('HSET', KEYS[1], 'stamp', ARGV[2])
redis.call('DEL', KEYS[2])

local at = 6
while at <= #ARGV do
    local command, first = ARGV[at], at + 2
    at = first + tonumber(ARGV[at + 1])
    if command ~= 'PLACE' then
        redis.call(command, unpack(ARGV, first, at - 1))
    else
        -- Pairs of a row and its key from now on, which is empty if the row is gone.
        for i = first, at - 1, 2 do
            local before = redis.call('HGET', KEYS[3], ARGV[i])
            if before and before ~= ARGV[i + 1] then
                redis.call('DEL', before, ARGV[5] .. before)
            end
            if ARGV[i + 1] == '' then
                redis.call('HDEL', KEYS[3], ARGV[i])
            else
                redis.call('HSET', KEYS[3], ARGV[i], ARGV[i + 1])
            end
        end
    end
end

redis.call('HSET', KEYS[1], 'state', ARGV[3])
if ARGV[4] ~= '0' then
    redis.call('SET', KEYS[2], '1', 'PXAT', ARGV[4])
end
local now = redis.call('TIME')
return now[1] * 1000 + math.floor(now[2] / 1000)
