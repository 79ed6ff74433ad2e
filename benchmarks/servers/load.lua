-- For wrk. It posts the JSON that is its one argument, and ends with a line of results.

function init(arguments)
  wrk.method = "POST"
  wrk.headers["Content-Type"] = "application/json"
  wrk.body = arguments[1]
end

function done(summary, latency)
  local errors = summary.errors
  local failures = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.requests / summary.duration * 1e6, latency:percentile(99) / 1000, failures)
end
