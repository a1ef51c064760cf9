auth:
  tokens:
    - {env: LEAD_TOKEN, name: lead, envFile: people/lead.env}
  jwt: {issuer: "https://issuer.example", audience: gateway, envFolder: people}
mcpServers:
  tracker: {url: "https://tracker.example/mcp", token: "${caller:TRACKER_TOKEN}", headers: {X-User: "${caller.name}"}}
  browser: {command: npx, args: ["@playwright/mcp"], cwd: /srv, per_caller: true, max_connections: 10}
