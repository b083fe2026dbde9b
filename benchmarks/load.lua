-- Posts the bodies of a file in turn. Each is a line with its length, then its bytes.
-- With a second argument, @ID@ in a body becomes that prefix and a running number.
local bodies, sent, prefix = {}, 0, nil

function init(arguments)
  prefix = arguments[2]
  wrk.method = "POST"
  local file = assert(io.open(arguments[1], "rb"))
  for length in file:lines() do
    local body = file:read(tonumber(length))
    bodies[#bodies + 1] = prefix and body or wrk.format(nil, nil, nil, body)
  end
end

function request()
  local body = bodies[sent % #bodies + 1]
  sent = sent + 1
  return prefix and wrk.format(nil, nil, nil, (body:gsub("@ID@", prefix .. sent))) or body
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "seconds": %f, "median": %f, "p99": %f, "errors": %d}',
    summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e6, latency:percentile(99) / 1e6,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout
  ))
end
