// Calls a server with the TypeScript SDK's client and prints what it saw, as JSON.
// Usage: node typescript_client.mjs NODE_MODULES CALLS_JSON (http URL | sse URL | stdio COMMAND ARG...)
import { createRequire } from "node:module";

const [modules, calls, kind, target, ...args] = process.argv.slice(2);
const sdk = (path) => createRequire(`${modules}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const transports = {
  stdio: () => new (sdk("client/stdio").StdioClientTransport)({ command: target, args }),
  http: () => new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target)),
  sse: () => new (sdk("client/sse").SSEClientTransport)(new URL(target)),
};

const client = new (sdk("client/index").Client)({ name: "ts", version: "1" }, { capabilities: { elicitation: {} } });
client.setRequestHandler(sdk("types").ElicitRequestSchema, () => ({ action: "accept", content: { word: "yes" } }));
await client.connect(transports[kind]());
const { tools } = await client.listTools();
const results = [];
for (const [name, input] of JSON.parse(calls)) results.push(await client.callTool({ name, arguments: input }));
console.log(JSON.stringify({ tools: tools.map((tool) => tool.name), results }));
await client.close();
