import * as v6 from "ai";
import * as v7 from "ai7";
import { tool } from "hookline";
import { describe, expect } from "vitest";
import * as z from "zod";
import { PATIENT } from "../../support/tools.ts";

interface PageOptions {
  headers?: Record<string, string>;
  body?: object;
  messages?: object[];
  [option: string]: unknown;
}

/** What `useChat` wraps, with plain state in place of React's. It sends answers by itself, as the docs advise. */
export function pageOf(sdk: typeof v7, url: string, { headers, body, messages = [], ...options }: PageOptions = {}) {
  const state = {
    status: "ready",
    error: undefined,
    messages,
    pushMessage: (message) => state.messages.push(structuredClone(message)),
    popMessage: () => state.messages.pop(),
    replaceMessage: (index, message) => state.messages.splice(index, 1, structuredClone(message)),
    snapshot: (value) => structuredClone(value),
  };
  const responses: Response[] = [];
  const record = (input, init) => fetch(input, init).then((response) => responses[responses.push(response) - 1]);
  const api = `${url}/v1/ai-sdk/main`;

  class Page extends sdk.AbstractChat<never> {
    responses = responses;

    get calls() {
      return this.messages.flatMap(({ parts }) => parts).filter(({ type }) => type.startsWith("tool-"));
    }

    /** The text of each message. */
    get texts() {
      return this.messages.map(({ parts }) =>
        parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("|"),
      );
    }

    get refusal() {
      return JSON.parse(this.error.message).error;
    }

    /** Waits until the last reply has this status, and the page is no longer reading. */
    until(status: string) {
      const now = () => [this.lastMessage?.metadata?.status, ["ready", "error"].includes(this.status)];
      return expect.poll(now, PATIENT).toEqual([status, true]);
    }

    async history() {
      const messages = await (await fetch(`${api}/${this.id}/messages`, { headers })).json();
      await sdk.validateUIMessages({ messages });
      return messages;
    }

    /** The same chat in a page that has just loaded. */
    async reload(more: PageOptions = {}, at = url) {
      return pageOf(sdk, at, { headers, body, ...options, id: this.id, messages: await this.history(), ...more });
    }
  }
  return new Page({
    transport: new sdk.DefaultChatTransport({ api, headers, body, fetch: record }),
    state,
    sendAutomaticallyWhen: (chat) =>
      sdk.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
      sdk.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
    ...options,
  });
}

export type Open = (url: string, options?: PageOptions) => ReturnType<typeof pageOf>;

/** Declares the same tests for the current major of `ai`, and for the last. */
export function onBothMajors(declare: (open: Open, major: number) => void) {
  describe.each([
    [7, v7],
    [6, v6],
  ])("ai %i", (major, sdk) => declare((url, options) => pageOf(sdk, url, options), major));
}

/** As JSON would carry it, and without the one field that version 6 does not keep. */
export const plain = (value: unknown) =>
  JSON.parse(JSON.stringify(value, (key, part) => (key === "requestReason" ? undefined : part)));

/** The text of each message of the model's last request. */
export const lastPrompt = ({ model }) => model.requests.at(-1).messages.map((one) => one.content ?? one.output);

export const echo = ({ messages }) => `re: ${messages.at(-1).content}`;

export const locate = tool({ description: "Where the reader is", input: z.looseObject({}) });

export const PEOPLE = {
  apiKeys: {
    ann: { tenant: "acme", user: "ann", role: "user" },
    bob: { tenant: "acme", user: "bob", role: "user" },
    sue: { tenant: "acme", user: "sue", role: "approver" },
  },
};

export const as = (key: string) => ({ authorization: `Bearer ${key}` });
