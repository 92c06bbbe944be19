name: mcp
options:
  install:
    npm: "@modelcontextprotocol/server-memory@2026.8.31"
  command: [mcp-server-memory]
  env:
    MEMORY_FILE_PATH: "{path}/memory.jsonl"
  # It ignores an entity whose name it has, so each is named after its turn.
  document: {name: "{id}", entityType: message, observations: ["{line}"]}
  add: {tool: create_entities, arguments: {entities: "{documents}"}}
  search: {tool: search_nodes, arguments: {query: "{query}"}}
  fields: {results: entities, text: observations.0, source_ids: name}
  tools: [search_nodes, open_nodes]
  literal_search: true
  note: "built for an agent to drive: it matches the whole query as a substring, with no ranking"
