# yaml-language-server: $schema=mcpbridge.schema.json
# A gateway for a team. It needs npx and uvx. docs/guides/access.md explains it, and docs/guides/deployment.md runs it as a service.
#
#   export TEAM_DATA=~/team-data && mkdir -p "$TEAM_DATA/files/drafts"
#   for who in LEAD ADA GUEST; do echo "${who}_TOKEN=$(openssl rand -hex 32)"; done > configs/tokens.env
#   mcpbridge serve configs/team.yaml --transport http --watch
mcpServers:
  time:
    command: uvx
    args: [mcp-server-time]
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", "${TEAM_DATA}/files"]
  # Each person has a process and a memory of their own.
  memory:
    command: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    env: {MEMORY_FILE_PATH: "${TEAM_DATA}/memory-${caller.name}.jsonl"}

auth:
  envFile: tokens.env
  roles:
    reader:
      allow: {tools: ["*"], read_only: true}
    writer:
      allow: {tools: [files__write_file, files__edit_file, "memory__*"]}
  tokens:
    - {env: LEAD_TOKEN, name: lead}
    - {env: ADA_TOKEN, name: ada, roles: [reader, writer]}
    - {env: GUEST_TOKEN, name: guest, roles: [reader], deny: {tools: ["memory__*"]}}

middleware:
  - audit: {path: "${TEAM_DATA}/audit.jsonl"}
  - rate_limit: {calls: 120, seconds: 60}
  - rules:
      tools: [files__write_file, files__edit_file]
      roles: [writer]
      require: is_within(path, 'drafts')
      message: Write only under drafts/, with a relative path.
