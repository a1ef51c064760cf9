components:
  tools:
    init_parameters:
      tools:
        data:
          images: false
          invoker:
            data:
              aliases: {}
              execute_sequentially: false
              max_concurrency: 128
              middlewares: []
              raise_on_failure: true
              tool_arguments_handler: null
              tools:
              - data:
                  connection_timeout: 30
                  invocation_timeout: 30
                  server_info:
                    data:
                      auth: null
                      env_file: null
                      headers: {}
                      sse_fallback: false
                      token: null
                      url: http://127.0.0.1:1/mcp
                    type: mcpbridge.StreamableHttpServerInfo
                    version: 1
                type: mcpbridge.MCPToolset
                version: 1
              unknown_tools_handler: null
            type: mcpbridge.ToolInvoker
            version: 1
        type: mcpbridge.integrations.haystack.BridgedToolset
    type: mcpbridge.integrations.haystack.tool_invoker.ToolInvoker
connection_type_validation: true
connections: []
max_runs_per_component: 100
metadata: {}
