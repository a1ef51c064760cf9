mcpServers:
  builds:
    url: https://example.com/mcp
tasks:
  detach_after: 45
  enforce_required: true
  max_running: 200
  max_running_per_caller: 20
  max_seconds: 7200
  keep_seconds: 600
  max_result_bytes: 1000000
  max_kept_bytes: 50000000
