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
CREATE TABLE public.hookline_migrations (
    version integer NOT NULL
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
    tenant text NOT NULL,
    agent text NOT NULL,
    status text NOT NULL,
    idempotency_key text,
    epoch integer NOT NULL,
    writer text NOT NULL,
    cancel_requested boolean DEFAULT false NOT NULL,
    ended_at bigint,
    expires_at bigint,
    record text NOT NULL
);
CREATE TABLE public.hookline_threads (
    seq bigint NOT NULL,
    tenant text NOT NULL,
    id text NOT NULL,
    parent text,
    latest_run bigint NOT NULL,
    created_at bigint NOT NULL,
    updated_at bigint NOT NULL
);
INSERT INTO public.hookline_frames VALUES (1, 1, 4, '{"type":"run.start","runId":"run_0my2og8lk0N40S4zKxnQrl","threadId":"hello","agent":"main","model":"scripted"}
{"type":"step.start","step":1}
{"type":"context.info","step":1,"messages":1,"estimatedTokens":6}
{"type":"reasoning.delta","id":"b1","text":"A greeting."}');
INSERT INTO public.hookline_frames VALUES (1, 5, 5, '{"type":"text.delta","id":"b2","text":"Hello, "}');
INSERT INTO public.hookline_frames VALUES (1, 6, 6, '{"type":"text.delta","id":"b2","text":"wörld \u0000😀"}');
INSERT INTO public.hookline_frames VALUES (1, 7, 10, '{"type":"step.end","step":1,"finishReason":"stop","usage":{"inputTokens":1,"outputTokens":1}}
{"type":"output.ready","output":"Hello, wörld \u0000😀"}
{"type":"run.complete","runId":"run_0my2og8lk0N40S4zKxnQrl","status":"completed","stopReason":"end","output":"Hello, wörld \u0000😀","usage":{"inputTokens":1,"outputTokens":1}}
{"type":"done","runId":"run_0my2og8lk0N40S4zKxnQrl","status":"completed"}');
INSERT INTO public.hookline_frames VALUES (2, 1, 4, '{"type":"run.start","runId":"run_0my2og8m5FcIndwRSX52Yg","threadId":"fail","agent":"main","model":"scripted"}
{"type":"step.start","step":1}
{"type":"context.info","step":1,"messages":1,"estimatedTokens":5}
{"type":"text.delta","id":"b1","text":"Half an ans"}');
INSERT INTO public.hookline_frames VALUES (2, 5, 6, '{"type":"run.error","code":"model_error","message":"the provider sent an error: overloaded"}
{"type":"error","runId":"run_0my2og8m5FcIndwRSX52Yg","code":"model_error","label":"model error","message":"model error: the provider sent an error"}');
INSERT INTO public.hookline_frames VALUES (3, 1, 4, '{"type":"run.start","runId":"run_0my2og8mf6DyltRHGGrqjX","threadId":"pay","agent":"main","model":"scripted"}
{"type":"step.start","step":1}
{"type":"context.info","step":1,"messages":1,"estimatedTokens":5}
{"type":"text.delta","id":"b1","text":"Paying."}');
INSERT INTO public.hookline_frames VALUES (3, 5, 5, '{"type":"tool.start","callId":"sDLzcR37G","name":"pay"}');
INSERT INTO public.hookline_frames VALUES (3, 6, 6, '{"type":"tool.call","callId":"sDLzcR37G","name":"pay","input":{"account":"[REDACTED]","sum":5}}');
INSERT INTO public.hookline_frames VALUES (3, 7, 8, '{"type":"approval.request","approvalId":"approval_0my2og8mf6DyltRHGGrqjX_dwEKodGjiEJD","callId":"sDLzcR37G","name":"pay","input":{"account":"[REDACTED]","sum":5},"reason":"Pay?","altered":true}
{"type":"done","runId":"run_0my2og8mf6DyltRHGGrqjX","status":"paused"}');
INSERT INTO public.hookline_instances VALUES ('d25a8760-4728-4610-8d80-6de68a177aee', '2026-12-25 07:36:50.282798+00', '00:00:00');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (1, 1, false, '{"id":"item_0my2og8lk0N40S4zKxnQrl_in1","runId":"run_0my2og8lk0N40S4zKxnQrl","createdAt":"2026-12-25T07:36:50.316Z","type":"message","role":"user","text":"hello"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (1, 2, false, '{"id":"item_0my2og8lk0N40S4zKxnQrl_b1","runId":"run_0my2og8lk0N40S4zKxnQrl","createdAt":"2026-12-25T07:36:50.321Z","type":"reasoning","text":"A greeting."}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (1, 3, false, '{"id":"item_0my2og8lk0N40S4zKxnQrl_b2","runId":"run_0my2og8lk0N40S4zKxnQrl","createdAt":"2026-12-25T07:36:50.324Z","type":"message","role":"assistant","text":"Hello, wörld \u0000😀"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (2, 4, false, '{"id":"item_0my2og8m5FcIndwRSX52Yg_in1","runId":"run_0my2og8m5FcIndwRSX52Yg","createdAt":"2026-12-25T07:36:50.335Z","type":"message","role":"user","text":"fail"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (2, 5, false, '{"id":"item_0my2og8m5FcIndwRSX52Yg_b1","runId":"run_0my2og8m5FcIndwRSX52Yg","createdAt":"2026-12-25T07:36:50.338Z","type":"message","role":"assistant","text":"Half an ans"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (3, 6, false, '{"id":"item_0my2og8mf6DyltRHGGrqjX_in1","runId":"run_0my2og8mf6DyltRHGGrqjX","createdAt":"2026-12-25T07:36:50.345Z","type":"message","role":"user","text":"pay"}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (3, 7, false, '{"id":"item_0my2og8mf6DyltRHGGrqjX_b1","runId":"run_0my2og8mf6DyltRHGGrqjX","createdAt":"2026-12-25T07:36:50.347Z","type":"message","role":"assistant","text":"Paying."}');
INSERT INTO public.hookline_items OVERRIDING SYSTEM VALUE VALUES (3, 8, false, '{"id":"item_0my2og8mf6DyltRHGGrqjX_csDLzcR37G","runId":"run_0my2og8mf6DyltRHGGrqjX","createdAt":"2026-12-25T07:36:50.348Z","type":"tool_call","callId":"sDLzcR37G","name":"pay","input":{"account":"[REDACTED]","sum":5}}');
INSERT INTO public.hookline_migrations VALUES (1);
INSERT INTO public.hookline_runs VALUES (1, 'run_0my2og8lk0N40S4zKxnQrl', 1, 'default', 'main', 'completed', 'hello', 1, 'd25a8760-4728-4610-8d80-6de68a177aee', false, 1798184210325, NULL, '{"run":{"id":"run_0my2og8lk0N40S4zKxnQrl","threadId":"hello","parentRunId":null,"agent":"main","mode":"stream","status":"completed","stopReason":"end","output":"Hello, wörld \u0000😀","usage":{"inputTokens":1,"outputTokens":1},"approvals":[],"error":null,"createdAt":"2026-12-25T07:36:50.312Z","endedAt":"2026-12-25T07:36:50.325Z"},"tenant":"default","epoch":1,"lastFrame":10,"idempotency":{"key":"hello","fingerprint":"nCk3Bzt0gSNah4Cwc0iCKh95FKDNywFs4NQswL0TV1w="},"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"redact","point":"onText","calls":10,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.35}],"spans":[{"type":"step","step":1,"startMs":4,"ms":8,"usage":{"inputTokens":1,"outputTokens":1}}]}}');
INSERT INTO public.hookline_runs VALUES (2, 'run_0my2og8m5FcIndwRSX52Yg', 2, 'default', 'main', 'failed', 'fail', 1, 'd25a8760-4728-4610-8d80-6de68a177aee', false, 1798184210338, NULL, '{"run":{"id":"run_0my2og8m5FcIndwRSX52Yg","threadId":"fail","parentRunId":null,"agent":"main","mode":"stream","status":"failed","stopReason":"error","output":"Half an ans","usage":{"inputTokens":0,"outputTokens":0},"approvals":[],"error":{"code":"model_error","label":"model error","message":"the provider sent an error: overloaded"},"createdAt":"2026-12-25T07:36:50.333Z","endedAt":"2026-12-25T07:36:50.338Z"},"tenant":"default","epoch":1,"lastFrame":6,"idempotency":{"key":"fail","fingerprint":"h4qPspK/s5Xbt4+AaZVjcPaNA6TTEU0YAIIvQuV1Yd4="},"decided":[],"expiresAt":null,"sealed":null,"trace":{"hooks":[{"name":"redact","point":"onText","calls":8,"rewrites":0,"suppressions":0,"decisions":0,"failures":0,"ms":0.778}],"spans":[{"type":"step","step":1,"startMs":2,"ms":null,"usage":null}]}}');
INSERT INTO public.hookline_runs VALUES (3, 'run_0my2og8mf6DyltRHGGrqjX', 3, 'default', 'main', 'paused', 'pay', 1, 'd25a8760-4728-4610-8d80-6de68a177aee', false, NULL, 4951784210350, '{"run":{"id":"run_0my2og8mf6DyltRHGGrqjX","threadId":"pay","parentRunId":null,"agent":"main","mode":"stream","status":"paused","stopReason":null,"output":"Paying.","usage":{"inputTokens":1,"outputTokens":1},"approvals":[{"approvalId":"approval_0my2og8mf6DyltRHGGrqjX_dwEKodGjiEJD","callId":"sDLzcR37G","name":"pay","input":{"account":"[REDACTED]","sum":5},"reason":"Pay?","altered":true}],"error":null,"createdAt":"2026-12-25T07:36:50.343Z","endedAt":null},"tenant":"default","epoch":1,"lastFrame":8,"idempotency":{"key":"pay","fingerprint":"z1qILe9AVHja7HVSeKFWHeWj05IJlEQuG5zjrh0YSCw="},"decided":[],"expiresAt":4951784210350,"sealed":"v1.y8rySCCzVqCrcm5A.MM1JNyhKWJdOQ78qwpsfXS1wuRBhJ3QaTyyYj//q7SssJIJAaGSFbAteWi/ew9ESEyxiuIMglW3Kpp7mx57H8MlCUWF05buM+I1R8wT2L9IgQfIaLV0KFKsTIMkv1rdRmGRD0KLQ83sPtANT9ik9EjNRXvjppeqJPSkxG4Q91nZtDHlGvkMoQzKhPTpNix2hkeg4zFgGX3Zdospb00E1HVy5WS1aoop+KPQ4osKQOAQQHO2qbmivYoQwxacECRnhr0QMPwDPF9S6+7QaWJPnCrRDGSQRr3CW5guNH4yUDfjmy21gxTE8kntEVU816pE254hkJN++64Rzger3Fl5qzOdSs58482pcnpq3352Fjml9Aij14ZNh9/xzjP5T/EFXFaBudFHAKRFtCMJJgoEk+lps7ezxTC+ZKqc8rRbahOazUbKcCRH+npY7UDvF+xJ5kDUqRMRYP9I2KGvpXjMWdiWYQFJHmSj6uzuQu1ME6P3FJ0jHLauRNcj+0iYUK9WifjcpeCjNr1eoMBiQMw5QaqULtRa2YOHRBdNj2maa0sttzL4AkNOprFQhGjKRizaeqwq2FX4bCyvphPTbMb19eW3c3o8QHYT66ReWMztTLJ3paorgRkb7nP3uvcU/HPiZgrBQoIFQV0GTWteTN7mQuG7eojNNqmrhMzisvH0Zg56gD7+M8ojySXL0NFEmtdTfb1+iw/GUcyQPdao82+s+PaOBWEYse2AanrRv6d4mg8D0nArAt0jT526Vc0+ErxBCVIhhuSm+NCmSgmIMVEjTfoC1gT5iNh7rJq+D1YH/UTpIJ3DOluL/haLHdVKvct7C5IMjqVqyj0NDJjqej53BGX5nbHN3HAg/sHKUjc3FnaLbZtqcIHvtlDVADpzaX+HZnFMjmWbui9lDx/faYvIdJHAs0BoDq9vJvKPjQksRsO9XWDF3BiP2ao7oJk7aZD1GB+X8ikA388xiYgdr/OGdjrJEMbPgQSlEIXwuVe/842sRg0BmOCdu0m4ikQhEFQuL0JJs9zjYaJfjB1JsCvYjyZ/EPLy16OObgkrCNR2WWyQM9rc5wgIcIpURXhSU/dG4KtFbA7XD6LF2I8jnr764jjxGW6PErh/ocrH2c+5XTDZj+mCSCcuzSDyMXSqPahVyr+D04or52zqUVAWro8+oTjZdxvx+XdrD3qeiTiQeuo/EujW69LUjOTH+NhdOin6zNkAS5+7qSfqmzZwrLNo5O6yWt+qDDrG3jhFIdiVvEHqjFcWP/gCx2rX/9or+kOUdMwpab8aW2G4NQNajLzbFWTE57OEsrFmwOy4b92HJNJaLkkAUwPkQaxKyCMnMw0uicOif3WWzJ5cFMpW3YtlrzF//IDO7t/GZBPnGrFbVhzZIx3uUM/+xQHXCZLaA7qHAhuyFY7Yv8Ye18OJQsAmSjO8mbWFBbX7MK8kP+DMleiFcobly00JWUvRsFno6gg0XMP9ghMXqIhTN+2I0rusb5ysTt6a+BqEBBZ/cUpcCubKxsByX0qxz9R41PnM2UYOA/hFoEVjl88sRMsh64XdNB5xFwzzfoXIMVJNACBkixPmB4apNiaJLlQz0PXx+VyJORS/rH4pptZU0BAXTBFp9wTxPnUIX2cuOd5MYcuJ/blSDyQItxvoM96uQ7zs82MGiHPwJn2ymNzajWt67WZm7JWmyMzCdLhpSab8b10p3cF5Hm3C9omTB6FIHk0UEBYiqMWUmtkM7et8u9AzJa3oT","trace":{"hooks":[{"name":"redact","point":"onText","calls":33,"rewrites":2,"suppressions":0,"decisions":0,"failures":0,"ms":1.462,"matches":{"values[0]":2}},{"name":"careful","point":"beforeTool","calls":1,"rewrites":0,"suppressions":0,"decisions":1,"failures":0,"ms":0.003}],"spans":[{"type":"step","step":1,"startMs":2,"ms":null,"usage":null},{"type":"tool","callId":"sDLzcR37G","name":"pay","startMs":5,"ms":null,"status":null}]}}');
INSERT INTO public.hookline_threads VALUES (1, 'default', 'hello', NULL, 1, 1798184210312, 1798184210312);
INSERT INTO public.hookline_threads VALUES (2, 'default', 'fail', NULL, 2, 1798184210333, 1798184210333);
INSERT INTO public.hookline_threads VALUES (3, 'default', 'pay', NULL, 3, 1798184210343, 1798184210343);
SELECT pg_catalog.setval('public.hookline_items_seq_seq', 8, true);
SELECT pg_catalog.setval('public.hookline_run_seq', 3, true);
ALTER TABLE ONLY public.hookline_frames
    ADD CONSTRAINT hookline_frames_pkey PRIMARY KEY (run, first);
ALTER TABLE ONLY public.hookline_instances
    ADD CONSTRAINT hookline_instances_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.hookline_items
    ADD CONSTRAINT hookline_items_pkey PRIMARY KEY (run, seq);
ALTER TABLE ONLY public.hookline_items
    ADD CONSTRAINT hookline_items_seq_key UNIQUE (seq);
ALTER TABLE ONLY public.hookline_migrations
    ADD CONSTRAINT hookline_migrations_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.hookline_runs
    ADD CONSTRAINT hookline_runs_id_key UNIQUE (id);
ALTER TABLE ONLY public.hookline_runs
    ADD CONSTRAINT hookline_runs_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.hookline_threads
    ADD CONSTRAINT hookline_threads_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.hookline_threads
    ADD CONSTRAINT hookline_threads_tenant_id_key UNIQUE (tenant, id);
CREATE INDEX hookline_runs_expires_at_idx ON public.hookline_runs USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX hookline_runs_tenant_agent_status_seq_idx ON public.hookline_runs USING btree (tenant, agent, status, seq);
CREATE UNIQUE INDEX hookline_runs_tenant_idempotency_key_idx ON public.hookline_runs USING btree (tenant, idempotency_key) WHERE (idempotency_key IS NOT NULL);
CREATE INDEX hookline_runs_tenant_status_seq_idx ON public.hookline_runs USING btree (tenant, status, seq);
CREATE UNIQUE INDEX hookline_runs_thread_idx ON public.hookline_runs USING btree (thread) WHERE (status = ANY (ARRAY['running'::text, 'paused'::text]));
CREATE INDEX hookline_runs_thread_seq_idx ON public.hookline_runs USING btree (thread, seq);
CREATE INDEX hookline_runs_writer_cancel_requested_idx ON public.hookline_runs USING btree (writer, cancel_requested) WHERE (status = 'running'::text);
CREATE INDEX hookline_threads_tenant_latest_run_idx ON public.hookline_threads USING btree (tenant, latest_run) WHERE (parent IS NULL);
CREATE INDEX hookline_threads_tenant_parent_idx ON public.hookline_threads USING btree (tenant, parent) WHERE (parent IS NOT NULL);
CREATE INDEX hookline_threads_updated_at_idx ON public.hookline_threads USING btree (updated_at);
ALTER TABLE ONLY public.hookline_frames
    ADD CONSTRAINT hookline_frames_run_fkey FOREIGN KEY (run) REFERENCES public.hookline_runs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.hookline_items
    ADD CONSTRAINT hookline_items_run_fkey FOREIGN KEY (run) REFERENCES public.hookline_runs(seq) ON DELETE CASCADE;
ALTER TABLE ONLY public.hookline_runs
    ADD CONSTRAINT hookline_runs_thread_fkey FOREIGN KEY (thread) REFERENCES public.hookline_threads(seq) ON DELETE CASCADE;
