// Schemas that the options of several features share. Most servers use none of the features that take a URL, so those
// schemas are lazy.

import * as z from "zod";

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

export const HttpUrl = z.lazy(() => z.url({ protocol: /^https?$/, error: "Must be an http or https URL" }));

export const HttpHeaders = z.lazy(() =>
  z.record(
    z.string().regex(HEADER_NAME, "Must be a header name"),
    z.string().regex(/^[\t -~\x80-\xff]*$/, "Must be one line of Latin-1 text"),
  ),
);

/** The longest delay that `setTimeout` honours. Beyond it, a timer fires at once. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export const TimeoutMs = z.number().positive().max(MAX_TIMER_MS);
