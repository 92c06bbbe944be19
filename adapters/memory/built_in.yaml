# The systems that come with memtrial, in the order in which they are listed.
#
# target  A class in the folder `systems`, or a file in `presets`.
# tested  "built in", "run live" or "contract-tested only".
# extra   Whether it needs the extra that has its name.

none:
  target: .baselines:Nothing
  tested: built in
  summary: No context, and told to decline

closed-book:
  target: .baselines:Nothing
  tested: built in
  summary: No context, and asked to answer

window:
  target: .baselines:Window
  tested: built in
  summary: The most recent turns

bm25:
  target: .search_baselines:BM25
  tested: built in
  summary: Keyword search over turns

bm25-context:
  target: .search_baselines:BM25Context
  tested: built in
  summary: BM25 helped by neighbouring turns

dense:
  target: .search_baselines:Dense
  tested: built in
  summary: Embedding search over turns

hybrid:
  target: .search_baselines:Hybrid
  tested: built in
  summary: Keywords and embeddings together

full:
  target: .baselines:Full
  tested: built in
  summary: The whole conversation

oracle:
  target: .baselines:Oracle
  tested: built in
  summary: "The evidence turns: perfect retrieval"

files:
  target: .agent_baselines:Files
  tested: built in
  summary: Plain files to grep, with --tools

summary:
  target: .agent_baselines:Summary
  tested: built in
  summary: A summary that the reader keeps

rest:
  target: .rest:Rest
  tested: built in
  summary: Your own service, over three HTTP routes

aml:
  target: aml.yaml
  tested: contract-tested only
  summary: An entrant of the Agent Memory Leaderboard

mcp:
  target: .mcp:Mcp
  tested: built in
  summary: Any MCP server, with its tools mapped in the spec

mcp-memory:
  target: mcp-memory.yaml
  tested: run live
  summary: MCP's reference knowledge graph

mempalace:
  target: mempalace.yaml
  tested: run live
  summary: MemPalace's MCP server

basic-memory:
  target: basic-memory.yaml
  tested: run live
  summary: Basic Memory's notes, over MCP

mcp-memory-service:
  target: mcp-memory-service.yaml
  tested: run live
  summary: Embeddings in SQLite

mem0:
  target: .mem0_library:Mem0
  tested: run live
  summary: The mem0 library, with local Qdrant

mem0-cloud:
  target: .mem0_services:Mem0Cloud
  tested: contract-tested only
  summary: The Mem0 platform

mem0-server:
  target: .mem0_services:Mem0Server
  tested: contract-tested only
  summary: Self-hosted Mem0

graphiti:
  target: .graphiti:Graphiti
  tested: run live
  summary: Zep's open engine, run on Kuzu
  extra: true

langmem:
  target: .langmem:LangMem
  tested: run live
  summary: LangChain's memory manager
  extra: true

memu:
  target: .memu:MemU
  tested: run live
  summary: The MemU library; needs Python 3.13
  extra: true

hindsight:
  target: .hindsight:Hindsight
  tested: run live
  summary: A Hindsight server
  extra: true

letta:
  target: .letta:Letta
  tested: run live
  summary: Archival search on Letta's retired V1 server
  extra: true

zep:
  target: .zep:Zep
  tested: contract-tested only
  summary: Zep Cloud's temporal graph

statewave:
  target: .statewave:Statewave
  tested: contract-tested only
  summary: Statewave's compiled memories
  extra: true

supermemory:
  target: .supermemory:Supermemory
  tested: contract-tested only
  summary: Supermemory's hosted API
  extra: true

memos:
  target: .memos:MemOS
  tested: contract-tested only
  summary: A self-hosted MemOS server

memobase:
  target: .memobase:Memobase
  tested: contract-tested only
  summary: Memobase's profile and events

mirix:
  target: .mirix:Mirix
  tested: contract-tested only
  summary: A MIRIX server

memorybear:
  target: .memorybear:MemoryBear
  tested: contract-tested only
  summary: A MemoryBear server

neoagent:
  target: .neoagent:NeoAgent
  tested: contract-tested only
  summary: A NeoAgent server
