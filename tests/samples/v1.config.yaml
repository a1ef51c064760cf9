# Each key of the first config format. v1.config.json and v1.config.toml say the same.
local: [v1_tools.py]

mcpServers:
  notes:
    type: stdio
    command: notes-server
    args: [--port, 8080, "${NOTES_ROOT:-notes}", "$${KEPT}"]
    env: {VERBOSE: true, VERSION: 3.10, NOTES_TOKEN: "${NOTES_TOKEN}"}
    env_vars: [LANG]
    envFile: v1.env
    cwd: work
    include: ["read*", add]
    exclude: [read_raw]
    read_only: true
    prefix: n
    rename: {read: open}
    descriptions: {read: Opens a «note».}
    fixed_arguments: {read: {limit: 5}}
    retry: [read]
    connection_timeout: 12
    invocation_timeout: 2.5
    on_demand: true
    idle_timeout: 300
    protocol: legacy
    max_message_bytes: 1048576
  tracker:
    url: https://tracker.example/mcp
    token: "${TRACKER_TOKEN}"
    headers: {X-Team: blue}
  wiki:
    type: sse
    url: https://wiki.example/sse
    auth: oauth
  billing:
    type: http
    url: https://billing.example/mcp
    auth:
      type: client_credentials
      issuer: https://login.example
      client_id: gateway
      client_secret: "${BILLING_SECRET}"
      scopes: [read]
  old:
    command: old-server
    disabled: true

pipelines:
  shout_twice:
    description: Shouts a text, and then what came of it.
    input:
      text: {default: hello}
    steps:
      first: {tool: shout, with: {text: {from: input.text}}}
      second: {tool: shout, with: {text: {from: "join(' ', [first, first])"}}, after: [first]}
    output: {said: {from: second}, steps: 2}

middleware:
  - audit: {path: calls.jsonl, arguments: true, tools: ["tracker__*"]}
  - approval: {tools: ["billing__*"]}
  - rate_limit: {calls: 100, seconds: 10, per_caller: false, per_tool: true}
  - retry: {tools: ["wiki__*"], attempts: 2, backoff: 0.25, max_backoff: 4}
  - size_cap: {max_chars: 9000, max_media_bytes: 100000}
  - timeout: {seconds: 20, per_tool: {"wiki__*": 40}}

auth:
  tokens:
    - {env: READER_TOKEN, name: reader, allow: {tools: ["n__*"], resources: ["notes://*"], prompts: [review]}}
  jwt:
    issuer: https://login.example
    audience: gateway
    jwks_url: https://login.example/keys
    resource_url: https://gateway.example/mcp
    required_scopes: [mcp]
    scopes: {notes: {tools: ["n__*"]}}
