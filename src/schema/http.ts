import * as z from "zod";

/* For the options of whatever sends requests to another service. */

export const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

export const HttpUrl = z.url({ protocol: /^https?$/, error: "Must be an http or https URL" });

export const HttpHeaders = z.record(
  z.string().regex(HEADER_NAME, "Must be a header name"),
  z.string().regex(/^[\t -~\x80-\xff]*$/, "Must be one line of Latin-1 text"),
);
