// Drives the three official SDKs and prints what they return.
// Usage: node agent.mjs PROVIDER [reversed]
import Anthropic from "@anthropic-ai/sdk";
import { GoogleGenAI } from "@google/genai";
import OpenAI from "openai";

for (const name of ["OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"]) {
  if (!process.env[name]?.startsWith("http://127.0.0.1:")) throw new Error(`${name} must be a loopback URL`);
}

const model = "fake";
const user = (content) => ({ role: "user", content });
const schema = { type: "object", properties: { city: { type: "string" } } };
const weather = ({ city }) => `sunny in ${city}`;

const providers = {
  openai() {
    const chat = new OpenAI().chat.completions;
    return {
      plain: async (prompt) => (await chat.create({ model, messages: [user(prompt)] })).choices[0].message.content,
      async *streamed(prompt) {
        for await (const chunk of await chat.create({ model, messages: [user(prompt)], stream: true })) {
          yield chunk.choices[0].delta.content ?? "";
        }
      },
      async tools(prompt) {
        const tools = [{ type: "function", function: { name: "get_weather", parameters: schema } }];
        const messages = [user(prompt)];
        for (;;) {
          const { message } = (await chat.create({ model, messages, tools })).choices[0];
          const call = message.tool_calls?.[0];
          if (!call) return message.content;
          messages.push(message, { role: "tool", tool_call_id: call.id, content: weather(JSON.parse(call.function.arguments)) });
        }
      },
    };
  },
  anthropic() {
    const api = new Anthropic().messages;
    const common = { model, max_tokens: 64 };
    return {
      plain: async (prompt) => (await api.create({ ...common, messages: [user(prompt)] })).content[0].text,
      async *streamed(prompt) {
        for await (const event of api.stream({ ...common, messages: [user(prompt)] })) yield event.delta?.text ?? "";
      },
      async tools(prompt) {
        const tools = [{ name: "get_weather", input_schema: schema }];
        const messages = [user(prompt)];
        for (;;) {
          const { content } = await api.create({ ...common, messages, tools });
          if (content[0].type === "text") return content[0].text;
          const result = { type: "tool_result", tool_use_id: content[0].id, content: weather(content[0].input) };
          messages.push({ role: "assistant", content }, user([result]));
        }
      },
    };
  },
  gemini() {
    const { models } = new GoogleGenAI({});
    return {
      plain: async (contents) => (await models.generateContent({ model, contents })).text,
      async *streamed(contents) {
        for await (const chunk of await models.generateContentStream({ model, contents })) yield chunk.text ?? "";
      },
      async tools(text) {
        const config = { tools: [{ functionDeclarations: [{ name: "get_weather", parametersJsonSchema: schema }] }] };
        const contents = [{ role: "user", parts: [{ text }] }];
        for (;;) {
          const reply = await models.generateContent({ model, contents, config });
          const call = reply.functionCalls?.[0];
          if (!call) return reply.text;
          const functionResponse = { name: call.name, response: { result: weather(call.args) } };
          contents.push(reply.candidates[0].content, { role: "user", parts: [{ functionResponse }] });
        }
      },
    };
  },
};

const [provider, reversed] = process.argv.slice(2);
const sdk = providers[provider]();
try {
  console.log("plain", await sdk.plain(process.env.PROMPT ?? "hello"));
} catch (error) {
  console.log("swallowed", error.status); // as agents do; replay must still fail
}
const pieces = [];
for await (const piece of sdk.streamed("write to ada@example.com today")) pieces.push(piece);
console.log("streamed", pieces.join(""));
console.log("tools", await sdk.tools("weather in Oslo?"));

const numbers = [...Array(20).keys()];
const answers = [];
await Promise.all((reversed ? numbers.toReversed() : numbers).map(async (n) => (answers[n] = await sdk.plain(`slowly ${n}`))));
console.log("parallel", answers.join(" | "));
