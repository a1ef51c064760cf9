# yaml-language-server: $schema=mcpbridge.schema.json
# A REST API as tools. Set GITEA_TOKEN, then:  mcpbridge serve --search configs/gitea.yaml
openapi:
  gitea:
    spec: "${GITEA_URL:-http://127.0.0.1:3000}/swagger.v1.json"
    token: ${GITEA_TOKEN}
    not_secret: [GITEA_URL]
    tags: [repository, issue, user]
    methods: [GET, POST, PUT, PATCH]   # a model deletes nothing

pipelines:
  my_repositories:
    description: List the names of the signed-in user's repositories.
    steps:
      me: {tool: gitea__userGetCurrent}
      found: {tool: gitea__userListRepos, with: {username: {from: me.login}}}
    output: {from: "found[].full_name"}
