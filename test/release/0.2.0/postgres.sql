SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE public.hookline_blobs (
    id text NOT NULL,
    runs integer NOT NULL,
    bytes bytea NOT NULL
);
ALTER TABLE ONLY public.hookline_blobs ALTER COLUMN bytes SET STORAGE EXTERNAL;
CREATE TABLE public.hookline_counters (
    digest text NOT NULL,
    shard text NOT NULL,
    day text NOT NULL COLLATE pg_catalog."C",
    tokens bigint NOT NULL
);
CREATE TABLE public.hookline_deciders (
    run bigint NOT NULL,
    decider_key text NOT NULL,
    tenant_key text NOT NULL,
    status text NOT NULL
);
CREATE TABLE public.hookline_frames (
    run bigint NOT NULL,
    first integer NOT NULL,
    last integer NOT NULL,
    lines text NOT NULL
);
CREATE TABLE public.hookline_instances (
    id text NOT NULL,
    renewed_at timestamp with time zone NOT NULL,
    lease interval NOT NULL
);
CREATE TABLE public.hookline_items (
    run bigint NOT NULL,
    seq bigint NOT NULL,
    hidden boolean NOT NULL,
    item text NOT NULL
);
ALTER TABLE public.hookline_items ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.hookline_items_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.hookline_ledger (
    id text,
    tenant_key text NOT NULL,
    day text NOT NULL COLLATE pg_catalog."C",
    user_key text,
    user_name text,
    agent text NOT NULL,
    model text,
    runs bigint NOT NULL,
    input_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    cached_input_tokens bigint DEFAULT 0 NOT NULL,
    reasoning_tokens bigint DEFAULT 0 NOT NULL,
    estimated_tokens bigint DEFAULT 0 NOT NULL,
    seq bigint NOT NULL
);
ALTER TABLE public.hookline_ledger ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.hookline_ledger_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.hookline_migrations (
    version integer NOT NULL
);
CREATE TABLE public.hookline_run_blobs (
    run bigint NOT NULL,
    digest text NOT NULL,
    blob text NOT NULL
);
CREATE SEQUENCE public.hookline_run_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE public.hookline_runs (
    seq bigint NOT NULL,
    id text NOT NULL,
    thread bigint NOT NULL,
    tenant_key text NOT NULL,
    agent text NOT NULL,
    status text NOT NULL,
    idempotency_key text,
    epoch integer NOT NULL,
    instance text NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL,
    ended_at bigint,
    expires_at bigint,
    record text NOT NULL,
    owner_key text,
    user_key text,
    replaced_by text,
    sealed text,
    awaits_approval boolean DEFAULT false NOT NULL
);
ALTER TABLE ONLY public.hookline_runs ALTER COLUMN sealed SET STORAGE EXTERNAL;
CREATE TABLE public.hookline_summaries (
    run bigint NOT NULL,
    thread bigint NOT NULL,
    since bigint NOT NULL,
    summary text NOT NULL
);
CREATE TABLE public.hookline_threads (
    seq bigint NOT NULL,
    tenant_key text NOT NULL,
    id text,
    parent text,
    last_run bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL,
    owner text,
    owner_key text
);
CREATE TABLE public.hookline_titles (
    thread bigint NOT NULL,
    run bigint,
    title text NOT NULL
);
INSERT INTO public.hookline_blobs VALUES ('2a1d54af730950639bbf2c783d56f20bdd9cf561c1b59566b6a16ee469c7e46c', 1, '\x5b7b2274797065223a226d657373616765222c22726f6c65223a2275736572222c2274657874223a223020776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c2274657874223a223120776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a2275736572222c2274657874223a223220776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c2274657874223a223320776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a2275736572222c2274657874223a223420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c2274657874223a223520776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a2275736572222c2274657874223a223620776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d2c7b2274797065223a226d657373616765222c22726f6c65223a22617373697374616e74222c2274657874223a223720776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420776f726420227d5d');
INSERT INTO public.hookline_blobs VALUES ('bea758dbebfafcb869a29982dce887e0d0e6a73c3bf629beeae2c305feac44b3', 1, '\x70617373776f72643a2068756e746572322d68756e74657232');
INSERT INTO public.hookline_counters VALUES ('1c2f5e0fbe8eebdd5bb66bc35e71e433d181ce760f1126131131bdfa27420dda', '3e3088e7-fa03-4dd1-a45c-40b9d36b757c', '2026-12-25', 55);
INSERT INTO public.hookline_counters VALUES ('c80e8ec2a6f8667abec754951b263074c113b994c4f6f18f45b7439d220e4c0c', '33ac752f-b5b4-433a-b101-7309e49a4b32', '2026-12-25', 10);
INSERT INTO public.hookline_frames VALUES (1, 1, 1, '{"type":"run.start","runId":"run_0my334u9gs6iY6VXEQANbD","threadId":"hello","agent":"main","model":"scripted"}');
INSERT INTO public.hookline_frames VALUES (1, 2, 4, '{"type":"step.start","step":1}
{"type":"context.info","step":1,"messages":1,"estimatedTokens":6}
{"type":"reasoning.delta","id":"b1","text":"A greeting."}');
INSERT INTO public.hookline_frames VALUES (1, 5, 5, '{"type":"text.delta","id":"b2","text":"Hello, "}');
INSERT INTO public.hookline_frames VALUES (1, 6, 6, '{"type":"text.delta","id":"b2","text":"wörld \u0000😀"}');
INSERT INTO public.hookline_frames VALUES (1, 7, 10, '{"type":"step.end","step":1,"finishReason":"stop","usage":{"inputTokens":1,"outputTokens":1}}
{"type":"output.ready","output":"Hello, wörld \u0000😀"}
{"type":"run.complete","runId":"run_0my334u9gs6iY6VXEQANbD","status":"completed","stopReason":"end","output":"Hello, wörld \u0000😀","usage":{"inputTokens":1,"outputTokens":1}}
{"type":"done","runId":"run_0my334u9gs6iY6VXEQANbD","status":"completed"}');
INSERT INTO public.hookline_frames VALUES (2, 1, 4, '{"type":"run.start","runId":"run_0my334ubqhTikjnKz9liBi","threadId":"fail","agent":"main","model":"scripted"}
{"type":"step.start","step":1}
{"type":"context.info","step":1,"messages":1,"estimatedTokens":5}
{"type":"text.delta","id":"b1","text":"Half an ans"}');
INSERT INTO public.hookline_frames VALUES (2, 5, 6, '{"type":"run.error","code":"model_error","message":"the provider sent an error: overloaded"}
{"type":"error","runId":"run_0my334ubqhTikjnKz9liBi","code":"model_error","label":"model error","message":"model error: the provider sent an error"}');
INSERT INTO public.hookline_frames VALUES (3, 1, 4, '{"type":"run.start","runId":"run_0my334uc6Kar8v5P7pAL5c","threadId":"pay","agent":"main","model":"scripted"}
{"type":"step.start","step":1}
{"type":"context.info","step":1,"messages":1,"estimatedTokens":5}
{"type":"text.delta","id":"b1","text":"Paying."}');
INSERT INTO public.hookline_frames VALUES (3, 5, 5, '{"type":"tool.start","callId":"GX9ns7PqX","name":"pay"}');
INSERT INTO public.hookline_frames VALUES (3, 6, 6, '{"type":"tool.call","callId":"GX9ns7PqX","name":"pay","input":{"account":"[REDACTED]","sum":5}}');
INSERT INTO public.hookline_frames VALUES (3, 7, 8, '{"type":"approval.request","approvalId":"approval_0my334uc6Kar8v5P7pAL5c_371FtQ3qUk1m","callId":"GX9ns7PqX","name":"pay","input":{"account":"[REDACTED]","sum":5},"reason":"Pay?","altered":true}
{"type":"done","runId":"run_0my334uc6Kar8v5P7pAL5c","status":"paused"}');
INSERT INTO public.hookline_instances VALUES ('3e3088e7-fa03-4dd1-a45c-40b9d36b757c', '2026-12-25 14:27:52.701491+00', '00:00:00');
INSERT INTO public.hookline_instances VALUES ('33ac752f-b5b4-433a-b101-7309e49a4b32', '2026-12-25 14:27:52.956835+00', '00:00:00');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (1, 1, false, '{"id":"item_0my334u9gs6iY6VXEQANbD_in1","runId":"run_0my334u9gs6iY6VXEQANbD","createdAt":"2026-12-25T14:27:52.771Z","type":"message","role":"user","text":"hello"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (1, 2, false, '{"id":"item_0my334u9gs6iY6VXEQANbD_b1","runId":"run_0my334u9gs6iY6VXEQANbD","createdAt":"2026-12-25T14:27:52.806Z","type":"reasoning","text":"A greeting."}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (1, 3, false, '{"id":"item_0my334u9gs6iY6VXEQANbD_b2","runId":"run_0my334u9gs6iY6VXEQANbD","createdAt":"2026-12-25T14:27:52.814Z","type":"message","role":"assistant","text":"Hello, wörld \u0000😀"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (2, 4, false, '{"id":"item_0my334ubqhTikjnKz9liBi_in1","runId":"run_0my334ubqhTikjnKz9liBi","createdAt":"2026-12-25T14:27:52.840Z","type":"message","role":"user","text":"fail"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (2, 5, false, '{"id":"item_0my334ubqhTikjnKz9liBi_b1","runId":"run_0my334ubqhTikjnKz9liBi","createdAt":"2026-12-25T14:27:52.843Z","type":"message","role":"assistant","text":"Half an ans"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (3, 6, false, '{"id":"item_0my334uc6Kar8v5P7pAL5c_in1","runId":"run_0my334uc6Kar8v5P7pAL5c","createdAt":"2026-12-25T14:27:52.856Z","type":"message","role":"user","text":"pay"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (3, 7, false, '{"id":"item_0my334uc6Kar8v5P7pAL5c_b1","runId":"run_0my334uc6Kar8v5P7pAL5c","createdAt":"2026-12-25T14:27:52.859Z","type":"message","role":"assistant","text":"Paying."}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (3, 8, false, '{"id":"item_0my334uc6Kar8v5P7pAL5c_cGX9ns7PqX","runId":"run_0my334uc6Kar8v5P7pAL5c","createdAt":"2026-12-25T14:27:52.864Z","type":"tool_call","callId":"GX9ns7PqX","name":"pay","input":{"account":"[REDACTED]","sum":5}}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (4, 9, false, '{"type":"pack","id":"item_0my334ugbPRSo5Q2pGRQvS_in1","runId":"run_0my334ugbPRSo5Q2pGRQvS","createdAt":"2026-12-25T14:27:53.015Z","digest":"1474e5832d3a7e20e121840553a631642350de4255e299ab6ccf6adc2aec169c"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (4, 10, false, '{"id":"item_0my334ugbPRSo5Q2pGRQvS_in9","runId":"run_0my334ugbPRSo5Q2pGRQvS","createdAt":"2026-12-25T14:27:53.015Z","type":"message","role":"user","text":"8 word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word "}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (4, 11, false, '{"id":"item_0my334ugbPRSo5Q2pGRQvS_b1","runId":"run_0my334ugbPRSo5Q2pGRQvS","createdAt":"2026-12-25T14:27:53.059Z","type":"message","role":"assistant","text":"Seen 8 word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word "}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (5, 12, false, '{"id":"item_0my334ui8jicJaSeAtyVxa_in1","runId":"run_0my334ui8jicJaSeAtyVxa","createdAt":"2026-12-25T14:27:53.074Z","type":"message","role":"user","text":"first"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (5, 13, false, '{"id":"item_0my334ui8jicJaSeAtyVxa_b1","runId":"run_0my334ui8jicJaSeAtyVxa","createdAt":"2026-12-25T14:27:53.081Z","type":"message","role":"assistant","text":"Seen first"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (7, 14, false, '{"id":"item_0my334uipwmAuPQLqNJAG7_in1","runId":"run_0my334uipwmAuPQLqNJAG7","createdAt":"2026-12-25T14:27:53.097Z","type":"message","role":"user","text":"second","files":[{"id":"file_0my334uipwmAuPQLqNJAG7_6d7f140c1ca230d0f0b85615d916953d3cca1aa53f0bdff33537128cb8f2eaef","mediaType":"text/plain","name":"a.txt","bytes":25}]}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (7, 15, false, '{"id":"item_0my334uipwmAuPQLqNJAG7_b1","runId":"run_0my334uipwmAuPQLqNJAG7","createdAt":"2026-12-25T14:27:53.107Z","type":"message","role":"assistant","text":"Seen second"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (8, 16, false, '{"id":"item_0my334ujnLrsIe3hriXYx7_in1","runId":"run_0my334ujnLrsIe3hriXYx7","createdAt":"2026-12-25T14:27:53.125Z","type":"message","role":"user","text":"order"}');
INSERT INTO public.hookline_ledger OVERRIDING SYSTEM VALUE VALUES ('757dc348a3377a325ea716d65496a68c67756182f065709fc1aa5a14be50f978', 'default', '2026-12-25', NULL, NULL, 'main', 'scripted', 3, 50, 5, 0, 0, 51, 1);
INSERT INTO public.hookline_ledger OVERRIDING SYSTEM VALUE VALUES ('e9dbd02552fab39b49d16be64a295dc73c66125e1e26148475287aea7b83106b', 'acme', '2026-12-25', 'ann', 'ann', 'shop', 'scripted', 4, 5, 5, 0, 0, 0, 4);
INSERT INTO public.hookline_migrations VALUES (1);
INSERT INTO public.hookline_migrations VALUES (2);
INSERT INTO public.hookline_run_blobs VALUES (4, '1474e5832d3a7e20e121840553a631642350de4255e299ab6ccf6adc2aec169c', '2a1d54af730950639bbf2c783d56f20bdd9cf561c1b59566b6a16ee469c7e46c');
INSERT INTO public.hookline_run_blobs VALUES (7, '6d7f140c1ca230d0f0b85615d916953d3cca1aa53f0bdff33537128cb8f2eaef', 'bea758dbebfafcb869a29982dce887e0d0e6a73c3bf629beeae2c305feac44b3');
INSERT INTO public.hookline_runs VALUES (1, 'run_0my334u9gs6iY6VXEQANbD', 1, 'default', 'main', 'completed', 'hello', 1, '3e3088e7-fa03-4dd1-a45c-40b9d36b757c', false, 1798208872814, NULL, '{"run":{"id":"run_0my334u9gs6iY6VXEQANbD","threadId":"hello","parentRunId":null,"agent":"main","user":null,"model":"scripted","mode":"stream","status":"completed","stopReason":"end","output":"Hello, wörld \u0000😀","usage":{"inputTokens":1,"outputTokens":1},"approvals":[],"toolRequests":[],"decisions":[],"error":null,"createdAt":"2026-12-25T14:27:52.756Z","endedAt":"2026-12-25T14:27:52.814Z"},"tenant":"default","owner":null,"epoch":1,"lastFrame":10,"idempotency":{"key":"hello","fingerprint":"nCk3Bzt0gSNah4Cwc0iCKh95FKDNywFs4NQswL0TV1w="},"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"redact","point":"onText","calls":10,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":1.128}],"spans":[{"type":"step","step":1,"startMs":15,"ms":43,"usage":{"inputTokens":1,"outputTokens":1}}]},"counted":true,"carry":{}}', NULL, NULL, NULL, NULL, false);
INSERT INTO public.hookline_runs VALUES (2, 'run_0my334ubqhTikjnKz9liBi', 2, 'default', 'main', 'failed', 'fail', 1, '3e3088e7-fa03-4dd1-a45c-40b9d36b757c', false, 1798208872844, NULL, '{"run":{"id":"run_0my334ubqhTikjnKz9liBi","threadId":"fail","parentRunId":null,"agent":"main","user":null,"model":"scripted","mode":"stream","status":"failed","stopReason":"error","output":"Half an ans","usage":{"inputTokens":48,"outputTokens":3,"estimated":true},"approvals":[],"toolRequests":[],"decisions":[],"error":{"code":"model_error","label":"model error","message":"the provider sent an error: overloaded"},"createdAt":"2026-12-25T14:27:52.838Z","endedAt":"2026-12-25T14:27:52.844Z"},"tenant":"default","owner":null,"epoch":1,"lastFrame":6,"idempotency":{"key":"fail","fingerprint":"h4qPspK/s5Xbt4+AaZVjcPaNA6TTEU0YAIIvQuV1Yd4="},"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"redact","point":"onText","calls":11,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.492}],"spans":[{"type":"step","step":1,"startMs":3,"ms":null,"usage":null}]},"counted":true,"carry":{}}', NULL, NULL, NULL, NULL, false);
INSERT INTO public.hookline_runs VALUES (3, 'run_0my334uc6Kar8v5P7pAL5c', 3, 'default', 'main', 'paused', 'pay', 1, '3e3088e7-fa03-4dd1-a45c-40b9d36b757c', false, NULL, 4951808872871, '{"run":{"id":"run_0my334uc6Kar8v5P7pAL5c","threadId":"pay","parentRunId":null,"agent":"main","user":null,"model":"scripted","mode":"stream","status":"paused","stopReason":null,"output":"Paying.","usage":{"inputTokens":1,"outputTokens":1},"approvals":[{"approvalId":"approval_0my334uc6Kar8v5P7pAL5c_371FtQ3qUk1m","callId":"GX9ns7PqX","name":"pay","input":{"account":"[REDACTED]","sum":5},"reason":"Pay?","altered":true}],"toolRequests":[],"decisions":[],"error":null,"createdAt":"2026-12-25T14:27:52.854Z","endedAt":null},"tenant":"default","owner":null,"epoch":1,"lastFrame":8,"idempotency":{"key":"pay","fingerprint":"z1qILe9AVHja7HVSeKFWHeWj05IJlEQuG5zjrh0YSCw="},"decided":[],"expiresAt":4951808872871,"sealed":null,"trace":{"hooks":[{"name":"redact","point":"onText","calls":33,"rewrites":2,"suppressions":0,"decisions":0,"failures":0,"ms":1.225,"matches":{"values[0]":2}},{"name":"careful","point":"beforeTool","calls":1,"rewrites":0,"suppressions":0,"decisions":1,"failures":0,"ms":0.023}],"spans":[{"type":"step","step":1,"startMs":3,"ms":null,"usage":null},{"type":"tool","callId":"GX9ns7PqX","name":"pay","startMs":10,"ms":null,"status":null}]},"counted":true,"carry":{}}', NULL, NULL, NULL, 'v1.PleWoIlUmJS1bJGJ.D0jWKDkDbCWWLXOK+sGTwGcIuHfHHpzxtJF5VuIum60ojFnAFsKcM8rSBEQAx7sphGI/hW6nS5yKR0ayuCrYMRbwOnR+6ZaDuHnIDZQKS9Av4JzxHu8OZsku4ANDvOpfyBllifNqVrPTwHlglPuK4o7TKyntARspOqH6MOjMRWei1W6rQ+mW3EU+t+T2/MdM9RBB/z9jru5RB3JC7wBoGKa5MGdg4m7Y1Wa9m9S1wfjekcey/srm+I7WaSW3gpyZuBNSXBxKLYpQUAF7gYfh1+t+Fn12+XF76sosrmfFYHn58O4t7bKwXudNc1HMX+ppHRIs5UVHo8Va8XcNjwdIBs1sqsXxlNr856AakvEe547ou2ZyTiUpi9BsmW2BOJOtOWH2ZRQVRCOGqq6q/tli/ZI6/MOdWBfj72kMTwg5PGNo9Wu2zQlSVmXMENvtHmaXMn484zFFp3vZsnUoxheIIYRPmP6WVbj8eEWMtt8HH9N8EyYYDWsFjGHRaWwtJupTHoec/dTh25ml6gAJfWNPvsth3ZVszbf3xQ68ANhef0aA0C1bf46pLPIsEHhAr6aWdovJ/jFRWPj4bBLKC5fAWgiAUcyqPVVaLjBXCbCUHM3WV4RQfX1lgfVGsykAbvePfGu3z+Ko0PBFsfJ2eWEZmsXUvoiuts4OmYmhV4pPmc9Q1E73TwMgrF/dJQBhy87vpEGpaYDJYePCUkjuGLyV0IGfi+zQ5Pux3BbjgYD+fPpMUX9RgB1/3eMz8Eu9tvI0lty2C2xrRunjH/+Bu14iqF3d9/jVS3JiKg3YyTJ5/QqtqHrgbRlvBhLqH1NB+WdzbEuua95WJQyU+W09iN8Wqd8oWpj/BZn8DYNVxgiIwVtyMVBYTot1raJFUQGzEqd0qG8+IiqQV5a/lsUZfsUKiPg9IrhaJAweGyDdVpIFPg1DYwCNocg1Eg6LyH1Z9mCO2TKLtIFNbm6lwH7dyOy2Kq2NbQqH0JzQdvR2Po6q0H5CFtz6QS/6YlEOOr1pJDleKZaplqEPyepX5JVWTNbdwCWStBrZeCJ9wKmdTTg9QIRsWsocS7I2E0TERx7JsyhcE2EK0GD5Et2jMRuVUA8g1qcEUqP0fSVm+R0X3FDd3uVqM3zkKX1NZGHgKU+N2yk9/1xBi9RE13P5KrZHY+dx8uf2uO5JBDwI5E1ypBzHxL4meEXXDKGL7J9/nghHAwXhwWYtbp2svE/dLe3VFEI7vNKnpp1+driStN74eomKHceIzGSnsrhtu+FMTirM8RC52HUPAjFYuNQNQo77pSCMB8YzV3WwaOqqsg4dt03dHBol/JRWkopWyDMkWq0MFGbRtcmsF9VJEbl2wjoUH9WEabYzRYsUYDWOIgC4oRvnFT1oBtoX/CNiRv0ykAPhdnioc5Kex883yOR+GA+4JrX+x6uiOZy1kjXj8xht7N64yL/KrBfxPPE6/eQbpp8ppy/3cXRTbrAxwgrYqhvzxYZyjz6S2+wHfSjcay9QnfuZ55ewa3VOSOj3CCwdBf6oH7WTo0L1fG1OYUTCayqDKmBOppNgGsPmEYEMvHhH6IatvbQ2Nu1ZvWwmgOr+HTwdJtylJKiH7GPF9FHQkjIKRunRnGhKyhGlmZwuQ9Z6yLsSH+pnBAgKYx4j09dLechsxUOnrXAqUlmwVfEmoL0zVmFBnuBQqg+5FK4HNf90nXKsw+19PGd6ghMUPRxIbCX6UtNFIyX7icwOW+e6jIgiExQDLEM8qBwttHbPFQQHQqVB2vsndvpE9b/cCGEj1+qUmwMgX8de1bX/q0hxETjq7QnCFu7mr1gPsU/8NVmVrDYXBPV+4FVYZ7xFA7fvdwD0PprqCQrPLlqIFBZ9QKVM2P7kXnaVQdbctTk2RyuotpvTyMXJ9ItBf8kbqsRdd1/FxhjqCD+qZrN+ssmA4EeWbjF7Cqgituq5Nf1m6wS8ps7/L8uKZ980Ew==', true);
INSERT INTO public.hookline_runs VALUES (5, 'run_0my334ui8jicJaSeAtyVxa', 5, 'acme', 'shop', 'completed', NULL, 1, '33ac752f-b5b4-433a-b101-7309e49a4b32', false, 1798208873082, NULL, '{"run":{"id":"run_0my334ui8jicJaSeAtyVxa","threadId":"edited","parentRunId":null,"agent":"shop","user":"ann","model":"scripted","mode":"blocking","status":"completed","stopReason":"end","output":"Seen first","usage":{"inputTokens":1,"outputTokens":1},"approvals":[],"toolRequests":[],"decisions":[],"error":null,"createdAt":"2026-12-25T14:27:53.072Z","endedAt":"2026-12-25T14:27:53.082Z"},"tenant":"acme","owner":"ann","epoch":1,"lastFrame":0,"idempotency":null,"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"mask","point":"mask","calls":1,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":1.512},{"name":"careful","point":"afterAnswer","calls":1,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.003}],"spans":[{"type":"step","step":1,"startMs":3,"ms":6,"usage":{"inputTokens":1,"outputTokens":1}}]},"counted":true,"carry":{}}', 'ann', 'ann', 'run_0my334uipwmAuPQLqNJAG7', NULL, false);
INSERT INTO public.hookline_runs VALUES (7, 'run_0my334uipwmAuPQLqNJAG7', 5, 'acme', 'shop', 'completed', NULL, 1, '33ac752f-b5b4-433a-b101-7309e49a4b32', false, 1798208873107, NULL, '{"run":{"id":"run_0my334uipwmAuPQLqNJAG7","threadId":"edited","parentRunId":null,"agent":"shop","user":"ann","model":"scripted","mode":"blocking","status":"completed","stopReason":"end","output":"Seen second","usage":{"inputTokens":1,"outputTokens":1},"approvals":[],"toolRequests":[],"decisions":[],"error":null,"createdAt":"2026-12-25T14:27:53.089Z","endedAt":"2026-12-25T14:27:53.107Z"},"tenant":"acme","owner":"ann","epoch":1,"lastFrame":0,"idempotency":null,"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"mask","point":"mask","calls":1,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":4.863,"matches":{"secret":1}},{"name":"careful","point":"afterAnswer","calls":1,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.004}],"spans":[{"type":"step","step":1,"startMs":8,"ms":10,"usage":{"inputTokens":1,"outputTokens":1}}]},"counted":true,"carry":{"masks":["tcbmTsfxQ1Y0RBu9wuW0gjvWEMzTUlWs1se8Wh5Tsecret"]}}', 'ann', 'ann', NULL, NULL, false);
INSERT INTO public.hookline_runs VALUES (4, 'run_0my334ugbPRSo5Q2pGRQvS', 4, 'acme', 'shop', 'completed', NULL, 1, '33ac752f-b5b4-433a-b101-7309e49a4b32', false, 1798208873059, NULL, '{"run":{"id":"run_0my334ugbPRSo5Q2pGRQvS","threadId":"long","parentRunId":null,"agent":"shop","user":"ann","model":"scripted","mode":"blocking","status":"completed","stopReason":"end","output":"Seen 8 word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word word ","usage":{"inputTokens":2,"outputTokens":2},"approvals":[],"toolRequests":[],"decisions":[],"error":null,"createdAt":"2026-12-25T14:27:53.003Z","endedAt":"2026-12-25T14:27:53.059Z"},"tenant":"acme","owner":"ann","epoch":1,"lastFrame":0,"idempotency":null,"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"mask","point":"mask","calls":2,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":5.487},{"name":"careful","point":"afterAnswer","calls":1,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.001}],"spans":[{"type":"step","step":1,"startMs":12,"ms":44,"usage":{"inputTokens":1,"outputTokens":1}}]},"counted":true,"carry":{}}', 'ann', 'ann', NULL, NULL, false);
INSERT INTO public.hookline_runs VALUES (8, 'run_0my334ujnLrsIe3hriXYx7', 8, 'acme', 'shop', 'paused', NULL, 1, '33ac752f-b5b4-433a-b101-7309e49a4b32', false, NULL, 4951808873139, '{"run":{"id":"run_0my334ujnLrsIe3hriXYx7","threadId":"waiting","parentRunId":null,"agent":"shop","user":"ann","model":"scripted","mode":"blocking","status":"paused","stopReason":null,"output":"","usage":{"inputTokens":1,"outputTokens":1},"approvals":[{"approvalId":"approval_0my334ujnLrsIe3hriXYx7_Th40JaJzK8NA","callId":"QXiPmH0pS","name":"order","input":{"count":"all"},"reason":"Order?","altered":false}],"toolRequests":[{"callId":"ZNaLoVauk","name":"locate","input":{}}],"decisions":[],"error":null,"createdAt":"2026-12-25T14:27:53.123Z","endedAt":null},"tenant":"acme","owner":"ann","epoch":1,"lastFrame":0,"idempotency":null,"decided":[],"expiresAt":4951808873139,"sealed":null,"trace":{"hooks":[{"name":"mask","point":"mask","calls":1,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.756},{"name":"careful","point":"beforeTool","calls":1,"rewrites":0,"suppressions":0,"decisions":1,"failures":0,"ms":0.004}],"spans":[{"type":"step","step":1,"startMs":3,"ms":null,"usage":null},{"type":"tool","callId":"QXiPmH0pS","name":"order","startMs":8,"ms":null,"status":null},{"type":"tool","callId":"ZNaLoVauk","name":"locate","startMs":8,"ms":null,"status":null}]},"counted":true,"carry":{}}', 'ann', 'ann', NULL, 'v1.29UFwe4HvvTWYEQD.mDp36x6zN0cJ+gdYKdyHfTOid/RQ+czF89bI+RB4dHJfbEDN/Q6JiYqB89zIhndw8IQ9umjnucNbtR+HO0L2EORLLITp1fHeZqssM3RW08sfxSmJaufE7lVWr/ZAxZsrfEzA2zlAiAICWBTAo9CpQCSsB3qNGrpStVFGknfh3ByAHsVc9vsmmqW2q9CJnce7ZpVxHL5sNB4f70fFqZfIeW14TG6BDkBehHiz3IqYqIykD1XRz/dnslYyACayBYS5tv1dv3vL4orZDY0zNcqJgMEmQNrIP5+/UGxtCkRJHAoFNzM6jMQ146mpR1w74WhHQJpmiTzzYczrT1lAtJZa1KJB5v/48MbU2B/8shtndCblWY2a8DFwjYIrVmFpD1aeDMIy7XkUDCs/1sZF8mUaMuaPOat4i4aVxavxHPN79QpPHBJnBJVmPwHBO1oxAuStYwpOp4tCxuK54AeuVtAPMNpF2Lghre5XdSYzE7gHD2aSAGjVZasSNqda4NFoCj/7EE/KdpD8nMyigT8TocWJR7R2MZO8MyZlPQTLRzOezo9NpcMb7y5yN1d2O2I7Njdj8se5NoT7FfBoUYbobAA/YmKRFfpXoQzY55I2OhXBqIiMplpqqkUEbNq6Wb3w7n/qHRVW5GwAVPxyOKfuGISPsI4OWJo7p/ZJv3iYQuUWHs90FBdVzsW5ZEmdY2o13U/oRHQWf1gZYYlNPcBTa5vQFfJeVru5QHuXcZylQSWw67UKiZWCauyl7/qZv7mZR/kVgOy0u3wmZqT0TzuWg+aQOh/E/eD+pDrXm2uC1S9OTfN6JbFa1KM3xIMX3ucZ3teEtrcKYHw6RY1JfE8kViFTL+O1BF8wcLwQhDaHJP5GrCzVXCr3PS28VmEhkgCiqbCkyXR1zV8qJ3tT2NngW9T43BgsiJDEiYixXsL7b/yOaclo0ASmgOW8kjiWgzHq8wT97LVH5bVCVz+VvIoDoAkeEkJaVFDlqTd/bPBOBbKx3gDFh0ZGvxy3QwAeaBfBOZm1GH84nCuNUb1L12FfpdUCvp3DNzTf/dzn6Qukqkpq9Mdq6R1kCFDq+p4ZcygTskMo0eSWM3QyS3Oks2fcOp81LM9v6N93mk0IB/8/b6Ro5BTBJ8HZMo7arFmdhRLcqMzduq468RRzedO/HWmPRJxX/KpWffK3XcHnj0PMs//garB/WnLguNt5S6nFNCucfvpQUjAu4mUFfRodl1v3IwNGf7m5Lto4UvGKPVyTD6VeLHu94x4LFu9irLWhUieWFx5AlEMy5Cfti1oQ4hSp8xARS/ksAj5WJ+qNeENtlN2vSp2zofNk/z3Km1fVPe5V4FRGMyIC3a/uRWX9ogBT1kctAkntSi0pLz13xCqUctG5P/+YFh7xH/IZeQwX0tHxrjk7RgPL3IPf5LbFrfvm2SqtEKnK7Am9DZSZISHup44C8LMHXF6+FeDU4k/SBV1OtsHXFYzMur3ukoVvAFd85/fOwR8uHLzUF1RrQv6rH0SdCZHdmW68ngsNv3tgbVn7DTkwPbgmyWl5VW3vfFRuVufZ90adFtsS8aW3yGD4YuGFglrs4bk5qqTHfqgNRfSSjR2639VXLkQpHR2tkSHHuOjMx5OnQW2BCX7J5wJGenC+a+Hn0FWcasMILW2y8baUYyb2RSkv8kt3RmEx4LlT6I4Q6sN45D6P5hw1NYgDgsOqF+pS7lbcfOwoEtwpV1qks7hDqNWVjqGTf4eQuU2hCYOzr3WK6C7CpwTV5O1z1OF/HRqFPla1BUfe9tMVhOjayrbCRPB8i9INgNzIo6cWWXDLBXEjRgP0kroeLjQ9y+1zDF1n037iBs8MQV7MU1R7plNv69RN1fHfHY16i7T3quyEiqNO3/2pepiB+xTJbKB7AFpj7kPB0vzSB/WtW084YySs9mluCSoEuwFw7AAXunu4VRWQKfBx6n+ZZCLCtsAOCv8+r99WCHygkNv9tv3yR7RrFzpQ/4Tm6LwA3WyfOgOXtM4GQPLKJBdC9uoAGcLqHyUtigpWXIJ7N8yxXDmp15kDRGn1MYBCmpnsO4rAb/wfrVdR2+Yt5oMm4LABWxSufyqM/rzIRPVmSqNC+E2Tt6owaBUpo/16NPNm9mPQok7mRINNCGxwNp8+gbFqHBJpJPHMovvrRaoU+3P4EKcqh+3FXlrbQmfTJq0VeA+OeXbPwC21qjfRi50A0zNFioZkVnU7xVjDpBJ1kjZXL08XcRfb1a1zzYjnUJ7j01fqUqyK18xuIyZNirgRAhe0XhQuA6j+WhwAvA3ooGty1g0cI3QBzhAl8a+6tZdablqBqSO5SO7mDW/PIkTRpcDVinYdFwJ3wJ/gDnYgle65ZgAwuhFlGDb1FocWRjdpmxMme/N3R1xsGcrZHNSookxp7yG0X48u01bIR27AzLsTqy6I9VWRkbjzTYO+6MjG6juHVN7NXCR5R3oRRP+pGRnGIRMmvePRk2N6N7luNySLBHuDiTr8klMZ5ecfbbRhUry/JALKKGpnoL7NIJV8NMIlb8KueXyp/1noO/LLQO6DFQXjwre5PZJqNeJGqY8uHWmnC2YJqNBNZWsKCYZ44CJeFxo3IgWOL5UkqtxFacnZVpjE9M/2V/oR7ucyNOtD0euvJcxjNJeuDGY0i34DH1h/LZxdSwez13yRXWqLKL7Nqu6o40eOgTeJj6nZpNHRKHA9roCUueFBW1LGpIVGQZffKZmV3Xz7UY1cPLJQT6NaXN55Hsn34Buih4GFOGL51Yl1qOmbOh1KTuuLHR4tckNdS3rjTBVkBHc8C+vGOfg3EaCePXs6IijISUwy0JFKlYyXz5XTcETAoAbSbaCM69WfGsX/+Lkr9s2GspMPA8lfQTCdX1JDvuMIWHRGcXc8VWDz9SsQiozXv1bKWY/K1goMfKwdR/kCM3jke17+Jk40/fZT54UW3w0MipBiBhZ2p/1eEyzWGmRcH+qO1bmdBxMtyDMlklyEryOsZe4kohdhSBJ8U6z67PeD6U7ZCCRimkBzces1auND8RBznSzD4HX4k7gtu087a8ZOgOztDrokyWvEtKat1Nl+3wwavjOx/HxFNioR0nNNnFXl3AJWhML05xaEWqhYjQaLMJGhOLL5kfBGmsN1hLxnh20NZSaGvdwhx6lDh0qnukRz7KGE81zXyJPzxp+WjZ0RTPGCxIG3AFdn7wGV+3bJn+Ddi4g43dm8PKmzmP0xnurqsBdXYRmMCu0R9nQ2UdVwOSUgPrppL1vdHakH4rLAZrRVomZBQB7dIeb2G8gDdSEJOqnaCnYQA4VKFIVwLOrhGd66sijF57XMpFbZCSNFKREeTZo=', true);
INSERT INTO public.hookline_summaries VALUES (4, 4, 4, '{"text":"THE GIST","runId":"run_0my334ugbPRSo5Q2pGRQvS","itemId":"item_0my334ugbPRSo5Q2pGRQvS_in1_6"}');
INSERT INTO public.hookline_threads VALUES (1, 'default', 'hello', NULL, 1, 1798208872756, 1798208872756, NULL, NULL);
INSERT INTO public.hookline_threads VALUES (2, 'default', 'fail', NULL, 2, 1798208872838, 1798208872838, NULL, NULL);
INSERT INTO public.hookline_threads VALUES (3, 'default', 'pay', NULL, 3, 1798208872854, 1798208872854, NULL, NULL);
INSERT INTO public.hookline_threads VALUES (4, 'acme', 'long', NULL, 4, 1798208873003, 1798208873003, 'ann', 'ann');
INSERT INTO public.hookline_threads VALUES (5, 'acme', 'edited', NULL, 7, 1798208873072, 1798208873089, 'ann', 'ann');
INSERT INTO public.hookline_threads VALUES (8, 'acme', 'waiting', NULL, 8, 1798208873123, 1798208873123, 'ann', 'ann');
INSERT INTO public.hookline_titles VALUES (1, 1, 'hello');
INSERT INTO public.hookline_titles VALUES (2, 2, 'fail');
INSERT INTO public.hookline_titles VALUES (3, 3, 'pay');
INSERT INTO public.hookline_titles VALUES (4, 4, '0 word word word word word word word word word word word word word word word wor');
INSERT INTO public.hookline_titles VALUES (5, NULL, 'Renamed');
INSERT INTO public.hookline_titles VALUES (8, 8, 'order');
SELECT pg_catalog.setval('public.hookline_items_seq_seq', 16, true);
SELECT pg_catalog.setval('public.hookline_ledger_seq_seq', 7, true);
SELECT pg_catalog.setval('public.hookline_run_seq', 8, true);
ALTER TABLE ONLY public.hookline_blobs
    ADD CONSTRAINT hookline_blobs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_counters
    ADD CONSTRAINT hookline_counters_pkey PRIMARY KEY (digest, shard);
ALTER TABLE ONLY public.hookline_deciders
    ADD CONSTRAINT hookline_deciders_pkey PRIMARY KEY (run, decider_key);
ALTER TABLE ONLY public.hookline_frames
    ADD CONSTRAINT hookline_frames_pkey PRIMARY KEY (run, first);
ALTER TABLE ONLY public.hookline_instances
    ADD CONSTRAINT hookline_instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_items
    ADD CONSTRAINT hookline_items_pkey PRIMARY KEY (run, seq);
ALTER TABLE ONLY public.hookline_items
    ADD CONSTRAINT hookline_items_seq_key UNIQUE (seq);
ALTER TABLE ONLY public.hookline_ledger
    ADD CONSTRAINT hookline_ledger_id_key UNIQUE (id);
ALTER TABLE ONLY public.hookline_ledger
    ADD CONSTRAINT hookline_ledger_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.hookline_migrations
    ADD CONSTRAINT hookline_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.hookline_run_blobs
    ADD CONSTRAINT hookline_run_blobs_pkey PRIMARY KEY (run, digest);
ALTER TABLE ONLY public.hookline_runs
    ADD CONSTRAINT hookline_runs_id_key UNIQUE (id);
ALTER TABLE ONLY public.hookline_runs
    ADD CONSTRAINT hookline_runs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.hookline_summaries
    ADD CONSTRAINT hookline_summaries_pkey PRIMARY KEY (run);
ALTER TABLE ONLY public.hookline_threads
    ADD CONSTRAINT hookline_threads_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.hookline_threads
    ADD CONSTRAINT hookline_threads_tenant_id_key UNIQUE (tenant_key, id);
ALTER TABLE ONLY public.hookline_titles
    ADD CONSTRAINT hookline_titles_pkey PRIMARY KEY (thread);
CREATE INDEX hookline_counters_day_idx ON public.hookline_counters USING btree (day) WHERE (shard = 'erased'::text);
CREATE INDEX hookline_deciders_tenant_key_decider_key_status_run_idx ON public.hookline_deciders USING btree (tenant_key, decider_key, status, run);
CREATE INDEX hookline_ledger_array_idx ON public.hookline_ledger USING btree ((ARRAY[tenant_key, user_key, day])) WHERE (user_key IS NOT NULL);
CREATE INDEX hookline_ledger_tenant_key_day_idx ON public.hookline_ledger USING btree (tenant_key, day);
CREATE INDEX hookline_runs_expires_at_idx ON public.hookline_runs USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX hookline_runs_tenant_agent_status_seq_idx ON public.hookline_runs USING btree (tenant_key, agent, status, seq);
CREATE UNIQUE INDEX hookline_runs_tenant_idempotency_key_idx ON public.hookline_runs USING btree (tenant_key, idempotency_key) WHERE (idempotency_key IS NOT NULL);
CREATE INDEX hookline_runs_tenant_key_owner_key_status_seq_idx ON public.hookline_runs USING btree (tenant_key, owner_key, status, seq) WHERE (owner_key IS NOT NULL);
CREATE INDEX hookline_runs_tenant_key_status_seq_idx ON public.hookline_runs USING btree (tenant_key, status, seq) WHERE awaits_approval;
CREATE INDEX hookline_runs_tenant_key_user_key_status_seq_idx ON public.hookline_runs USING btree (tenant_key, user_key, status, seq) WHERE (user_key IS NOT NULL);
CREATE INDEX hookline_runs_tenant_status_seq_idx ON public.hookline_runs USING btree (tenant_key, status, seq);
CREATE UNIQUE INDEX hookline_runs_thread_idx ON public.hookline_runs USING btree (thread) WHERE (status = ANY (ARRAY['running'::text, 'paused'::text]));
CREATE INDEX hookline_runs_thread_seq_idx ON public.hookline_runs USING btree (thread, seq);
CREATE INDEX hookline_runs_writer_cancel_requested_idx ON public.hookline_runs USING btree (instance, cancel_requested) WHERE (status = 'running'::text);
CREATE INDEX hookline_summaries_thread_run_idx ON public.hookline_summaries USING btree (thread, run);
CREATE INDEX hookline_threads_tenant_key_owner_key_idx ON public.hookline_threads USING btree (tenant_key, owner_key) WHERE (id IS NULL);
CREATE INDEX hookline_threads_tenant_key_owner_key_last_run_idx ON public.hookline_threads USING btree (tenant_key, owner_key, last_run) WHERE ((owner_key IS NOT NULL) AND (id IS NOT NULL));
CREATE INDEX hookline_threads_tenant_latest_run_idx ON public.hookline_threads USING btree (tenant_key, last_run) WHERE (parent IS NULL);
CREATE INDEX hookline_threads_tenant_parent_idx ON public.hookline_threads USING btree (tenant_key, parent) WHERE (parent IS NOT NULL);
CREATE INDEX hookline_threads_updated_at_idx ON public.hookline_threads USING btree (updated_at);
ALTER TABLE ONLY public.hookline_deciders
    ADD CONSTRAINT hookline_deciders_run_fkey FOREIGN KEY (run) REFERENCES public.hookline_runs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.hookline_items
    ADD CONSTRAINT hookline_items_run_fkey FOREIGN KEY (run) REFERENCES public.hookline_runs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.hookline_run_blobs
    ADD CONSTRAINT hookline_run_blobs_run_fkey FOREIGN KEY (run) REFERENCES public.hookline_runs(seq);
ALTER TABLE ONLY public.hookline_runs
    ADD CONSTRAINT hookline_runs_thread_fkey FOREIGN KEY (thread) REFERENCES public.hookline_threads(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.hookline_summaries
    ADD CONSTRAINT hookline_summaries_run_fkey FOREIGN KEY (run) REFERENCES public.hookline_runs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.hookline_titles
    ADD CONSTRAINT hookline_titles_thread_fkey FOREIGN KEY (thread) REFERENCES public.hookline_threads(seq) ON DELETE CASCADE;
