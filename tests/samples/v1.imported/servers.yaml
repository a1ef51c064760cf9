mcpServers:
  notes:
    command: notes-server
    env:
      NOTES_TOKEN: "${NOTES_TOKEN}"
      LEVEL: debug
    cwd: "${cwd}"
    envFile: servers.private/notes.env
  tracker:
    url: "https://tracker.example/mcp"
    headers:
      Authorization: "Bearer ${TRACKER_AUTHORIZATION}"
    envFile: servers.private/tracker.env
