# yaml-language-server: $schema=mcpbridge.schema.json
# One person's servers behind one connection. Needs npx and uvx.
# PROJECT is a git repository; by default, the one that holds this file.
local: [tools.py]

mcpServers:
  files:
    command: npx
    args: [-y, "@modelcontextprotocol/server-filesystem", "${PROJECT:-..}"]
    include: [read_text_file, "list_*", write_file]
    rename: {read_text_file: read}
  git:
    command: uvx
    args: [mcp-server-git]
    include: [git_status, git_log, "git_diff*"]
    prefix: ""
    fixed_arguments:
      "git_status": &repository {repo_path: "${PROJECT:-..}"}
      "git_log": *repository
      "git_diff": *repository
      "git_diff_staged": *repository
      "git_diff_unstaged": *repository
  memory:
    command: npx
    args: [-y, "@modelcontextprotocol/server-memory"]
    env: {MEMORY_FILE_PATH: "${HOME}/mcp-memory.jsonl"}
    retry: [read_graph, search_nodes]
  everything:
    command: npx
    args: [-y, "@modelcontextprotocol/server-everything"]
    exclude: [get-env]

middleware:
  - approval: {tools: [files__write_file, "memory__delete_*"]}
  - size_cap: {max_chars: 50000}

pipelines:
  words_in_file:
    description: Count the words in a file without reading it.
    steps:
      file: {tool: files__read, with: {path: {from: input.path}}}
      count: {tool: word_count, with: {text: {from: file.content}}}
