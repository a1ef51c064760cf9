# The keys of the first config format that the other samples lack.
mcpServers:
  wiki:
    url: https://wiki.example/mcp
    env_http_headers: {X-Team: TEAM}
    headers: {X-Cache-Key: blue}
    not_secret: [X-Cache-Key]
    progress_extends_timeout: true
    relay_roots: false
    auth:
      type: oauth
      client_id: gateway
      issuer: http://login.example
      redirect_uri: http://127.0.0.1:8765/back
      assume_pkce_support: true
      allow_insecure_http: true
  notes:
    url: https://notes.example/mcp
    auth: {client_metadata_url: "https://gateway.example/client.json"}

openapi:
  shop:
    spec: https://shop.example/openapi.json
    base_url: https://shop.example/v2
    credentials: {key: "${SHOP_KEY}"}
    server_variables: {region: eu}
    tags: ["order*"]
    exclude_tags: [orders-admin]
    methods: [GET, POST]
    output_schemas: true
    max_answer_bytes: 65536
  billing:
    spec: https://billing.example/openapi.json
    auth:
      type: client_credentials
      issuer: https://login.example
      client_id: gateway
      private_key: "${BILLING_KEY}"
      algorithm: ES256

search: {pin: ["wiki__read*"], embeddings: example/small-model}

middleware:
  - audit: {required: true}
  - approval: {tools: ["shop__*"], pause: true}
  - {use: "tests.samples.v1_middleware:with_argument", name: team, value: blue}

tasks:
  redis: "${REDIS_URL}"
  lost_after: 30
