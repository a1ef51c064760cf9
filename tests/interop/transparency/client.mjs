// The TypeScript SDK's client, as a host with every capability, following a script from scripts.py.
// Prints how each step ended for the SDK. Usage: node client.mjs NODE_MODULES SCRIPT_JSON COMMAND ARG...
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const [modules, script, command, ...args] = process.argv.slice(2);
const sdk = (path) => createRequire(`${modules}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const types = sdk("types");
let { roots, steps } = JSON.parse(script);

const capabilities = {
  roots: { listChanged: true },
  sampling: { tools: {} },
  elicitation: { form: {}, url: {} },
  extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } },
  experimental: { "example.com/hints": { level: 2 } },
};
const client = new (sdk("client/index").Client)({ name: "host", title: "A host", version: "1.2.3" }, { capabilities });
const _meta = { "example.com/answered-by": "host" };
client.setRequestHandler(types.ListRootsRequestSchema, () => ({ roots, _meta }));
client.setRequestHandler(types.CreateMessageRequestSchema, ({ params }) => {
  if (JSON.stringify(params.messages).includes("refuse")) throw new types.McpError(-1, "No sampling", { by: "user" });
  return { role: "assistant", model: "none", stopReason: "endTurn", content: { type: "text", text: "Hi." }, _meta };
});
client.setRequestHandler(types.ElicitRequestSchema, ({ params }) =>
  params.mode === "url" ? { action: "decline", _meta } : { action: "accept", content: { name: "Zoë", check: true }, _meta },
);

const transport = new (sdk("client/stdio").StdioClientTransport)({ command, args, env: process.env });
const heard = [];
transport.onmessage = (message) => message.method && heard.push(JSON.stringify(message)); // the SDK calls it too
await client.connect(transport);

async function until(condition) {
  for (const deadline = Date.now() + 10_000; !(await condition()); await sleep(20)) {
    if (Date.now() > deadline) throw new Error("It did not happen in time.");
  }
}

let running;
const actions = {
  hear: (text) => until(() => heard.some((message) => message.includes(text))),
  forget: () => heard.splice(0),
  poll: (params, text) => until(async () => JSON.stringify(await client.callTool(params)).includes(text)),
  callTool: (params) => client.callTool(params),
  callWithProgress: (params) => client.callTool(params, undefined, { onprogress() {} }),
  start(params) {
    running = new AbortController();
    client.callTool(params, undefined, { signal: running.signal }).catch(() => {});
  },
  cancel: (reason) => running.abort(reason),
  changeRoots(changed) {
    roots = changed;
    return client.sendRootsListChanged();
  },
};

const endings = [];
for (const [action, ...given] of steps) {
  try {
    await (actions[action] ?? client[action].bind(client))(...given);
    endings.push({ name: given[0]?.name, raised: false });
  } catch (error) {
    if (!(error instanceof types.McpError)) throw new Error(`${action} ${JSON.stringify(given)}`, { cause: error });
    endings.push({ name: given[0]?.name, raised: true });
  }
}
await client.close();
console.log(JSON.stringify(endings));
