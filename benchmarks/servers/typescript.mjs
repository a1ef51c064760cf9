// The same tools on the TypeScript SDK: node typescript.mjs NODE_MODULES
import { createRequire } from "node:module";

const require = createRequire(`${process.argv[2]}/`);
const { McpServer } = require("@modelcontextprotocol/sdk/server/mcp.js");
const { StdioServerTransport } = require("@modelcontextprotocol/sdk/server/stdio.js");
const { z } = require("zod");

const server = new McpServer({ name: "bench", version: "1" });
const sum = { inputSchema: { a: z.number().int(), b: z.number().int() }, outputSchema: { result: z.number().int() } };
server.registerTool("add", sum, async ({ a, b }) => ({
  content: [{ type: "text", text: String(a + b) }],
  structuredContent: { result: a + b },
}));
server.registerTool("echo", { inputSchema: { text: z.string() } }, async ({ text }) => ({
  content: [{ type: "text", text }],
}));
await server.connect(new StdioServerTransport());
