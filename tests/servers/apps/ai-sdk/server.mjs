// The shop agent on the Vercel AI SDK. `/api/chat?bare` sends neither `finish` nor usage.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { convertToModelMessages, stepCountIs, streamText, tool, validateUIMessages } from "ai";
import { z } from "zod";

const backend = process.env.BACKEND_URL;
const model = createOpenAICompatible({ name: "scripted", baseURL: backend, includeUsage: true });

function shopTool(name, session) {
  return tool({
    inputSchema: z.object({ order: z.string() }),
    needsApproval: name === "refund",
    execute: async ({ order }) => {
      const body = JSON.stringify({ order, session });
      return (await fetch(`${backend}/tools/${name}`, { method: "POST", body })).text();
    },
  });
}

async function chat(request, response, bare) {
  const { id, messages } = await json(request);
  const names = ["lookup", "cancel", "refund"];
  const tools = Object.fromEntries(names.map((name) => [name, shopTool(name, id)]));
  const result = streamText({
    model: model("scripted"),
    messages: await convertToModelMessages(await validateUIMessages({ messages, tools })),
    tools,
    stopWhen: stepCountIs(5),
    maxRetries: 0,
  });
  await result.pipeUIMessageStreamToResponse(response, {
    sendFinish: !bare,
    messageMetadata: ({ part }) =>
      part.type === "finish" && !bare ? { usage: part.totalUsage } : undefined,
  });
}

createServer((request, response) => {
  const [path, query] = request.url.split("?");
  if (path === "/health") return response.end("ok");
  if (path !== "/api/chat") return response.writeHead(404).end();
  if (request.method !== "POST") return response.writeHead(405).end();
  chat(request, response, query === "bare").catch((error) => {
    if (response.headersSent) response.destroy();
    else response.writeHead(400).end(String(error));
  });
}).listen(Number(process.argv[2]), "127.0.0.1");
