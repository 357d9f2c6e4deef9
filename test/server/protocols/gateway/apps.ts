import { createOpenAI as createOlderOpenAI } from "@ai-sdk/openai";
import { betaTool } from "@anthropic-ai/sdk/helpers/beta/json-schema";
import { HumanMessage, SystemMessage } from "@langchain/core/messages";
import { tool as langchainTool } from "@langchain/core/tools";
import { ChatOpenAI } from "@langchain/openai";
import { Agent, tool as agentsTool, OpenAIProvider, Runner, setTracingDisabled } from "@openai/agents";
import * as ai6 from "ai";
import { createAnthropic } from "ai-sdk-anthropic4";
import { createOpenAICompatible } from "ai-sdk-openai-compatible3";
import { createOpenAI } from "ai-sdk-openai4";
import * as ai7 from "ai7";
import OpenAI from "openai";
import * as z from "zod";
import { anthropicClient } from "../clients.ts";

// Apps as their SDKs' guides write them. All that each knows of hookline is its URL.

setTracingDisabled(true);

export interface Setup {
  url: string;
  stream: boolean;
  system: string;
  tools: Record<string, (input: { email: string }) => string>;
}

/** Asks one question of a conversation, runs the tools that the model calls, and gives the last answer. */
export type App = (setup: Setup) => (question: string) => Promise<string>;

const model = "main";
const description = "One of the app's own";
const Input = z.object({ email: z.string() });
const parameters = { type: "object", properties: { email: { type: "string" } }, required: ["email"] } as const;

const openaiClient = (url: string) => new OpenAI({ baseURL: `${url}/v1`, apiKey: "none" });

const aiSdk =
  (provider: (settings: { baseURL: string; apiKey: string }) => (model: string) => unknown, sdk = ai7): App =>
  ({ url, stream, system, tools: own }) => {
    const { generateText, stepCountIs, streamText, tool } = sdk;
    const tools = Object.fromEntries(
      Object.entries(own).map(([name, execute]) => [name, tool({ description, inputSchema: Input, execute })]),
    );
    const call = {
      model: provider({ baseURL: `${url}/v1`, apiKey: "none" })(model),
      system,
      tools,
      maxOutputTokens: 1024,
    };
    const messages = [];
    return async (content) => {
      messages.push({ role: "user", content });
      const result = await (stream ? streamText : generateText)({ ...call, messages, stopWhen: stepCountIs(9) });
      messages.push(...((await result.responseMessages) ?? (await result.response).messages));
      return result.text;
    };
  };

const responses =
  (stored: boolean): App =>
  ({ url, stream, system: instructions, tools: own }) => {
    const client = openaiClient(url).responses;
    const tools = Object.keys(own).map((name) => ({ type: "function", name, description, parameters, strict: false }));
    let input = [];
    let previous_response_id: string | undefined;
    return async (content) => {
      input.push({ role: "user", content });
      for (;;) {
        const request = { model, instructions, tools, input, previous_response_id };
        const response = await (stream ? client.stream(request).finalResponse() : client.create(request));
        if (stored) [input, previous_response_id] = [[], response.id];
        else input.push(...response.output);
        const calls = response.output.filter(({ type }) => type === "function_call");
        if (calls.length === 0) return response.output_text;
        for (const { call_id, name, arguments: text } of calls) {
          input.push({ type: "function_call_output", call_id, output: own[name](JSON.parse(text)) });
        }
      }
    };
  };

export function agentsRunner(url: string, useResponses: boolean) {
  const modelProvider = new OpenAIProvider({ baseURL: `${url}/v1`, apiKey: "none", useResponses });
  const runner = new Runner({ model, modelProvider, tracingDisabled: true });
  return async (agent: Agent, input: unknown, stream: boolean) => {
    const result = await runner.run(agent, input, { stream });
    if (stream) for await (const _ of result);
    return result;
  };
}

const agents =
  (useResponses: boolean): App =>
  ({ url, stream, system: instructions, tools: own }) => {
    const tools = Object.entries(own).map(([name, execute]) =>
      agentsTool({ name, description, parameters: Input, execute: (input) => execute(input) }),
    );
    const agent = new Agent({ name: "Helper", model, instructions, tools });
    const run = agentsRunner(url, useResponses);
    let history = [];
    return async (content) => {
      const result = await run(agent, [...history, { role: "user", content }], stream);
      history = result.history;
      return result.finalOutput;
    };
  };

const langchain =
  (useResponsesApi: boolean): App =>
  ({ url, stream, system, tools: own }) => {
    const tools = Object.entries(own).map(([name, run]) => langchainTool(run, { name, description, schema: Input }));
    const configuration = { baseURL: `${url}/v1` };
    const chat = new ChatOpenAI({ model, apiKey: "none", configuration, useResponsesApi }).bindTools(tools);
    const messages = [new SystemMessage(system)];
    return async (content) => {
      messages.push(new HumanMessage(content));
      for (;;) {
        // With the `streaming` option, `invoke` would download a tokenizer.
        const reply = stream
          ? (await Array.fromAsync(await chat.stream(messages))).reduce((all, chunk) => all.concat(chunk))
          : await chat.invoke(messages);
        messages.push(reply);
        if (!reply.tool_calls?.length) return reply.text;
        for (const call of reply.tool_calls)
          messages.push(await tools.find(({ name }) => name === call.name).invoke(call));
      }
    };
  };

export const APPS: Record<string, App> = {
  "openai's runTools"({ url, stream, system, tools: own }) {
    const tools = Object.entries(own).map(([name, run]) => ({
      type: "function",
      function: { name, description, parameters, function: run, parse: JSON.parse },
    }));
    let messages = [{ role: "system", content: system }];
    return async (content) => {
      const request = { model, tools, stream, messages: [...messages, { role: "user", content }] };
      const runner = openaiClient(url).chat.completions.runTools(request, { maxChatCompletions: 200 });
      const answer = await runner.finalContent();
      messages = runner.messages;
      return answer;
    };
  },
  "openai's responses": responses(false),
  "openai's responses, by previous_response_id": responses(true),
  "Anthropic's toolRunner"({ url, stream, system, tools: own }) {
    const tools = Object.entries(own).map(([name, run]) =>
      betaTool({ name, description, inputSchema: parameters, run }),
    );
    let messages = [];
    return async (content) => {
      const request = {
        model,
        max_tokens: 1024,
        system,
        tools,
        stream,
        messages: [...messages, { role: "user", content }],
      };
      const runner = anthropicClient(url).beta.messages.toolRunner(request);
      const last = await runner.runUntilDone();
      messages = runner.params.messages;
      return last.content.at(-1).text;
    };
  },
  "the Agents SDK": agents(true),
  "the Agents SDK, on chat completions": agents(false),
  "the AI SDK's OpenAI provider": aiSdk((settings) => createOpenAI(settings)),
  "the AI SDK's OpenAI provider, on chat completions": aiSdk((settings) => createOpenAI(settings).chat),
  "the OpenAI provider of AI SDK 6": aiSdk((settings) => createOlderOpenAI(settings), ai6),
  "the AI SDK's compatible provider": aiSdk((settings) => createOpenAICompatible({ name: "gateway", ...settings })),
  "the AI SDK's Anthropic provider": aiSdk((settings) => createAnthropic(settings)),
  "LangChain's ChatOpenAI": langchain(false),
  "LangChain's ChatOpenAI, on Responses": langchain(true),
};
