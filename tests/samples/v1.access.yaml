mcpServers: {}
auth:
  envFile: v1.access.env
  roles:
    reader:
      allow: {tools: ["*"], prompts: ["*"], read_only: true}
    outsider:
      deny: {tools: ["hr__*"], resources: ["hr://*"], prompts: ["hr__*"]}
  tokens:
    - {env: GUEST, name: guest, roles: [reader, outsider], allow: {tools: [push]}, deny: {tools: [drop]}}
  jwt:
    issuer: https://id.example
    audience: https://tools.example/mcp
    allow: {tools: [ping]}
    deny: {tools: [drop]}
    roles_claim: realm_access.roles
    roles: {staff: reader}
    revoked: [eve]
middleware:
  - rules:
      tools: push
      require: repo == 'website'
      optional: path
      roles: outsider
      except_roles: reader
      message: Only the website.
