-- Builds the environment that scripts run in. One interpreter serves many users, so nothing that a
-- script can reach may be changed by it, and nothing reaches files, bytecode or the real globals.
local natives, libraries, version = ...
local check_killed = natives.check_killed
local error, pcall, rawget, select, type, unpack, xpcall = error, pcall, rawget, select, type, unpack, xpcall

local READ_ONLY = 'Attempt to modify a readonly table'
-- The pattern matcher recurses once for each item, with no check of its own.
local MAX_PATTERN = 32768
local MAX_INDEX = 2 ^ 30

local frozen = {}
local function freeze(contents)
    local proxy = setmetatable({}, {
        __index = contents,
        __newindex = function() error(READ_ONLY, 2) end,
        __metatable = false,
    })
    frozen[proxy] = contents
    return proxy
end

-- For the functions that write to a table without asking its metatable.
local function unless_frozen(write)
    return function(target, ...)
        if frozen[target] then error(READ_ONLY, 2) end
        return write(target, ...)
    end
end

for _, name in ipairs { 'find', 'match', 'gmatch', 'gfind', 'gsub' } do
    local search = string[name]
    string[name] = function(text, pattern, ...)
        if type(pattern) == 'string' and #pattern > MAX_PATTERN and not (name == 'find' and select(2, ...)) then
            error('pattern too long', 2)
        end
        return search(text, pattern, ...)
    end
end
getmetatable('').__metatable = false
table.insert = unless_frozen(table.insert)

-- What a script is shown of an error. One that has been killed may not carry on.
local function caught(problem)
    check_killed()
    return type(problem) == 'table' and type(rawget(problem, 'err')) == 'string' and problem.err or problem
end

local function outcome(ok, ...)
    if ok then return ok, ... end
    return false, caught((...))
end

local resume = coroutine.resume
function coroutine.resume(...) return outcome(resume(...)) end

local redis = {
    call = natives.call,
    acl_check_cmd = natives.allows,
    pcall = natives.pcall,
    sha1hex = natives.sha1hex,
    LOG_DEBUG = 0, LOG_VERBOSE = 1, LOG_NOTICE = 2, LOG_WARNING = 3,
    REPL_NONE = 0, REPL_AOF = 1, REPL_SLAVE = 2, REPL_REPLICA = 2, REPL_ALL = 3,
    REDIS_VERSION = version,
    REDIS_VERSION_NUM = tonumber(('%02x%02x%02x'):format(version:match('(%d+).(%d+).(%d+)')), 16),
}

function redis.error_reply(text)
    if type(text) ~= 'string' then return { err = 'ERR wrong number or type of arguments' } end
    text = text:gsub('^%-', '')
    return { err = text:find(' ') and text or 'ERR ' .. text }
end

function redis.status_reply(text)
    return type(text) == 'string' and { ok = text } or redis.error_reply()
end

function redis.setresp(protocol)
    if protocol ~= 2 and protocol ~= 3 then error({ err = 'ERR RESP version must be 2 or 3.' }) end
    natives.use_resp3(protocol == 3)
end

function redis.log(level, ...)
    if type(level) ~= 'number' or level < 0 or level > 3 then error({ err = 'ERR Invalid log level.' }) end
    if level >= redis.LOG_NOTICE then natives.log(table.concat({ ... }, ' ')) end
end

-- Effects are always replicated, and all of them.
function redis.replicate_commands() return true end
function redis.set_repl(targets)
    if targets ~= redis.REPL_ALL and targets ~= redis.REPL_REPLICA then
        error({ err = 'ERR Seawall does not support writes that are kept from replicas' })
    end
end

local globals = setmetatable({}, {
    __index = function(_, name)
        error("Script attempted to access nonexistent global variable '" .. tostring(name) .. "'", 2)
    end,
})
local environment = freeze(globals)

for name in ([[_VERSION assert error gcinfo getmetatable ipairs next rawequal select
    setmetatable tonumber tostring type]]):gmatch('%S+') do
    globals[name] = _G[name]
end
libraries.coroutine, libraries.math, libraries.string, libraries.table = coroutine, math, string, table
libraries.redis, libraries.os = redis, { clock = natives.clock }
libraries.cjson.null = libraries.cjson.decode('null')
for name, library in pairs(libraries) do globals[name] = freeze(library) end
globals._G, globals.server, globals.rawset = environment, globals.redis, unless_frozen(rawset)

-- These two would see only the empty proxy. The table behind it must not get out.
function globals.rawget(target, name) return rawget(frozen[target] or target, name) end
function globals.pairs(target)
    local contents = frozen[target]
    if not contents then return pairs(target) end
    return function(_, name) return next(contents, name) end
end

function globals.pcall(...) return outcome(pcall(...)) end
function globals.xpcall(body, handler)
    return outcome(xpcall(body, function(problem) return handler(caught(problem)) end))
end
function globals.loadstring(text) return natives.compile(text, environment) end

-- Lua's own count of the results overflows for a wide enough range.
function globals.unpack(list, first, last)
    if first and not (math.abs(first) < MAX_INDEX) or last and not (math.abs(last) < MAX_INDEX) then
        error('too many results to unpack', 2)
    end
    return unpack(list, first, last)
end

function globals.collectgarbage(option)
    if option == nil or option == 'collect' or option == 'count' or option == 'step' then
        return collectgarbage(option)
    end
    return 0
end

-- Makes of any error a message that starts with a code, and its line.
local function explain(problem)
    if type(problem) ~= 'table' then return { 'ERR ' .. tostring(problem), natives.line() } end
    local message = rawget(problem, 'err')
    return { type(message) == 'string' and message or 'ERR unknown error', natives.line() }
end

return { environment, globals, explain }
