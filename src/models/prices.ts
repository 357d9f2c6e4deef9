import type { Provider } from "@pydantic/genai-prices";
import * as z from "zod";
import { MAX_COST, toDollars, toNanoDollars, type Usage } from "../schema/usage.ts";
import { lazy } from "../util/async.ts";
import type { ModelInUse, Price } from "./model.ts";

// What a call costs: the provider's own figure, else by the model's `price`, else by the price list.

const NOT_DOLLARS = "Must be a number of US dollars for a million tokens";
const dollars = z.number(NOT_DOLLARS).min(0, NOT_DOLLARS);

export const PriceShape: z.ZodType<Price> = z.strictObject({
  input: dollars,
  output: dollars,
  cachedInput: dollars.optional(),
  cacheWrite: dollars.optional(),
});

/** A model of the user's own may have a field of this name for some other purpose. That is no price. */
const priceOf = ({ price }: ModelInUse): Price | undefined => (price ? PriceShape.safeParse(price).data : undefined);

/** Names the models among these whose `price` is not used. */
export function priceWarnings(model: ModelInUse): string[] {
  const warning = `the model "${model.name}" has a price that is not { input, output, cachedInput?, cacheWrite? } in numbers, so that is not used`;
  const own = model.price === undefined || priceOf(model) ? [] : [warning];
  return [...own, ...(model.delegates?.flatMap(priceWarnings) ?? [])];
}

/** A model that is called in another's name has that one's price, unless it has its own. */
export function calledBy(outer: ModelInUse, inner: ModelInUse): ModelInUse {
  return priceOf(outer) && !priceOf(inner) ? { ...inner, price: outer.price } : inner;
}

/** A model with delegates is taken to call the first of them, until it says otherwise. */
export function firstCalled(model: ModelInUse): ModelInUse {
  const first = model.delegates?.[0];
  return first ? calledBy(model, firstCalled(first)) : model;
}

/** Gives one call's usage with its cost, if that can be known. The list must have been loaded if the model needs it. */
export function withCost(usage: Usage, model: ModelInUse): Usage {
  const called = firstCalled(model);
  const price = priceOf(model) ?? priceOf(called);
  const cost = usage.cost ?? (price ? byPrice(usage, price) : byList(usage, called));
  if (cost === undefined) return usage;
  // A call that is not free is never rounded to nothing, which no budget would notice.
  const nanoDollars = cost > 0 ? Math.max(1, toNanoDollars(Math.min(cost, MAX_COST))) : 0;
  return { ...usage, cost: toDollars(nanoDollars) };
}

/** Why `limits.costPerDay` refuses a model, if it does. The list must have been loaded if the model needs it. */
export function missingPrice(model: ModelInUse): string | undefined {
  if (priceOf(model)) return undefined;
  if (model.delegates?.length) return model.delegates.map(missingPrice).find(Boolean);
  if (listingOf(model)) return undefined;
  return `the model "${model.name}" has no price, which limits.costPerDay needs; give it price: { input, output }, in US dollars for a million tokens`;
}

/** A model of the user's own may report more cached tokens than it had input. */
function inputParts({
  inputTokens,
  cachedInputTokens = 0,
  cacheWriteTokens = 0,
}: Usage): [read: number, written: number] {
  const read = Math.min(cachedInputTokens, inputTokens);
  return [read, Math.min(cacheWriteTokens, inputTokens - read)];
}

function byPrice(usage: Usage, { input, output, cachedInput = input, cacheWrite = input }: Price): number {
  const [read, written] = inputParts(usage);
  const fresh = usage.inputTokens - read - written;
  return (fresh * input + read * cachedInput + written * cacheWrite + usage.outputTokens * output) / 1e6;
}

let list: typeof import("@pydantic/genai-prices") | undefined;

/** Takes some 50 ms and 20 MB. The list is never updated over the network. */
export const loadPriceList: () => Promise<void> = lazy(async () => {
  list = await import("@pydantic/genai-prices");
});

/** Whether the list must be loaded before this model is called. */
export function needsPriceList(model: ModelInUse): boolean {
  return !list && !priceOf(model) && (model.delegates?.some(needsPriceList) ?? mayBeListed(model));
}

/** The names whose maker the list can tell with no host to go by. A test holds this against the list. */
const FAMILIES =
  /claude|gemini|grok|cerebras|stral|[mpv][io]xtral|^(?:(?:chat)?gpt-|o\d|codex|computer-use|text-embedding|whisper|command-|composer-|databricks-|system\.ai\.|deepseek|muse-|minimax|m2-her|kimi|moonshot|jev-|voyage-|glm-)|\//i;

/** A colon marks one of Ollama's tags, as in `deepseek-r1:8b`, and that is not the model which its maker sells. */
const isKnownName = (name: string): boolean => FAMILIES.test(name) && !name.includes(":");

/** Every host in the list is reached by HTTPS. */
function mayBeListed({ name, provider, apiUrl }: ModelInUse): boolean {
  return (apiUrl === undefined ? provider !== undefined : apiUrl.startsWith("https:")) || isKnownName(name);
}

/** A model's name in the list, and its provider with no other model, so that a call's price takes no search. */
interface Listing {
  name: string;
  provider: Provider;
}

const listings = new WeakMap<ModelInUse, Listing | null>();

function listingOf(model: ModelInUse): Listing | null {
  if (!list) return null;
  let listing = listings.get(model);
  if (listing === undefined) {
    listing = mayBeListed(model) ? findListing(list, model) : null;
    listings.set(model, listing);
  }
  return listing;
}

/** The providers that the list would not know, or would mistake, by the names that we have for them. */
const LIST_IDS = new Map([
  ["azure.ai.openai", "azure"],
  ["x_ai", "x-ai"],
  ["togetherai", "together"],
]);

/** A host that the list knows has its own prices. Any other is taken to be a proxy for the model's maker. */
function findListing({ calcPrice, findProvider }: NonNullable<typeof list>, model: ModelInUse): Listing | null {
  const { name, provider, apiUrl } = model;
  const by = (providerId: string | undefined) => (providerId ? calcPrice({}, name, { providerId }) : null);
  const host = apiUrl && findProvider({ providerApiUrl: apiUrl });
  // As `litellm`, the list goes by the name, which may begin with its maker's, as `openai/gpt-4o` does.
  const found = host
    ? by(host.id)
    : (by(provider && (LIST_IDS.get(provider) ?? provider)) ?? (isKnownName(name) ? by("litellm") : null));
  // An entry with no price for tokens, such as one by the page or the hour, would make every call free.
  if (found?.model_price.input_mtok === undefined) return null;
  const only = { ...found.model, match: { equals: found.model.id } };
  return { name: only.id, provider: { ...found.provider, models: [only] } };
}

function byList(usage: Usage, model: ModelInUse): number | undefined {
  const listing = listingOf(model);
  if (!listing) return undefined;
  const [read, written] = inputParts(usage);
  const counts = {
    input_tokens: usage.inputTokens,
    cache_read_tokens: read,
    cache_write_tokens: written,
    output_tokens: usage.outputTokens,
    output_reasoning_tokens: Math.min(usage.reasoningTokens ?? 0, usage.outputTokens),
  };
  return list?.calcPrice(counts, listing.name, { provider: listing.provider })?.total_price;
}
