// Makes long calls with the TypeScript SDK's client, and prints what it saw, as JSON.
// Usage: node typescript_tasks.mjs NODE_MODULES (tasks | detached) (http URL | sse URL | stdio COMMAND ARG...)
import { createRequire } from "node:module";

const [modules, way, kind, target, ...args] = process.argv.slice(2);
const sdk = (path) => createRequire(`${modules}/`)(`@modelcontextprotocol/sdk/${path}.js`);
const transports = {
  stdio: () => new (sdk("client/stdio").StdioClientTransport)({ command: target, args }),
  http: () => new (sdk("client/streamableHttp").StreamableHTTPClientTransport)(new URL(target)),
  sse: () => new (sdk("client/sse").SSEClientTransport)(new URL(target)),
};
const client = new (sdk("client/index").Client)({ name: "ts", version: "1" }, { capabilities: { elicitation: {} } });
const errors = [];
client.onerror = (error) => errors.push(String(error));
client.setRequestHandler(sdk("types").ElicitRequestSchema, () => ({ action: "accept", content: { value: "yes" } }));
await client.connect(transports[kind]());
await client.listTools(); // from which it learns the output schemas, and which tools are tasks

async function asTask(name, input, cancel = false) {
  let taskId;
  for await (const message of client.experimental.tasks.callToolStream({ name, arguments: input })) {
    if (message.type === "result") return { taskId, result: message.result };
    if (message.type === "error") return { taskId, error: message.error.message };
    taskId = message.task.taskId;
    if (cancel && message.type === "taskCreated") await client.experimental.tasks.cancelTask(taskId);
  }
}

async function detached(name, input, cancel = false) {
  let result = await client.callTool({ name, arguments: input });
  const taskId = result._meta?.["mcpbridge/taskId"];
  if (cancel) await client.callTool({ name: "cancel_task", arguments: { task_id: taskId } });
  while (result._meta?.["mcpbridge/taskId"]) {
    result = await client.callTool({ name: "wait_for_task", arguments: { task_id: taskId } });
  }
  return result.isError ? { taskId, error: result.content[0].text } : { taskId, result };
}

const call = way === "tasks" ? asTask : detached;
const seen = {
  quick: await call("add", { a: 1, b: 2 }),
  slow: await call("measure", { seconds: 0.6 }),
  asking: await call("confirm", { seconds: 0.6 }),
  failing: await call("crash", { seconds: 0.6 }),
  cancelled: await call("measure", { seconds: 60 }, true),
};
console.log(JSON.stringify({ ...seen, errors }));
await client.close();
