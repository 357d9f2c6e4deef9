# Written by `npm run openapi`, from src/server/routes. Do not edit it.
openapi: 3.1.0
info:
  title: hookline
  version: "1"
  description: >-
    Runs LLM agents. Nothing that a model or a tool produces reaches a client unless it passed the hooks.


    A body is read as JSON whatever its content type. A query parameter that a route does not know is named in the
    response header `x-hookline-ignored`. The API grows by addition, so clients must tolerate new event types, item
    types, fields and enum values.
  license:
    name: MIT
    identifier: MIT
servers:
  - url: .
    description: Wherever this document is served.
  - url: http://localhost:8787
    description: The default of `hookline serve`.
security:
  - apiKey: []
  - {}
tags:
  - name: Runs
    description: Start, follow, approve and cancel runs.
  - name: Threads
    description: Conversations, as they were published.
  - name: People
    description: Who is calling, what they have spent and decided, and their data.
  - name: Protocols
    description: The same runs, for existing chat clients.
  - name: Server
    description: What the server serves, and how it is doing.
paths:
  /v1/runs:
    post:
      operationId: createRun
      tags:
        - Runs
      summary: Run an agent and wait
      parameters:
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/RunRequest"
      responses:
        "200":
          description: The run has ended or paused.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        "202":
          description: A `background` run has started, or the server is stopping and the run goes on without it.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          description: |-
            A blocking run failed with `over_budget`. Or, with no `run`:
            - `over_budget`: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`.
            - `rate_limited`: the tenant is over `limits.runsPerMinute`.
          headers:
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/FailedRun"
                  - $ref: "#/components/schemas/ErrorResponse"
        "500":
          description: |-
            A blocking run failed, other than in its model. Or, with no `run`:
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/FailedRun"
                  - $ref: "#/components/schemas/ErrorResponse"
        "502":
          description: A blocking run's model failed, or its answer did not fit.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/FailedRun"
        "503":
          $ref: "#/components/responses/Error503"
    get:
      operationId: listRuns
      tags:
        - Runs
      summary: List runs
      parameters:
        - name: limit
          in: query
          description: The most entries in the page.
          schema:
            default: 100
            type: integer
            minimum: 1
            maximum: 1000
        - name: cursor
          in: query
          description: The `nextCursor` of the page before.
          schema:
            type: string
            pattern: ^\d{1,15}$
        - name: user
          in: query
          description: Only this user's.
          schema:
            type: string
        - name: threadId
          in: query
          description: Only this thread's runs.
          schema:
            type: string
            pattern: ^[A-Za-z0-9._:-]{1,128}$
        - name: agent
          in: query
          description: Only this agent's runs.
          schema:
            type: string
            maxLength: 128
        - name: status
          in: query
          description: Only runs with this status.
          schema:
            type: string
            enum:
              - running
              - paused
              - completed
              - blocked
              - cancelled
              - failed
        - name: from
          in: query
          description: Only runs created on or after this UTC day, or instant.
          schema:
            type: string
        - name: to
          in: query
          description: Only runs created on or before this UTC day, or instant.
          schema:
            type: string
      responses:
        "200":
          description: Runs, newest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/RunPage"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/stream:
    post:
      operationId: streamRun
      tags:
        - Runs
      summary: Run an agent and stream its events
      parameters:
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/RunRequest"
      responses:
        "200":
          description: >-
            Server-sent events. Each has an integer `id` that rises within the run, an `event` that is its type, and one
            line of JSON:


            ```

            id: 4

            event: text.delta

            data: {"type":"text.delta","id":"b1","text":"Hello"}

            ```


            Hooks may rewrite or suppress any event. Exactly one terminal frame, `done` or `error`, ends the stream:
            without it the stream was cut. A `: ping` comment is sent after 5 s of silence.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            text/event-stream:
              schema:
                $ref: "#/components/schemas/Frame"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/{id}:
    get:
      operationId: getRun
      tags:
        - Runs
      summary: Read a run
      parameters:
        - name: id
          in: path
          required: true
          description: The run.
          schema:
            type: string
      responses:
        "200":
          description: The run.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/{id}/trace:
    get:
      operationId: getTrace
      tags:
        - Runs
      summary: See what a run's hooks did, and where its time went
      parameters:
        - name: id
          in: path
          required: true
          description: The run.
          schema:
            type: string
      responses:
        "200":
          description: The trace so far.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Trace"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/{id}/events:
    get:
      operationId: followRun
      tags:
        - Runs
      summary: Replay and follow a run's events
      description: Hooks are not run again. Asked from after a `paused` frame, it waits for the run to go on.
      parameters:
        - name: id
          in: path
          required: true
          description: The run.
          schema:
            type: string
        - name: after
          in: query
          description: Start after the frame with this id.
          schema:
            type: integer
            minimum: 0
        - name: Last-Event-ID
          in: header
          description: The same as `after`, and wins over it.
          schema:
            type: integer
            minimum: 0
      responses:
        "200":
          description: >-
            Server-sent events. Each has an integer `id` that rises within the run, an `event` that is its type, and one
            line of JSON:


            ```

            id: 4

            event: text.delta

            data: {"type":"text.delta","id":"b1","text":"Hello"}

            ```


            Hooks may rewrite or suppress any event. Exactly one terminal frame, `done` or `error`, ends the stream:
            without it the stream was cut. A `: ping` comment is sent after 5 s of silence.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            text/event-stream:
              schema:
                $ref: "#/components/schemas/Frame"
        "204":
          description: The run has ended, and no frame is left.
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/{id}/cancel:
    post:
      operationId: cancelRun
      tags:
        - Runs
      summary: Cancel a run
      description: A run that has already ended is left as it is.
      parameters:
        - name: id
          in: path
          required: true
          description: The run.
          schema:
            type: string
      responses:
        "200":
          description: The run.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/{id}/approvals/{approvalId}:
    post:
      operationId: decideApproval
      tags:
        - Runs
      summary: Approve or deny a call
      description: The run goes on once nothing else waits. Leaving does not stop it.
      parameters:
        - name: id
          in: path
          required: true
          description: The run.
          schema:
            type: string
        - name: approvalId
          in: path
          required: true
          description: One of the run's `approvals`.
          schema:
            type: string
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Decision"
      responses:
        "200":
          description: "The run when it next ends or pauses or, with `Accept: text/event-stream`, the rest of its frames."
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
            text/event-stream:
              schema:
                $ref: "#/components/schemas/Frame"
        "202":
          description: The server is stopping, and the run goes on without it.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "500":
          description: |-
            A blocking run failed, other than in its model. Or, with no `run`:
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/FailedRun"
                  - $ref: "#/components/schemas/ErrorResponse"
        "502":
          description: A blocking run's model failed, or its answer did not fit.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/FailedRun"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/runs/{id}/results:
    post:
      operationId: sendResults
      tags:
        - Runs
      summary: Give the results of calls that the client ran
      description: All are taken or none. The run goes on once nothing else waits.
      parameters:
        - name: id
          in: path
          required: true
          description: The run.
          schema:
            type: string
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Results"
      responses:
        "200":
          description: "The run when it next ends or pauses or, with `Accept: text/event-stream`, the rest of its frames."
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
            text/event-stream:
              schema:
                $ref: "#/components/schemas/Frame"
        "202":
          description: The server is stopping, and the run goes on without it.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Run"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "500":
          description: |-
            A blocking run failed, other than in its model. Or, with no `run`:
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          content:
            application/json:
              schema:
                anyOf:
                  - $ref: "#/components/schemas/FailedRun"
                  - $ref: "#/components/schemas/ErrorResponse"
        "502":
          description: A blocking run's model failed, or its answer did not fit.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-hookline-resumable:
              $ref: "#/components/headers/x-hookline-resumable"
            x-hookline-joined:
              $ref: "#/components/headers/x-hookline-joined"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/FailedRun"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/threads:
    get:
      operationId: listThreads
      tags:
        - Threads
      summary: List threads
      parameters:
        - name: limit
          in: query
          description: The most entries in the page.
          schema:
            default: 100
            type: integer
            minimum: 1
            maximum: 1000
        - name: cursor
          in: query
          description: The `nextCursor` of the page before.
          schema:
            type: string
            pattern: ^\d{1,15}$
        - name: user
          in: query
          description: Only this user's.
          schema:
            type: string
      responses:
        "200":
          description: Threads.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ThreadPage"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/threads/{id}:
    get:
      operationId: getThread
      tags:
        - Threads
      summary: Read a thread's title and owner
      parameters:
        - name: id
          in: path
          required: true
          description: The thread.
          schema:
            type: string
      responses:
        "200":
          description: The thread.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Thread"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
    patch:
      operationId: renameThread
      tags:
        - Threads
      summary: Set a thread's title
      parameters:
        - name: id
          in: path
          required: true
          description: The thread.
          schema:
            type: string
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Rename"
      responses:
        "200":
          description: The thread.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Thread"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "413":
          $ref: "#/components/responses/Error413"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      operationId: deleteThread
      tags:
        - Threads
      summary: Delete a thread, with its runs, items and frames
      description: A paused run is cancelled first. A running one makes this `thread_busy`.
      parameters:
        - name: id
          in: path
          required: true
          description: The thread.
          schema:
            type: string
      responses:
        "204":
          description: It is deleted.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/threads/{id}/items:
    get:
      operationId: listItems
      tags:
        - Threads
      summary: Read a thread's history
      parameters:
        - name: id
          in: path
          required: true
          description: The thread.
          schema:
            type: string
        - name: limit
          in: query
          description: The most entries in the page.
          schema:
            default: 100
            type: integer
            minimum: 1
            maximum: 1000
        - name: cursor
          in: query
          description: The `nextCursor` of the page before.
          schema:
            type: string
            pattern: ^\d{1,15}(\.\d{1,9})?$
      responses:
        "200":
          description: Items, oldest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ItemPage"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/files/{id}:
    get:
      operationId: getFile
      tags:
        - Threads
      summary: Download a file of a thread
      parameters:
        - name: id
          in: path
          required: true
          description: The `id` of one of an item's `files`.
          schema:
            type: string
      responses:
        "200":
          description: The file as an attachment. Text is as the filters left it.
          content:
            "*/*":
              schema:
                type: string
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/me:
    get:
      operationId: getMe
      tags:
        - People
      summary: Read the caller's identity
      responses:
        "200":
          description: Who the credentials name.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Me"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/usage:
    get:
      operationId: getUsage
      tags:
        - People
      summary: Add up runs, tokens and cost
      parameters:
        - name: by
          in: query
          description: "What to add up by: one key, or two."
          schema:
            default: day
            type: string
            enum:
              - user
              - agent
              - model
              - day
              - user,agent
              - user,model
              - user,day
              - agent,user
              - agent,model
              - agent,day
              - model,user
              - model,agent
              - model,day
              - day,user
              - day,agent
              - day,model
        - name: from
          in: query
          description: The first UTC day to count. An instant stands for its whole day.
          schema:
            type: string
            format: date
        - name: to
          in: query
          description: The last UTC day to count. An instant stands for its whole day.
          schema:
            type: string
            format: date
        - name: user
          in: query
          description: Only this user's.
          schema:
            type: string
      responses:
        "200":
          description: What the caller may see, in order of key.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/UsageReport"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/audit:
    get:
      operationId: listAudit
      tags:
        - People
      summary: List what hooks and approvers did
      description: For admins. An entry outlives its thread, but its `reason` does not.
      parameters:
        - name: limit
          in: query
          description: The most entries in the page.
          schema:
            default: 100
            type: integer
            minimum: 1
            maximum: 1000
        - name: cursor
          in: query
          description: The `nextCursor` of the page before.
          schema:
            type: string
            pattern: ^\d{1,15}\.\d{1,15}$
        - name: from
          in: query
          description: The first UTC day, or an instant.
          schema:
            type: string
        - name: to
          in: query
          description: The last UTC day, or an instant.
          schema:
            type: string
        - name: hook
          in: query
          description: Only this hook's.
          schema:
            type: string
            maxLength: 1024
        - name: action
          in: query
          description: Only entries with this action.
          schema:
            type: string
            enum:
              - block
              - ask
              - approve
              - deny
              - respond
              - retry
              - error
              - rewrite
              - suppress
        - name: agent
          in: query
          description: Only this agent's.
          schema:
            type: string
            maxLength: 1024
        - name: user
          in: query
          description: Only this user's.
          schema:
            type: string
            maxLength: 1024
        - name: runId
          in: query
          description: Only this run's.
          schema:
            type: string
            maxLength: 1024
        - name: enforced
          in: query
          description: Only what had effect, or only what had none.
          schema:
            type: boolean
      responses:
        "200":
          description: A page of the tenant's entries, newest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AuditPage"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/users/{user}:
    delete:
      operationId: eraseUser
      tags:
        - People
      summary: Erase a user's threads
      description: Unfinished runs are cancelled. The tenant's totals and audit log stay, without the user's name.
      parameters:
        - name: user
          in: path
          required: true
          description: The caller's own user, or for an admin any.
          schema:
            type: string
      responses:
        "204":
          description: They are erased.
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/users/{user}/export:
    get:
      operationId: exportUser
      tags:
        - People
      summary: Export a user's threads, runs, files and usage
      parameters:
        - name: user
          in: path
          required: true
          description: The caller's own user, or for an admin any.
          schema:
            type: string
      responses:
        "200":
          description: "Lines of `{ type, [type]: … }`: `thread`, `run`, `file`, `usage`, and `error` if it was cut short."
          content:
            application/x-ndjson:
              schema:
                type: string
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/chat/completions:
    post:
      operationId: createChatCompletion
      tags:
        - Protocols
      summary: Run an agent as an OpenAI chat completion
      description: Only the caller's own tool calls are shown. Fields that had no effect are named in `x-hookline-ignored`.
      parameters:
        - name: x-thread-id
          in: header
          description: Use this stored thread's history, and take only the last user message from the body.
          schema:
            type: string
            pattern: ^[A-Za-z0-9._:-]{1,128}$
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ChatCompletionRequest"
      responses:
        "200":
          description: The answer or, with `stream`, the protocol's events, which may end with an error.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ChatCompletion"
            text/event-stream:
              schema:
                $ref: "#/components/schemas/ChatCompletionChunk"
        "400":
          description: |-
            - `invalid_request`: the request is malformed; `details.fields` names each wrong field.
            - `unsupported`: the request has something that the agent does not accept, or the model cannot take.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "404":
          description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "409":
          description: |-
            - `approval_required`: the run is paused; `details` names it and its approvals.
            - `cancelled`: it was cancelled.
            - `thread_busy`: the thread has an unfinished run, named in `details.runId`.
            - `mode_not_allowed`: the agent does not serve this mode.
            - `no_event_log`: a blocking run was asked for as a stream.
            - `already_decided`: the approval or tool request no longer waits.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "413":
          description: "- `too_large`: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "422":
          description: "- `idempotency_mismatch`: the Idempotency-Key was used with a different request."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "429":
          description: |-
            - `over_budget`: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`.
            - `rate_limited`: the tenant is over `limits.runsPerMinute`.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "500":
          description: |-
            - A failure's code: the run failed, other than in its model.
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "502":
          description: |-
            - `model_error`: the run's model failed.
            - `invalid_output`: its answer did not fit the schema.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
  /v1/responses:
    post:
      operationId: createResponse
      tags:
        - Protocols
      summary: Run an agent as an OpenAI response
      description: Only the caller's own tool calls are shown. Fields that had no effect are named in `x-hookline-ignored`.
      parameters:
        - name: x-thread-id
          in: header
          description: Use this stored thread's history, and take only the last user message from the body.
          schema:
            type: string
            pattern: ^[A-Za-z0-9._:-]{1,128}$
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/ResponsesRequest"
      responses:
        "200":
          description: The answer or, with `stream`, the protocol's events, which may end with an error.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiResponse"
            text/event-stream:
              schema:
                $ref: "#/components/schemas/ProtocolEvent"
        "400":
          description: |-
            - `invalid_request`: the request is malformed; `details.fields` names each wrong field.
            - `unsupported`: the request has something that the agent does not accept, or the model cannot take.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "404":
          description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "409":
          description: |-
            - `approval_required`: the run is paused; `details` names it and its approvals.
            - `cancelled`: it was cancelled.
            - `thread_busy`: the thread has an unfinished run, named in `details.runId`.
            - `mode_not_allowed`: the agent does not serve this mode.
            - `no_event_log`: a blocking run was asked for as a stream.
            - `already_decided`: the approval or tool request no longer waits.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "413":
          description: "- `too_large`: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "422":
          description: "- `idempotency_mismatch`: the Idempotency-Key was used with a different request."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "429":
          description: |-
            - `over_budget`: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`.
            - `rate_limited`: the tenant is over `limits.runsPerMinute`.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "500":
          description: |-
            - A failure's code: the run failed, other than in its model.
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "502":
          description: |-
            - `model_error`: the run's model failed.
            - `invalid_output`: its answer did not fit the schema.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
  /v1/messages:
    post:
      operationId: createMessage
      tags:
        - Protocols
      summary: Run an agent as an Anthropic message
      description: Only the caller's own tool calls are shown. Fields that had no effect are named in `x-hookline-ignored`.
      parameters:
        - name: x-thread-id
          in: header
          description: Use this stored thread's history, and take only the last user message from the body.
          schema:
            type: string
            pattern: ^[A-Za-z0-9._:-]{1,128}$
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/MessagesRequest"
      responses:
        "200":
          description: The answer or, with `stream`, the protocol's events, which may end with an error.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicMessage"
            text/event-stream:
              schema:
                $ref: "#/components/schemas/ProtocolEvent"
        "400":
          description: |-
            - `invalid_request`: the request is malformed; `details.fields` names each wrong field.
            - `unsupported`: the request has something that the agent does not accept, or the model cannot take.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "404":
          description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "409":
          description: |-
            - `approval_required`: the run is paused; `details` names it and its approvals.
            - `cancelled`: it was cancelled.
            - `thread_busy`: the thread has an unfinished run, named in `details.runId`.
            - `mode_not_allowed`: the agent does not serve this mode.
            - `no_event_log`: a blocking run was asked for as a stream.
            - `already_decided`: the approval or tool request no longer waits.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "413":
          description: "- `too_large`: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "422":
          description: "- `idempotency_mismatch`: the Idempotency-Key was used with a different request."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "429":
          description: |-
            - `over_budget`: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`.
            - `rate_limited`: the tenant is over `limits.runsPerMinute`.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "500":
          description: |-
            - A failure's code: the run failed, other than in its model.
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "502":
          description: |-
            - `model_error`: the run's model failed.
            - `invalid_output`: its answer did not fit the schema.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
  /v1/messages/count_tokens:
    post:
      operationId: countMessageTokens
      tags:
        - Protocols
      summary: Estimate the tokens of an Anthropic request
      description: No model is asked, and the agent's own instructions and tools are not counted.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/MessagesRequest"
      responses:
        "200":
          description: The estimate.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/TokenCount"
        "400":
          description: |-
            - `invalid_request`: the request is malformed; `details.fields` names each wrong field.
            - `unsupported`: the request has something that the agent does not accept, or the model cannot take.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "404":
          description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "413":
          description: "- `too_large`: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "500":
          description: |-
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AnthropicError"
  /v1/embeddings:
    post:
      operationId: createEmbeddings
      tags:
        - Protocols
      summary: Embed texts, through an agent's hooks
      description: The agent must accept `passthrough`. Other fields go to the provider, whose refusal is relayed.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/EmbeddingsRequest"
      responses:
        "200":
          description: The provider's vectors.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Embeddings"
        "400":
          description: |-
            - `invalid_request`: the request is malformed; `details.fields` names each wrong field.
            - `unsupported`: the request has something that the agent does not accept, or the model cannot take.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "404":
          description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "409":
          description: |-
            - `thread_busy`: the thread has an unfinished run, named in `details.runId`.
            - `mode_not_allowed`: the agent does not serve this mode.
            - `no_event_log`: a blocking run was asked for as a stream.
            - `already_decided`: the approval or tool request no longer waits.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "413":
          description: "- `too_large`: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "429":
          description: |-
            - `over_budget`: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`.
            - `rate_limited`: the tenant is over `limits.runsPerMinute`.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "500":
          description: |-
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "502":
          description: "- `model_error`: the model failed, or the provider refused the server's key."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
  /v1/models:
    get:
      operationId: listModels
      tags:
        - Protocols
      summary: List what a protocol's `model` may be
      description: With an `anthropic-version` header, the answer and its errors are in Anthropic's form.
      responses:
        "200":
          description: The agents, and the keys of their `models`.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/ModelList"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "500":
          description: |-
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
  /v1/models/{id}:
    get:
      operationId: getModel
      tags:
        - Protocols
      summary: Read an agent, or a key of its `models`, as a model
      parameters:
        - name: id
          in: path
          required: true
          description: An agent's name, or a name that its `models` has.
          schema:
            type: string
      responses:
        "200":
          description: The model.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Model"
        "401":
          description: "- `unauthorized`: the key is missing or not valid."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "403":
          description: |-
            - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
            - `forbidden_origin`: the Origin or Host is not allowed.
            - `inbound_blocked`: a hook refused the request.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "404":
          description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "500":
          description: |-
            - `hook_error`: a hook failed before there was a run.
            - `secret_mismatch`: the paused run was sealed with another secret.
            - `internal_error`: the server failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
        "503":
          description: >-
            - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

            - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
            `limits.admissionMs`.

            - `store_error`: the store failed.
          headers:
            x-should-retry:
              $ref: "#/components/headers/x-should-retry"
            Retry-After:
              $ref: "#/components/headers/Retry-After"
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenAiError"
  /v1/ai-sdk/{agent}:
    post:
      operationId: streamUiMessage
      tags:
        - Protocols
      summary: Run an agent as an AI SDK UI message stream
      description: If a message answers approvals or client tools, their run goes on. Otherwise a new one starts.
      parameters:
        - name: agent
          in: path
          required: true
          description: The agent's name.
          schema:
            type: string
        - name: x-thread-id
          in: header
          description: Use this stored thread's history, and take only the last user message from the body.
          schema:
            type: string
            pattern: ^[A-Za-z0-9._:-]{1,128}$
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
        - name: x-ai-sdk-version
          in: header
          description: The page's version of `ai`, such as `7.1.5`. What older versions cannot take is left out.
          schema:
            type: string
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/UiChatRequest"
      responses:
        "200":
          description: Parts, of which the last is `finish` or `error`, and then `[DONE]`.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-vercel-ai-ui-message-stream:
              $ref: "#/components/headers/x-vercel-ai-ui-message-stream"
          content:
            text/event-stream:
              schema:
                $ref: "#/components/schemas/ProtocolEvent"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/ai-sdk/{agent}/{chatId}/messages:
    get:
      operationId: listUiMessages
      tags:
        - Protocols
      summary: Read a chat's history
      description: "A reply that is still running is left out: the stream has it."
      parameters:
        - name: agent
          in: path
          required: true
          description: The agent's name.
          schema:
            type: string
        - name: chatId
          in: path
          required: true
          description: The `id` that `useChat` sends. The agent must accept `thread`.
          schema:
            type: string
      responses:
        "200":
          description: The messages, oldest first.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/UiMessages"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/ai-sdk/{agent}/{chatId}/stream:
    get:
      operationId: resumeUiMessage
      tags:
        - Protocols
      summary: Follow a chat's reply from its start
      parameters:
        - name: agent
          in: path
          required: true
          description: The agent's name.
          schema:
            type: string
        - name: chatId
          in: path
          required: true
          description: The `id` that `useChat` sends. The agent must accept `thread`.
          schema:
            type: string
        - name: x-ai-sdk-version
          in: header
          description: The page's version of `ai`, such as `7.1.5`. What older versions cannot take is left out.
          schema:
            type: string
      responses:
        "200":
          description: Parts, of which the last is `finish` or `error`, and then `[DONE]`.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
            x-vercel-ai-ui-message-stream:
              $ref: "#/components/headers/x-vercel-ai-ui-message-stream"
          content:
            text/event-stream:
              schema:
                $ref: "#/components/schemas/ProtocolEvent"
        "204":
          description: There is no reply to replay.
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
    delete:
      operationId: stopUiMessage
      tags:
        - Protocols
      summary: Cancel a chat's unfinished run
      parameters:
        - name: agent
          in: path
          required: true
          description: The agent's name.
          schema:
            type: string
        - name: chatId
          in: path
          required: true
          description: The `id` that `useChat` sends. The agent must accept `thread`.
          schema:
            type: string
      responses:
        "204":
          description: The run is cancelled, or there was none.
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/ag-ui/{agent}:
    post:
      operationId: streamAgUiRun
      tags:
        - Protocols
      summary: Run an agent over AG-UI
      description: With `resume` or the results of client tools, the paused run goes on. Otherwise a new one starts.
      parameters:
        - name: agent
          in: path
          required: true
          description: The agent's name.
          schema:
            type: string
        - name: x-thread-id
          in: header
          description: Use this stored thread's history, and take only the last user message from the body.
          schema:
            type: string
            pattern: ^[A-Za-z0-9._:-]{1,128}$
        - name: Idempotency-Key
          in: header
          description: A repeat gets the first request's run, or its replay.
          schema:
            type: string
            minLength: 1
            maxLength: 255
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/AgUiRequest"
      responses:
        "200":
          description: Events, ending with `RUN_FINISHED` or `RUN_ERROR`. A resume that does not fit gets only the latter.
          headers:
            x-run-id:
              $ref: "#/components/headers/x-run-id"
            x-thread-id:
              $ref: "#/components/headers/x-thread-id"
          content:
            text/event-stream:
              schema:
                $ref: "#/components/schemas/ProtocolEvent"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "409":
          $ref: "#/components/responses/Error409"
        "413":
          $ref: "#/components/responses/Error413"
        "422":
          $ref: "#/components/responses/Error422"
        "429":
          $ref: "#/components/responses/Error429"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /v1/agents:
    get:
      operationId: listAgents
      tags:
        - Server
      summary: List the agents, with their tools and hooks
      parameters:
        - name: internal
          in: query
          description: Also list the agents that only other agents run.
          schema:
            type: boolean
      responses:
        "200":
          description: Every agent that has routes.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/AgentPage"
        "400":
          $ref: "#/components/responses/Error400"
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /metrics:
    get:
      operationId: getMetrics
      tags:
        - Server
      summary: Read this process's metrics
      responses:
        "200":
          description: Prometheus's text format.
          content:
            text/plain:
              schema:
                type: string
        "401":
          $ref: "#/components/responses/Error401"
        "403":
          $ref: "#/components/responses/Error403"
        "500":
          $ref: "#/components/responses/Error500"
        "503":
          $ref: "#/components/responses/Error503"
  /healthz:
    get:
      operationId: getHealth
      tags:
        - Server
      summary: Whether the server takes runs
      security: []
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Health"
        "403":
          $ref: "#/components/responses/Error403"
        "503":
          $ref: "#/components/responses/Error503"
  /readyz:
    get:
      operationId: getReadiness
      tags:
        - Server
      summary: Whether the store can be written
      security: []
      responses:
        "200":
          description: It can.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Health"
        "403":
          $ref: "#/components/responses/Error403"
        "503":
          $ref: "#/components/responses/Error503"
  /openapi.yaml:
    get:
      operationId: getOpenApiYaml
      tags:
        - Server
      summary: This document, as YAML
      security: []
      responses:
        "200":
          description: The document.
          content:
            application/yaml:
              schema:
                type: string
        "403":
          $ref: "#/components/responses/Error403"
  /openapi.json:
    get:
      operationId: getOpenApiJson
      tags:
        - Server
      summary: This document, as JSON
      security: []
      responses:
        "200":
          description: The document.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/OpenApiDocument"
        "403":
          $ref: "#/components/responses/Error403"
  /console:
    get:
      operationId: getConsole
      tags:
        - Server
      summary: The web console
      security: []
      responses:
        "200":
          description: The web console.
          content:
            text/html:
              schema:
                type: string
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "503":
          description: The console has not been built.
          content:
            text/plain:
              schema:
                type: string
  /console/console.js:
    get:
      operationId: getConsoleScript
      tags:
        - Server
      summary: The console's script
      security: []
      responses:
        "200":
          description: The console's script.
          content:
            text/javascript:
              schema:
                type: string
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "503":
          description: The console has not been built.
          content:
            text/plain:
              schema:
                type: string
  /console/console.css:
    get:
      operationId: getConsoleStyles
      tags:
        - Server
      summary: The console's styles
      security: []
      responses:
        "200":
          description: The console's styles.
          content:
            text/css:
              schema:
                type: string
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "503":
          description: The console has not been built.
          content:
            text/plain:
              schema:
                type: string
  /console/icon.svg:
    get:
      operationId: getConsoleIcon
      tags:
        - Server
      summary: The console's icon
      security: []
      responses:
        "200":
          description: The console's icon.
          content:
            image/svg+xml:
              schema:
                type: string
        "403":
          $ref: "#/components/responses/Error403"
        "404":
          $ref: "#/components/responses/Error404"
        "503":
          description: The console has not been built.
          content:
            text/plain:
              schema:
                type: string
components:
  securitySchemes:
    apiKey:
      type: http
      scheme: bearer
      description: Needed if the server has `auth`. It names the tenant, and perhaps a user and a role.
  headers:
    x-run-id:
      description: The run.
      schema:
        type: string
    x-thread-id:
      description: The run's thread.
      schema:
        type: string
    x-hookline-resumable:
      description: Whether the run outlives its server, or will once it is decided.
      schema:
        type: boolean
    x-hookline-joined:
      description: Whether this request's input joined a run that another request started.
      schema:
        type: boolean
    x-should-retry:
      description: "`false` if a repeat could run tools again, or cannot succeed."
      schema:
        type: string
    x-vercel-ai-ui-message-stream:
      description: The protocol's version.
      schema:
        const: v1
    Retry-After:
      description: Seconds to wait.
      schema:
        type: integer
  responses:
    Error400:
      description: |-
        - `invalid_request`: the request is malformed; `details.fields` names each wrong field.
        - `unsupported`: the request has something that the agent does not accept, or the model cannot take.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            invalid_request:
              value:
                error:
                  code: invalid_request
                  message: the request is malformed; `details.fields` names each wrong field
            unsupported:
              value:
                error:
                  code: unsupported
                  message: the request has something that the agent does not accept, or the model cannot take
    Error401:
      description: "- `unauthorized`: the key is missing or not valid."
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            unauthorized:
              value:
                error:
                  code: unauthorized
                  message: the key is missing or not valid
    Error403:
      description: |-
        - `forbidden`: these credentials may not decide this approval, join this run, or act as an admin.
        - `forbidden_origin`: the Origin or Host is not allowed.
        - `inbound_blocked`: a hook refused the request.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            forbidden:
              value:
                error:
                  code: forbidden
                  message: these credentials may not decide this approval, join this run, or act as an admin
            forbidden_origin:
              value:
                error:
                  code: forbidden_origin
                  message: the Origin or Host is not allowed
            inbound_blocked:
              value:
                error:
                  code: inbound_blocked
                  message: a hook refused the request
    Error404:
      description: "- `not_found`: there is no such agent, run, thread, file or wait for this caller."
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            not_found:
              value:
                error:
                  code: not_found
                  message: there is no such agent, run, thread, file or wait for this caller
    Error409:
      description: |-
        - `thread_busy`: the thread has an unfinished run, named in `details.runId`.
        - `mode_not_allowed`: the agent does not serve this mode.
        - `no_event_log`: a blocking run was asked for as a stream.
        - `already_decided`: the approval or tool request no longer waits.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            thread_busy:
              value:
                error:
                  code: thread_busy
                  message: the thread has an unfinished run, named in `details.runId`
            mode_not_allowed:
              value:
                error:
                  code: mode_not_allowed
                  message: the agent does not serve this mode
            no_event_log:
              value:
                error:
                  code: no_event_log
                  message: a blocking run was asked for as a stream
            already_decided:
              value:
                error:
                  code: already_decided
                  message: the approval or tool request no longer waits
    Error413:
      description: "- `too_large`: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`."
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            too_large:
              value:
                error:
                  code: too_large
                  message: the body is over `limits.bodyBytes`, or `limits.fileBodyBytes`
    Error422:
      description: "- `idempotency_mismatch`: the Idempotency-Key was used with a different request."
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            idempotency_mismatch:
              value:
                error:
                  code: idempotency_mismatch
                  message: the Idempotency-Key was used with a different request
    Error429:
      description: |-
        - `over_budget`: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`.
        - `rate_limited`: the tenant is over `limits.runsPerMinute`.
      headers:
        Retry-After:
          $ref: "#/components/headers/Retry-After"
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            over_budget:
              value:
                error:
                  code: over_budget
                  message: the tenant or the user is past `limits.tokensPerDay` or `limits.costPerDay`
            rate_limited:
              value:
                error:
                  code: rate_limited
                  message: the tenant is over `limits.runsPerMinute`
    Error500:
      description: |-
        - `hook_error`: a hook failed before there was a run.
        - `secret_mismatch`: the paused run was sealed with another secret.
        - `internal_error`: the server failed.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            hook_error:
              value:
                error:
                  code: hook_error
                  message: a hook failed before there was a run
            secret_mismatch:
              value:
                error:
                  code: secret_mismatch
                  message: the paused run was sealed with another secret
            internal_error:
              value:
                error:
                  code: internal_error
                  message: the server failed
    Error503:
      description: >-
        - `auth_unavailable`: credentials cannot be checked just now, as when a JWKS server is down.

        - `overloaded`: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted
        `limits.admissionMs`.

        - `store_error`: the store failed.
      headers:
        Retry-After:
          $ref: "#/components/headers/Retry-After"
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/ErrorResponse"
          examples:
            auth_unavailable:
              value:
                error:
                  code: auth_unavailable
                  message: credentials cannot be checked just now, as when a JWKS server is down
            overloaded:
              value:
                error:
                  code: overloaded
                  message: the server is at `limits.activeRuns` or is shutting down, or a budget's function outlasted `limits.admissionMs`
            store_error:
              value:
                error:
                  code: store_error
                  message: the store failed
  schemas:
    RunRequest:
      type: object
      properties:
        agent:
          description: May be left out when the server has one agent.
          type: string
        input:
          anyOf:
            - type: string
              minLength: 1
            - minItems: 1
              maxItems: 10000
              type: array
              items:
                type: object
                properties:
                  role:
                    type: string
                    enum:
                      - user
                      - assistant
                  content:
                    type: string
                  files:
                    description: On a user's message, for an agent that accepts `files`.
                    maxItems: 100
                    type: array
                    items:
                      $ref: "#/components/schemas/MessageFile"
                  toolCalls:
                    description: On an assistant's, for an agent that accepts `tools`.
                    maxItems: 1000
                    type: array
                    items:
                      type: object
                      properties:
                        callId:
                          type: string
                          maxLength: 1024
                        output: {}
                        error:
                          type: string
                        name:
                          type: string
                          pattern: ^[\w-]{1,128}$
                        input: {}
                        files:
                          description: What it returned beside its output, for an agent that accepts `files`. Never published.
                          maxItems: 100
                          type: array
                          items:
                            $ref: "#/components/schemas/MessageFile"
                      required:
                        - callId
                        - name
                        - input
                      additionalProperties: false
                required:
                  - role
                  - content
                additionalProperties: false
        threadId:
          description: Your own id, created on first use. Left out, one is made.
          type: string
          pattern: ^[A-Za-z0-9._:-]{1,128}$
        metadata:
          description: For hooks and tools. Not shown by any route.
          type: object
          additionalProperties: {}
        onDisconnect:
          description: What leaving does. The default is `cancel`.
          type: string
          enum:
            - cancel
            - continue
        background:
          description: Answer 202 at once, and run with no reader.
          type: boolean
        ifBusy:
          description: With `join`, the input joins the thread's unfinished run, if it has one. The default is `reject`.
          type: string
          enum:
            - reject
            - join
        mode:
          description: For a background run, which hooks guard it. The default is `stream`.
          type: string
          enum:
            - stream
            - blocking
        replace:
          description: A run's id. Its thread is rewound to just before it.
          type: string
          maxLength: 128
        instructions:
          description: Follow the agent's own, if it accepts `instructions`.
          type: string
        settings:
          description: If the agent accepts `settings`. Never `providerOptions`.
          type: object
          properties:
            temperature:
              type: number
            maxOutputTokens:
              type: integer
              minimum: 0
            topP:
              type: number
            topK:
              type: number
            presencePenalty:
              type: number
            frequencyPenalty:
              type: number
            stopSequences:
              type: array
              items:
                type: string
            seed:
              type: integer
            reasoningEffort:
              type: string
              maxLength: 32
            reasoningBudget:
              type: integer
              minimum: 0
            parallelToolCalls:
              type: boolean
            providerOptions:
              type: object
              additionalProperties: {}
          additionalProperties: false
        model:
          description: A name that the agent's `models` has, if it accepts `model`.
          type: string
        tools:
          description: For the caller to run, if the agent accepts `tools`.
          maxItems: 512
          type: array
          items:
            type: object
            properties:
              name:
                type: string
                pattern: ^[\w-]{1,128}$
              description:
                type: string
              parameters:
                description: A JSON Schema.
                type: object
                additionalProperties: {}
              strict:
                description: Has the provider hold the model to `parameters`, if it can.
                type: boolean
            required:
              - name
            additionalProperties: false
        toolChoice:
          description: If the agent accepts `tools`. A call is demanded only of the first step.
          anyOf:
            - type: string
              enum:
                - auto
                - none
                - required
            - type: object
              properties:
                name:
                  type: string
              required:
                - name
              additionalProperties: false
        output:
          description: A JSON Schema for the answer, if the agent accepts `output`.
          type: object
          properties:
            schema:
              type: object
              additionalProperties: {}
          required:
            - schema
          additionalProperties: false
      required:
        - input
      additionalProperties: false
      examples:
        - input: hello
    Decision:
      type: object
      properties:
        decision:
          type: string
          enum:
            - approve
            - deny
        reason:
          description: Told to the model on a denial.
          type: string
        input:
          description: Other arguments to approve. A value that is as it was shown keeps the saved one.
        remember:
          description: Also approves the thread's later asks with the same `rememberAs`.
          type: boolean
      required:
        - decision
      additionalProperties: false
      examples:
        - decision: approve
    Results:
      type: object
      properties:
        results:
          minItems: 1
          maxItems: 1000
          type: array
          items:
            $ref: "#/components/schemas/ClientResult"
      required:
        - results
      additionalProperties: false
      examples:
        - results:
            - callId: a1B2c3D4e
              output: Paris
    ClientResult:
      type: object
      properties:
        callId:
          type: string
          maxLength: 1024
        output: {}
        error:
          type: string
      required:
        - callId
      additionalProperties: false
    Rename:
      type: object
      properties:
        title:
          type: string
          minLength: 1
          maxLength: 200
      required:
        - title
      additionalProperties: false
      examples:
        - title: Order A17
    MessageFile:
      type: object
      properties:
        mediaType:
          type: string
          minLength: 1
          maxLength: 255
        name:
          type: string
          maxLength: 255
        data:
          type: string
          description: The bytes, in base64.
      required:
        - mediaType
        - data
      additionalProperties: false
    FileInfo:
      type: object
      properties:
        id:
          type: string
        mediaType:
          type: string
        name:
          type:
            - string
            - "null"
        bytes:
          type: integer
          minimum: 0
      required:
        - id
        - mediaType
        - name
        - bytes
      description: A stored file. `GET /v1/files/{id}` gives its bytes.
    Me:
      type: object
      properties:
        tenant:
          type: string
        user:
          type:
            - string
            - "null"
        role:
          anyOf:
            - type: string
              enum:
                - user
                - approver
                - admin
            - type: "null"
        canApprove:
          type: boolean
          description: Whether it may decide other people's calls.
      required:
        - tenant
        - user
        - role
        - canApprove
    UsageRow:
      type: object
      properties:
        key:
          description: Null for what has no user or model, or whose user was erased.
          type:
            - string
            - "null"
        keys:
          description: If two keys were asked for, both, in that order. `key` is then the first.
          type: array
          items:
            type:
              - string
              - "null"
        runs:
          type: integer
        inputTokens:
          type: integer
        outputTokens:
          type: integer
        cachedInputTokens:
          type: integer
        cacheWriteTokens:
          type: integer
        reasoningTokens:
          type: integer
        estimatedTokens:
          type: integer
          description: How many of the input and output tokens are estimates.
        cost:
          description: In US dollars. Absent if no call had a price.
          type: number
          minimum: 0
        unpricedTokens:
          description: How many of the input and output tokens `cost` leaves out, if any.
          type: integer
          minimum: 0
      required:
        - key
        - runs
        - inputTokens
        - outputTokens
        - cachedInputTokens
        - cacheWriteTokens
        - reasoningTokens
        - estimatedTokens
    UsageReport:
      type: object
      properties:
        data:
          type: array
          items:
            $ref: "#/components/schemas/UsageRow"
      required:
        - data
    AuditEntry:
      type: object
      properties:
        id:
          type: string
        at:
          type: string
          format: date-time
        action:
          type: string
          enum:
            - block
            - ask
            - approve
            - deny
            - respond
            - retry
            - error
            - rewrite
            - suppress
        hook:
          description: "For a decision, the first hook that asked: null if it asked before 0.3.0."
          type:
            - string
            - "null"
        point:
          type: string
        enforced:
          type: boolean
          description: "False if the hook has `enforce: false`, so that this had no effect."
        agent:
          type: string
        user:
          description: Who started the run or sent the request, unless they have been erased.
          type:
            - string
            - "null"
        runId:
          description: Null for a request that was refused.
          type:
            - string
            - "null"
        threadId:
          type:
            - string
            - "null"
        tool:
          type: string
        reason:
          description: As the filters left it, cut to 500 characters. It goes with its thread.
          type: string
        by:
          description: "Who decided: null at expiry, or if their key names no user. Absent if an approval was remembered."
          type:
            - string
            - "null"
        count:
          description: How many rewrites, suppressions or refusals the entry stands for.
          type: integer
        rules:
          description: The matches by rule, for a hook that counts them.
          type: object
          additionalProperties:
            type: integer
      required:
        - id
        - at
        - action
        - hook
        - point
        - enforced
        - agent
        - user
        - runId
        - threadId
      description: Something that a hook did or would have done, or that a person decided.
    AuditPage:
      type: object
      properties:
        data:
          type: array
          items:
            $ref: "#/components/schemas/AuditEntry"
        nextCursor:
          description: Null on the last page.
          type:
            - string
            - "null"
      required:
        - data
        - nextCursor
    DecisionRecord:
      type: object
      properties:
        approvalId:
          type: string
        callId:
          type: string
        decision:
          type: string
          enum:
            - approve
            - deny
        by:
          description: The user who decided. Null at expiry, or if their key names no user.
          type:
            - string
            - "null"
        reason:
          type:
            - string
            - "null"
        at:
          type: string
          format: date-time
        edited:
          description: The decider changed the call's arguments.
          type: boolean
          const: true
      required:
        - approvalId
        - callId
        - decision
        - by
        - reason
        - at
    ToolRequest:
      type: object
      properties:
        callId:
          type: string
        name:
          type: string
        input: {}
        native:
          description: Under passthrough, what else the provider said of the call, such as its id.
          type: object
          additionalProperties: {}
        spacing:
          description: Under passthrough, the white space before each token of its arguments.
          type: string
      required:
        - callId
        - name
        - input
      description: A call that the hooks have let through, for the client to run.
    Run:
      type: object
      properties:
        id:
          type: string
        threadId:
          type: string
        parentRunId:
          description: "The run that started this one: as a sub-agent, or for a call that it did not wait for."
          type:
            - string
            - "null"
        agent:
          type: string
        user:
          description: Who started it.
          type:
            - string
            - "null"
        model:
          description: The model that last answered.
          type:
            - string
            - "null"
        requestedModel:
          description: "The `model` of its request: a name that the agent's `models` has."
          type: string
        mode:
          type: string
          enum:
            - stream
            - blocking
        status:
          type: string
          enum:
            - running
            - paused
            - completed
            - blocked
            - cancelled
            - failed
        stopReason:
          anyOf:
            - type: string
              enum:
                - end
                - max_steps
                - max_tokens
                - content_filter
                - hook
                - blocked
                - cancelled
                - error
            - type: "null"
        stopSequence:
          description: The one of its `stopSequences` that ended the answer.
          type: string
        reason:
          description: Why the run was blocked.
          type: string
        output:
          type: string
        object:
          description: For typed output, `output` parsed.
        usage:
          $ref: "#/components/schemas/Usage"
        approvals:
          type: array
          items:
            $ref: "#/components/schemas/Approval"
          description: Those that still wait.
        toolRequests:
          type: array
          items:
            $ref: "#/components/schemas/ToolRequest"
          description: The calls that wait for the client's result.
        decisions:
          type: array
          items:
            $ref: "#/components/schemas/DecisionRecord"
        error:
          anyOf:
            - $ref: "#/components/schemas/Failure"
            - type: "null"
        messageId:
          description: A chat client's own id for the message that started it.
          type: string
        transcript:
          description: Nobody asked for its text, so none of that is stored.
          type: boolean
          const: false
        replaces:
          description: The request's `replace`. It takes effect once the input is stored.
          type: string
        replacedBy:
          description: The run that rewound the thread to before this one.
          type: string
        createdAt:
          type: string
          format: date-time
        endedAt:
          anyOf:
            - type: string
              format: date-time
            - type: "null"
        items:
          type: array
          items:
            $ref: "#/components/schemas/Item"
      required:
        - id
        - threadId
        - parentRunId
        - agent
        - user
        - model
        - mode
        - status
        - stopReason
        - output
        - usage
        - approvals
        - toolRequests
        - decisions
        - error
        - createdAt
        - endedAt
        - items
      examples:
        - id: run_0my2my7uk2CriCT19ZuMue
          threadId: ticket-1042
          parentRunId: null
          agent: support
          user: null
          model: qwen3
          mode: blocking
          status: completed
          stopReason: end
          output: It ships today.
          usage:
            inputTokens: 42
            outputTokens: 9
          approvals: []
          toolRequests: []
          decisions: []
          error: null
          createdAt: 2026-01-15T09:30:00.000Z
          endedAt: 2026-01-15T09:30:02.000Z
          items:
            - id: item_1
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-15T09:30:00.000Z
              type: message
              role: user
              text: Where is order A17?
            - id: item_2
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-15T09:30:02.000Z
              type: message
              role: assistant
              text: It ships today.
        - id: run_0my2my7uk2CriCT19ZuMue
          threadId: ticket-1042
          parentRunId: null
          agent: support
          user: null
          model: qwen3
          mode: blocking
          status: paused
          stopReason: null
          output: ""
          usage:
            inputTokens: 42
            outputTokens: 9
          approvals:
            - approvalId: approval_0my2my7uk2CriCT19ZuMue_Zr4t8WqB1xNc
              callId: k3Yp9QzLm
              name: order
              input:
                id: A17
              reason: Orders need a second look.
              altered: false
          toolRequests: []
          decisions: []
          error: null
          createdAt: 2026-01-15T09:30:00.000Z
          endedAt: null
          items:
            - id: item_1
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-15T09:30:00.000Z
              type: message
              role: user
              text: Where is order A17?
            - id: item_2
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-15T09:30:00.000Z
              type: tool_call
              callId: k3Yp9QzLm
              name: order
              input:
                id: A17
    RunSummary:
      type: object
      properties:
        id:
          type: string
        threadId:
          type: string
        parentRunId:
          description: "The run that started this one: as a sub-agent, or for a call that it did not wait for."
          type:
            - string
            - "null"
        agent:
          type: string
        user:
          description: Who started it.
          type:
            - string
            - "null"
        model:
          description: The model that last answered.
          type:
            - string
            - "null"
        requestedModel:
          description: "The `model` of its request: a name that the agent's `models` has."
          type: string
        mode:
          type: string
          enum:
            - stream
            - blocking
        status:
          type: string
          enum:
            - running
            - paused
            - completed
            - blocked
            - cancelled
            - failed
        stopReason:
          anyOf:
            - type: string
              enum:
                - end
                - max_steps
                - max_tokens
                - content_filter
                - hook
                - blocked
                - cancelled
                - error
            - type: "null"
        stopSequence:
          description: The one of its `stopSequences` that ended the answer.
          type: string
        reason:
          description: Why the run was blocked.
          type: string
        output:
          type: string
        object:
          description: For typed output, `output` parsed.
        usage:
          $ref: "#/components/schemas/Usage"
        approvals:
          type: array
          items:
            $ref: "#/components/schemas/Approval"
          description: Those that still wait.
        toolRequests:
          type: array
          items:
            $ref: "#/components/schemas/ToolRequest"
          description: The calls that wait for the client's result.
        decisions:
          type: array
          items:
            $ref: "#/components/schemas/DecisionRecord"
        error:
          anyOf:
            - $ref: "#/components/schemas/Failure"
            - type: "null"
        messageId:
          description: A chat client's own id for the message that started it.
          type: string
        transcript:
          description: Nobody asked for its text, so none of that is stored.
          type: boolean
          const: false
        replaces:
          description: The request's `replace`. It takes effect once the input is stored.
          type: string
        replacedBy:
          description: The run that rewound the thread to before this one.
          type: string
        createdAt:
          type: string
          format: date-time
        endedAt:
          anyOf:
            - type: string
              format: date-time
            - type: "null"
      required:
        - id
        - threadId
        - parentRunId
        - agent
        - user
        - model
        - mode
        - status
        - stopReason
        - output
        - usage
        - approvals
        - toolRequests
        - decisions
        - error
        - createdAt
        - endedAt
      description: A run without its items.
    RunPage:
      type: object
      properties:
        data:
          type: array
          items:
            $ref: "#/components/schemas/RunSummary"
        nextCursor:
          description: Null on the last page.
          type:
            - string
            - "null"
      required:
        - data
        - nextCursor
      examples:
        - data:
            - id: run_0my2my7uk2CriCT19ZuMue
              threadId: ticket-1042
              parentRunId: null
              agent: support
              user: null
              model: qwen3
              mode: blocking
              status: completed
              stopReason: end
              output: It ships today.
              usage:
                inputTokens: 42
                outputTokens: 9
              approvals: []
              toolRequests: []
              decisions: []
              error: null
              createdAt: 2026-01-15T09:30:00.000Z
              endedAt: 2026-01-15T09:30:02.000Z
          nextCursor: null
    Item:
      oneOf:
        - $ref: "#/components/schemas/MessageItem"
        - $ref: "#/components/schemas/ReasoningItem"
        - $ref: "#/components/schemas/ToolCallItem"
        - $ref: "#/components/schemas/ToolResultItem"
      description: One entry in a thread's history, as it was published.
      discriminator:
        propertyName: type
        mapping:
          message: "#/components/schemas/MessageItem"
          reasoning: "#/components/schemas/ReasoningItem"
          tool_call: "#/components/schemas/ToolCallItem"
          tool_result: "#/components/schemas/ToolResultItem"
    ItemPage:
      type: object
      properties:
        data:
          type: array
          items:
            $ref: "#/components/schemas/Item"
        nextCursor:
          description: Null on the last page.
          type:
            - string
            - "null"
      required:
        - data
        - nextCursor
      examples:
        - data:
            - id: item_1
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-15T09:30:00.000Z
              type: message
              role: user
              text: Where is order A17?
            - id: item_2
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-15T09:30:02.000Z
              type: message
              role: assistant
              text: It ships today.
          nextCursor: null
    Thread:
      type: object
      properties:
        id:
          type: string
        title:
          description: The start of its first user message, until one is set.
          type:
            - string
            - "null"
        user:
          description: "Its owner: the user who began it."
          type:
            - string
            - "null"
        createdAt:
          type: string
          format: date-time
        updatedAt:
          type: string
          format: date-time
      required:
        - id
        - title
        - user
        - createdAt
        - updatedAt
    ThreadPage:
      type: object
      properties:
        data:
          type: array
          items:
            $ref: "#/components/schemas/Thread"
        nextCursor:
          description: Null on the last page.
          type:
            - string
            - "null"
      required:
        - data
        - nextCursor
      examples:
        - data:
            - id: ticket-1042
              title: Where is order A17?
              user: null
              createdAt: 2026-01-15T09:30:00.000Z
              updatedAt: 2026-01-15T09:30:02.000Z
          nextCursor: null
    Agent:
      type: object
      properties:
        name:
          type: string
        description:
          type:
            - string
            - "null"
        model:
          type: string
        models:
          description: The keys of its `models` that have a model, if any do.
          type: array
          items:
            type: string
        modelPatterns:
          description: Those that have a function. Each ends in `*`, and stands for any name with that start.
          type: array
          items:
            type: string
        accepts:
          type: array
          items:
            type: string
            enum:
              - instructions
              - settings
              - model
              - tools
              - output
              - files
              - thread
              - passthrough
              - hostedTools
        modes:
          type: array
          items:
            type: string
            enum:
              - stream
              - blocking
        resume:
          description: Its runs may outlive their process.
          type: boolean
          const: true
        internal:
          description: "Only for other agents to run: no route serves it."
          type: boolean
        tools:
          type: array
          items:
            type: object
            properties:
              name:
                type: string
              description:
                type: string
              client:
                description: The client runs it.
                type: boolean
                const: true
              agent:
                description: The sub-agent that it runs.
                type: string
            required:
              - name
              - description
        hooks:
          type: array
          items:
            type: object
            properties:
              point:
                type: string
              name:
                type: string
              modes:
                type: array
                items:
                  type: string
                  enum:
                    - stream
                    - blocking
              match:
                type: array
                items:
                  type: string
              events:
                type: array
                items:
                  type: string
              enforced:
                description: "It has `enforce: false`, and guards nothing."
                type: boolean
                const: false
            required:
              - point
              - name
              - modes
          description: The chain, by point and then in order, with the modes that each entry guards.
      required:
        - name
        - description
        - model
        - modes
        - tools
        - hooks
    AgentPage:
      type: object
      properties:
        data:
          type: array
          items:
            $ref: "#/components/schemas/Agent"
        nextCursor:
          description: Null on the last page.
          type:
            - string
            - "null"
      required:
        - data
        - nextCursor
    Approval:
      type: object
      properties:
        approvalId:
          type: string
        callId:
          type: string
        name:
          type: string
        input: {}
        reason:
          type: string
        altered:
          type: boolean
          description: A hook changed the name or input shown, so it is not exactly what will run.
        by:
          description: The run's own user may decide it.
          type: string
          const: user
        rememberAs:
          description: "What `remember: true` would approve for the rest of the thread."
          type: string
      required:
        - approvalId
        - callId
        - name
        - input
        - reason
        - altered
    Usage:
      type: object
      properties:
        inputTokens:
          type: integer
          minimum: 0
        outputTokens:
          type: integer
          minimum: 0
        cachedInputTokens:
          description: The part of `inputTokens` that was read from the provider's cache.
          type: integer
          minimum: 0
        cacheWriteTokens:
          description: The part of `inputTokens` that was written to the provider's cache.
          type: integer
          minimum: 0
        reasoningTokens:
          description: The part of `outputTokens` that was spent on reasoning.
          type: integer
          minimum: 0
        cost:
          description: In US dollars. Absent if no call had a price.
          type: number
          minimum: 0
        unpricedTokens:
          description: How many of the input and output tokens `cost` leaves out, if any.
          type: integer
          minimum: 0
        estimated:
          description: A call was cut short, or its provider gave no count, so its tokens are an estimate.
          type: boolean
          const: true
      required:
        - inputTokens
        - outputTokens
      description: Tokens as the provider reports them, cached input included.
    Trace:
      type: object
      properties:
        hooks:
          type: array
          items:
            $ref: "#/components/schemas/HookTrace"
        spans:
          type: array
          items:
            $ref: "#/components/schemas/Span"
        noMetadata:
          description: Its `ctx.metadata` was empty, so a replay knows what hooks read there.
          type: boolean
          const: true
        partial:
          description: "Spans are missing: the run lost its server."
          type: boolean
          const: true
      required:
        - hooks
        - spans
      description: Names, counts and times. Never text from before a hook.
    HookTrace:
      type: object
      properties:
        name:
          type: string
        point:
          type: string
        enforced:
          description: "The hook has `enforce: false`, so none of this had any effect."
          type: boolean
          const: false
        calls:
          type: integer
        rewrites:
          type: integer
        suppressions:
          type: integer
        decisions:
          type: integer
        failures:
          type: integer
        failure:
          description: How it last failed, such as `threw` or `timed out after 50 ms`.
          type: string
        ms:
          type: number
          description: Time spent in the hook. For `onEvent` and `onText` it is estimated from a sample.
        matches:
          description: The matches by rule, for a hook that counts them.
          type: object
          additionalProperties:
            type: integer
        restorations:
          description: By tool, the real values that a mask put into its calls.
          type: object
          additionalProperties:
            type: integer
      required:
        - name
        - point
        - calls
        - rewrites
        - suppressions
        - decisions
        - failures
        - ms
      description: What one hook did at one point.
    Span:
      oneOf:
        - type: object
          properties:
            type:
              type: string
              const: step
            step:
              type: integer
            startMs:
              type: number
              description: Since the run was created.
            ms:
              description: Time spent working. Null if it has not finished.
              type:
                - number
                - "null"
            waitedMs:
              description: Time spent paused, for a person or the client. It is not part of `ms`.
              type: number
            usage:
              anyOf:
                - $ref: "#/components/schemas/Usage"
                - type: "null"
          required:
            - type
            - step
            - startMs
            - ms
            - usage
        - type: object
          properties:
            type:
              type: string
              const: tool
            callId:
              type: string
            name:
              type: string
            startMs:
              type: number
              description: Since the run was created.
            ms:
              description: Time spent working. Null if it has not finished.
              type:
                - number
                - "null"
            waitedMs:
              description: Time spent paused, for a person or the client. It is not part of `ms`.
              type: number
            status:
              anyOf:
                - type: string
                  enum:
                    - ok
                    - error
                    - blocked
                    - denied
                - type: "null"
              description: Null until it has finished, or if a hook kept its result from clients.
            runId:
              description: The sub-agent's run.
              type: string
          required:
            - type
            - callId
            - name
            - startMs
            - ms
            - status
    Health:
      type: object
      properties:
        status:
          type: string
          const: ok
      required:
        - status
    OpenApiDocument:
      type: object
      properties: {}
      additionalProperties: {}
    Error:
      type: object
      properties:
        code:
          type: string
        message:
          type: string
        details:
          type: object
          additionalProperties: {}
      required:
        - code
        - message
    Failure:
      type: object
      properties:
        code:
          type: string
          enum:
            - run_event_hook_error
            - hook_error
            - model_error
            - invalid_output
            - store_error
            - interrupted
            - over_budget
        label:
          type: string
          description: The failure in words, such as `run event hook error`.
        hook:
          description: The hook that failed.
          type: string
        message:
          type: string
      required:
        - code
        - label
        - message
    ErrorResponse:
      type: object
      properties:
        error:
          $ref: "#/components/schemas/Error"
      required:
        - error
    FailedRun:
      type: object
      properties:
        error:
          $ref: "#/components/schemas/Failure"
        run:
          $ref: "#/components/schemas/Run"
      required:
        - error
        - run
      description: The answer for a blocking run that has failed.
    Frame:
      anyOf:
        - $ref: "#/components/schemas/RunEvent"
        - $ref: "#/components/schemas/TerminalFrame"
      description: The `data` of one server-sent event.
    RunEvent:
      oneOf:
        - $ref: "#/components/schemas/RunStartEvent"
        - $ref: "#/components/schemas/RunResumedEvent"
        - $ref: "#/components/schemas/InputJoinedEvent"
        - $ref: "#/components/schemas/StepStartEvent"
        - $ref: "#/components/schemas/ContextCompactedEvent"
        - $ref: "#/components/schemas/ContextRepairedEvent"
        - $ref: "#/components/schemas/ContextInfoEvent"
        - $ref: "#/components/schemas/TextDeltaEvent"
        - $ref: "#/components/schemas/ReasoningDeltaEvent"
        - $ref: "#/components/schemas/ToolStartEvent"
        - $ref: "#/components/schemas/ToolDeltaEvent"
        - $ref: "#/components/schemas/ToolCallEvent"
        - $ref: "#/components/schemas/ToolResultEvent"
        - $ref: "#/components/schemas/ApprovalRequestEvent"
        - $ref: "#/components/schemas/ToolRequestEvent"
        - $ref: "#/components/schemas/NativeStartEvent"
        - $ref: "#/components/schemas/NativeEndEvent"
        - $ref: "#/components/schemas/CustomEvent"
        - $ref: "#/components/schemas/StepEndEvent"
        - $ref: "#/components/schemas/OutputReadyEvent"
        - $ref: "#/components/schemas/RunCompleteEvent"
        - $ref: "#/components/schemas/RunErrorEvent"
        - $ref: "#/components/schemas/RunCancelledEvent"
      discriminator:
        propertyName: type
        mapping:
          run.start: "#/components/schemas/RunStartEvent"
          run.resumed: "#/components/schemas/RunResumedEvent"
          input.joined: "#/components/schemas/InputJoinedEvent"
          step.start: "#/components/schemas/StepStartEvent"
          context.compacted: "#/components/schemas/ContextCompactedEvent"
          context.repaired: "#/components/schemas/ContextRepairedEvent"
          context.info: "#/components/schemas/ContextInfoEvent"
          text.delta: "#/components/schemas/TextDeltaEvent"
          reasoning.delta: "#/components/schemas/ReasoningDeltaEvent"
          tool.start: "#/components/schemas/ToolStartEvent"
          tool.delta: "#/components/schemas/ToolDeltaEvent"
          tool.call: "#/components/schemas/ToolCallEvent"
          tool.result: "#/components/schemas/ToolResultEvent"
          approval.request: "#/components/schemas/ApprovalRequestEvent"
          tool.request: "#/components/schemas/ToolRequestEvent"
          native.start: "#/components/schemas/NativeStartEvent"
          native.end: "#/components/schemas/NativeEndEvent"
          custom: "#/components/schemas/CustomEvent"
          step.end: "#/components/schemas/StepEndEvent"
          output.ready: "#/components/schemas/OutputReadyEvent"
          run.complete: "#/components/schemas/RunCompleteEvent"
          run.error: "#/components/schemas/RunErrorEvent"
          run.cancelled: "#/components/schemas/RunCancelledEvent"
    TerminalFrame:
      oneOf:
        - $ref: "#/components/schemas/DoneFrame"
        - $ref: "#/components/schemas/ErrorFrame"
      discriminator:
        propertyName: type
        mapping:
          done: "#/components/schemas/DoneFrame"
          error: "#/components/schemas/ErrorFrame"
    ChatCompletionRequest:
      type: object
      properties:
        model:
          description: An agent, or a key of its `models`. Not needed when there is one agent.
          type: string
        messages:
          maxItems: 10000
          type: array
          items:
            type: object
            properties:
              role:
                type: string
                enum:
                  - system
                  - developer
                  - user
                  - assistant
                  - tool
                  - function
              content:
                anyOf:
                  - anyOf:
                      - type: string
                      - type: array
                        items:
                          type: object
                          properties:
                            type:
                              type: string
                          required:
                            - type
                          additionalProperties: {}
                  - type: "null"
            required:
              - role
            additionalProperties: {}
        stream:
          description: Unless it is true, this is a blocking run.
          type:
            - boolean
            - "null"
        stream_options:
          anyOf:
            - type: object
              properties:
                include_usage:
                  type:
                    - boolean
                    - "null"
              additionalProperties: {}
            - type: "null"
        tools:
          description: Functions, if the agent accepts `tools`.
          anyOf:
            - maxItems: 512
              type: array
              items: {}
            - type: "null"
        tool_choice:
          description: If the agent accepts `tools`.
        functions:
          description: Must be empty.
          anyOf:
            - type: array
              items: {}
            - type: "null"
        temperature:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        top_p:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        parallel_tool_calls:
          description: If the agent accepts `settings`.
          type:
            - boolean
            - "null"
        max_tokens:
          description: If the agent accepts `settings`.
          anyOf:
            - type: integer
              exclusiveMinimum: 0
            - type: "null"
        max_completion_tokens:
          description: If the agent accepts `settings`.
          anyOf:
            - type: integer
              exclusiveMinimum: 0
            - type: "null"
        top_k:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        frequency_penalty:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        presence_penalty:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        seed:
          description: If the agent accepts `settings`.
          type:
            - integer
            - "null"
        stop:
          description: If the agent accepts `settings`.
          anyOf:
            - anyOf:
                - type: string
                - type: array
                  items:
                    type: string
            - type: "null"
        reasoning_effort:
          description: If the agent accepts `settings`.
          anyOf:
            - type: string
              maxLength: 32
            - type: "null"
        response_format:
          description: If the agent accepts `output`.
          anyOf:
            - oneOf:
                - type: object
                  properties:
                    type:
                      type: string
                      const: json_object
                  required:
                    - type
                - type: object
                  properties:
                    type:
                      type: string
                      const: json_schema
                    json_schema:
                      type: object
                      properties:
                        description:
                          type:
                            - string
                            - "null"
                        schema:
                          anyOf:
                            - type: object
                              additionalProperties: {}
                            - type: "null"
                  required:
                    - type
                    - json_schema
            - type: "null"
      required:
        - messages
      additionalProperties: {}
    ChatCompletion:
      type: object
      properties:
        id:
          type: string
        object:
          type: string
          const: chat.completion
        created:
          type: integer
        model:
          type: string
        choices:
          type: array
          items:
            type: object
            properties:
              index:
                type: integer
              message:
                type: object
                properties:
                  role:
                    type: string
                    const: assistant
                  content:
                    description: Null only beside `tool_calls`.
                    type:
                      - string
                      - "null"
                  refusal:
                    description: Set if a hook blocked the run.
                    type:
                      - string
                      - "null"
                  reasoning_content:
                    type: string
                  tool_calls:
                    description: For the caller to run.
                    type: array
                    items:
                      type: object
                      properties:
                        index:
                          type: integer
                        id:
                          type: string
                        type:
                          type: string
                          const: function
                        function:
                          type: object
                          properties:
                            name:
                              type: string
                            arguments:
                              type: string
                          required:
                            - name
                            - arguments
                      required:
                        - id
                        - type
                        - function
                required:
                  - role
                  - content
                  - refusal
              logprobs:
                type: "null"
              finish_reason:
                anyOf:
                  - type: string
                    enum:
                      - stop
                      - length
                      - content_filter
                      - tool_calls
                  - type: "null"
            required:
              - index
              - message
              - logprobs
              - finish_reason
        usage:
          anyOf:
            - type: object
              properties:
                prompt_tokens:
                  type: integer
                completion_tokens:
                  type: integer
                total_tokens:
                  type: integer
                prompt_tokens_details:
                  type: object
                  properties:
                    cached_tokens:
                      type: integer
                  required:
                    - cached_tokens
                completion_tokens_details:
                  type: object
                  properties:
                    reasoning_tokens:
                      type: integer
                  required:
                    - reasoning_tokens
              required:
                - prompt_tokens
                - completion_tokens
                - total_tokens
            - type: "null"
      required:
        - id
        - object
        - created
        - model
        - choices
    ChatCompletionChunk:
      anyOf:
        - type: object
          properties:
            id:
              type: string
            object:
              type: string
              const: chat.completion.chunk
            created:
              type: integer
            model:
              type: string
            choices:
              type: array
              items:
                type: object
                properties:
                  index:
                    type: integer
                  delta:
                    type: object
                    properties:
                      role:
                        type: string
                        const: assistant
                      content:
                        description: Null only beside `tool_calls`.
                        type:
                          - string
                          - "null"
                      refusal:
                        description: Set if a hook blocked the run.
                        type:
                          - string
                          - "null"
                      reasoning_content:
                        type: string
                      tool_calls:
                        description: For the caller to run.
                        type: array
                        items:
                          type: object
                          properties:
                            index:
                              type: integer
                            id:
                              type: string
                            type:
                              type: string
                              const: function
                            function:
                              type: object
                              properties:
                                name:
                                  type: string
                                arguments:
                                  type: string
                              required:
                                - name
                                - arguments
                          required:
                            - id
                            - type
                            - function
                  finish_reason:
                    anyOf:
                      - type: string
                        enum:
                          - stop
                          - length
                          - content_filter
                          - tool_calls
                      - type: "null"
                required:
                  - index
                  - delta
                  - finish_reason
            usage:
              anyOf:
                - type: object
                  properties:
                    prompt_tokens:
                      type: integer
                    completion_tokens:
                      type: integer
                    total_tokens:
                      type: integer
                    prompt_tokens_details:
                      type: object
                      properties:
                        cached_tokens:
                          type: integer
                      required:
                        - cached_tokens
                    completion_tokens_details:
                      type: object
                      properties:
                        reasoning_tokens:
                          type: integer
                      required:
                        - reasoning_tokens
                  required:
                    - prompt_tokens
                    - completion_tokens
                    - total_tokens
                - type: "null"
          required:
            - id
            - object
            - created
            - model
            - choices
        - $ref: "#/components/schemas/OpenAiError"
    OpenAiError:
      type: object
      properties:
        error:
          type: object
          properties:
            message:
              type: string
            type:
              type: string
            code:
              type: string
            param:
              type:
                - string
                - "null"
            details:
              type: object
              additionalProperties: {}
          required:
            - message
            - code
      required:
        - error
    Model:
      type: object
      properties:
        id:
          type: string
        object:
          type: string
          const: model
        created:
          type: integer
        owned_by:
          type: string
      required:
        - id
        - object
        - created
        - owned_by
    ModelList:
      type: object
      properties:
        object:
          type: string
          const: list
        data:
          type: array
          items:
            $ref: "#/components/schemas/Model"
      required:
        - object
        - data
    ResponsesRequest:
      type: object
      properties:
        model:
          description: An agent, or a key of its `models`. Not needed when there is one agent.
          type: string
        input:
          description: Needed unless the provider is sent a `prompt` or a `conversation`.
          anyOf:
            - type: string
            - maxItems: 10000
              type: array
              items:
                type: object
                properties:
                  type:
                    type:
                      - string
                      - "null"
                additionalProperties: {}
        instructions:
          description: If the agent accepts `instructions`.
          type:
            - string
            - "null"
        previous_response_id:
          description: A response of the caller's own, to continue from.
          anyOf:
            - type: string
              maxLength: 128
            - type: "null"
        include:
          anyOf:
            - type: array
              items:
                type: string
            - type: "null"
        stream:
          description: Unless it is true, this is a blocking run.
          type:
            - boolean
            - "null"
        tools:
          description: Functions, if the agent accepts `tools`.
          anyOf:
            - maxItems: 512
              type: array
              items: {}
            - type: "null"
        tool_choice:
          description: If the agent accepts `tools`.
        temperature:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        top_p:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        parallel_tool_calls:
          description: If the agent accepts `settings`.
          type:
            - boolean
            - "null"
        max_output_tokens:
          description: If the agent accepts `settings`.
          anyOf:
            - type: integer
              exclusiveMinimum: 0
            - type: "null"
        reasoning:
          anyOf:
            - type: object
              properties:
                effort:
                  description: If the agent accepts `settings`.
                  anyOf:
                    - type: string
                      maxLength: 32
                    - type: "null"
              additionalProperties: {}
            - type: "null"
        text:
          anyOf:
            - type: object
              properties:
                format:
                  description: If the agent accepts `output`.
                  anyOf:
                    - type: object
                      properties:
                        description:
                          type:
                            - string
                            - "null"
                        schema:
                          anyOf:
                            - type: object
                              additionalProperties: {}
                            - type: "null"
                        type:
                          type: string
                          enum:
                            - json_object
                            - json_schema
                      required:
                        - type
                    - type: "null"
              additionalProperties: {}
            - type: "null"
      additionalProperties: {}
    OpenAiResponse:
      type: object
      properties:
        id:
          type: string
        object:
          type: string
          const: response
        status:
          type: string
          enum:
            - completed
            - incomplete
        output:
          type: array
          items:
            type: object
            properties:
              type:
                type: string
                enum:
                  - message
                  - reasoning
                  - function_call
            required:
              - type
            additionalProperties: {}
        usage:
          type: object
          properties:
            input_tokens:
              type: integer
            output_tokens:
              type: integer
            total_tokens:
              type: integer
          required:
            - input_tokens
            - output_tokens
            - total_tokens
          additionalProperties: {}
      required:
        - id
        - object
        - status
        - output
        - usage
      additionalProperties: {}
    MessagesRequest:
      type: object
      properties:
        model:
          description: An agent, or a key of its `models`. Not needed when there is one agent.
          type: string
        messages:
          maxItems: 10000
          type: array
          items:
            type: object
            properties:
              role:
                type: string
                enum:
                  - user
                  - assistant
                  - system
              content:
                anyOf:
                  - type: string
                  - type: array
                    items:
                      type: object
                      properties:
                        type:
                          type: string
                      required:
                        - type
                      additionalProperties: {}
            required:
              - role
              - content
            additionalProperties: {}
        system:
          description: If the agent accepts `instructions`.
          anyOf:
            - anyOf:
                - type: string
                - type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                    required:
                      - type
                    additionalProperties: {}
            - type: "null"
        max_tokens:
          description: Ignored unless the agent accepts `settings`. 0 only fills the cache.
          anyOf:
            - type: integer
              minimum: 0
            - type: "null"
        thinking:
          anyOf:
            - type: object
              properties:
                type:
                  type: string
                budget_tokens:
                  anyOf:
                    - type: integer
                      exclusiveMinimum: 0
                    - type: "null"
                display:
                  type:
                    - string
                    - "null"
              required:
                - type
              additionalProperties: {}
            - type: "null"
        stream:
          description: Unless it is true, this is a blocking run.
          type:
            - boolean
            - "null"
        tools:
          description: If the agent accepts `tools`.
          anyOf:
            - maxItems: 512
              type: array
              items:
                type: object
                properties:
                  type:
                    type:
                      - string
                      - "null"
                additionalProperties: {}
            - type: "null"
        tool_choice:
          description: If the agent accepts `tools`.
          anyOf:
            - oneOf:
                - type: object
                  properties:
                    type:
                      type: string
                      enum:
                        - auto
                        - any
                        - none
                    disable_parallel_tool_use:
                      type:
                        - boolean
                        - "null"
                  required:
                    - type
                - type: object
                  properties:
                    type:
                      type: string
                      const: tool
                    name:
                      type: string
                    disable_parallel_tool_use:
                      type:
                        - boolean
                        - "null"
                  required:
                    - type
                    - name
            - type: "null"
        temperature:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        top_p:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        top_k:
          description: If the agent accepts `settings`.
          type:
            - number
            - "null"
        stop_sequences:
          description: If the agent accepts `settings`.
          anyOf:
            - type: array
              items:
                type: string
            - type: "null"
        output_config:
          anyOf:
            - type: object
              properties:
                effort:
                  description: If the agent accepts `settings`.
                  anyOf:
                    - type: string
                      maxLength: 32
                    - type: "null"
                format:
                  description: If the agent accepts `output`.
                  anyOf:
                    - type: object
                      properties:
                        type:
                          type: string
                          const: json_schema
                        schema:
                          type: object
                          additionalProperties: {}
                      required:
                        - type
                        - schema
                    - type: "null"
              additionalProperties: {}
            - type: "null"
        output_format:
          description: If the agent accepts `output`.
          anyOf:
            - type: object
              properties:
                type:
                  type: string
                  const: json_schema
                schema:
                  type: object
                  additionalProperties: {}
              required:
                - type
                - schema
            - type: "null"
      required:
        - messages
      additionalProperties: {}
    AnthropicMessage:
      type: object
      properties:
        id:
          type: string
        type:
          type: string
          const: message
        content:
          type: array
          items:
            type: object
            properties:
              type:
                type: string
                enum:
                  - text
                  - thinking
                  - tool_use
            required:
              - type
            additionalProperties: {}
        stop_reason:
          type: string
          enum:
            - end_turn
            - stop_sequence
            - tool_use
            - max_tokens
            - refusal
        usage:
          type: object
          properties:
            input_tokens:
              type: integer
            output_tokens:
              type: integer
          required:
            - input_tokens
            - output_tokens
          additionalProperties: {}
      required:
        - id
        - type
        - content
        - stop_reason
        - usage
      additionalProperties: {}
    AnthropicError:
      type: object
      properties:
        type:
          type: string
          const: error
        error:
          type: object
          properties:
            type:
              type: string
            message:
              type: string
            code:
              type: string
            details: {}
          required:
            - type
            - message
            - code
      required:
        - type
        - error
    TokenCount:
      type: object
      properties:
        input_tokens:
          type: integer
      required:
        - input_tokens
    EmbeddingsRequest:
      type: object
      properties:
        model:
          description: An agent, or a name that its `models` has.
          type: string
        input:
          anyOf:
            - type: string
            - minItems: 1
              maxItems: 2048
              type: array
              items:
                type: string
        encoding_format:
          anyOf:
            - type: string
              enum:
                - float
                - base64
            - type: "null"
        dimensions:
          anyOf:
            - type: integer
              exclusiveMinimum: 0
            - type: "null"
      required:
        - input
      additionalProperties: {}
      examples:
        - model: text-embedding-3-small
          input: hello
    Embeddings:
      type: object
      properties:
        object:
          type: string
          const: list
        data:
          type: array
          items:
            type: object
            properties:
              object:
                type: string
                const: embedding
              index:
                type: integer
              embedding:
                anyOf:
                  - type: array
                    items:
                      type: number
                  - type: string
            required:
              - object
              - index
              - embedding
        model:
          type: string
        usage:
          type: object
          properties:
            prompt_tokens:
              type: integer
            total_tokens:
              type: integer
          required:
            - prompt_tokens
            - total_tokens
      required:
        - object
        - data
        - model
        - usage
    UiChatRequest:
      type: object
      properties:
        id:
          description: The chat's id. It names the stored thread if the agent accepts `thread`.
        messages:
          maxItems: 10000
          type: array
          items:
            type: object
            properties:
              id:
                type: string
              role:
                type: string
                enum:
                  - system
                  - user
                  - assistant
              parts:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    text:
                      type: string
                    url:
                      description: A file, as a `data:` URL or as `…/messages` gave it.
                      type: string
                    mediaType:
                      type: string
                    filename:
                      type:
                        - string
                        - "null"
                    state:
                      type: string
                    toolCallId:
                      type: string
                    toolName:
                      type: string
                    providerExecuted:
                      type:
                        - boolean
                        - "null"
                    input: {}
                    output: {}
                    errorText:
                      type:
                        - string
                        - "null"
                    approval:
                      type: object
                      properties:
                        id:
                          type: string
                        approved:
                          type: boolean
                        reason:
                          type:
                            - string
                            - "null"
                      required:
                        - id
                  required:
                    - type
            required:
              - role
              - parts
        trigger:
          description: "`regenerate-message` replaces the last question's run."
        messageId:
          description: The user's message that is edited, or the assistant's that goes on.
        tools:
          description: "For the page to run, if the agent accepts `tools`: a list, or an object by name."
          anyOf:
            - anyOf:
                - type: array
                  items: {}
                - type: object
                  additionalProperties: {}
            - type: "null"
      required:
        - messages
      additionalProperties: {}
      description: It may also have a run request's `metadata`, `instructions`, `settings`, `model` and `output`.
      examples:
        - messages:
            - id: m1
              role: user
              parts:
                - type: text
                  text: hello
    UiMessages:
      type: array
      items:
        type: object
        properties:
          id:
            type: string
          role:
            type: string
            enum:
              - user
              - assistant
          metadata:
            type: object
            additionalProperties: {}
          parts:
            type: array
            items:
              type: object
              properties:
                type:
                  type: string
              required:
                - type
              additionalProperties: {}
        required:
          - id
          - role
          - parts
      description: The AI SDK's `UIMessage[]`.
    AgUiRequest:
      type: object
      properties:
        threadId:
          description: It names the stored thread if the agent accepts `thread`. Otherwise it is only echoed.
          type: string
        runId:
          description: It is echoed. With `resume` and a stored thread, a repeat of it gives the same run.
          type: string
        protocolVersion:
          description: Without it, a run ends only in ways that were known before 1.0.
        messages:
          maxItems: 10000
          type: array
          items:
            oneOf:
              - type: object
                properties:
                  id:
                    type: string
                  role:
                    type: string
                    enum:
                      - system
                      - developer
                      - user
                  content:
                    anyOf:
                      - anyOf:
                          - type: string
                          - type: array
                            items:
                              type: object
                              properties:
                                type:
                                  type: string
                                text:
                                  type: string
                                source:
                                  type: object
                                  properties:
                                    type:
                                      type: string
                                    value:
                                      type: string
                                    mimeType:
                                      type: string
                                  required:
                                    - type
                                    - value
                                metadata: {}
                                data:
                                  type: string
                                url:
                                  type: string
                                mimeType:
                                  type: string
                                filename:
                                  type: string
                              required:
                                - type
                      - type: "null"
                required:
                  - role
              - type: object
                properties:
                  id:
                    type: string
                  role:
                    type: string
                    const: assistant
                  content:
                    anyOf:
                      - anyOf:
                          - type: string
                          - type: array
                            items:
                              type: object
                              properties:
                                type:
                                  type: string
                                text:
                                  type: string
                                source:
                                  type: object
                                  properties:
                                    type:
                                      type: string
                                    value:
                                      type: string
                                    mimeType:
                                      type: string
                                  required:
                                    - type
                                    - value
                                metadata: {}
                                data:
                                  type: string
                                url:
                                  type: string
                                mimeType:
                                  type: string
                                filename:
                                  type: string
                              required:
                                - type
                      - type: "null"
                  toolCalls:
                    anyOf:
                      - type: array
                        items:
                          type: object
                          properties:
                            id:
                              type: string
                            function:
                              type: object
                              properties:
                                name:
                                  type: string
                                arguments:
                                  type: string
                              required:
                                - name
                          required:
                            - id
                      - type: "null"
                required:
                  - role
              - type: object
                properties:
                  id:
                    type: string
                  role:
                    type: string
                    const: tool
                  toolCallId:
                    type: string
                  content: {}
                  error:
                    type:
                      - string
                      - "null"
                required:
                  - role
              - type: object
                properties:
                  id:
                    type: string
                  role:
                    type: string
                    enum:
                      - activity
                      - reasoning
                required:
                  - role
        tools:
          description: For the client to run, if the agent accepts `tools`.
          anyOf:
            - type: array
              items: {}
            - type: "null"
        forwardedProps:
          description: It may have a run request's `metadata`, `instructions`, `settings`, `model` and `output`.
        resume:
          description: An answer to each interrupt of the last response.
          anyOf:
            - type: array
              items:
                oneOf:
                  - type: object
                    properties:
                      interruptId:
                        type: string
                      status:
                        type: string
                        const: resolved
                      payload:
                        type: object
                        properties:
                          approved:
                            type: boolean
                          reason:
                            type: string
                        required:
                          - approved
                    required:
                      - interruptId
                      - status
                      - payload
                  - type: object
                    properties:
                      interruptId:
                        type: string
                      status:
                        type: string
                        const: cancelled
                    required:
                      - interruptId
                      - status
            - type: "null"
      required:
        - messages
      additionalProperties: {}
      examples:
        - threadId: t1
          runId: r1
          messages:
            - id: m1
              role: user
              content: hello
    ProtocolEvent:
      type: object
      properties:
        type:
          type: string
      required:
        - type
      additionalProperties: {}
      description: A part or an event, as its protocol defines it.
    RunStartEvent:
      type: object
      properties:
        type:
          type: string
          const: run.start
        runId:
          type: string
        threadId:
          type: string
        agent:
          type: string
        model:
          type: string
      required:
        - type
        - runId
        - threadId
        - agent
        - model
      description: The run began.
      examples:
        - type: run.start
          runId: run_0my2my7uk2CriCT19ZuMue
          threadId: ticket-1042
          agent: support
          model: qwen3
    RunResumedEvent:
      type: object
      properties:
        type:
          type: string
          const: run.resumed
        attempt:
          type: integer
          minimum: 0
          description: How often that has happened to it.
        discarded:
          type: array
          items:
            type: string
          description: The blocks that were cut. They are in no item, output or history.
      required:
        - type
        - attempt
        - discarded
      description: The run lost its server, and goes on in another.
      examples:
        - type: run.resumed
          attempt: 1
          discarded:
            - b1
    InputJoinedEvent:
      type: object
      properties:
        type:
          type: string
          const: input.joined
        items:
          type: array
          items:
            $ref: "#/components/schemas/Item"
      required:
        - type
        - items
      description: "Input joined the run: a later request's, or the outcome of a call that did not wait."
      examples:
        - type: input.joined
          items:
            - id: item_0my2my7uk2CriCT19ZuMue_j5f0c2b9e41aa_0
              runId: run_0my2my7uk2CriCT19ZuMue
              createdAt: 2026-01-31T09:30:00.000Z
              type: message
              role: user
              text: And order B4?
    StepStartEvent:
      type: object
      properties:
        type:
          type: string
          const: step.start
        step:
          type: integer
          minimum: 0
      required:
        - type
        - step
      description: A model call is about to be made.
      examples:
        - type: step.start
          step: 1
    ContextCompactedEvent:
      type: object
      properties:
        type:
          type: string
          const: context.compacted
        messagesBefore:
          type: integer
          minimum: 0
        messagesAfter:
          type: integer
          minimum: 0
      required:
        - type
        - messagesBefore
        - messagesAfter
      description: Old history was replaced by a summary.
      examples:
        - type: context.compacted
          messagesBefore: 40
          messagesAfter: 7
    ContextRepairedEvent:
      type: object
      properties:
        type:
          type: string
          const: context.repaired
        reason:
          type: string
          enum:
            - blocked
            - flagged
            - rejected
          description: A hook blocked it, the provider's content policy flagged it, or the provider rejected it.
        messages:
          type: integer
          minimum: 0
          description: How many messages and results were left out.
        files:
          type: integer
          minimum: 0
          description: How many files were left out.
      required:
        - type
        - reason
        - messages
        - files
      description: The context was refused, and is sent again with notes in place of some of it.
      examples:
        - type: context.repaired
          reason: rejected
          messages: 0
          files: 1
    ContextInfoEvent:
      type: object
      properties:
        type:
          type: string
          const: context.info
        step:
          type: integer
          minimum: 0
        messages:
          type: integer
          minimum: 0
        estimatedTokens:
          type: integer
          minimum: 0
        truncatedChars:
          description: How much compaction has cut out of messages that were too long.
          type: integer
          minimum: 0
      required:
        - type
        - step
        - messages
        - estimatedTokens
      description: The size of what the model is sent.
      examples:
        - type: context.info
          step: 1
          messages: 1
          estimatedTokens: 12
    TextDeltaEvent:
      type: object
      properties:
        type:
          type: string
          const: text.delta
        id:
          type: string
          description: The block that this text belongs to.
        text:
          type: string
      required:
        - type
        - id
        - text
      description: A piece of the answer.
      examples:
        - type: text.delta
          id: b2
          text: It ships
    ReasoningDeltaEvent:
      type: object
      properties:
        type:
          type: string
          const: reasoning.delta
        id:
          type: string
          description: The block that this text belongs to.
        text:
          type: string
      required:
        - type
        - id
        - text
      description: A piece of the model's reasoning.
      examples:
        - type: reasoning.delta
          id: b1
          text: I need the order.
    ToolStartEvent:
      type: object
      properties:
        type:
          type: string
          const: tool.start
        callId:
          type: string
        name:
          type: string
      required:
        - type
        - callId
        - name
      description: The model began a tool call.
      examples:
        - type: tool.start
          callId: k3Yp9QzLm
          name: order
    ToolDeltaEvent:
      type: object
      properties:
        type:
          type: string
          const: tool.delta
        callId:
          type: string
        text:
          type: string
      required:
        - type
        - callId
        - text
      description: A piece of a call's arguments.
      examples:
        - type: tool.delta
          callId: k3Yp9QzLm
          text: '{"id":'
    ToolCallEvent:
      type: object
      properties:
        type:
          type: string
          const: tool.call
        callId:
          type: string
        name:
          type: string
        input: {}
      required:
        - type
        - callId
        - name
        - input
      description: A whole call, as the model made it.
      examples:
        - type: tool.call
          callId: k3Yp9QzLm
          name: order
          input:
            id: A17
    ToolResultEvent:
      type: object
      properties:
        type:
          type: string
          const: tool.result
        callId:
          type: string
        name:
          type: string
        status:
          type: string
          enum:
            - ok
            - error
            - blocked
            - denied
        output: {}
        editedInput:
          description: The arguments that a decider sent in place of the model's.
        pendingRunId:
          description: The call has not run. It awaits approval in this run.
          type: string
      required:
        - type
        - callId
        - name
        - status
        - output
      description: How a call ended.
      examples:
        - type: tool.result
          callId: k3Yp9QzLm
          name: order
          status: ok
          output:
            ships: today
    ApprovalRequestEvent:
      type: object
      properties:
        type:
          type: string
          const: approval.request
        approvalId:
          type: string
        callId:
          type: string
        name:
          type: string
        input: {}
        reason:
          type: string
        altered:
          type: boolean
          description: A hook changed the name or input shown, so it is not exactly what will run.
        by:
          description: The run's own user may decide it.
          type: string
          const: user
        rememberAs:
          description: "What `remember: true` would approve for the rest of the thread."
          type: string
      required:
        - type
        - approvalId
        - callId
        - name
        - input
        - reason
        - altered
      description: A call waits for a person's decision.
      examples:
        - type: approval.request
          approvalId: approval_0my2my7uk2CriCT19ZuMue_Zr4t8WqB1xNc
          callId: k3Yp9QzLm
          name: order
          input:
            id: A17
          reason: Orders need a second look.
          altered: false
    ToolRequestEvent:
      type: object
      properties:
        type:
          type: string
          const: tool.request
        callId:
          type: string
        name:
          type: string
        input: {}
        native:
          description: Under passthrough, what else the provider said of the call, such as its id.
          type: object
          additionalProperties: {}
        spacing:
          description: Under passthrough, the white space before each token of its arguments.
          type: string
      required:
        - type
        - callId
        - name
        - input
      description: A call waits for the client to run it.
      examples:
        - type: tool.request
          callId: k3Yp9QzLm
          name: order
          input:
            id: A17
    NativeStartEvent:
      type: object
      properties:
        type:
          type: string
          const: native.start
        of:
          type: string
          enum:
            - reply
            - item
            - text
            - reasoning
        id:
          description: For text or reasoning, the block that its deltas name.
          type: string
        fields:
          type: object
          additionalProperties: {}
          description: What the provider said of it, in its own format, without the text of any deltas.
      required:
        - type
        - of
        - fields
      description: Under passthrough, a reply or a part of one began.
      examples:
        - type: native.start
          of: text
          id: b2
          fields:
            type: text
            text: ""
    NativeEndEvent:
      type: object
      properties:
        type:
          type: string
          const: native.end
        of:
          type: string
          enum:
            - reply
            - item
            - text
            - reasoning
        id:
          description: For text or reasoning, the block that its deltas name.
          type: string
        fields:
          type: object
          additionalProperties: {}
          description: What the provider said of it, in its own format, without the text of any deltas.
      required:
        - type
        - of
        - fields
      description: Under passthrough, a reply or a part of one ended.
      examples:
        - type: native.end
          of: reply
          fields:
            delta:
              stop_reason: end_turn
            usage:
              output_tokens: 3
    CustomEvent:
      type: object
      properties:
        type:
          type: string
          const: custom
        name:
          type: string
        data: {}
      required:
        - type
        - name
        - data
      description: Sent by `ctx.emit`.
      examples:
        - type: custom
          name: progress
          data:
            percent: 50
    StepEndEvent:
      type: object
      properties:
        type:
          type: string
          const: step.end
        step:
          type: integer
          minimum: 0
        finishReason:
          type: string
          enum:
            - stop
            - tool_calls
            - length
            - content_filter
            - other
        usage:
          $ref: "#/components/schemas/Usage"
      required:
        - type
        - step
        - finishReason
        - usage
      description: The step's model call and tools have finished.
      examples:
        - type: step.end
          step: 1
          finishReason: stop
          usage:
            inputTokens: 42
            outputTokens: 9
    OutputReadyEvent:
      type: object
      properties:
        type:
          type: string
          const: output.ready
        output:
          type: string
        object:
          description: For typed output, `output` parsed.
      required:
        - type
        - output
      description: The run's output.
      examples:
        - type: output.ready
          output: It ships today.
    RunCompleteEvent:
      type: object
      properties:
        type:
          type: string
          const: run.complete
        runId:
          type: string
        status:
          type: string
          enum:
            - completed
            - blocked
        stopReason:
          type: string
          enum:
            - end
            - max_steps
            - max_tokens
            - content_filter
            - hook
            - blocked
            - cancelled
            - error
        stopSequence:
          description: The one of its `stopSequences` that ended the answer.
          type: string
        output:
          type: string
        object:
          description: For typed output, `output` parsed.
        usage:
          $ref: "#/components/schemas/Usage"
        reason:
          description: Why the run was blocked.
          type: string
      required:
        - type
        - runId
        - status
        - stopReason
        - output
        - usage
      description: The run completed or was blocked.
      examples:
        - type: run.complete
          runId: run_0my2my7uk2CriCT19ZuMue
          status: completed
          stopReason: end
          output: It ships today.
          usage:
            inputTokens: 42
            outputTokens: 9
    RunErrorEvent:
      type: object
      properties:
        type:
          type: string
          const: run.error
        code:
          type: string
          enum:
            - run_event_hook_error
            - hook_error
            - model_error
            - invalid_output
            - store_error
            - interrupted
            - over_budget
        message:
          type: string
        refusal:
          description: Under passthrough, how the provider refused the call.
          type: object
          properties:
            status:
              type: integer
            fields:
              type: object
              additionalProperties:
                type: string
              description: "Its `type`, `code` and `param`, and `kind: overflow` for a request that is too long."
            headers:
              type: object
              additionalProperties:
                type: string
              description: Those that say when to try again.
          required:
            - status
            - fields
            - headers
      required:
        - type
        - code
        - message
      description: The model or a hook failed.
      examples:
        - type: run.error
          code: model_error
          message: "the provider sent an error: overloaded"
    RunCancelledEvent:
      type: object
      properties:
        type:
          type: string
          const: run.cancelled
        reason:
          type: string
      required:
        - type
        - reason
      description: The run was cancelled.
      examples:
        - type: run.cancelled
          reason: cancelled by request
    DoneFrame:
      type: object
      properties:
        type:
          type: string
          const: done
        runId:
          type: string
        status:
          type: string
          enum:
            - completed
            - paused
            - blocked
            - cancelled
      required:
        - type
        - runId
        - status
      description: Ends a stream whose run did not fail.
      examples:
        - type: done
          runId: run_0my2my7uk2CriCT19ZuMue
          status: completed
    ErrorFrame:
      type: object
      properties:
        type:
          type: string
          const: error
        runId:
          type: string
        code:
          type: string
          enum:
            - run_event_hook_error
            - hook_error
            - model_error
            - invalid_output
            - store_error
            - interrupted
            - over_budget
        label:
          type: string
          description: The failure in words, such as `run event hook error`.
        hook:
          description: The hook that failed.
          type: string
        message:
          type: string
      required:
        - type
        - runId
        - code
        - label
        - message
      description: Ends a stream whose run failed.
      examples:
        - type: error
          runId: run_0my2my7uk2CriCT19ZuMue
          code: run_event_hook_error
          label: run event hook error
          hook: shout
          message: 'run event hook error: hook "shout" failed: it threw'
    MessageItem:
      type: object
      properties:
        id:
          type: string
        runId:
          type: string
        createdAt:
          type: string
          format: date-time
        type:
          type: string
          const: message
        role:
          type: string
          enum:
            - user
            - assistant
        text:
          type: string
        files:
          type: array
          items:
            $ref: "#/components/schemas/FileInfo"
        author:
          description: Who wrote a message of the input, if the caller did not.
          type: string
          enum:
            - hook
            - model
      required:
        - id
        - runId
        - createdAt
        - type
        - role
        - text
    ReasoningItem:
      type: object
      properties:
        id:
          type: string
        runId:
          type: string
        createdAt:
          type: string
          format: date-time
        type:
          type: string
          const: reasoning
        text:
          type: string
      required:
        - id
        - runId
        - createdAt
        - type
        - text
    ToolCallItem:
      type: object
      properties:
        id:
          type: string
        runId:
          type: string
        createdAt:
          type: string
          format: date-time
        type:
          type: string
          const: tool_call
        callId:
          type: string
        name:
          type: string
        input: {}
      required:
        - id
        - runId
        - createdAt
        - type
        - callId
        - name
        - input
    ToolResultItem:
      type: object
      properties:
        id:
          type: string
        runId:
          type: string
        createdAt:
          type: string
          format: date-time
        type:
          type: string
          const: tool_result
        callId:
          type: string
        name:
          type: string
        status:
          type: string
          enum:
            - ok
            - error
            - blocked
            - denied
        output: {}
        editedInput:
          description: The arguments that a decider sent in place of the model's.
        pendingRunId:
          description: The call has not run. It awaits approval in this run.
          type: string
        outcomeOf:
          description: This is the outcome of the call that awaited approval in this run.
          type: string
      required:
        - id
        - runId
        - createdAt
        - type
        - callId
        - name
        - status
        - output
