# yaml-language-server: $schema=mcpbridge.schema.json
# Needs no download:  mcpbridge call configs/minimal.yaml text_report "text=to be or not to be"
local: [tools.py]

middleware:
  - timeout: {seconds: 10}

pipelines:
  text_report:
    description: Count a text's words and find the most frequent.
    steps:
      length: {tool: word_count, with: {text: {from: input.text}}}
      common: {tool: common_words, with: {text: {from: input.text}, limit: 2}}
