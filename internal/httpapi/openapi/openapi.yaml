openapi: 3.0.3
info:
  title: Gapless
  version: "1"
  description: |
    A gap-free feed of the events committed to a PostgreSQL table. Every committed event reaches a subscriber exactly
    once, or the subscriber is told to reload.

    Ids are 64-bit integers, and the numbers in rows are not rounded: read both with a parser that keeps them exact.
    Later releases may add fields and error codes.

    A path that is not listed here gets 404 `not_found`, and a method that is not listed gets 405 `method_not_allowed`,
    each with an `ErrorBody`. A feed's routes refuse a parameter or a field that they do not know, unless
    it is a parameter whose name starts with `_`. The routes under `/v1/follow/` are for sidecars alone, and are not
    described here.

    A request's body and its headers may each have just over 2 MiB, and must arrive within 30 s and 10 s. A reader that
    takes no bytes for 30 s is cut off. A slow reader's rows may be dropped from memory and read again; if they have
    been pruned or changed by then, the connection is broken in mid-answer. Ask again with the same cursor.
  license:
    name: Apache-2.0
servers:
  - url: /
security:
  - {}
  - bearer: []
  - basic: []
tags:
  - name: feed
    description: Reading events.
  - name: waits
    description: Named subscribers, and waiting for them.
  - name: consumers
    description: |
      Named cursors in the database, each with one holder at a time. To hold one takes the rights `read` and `wait`,
      and to reset, skip or drop takes `admin`. `/v1/status` lists them.
  - name: operations
    description: Watching the sidecar.

paths:
  /v1/feeds/{feed}/events:
    parameters:
      - $ref: "#/components/parameters/feed"
    get:
      operationId: getEvents
      tags: [feed]
      summary: Read the next batch of events
      parameters:
        - {name: cursor, in: query, required: true, schema: {$ref: "#/components/schemas/Start"}}
        - $ref: "#/components/parameters/limit"
        - {name: wait, in: query, schema: {$ref: "#/components/schemas/LongPoll"}}
        - $ref: "#/components/parameters/order"
        - $ref: "#/components/parameters/pack"
        - $ref: "#/components/parameters/table"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/subscriber"
        - $ref: "#/components/parameters/instance"
        - $ref: "#/components/parameters/ack"
      responses:
        "200": {$ref: "#/components/responses/Batch"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "409": {$ref: "#/components/responses/CursorAhead"}
        "410": {$ref: "#/components/responses/SnapshotRequired"}
        "503": {$ref: "#/components/responses/Unavailable"}
    post:
      operationId: postEvents
      tags: [feed]
      summary: Read the next batch of events, with a cursor too long for a URL
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/EventsRequest"}
      responses:
        "200": {$ref: "#/components/responses/Batch"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "409": {$ref: "#/components/responses/CursorAhead"}
        "410": {$ref: "#/components/responses/SnapshotRequired"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/stream:
    parameters:
      - $ref: "#/components/parameters/feed"
    get:
      operationId: streamEvents
      tags: [feed]
      summary: Follow the feed as server-sent events
      parameters:
        - name: cursor
          in: query
          description: Required unless `Last-Event-ID` is sent.
          schema: {$ref: "#/components/schemas/Start"}
        - name: Last-Event-ID
          in: header
          description: The `id` of the last event received. It takes the place of `cursor`.
          schema: {$ref: "#/components/schemas/Cursor"}
        - name: wait
          in: query
          description: How long the stream stays quiet before a heartbeat.
          schema: {type: string, default: 3s}
        - $ref: "#/components/parameters/limit"
        - $ref: "#/components/parameters/order"
        - $ref: "#/components/parameters/pack"
        - $ref: "#/components/parameters/table"
        - $ref: "#/components/parameters/scope"
        - $ref: "#/components/parameters/subscriber"
        - $ref: "#/components/parameters/instance"
        - $ref: "#/components/parameters/ack"
      responses:
        "200":
          description: |
            `event: batch` has a `Batch` as its `data` and the batch's cursor as its `id`; an empty batch is the
            heartbeat. `event: error` has an `ErrorBody` as its `data` and ends the stream. It also comes if a reload
            takes away the token or its rights.

            An `EventSource` cannot show an HTTP error to its page. So with `Accept: text/event-stream`, what would
            be a 409, 410 or 503 comes as that event instead.
          content:
            text/event-stream:
              schema: {type: string}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "409": {$ref: "#/components/responses/CursorAhead"}
        "410": {$ref: "#/components/responses/SnapshotRequired"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/rows:
    parameters:
      - $ref: "#/components/parameters/feed"
    get:
      operationId: getRows
      tags: [feed]
      summary: Read events by id
      parameters:
        - name: ids
          in: query
          required: true
          description: |
            Up to 10,000 ids and ascending ranges, separated by commas. The answer may have 10,000 rows and 64 MiB.
            A token with scopes may ask for 10,000 ids in all. An id whose event has been pruned gets 410.
          example: 10-11,13
          schema: {type: string}
      responses:
        "200":
          description: The events that have these ids.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Rows"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "410": {$ref: "#/components/responses/SnapshotRequired"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/snapshot:
    parameters:
      - $ref: "#/components/parameters/feed"
    get:
      operationId: getSnapshot
      tags: [feed]
      summary: Read the feed's state tables, or its tracked tables, and a cursor from one instant
      parameters:
        - $ref: "#/components/parameters/table"
        - $ref: "#/components/parameters/scope"
      responses:
        "200":
          description: |
            One JSON value a line: a `SnapshotRow` for each row, then a `SnapshotEnd`. Without that last line the
            snapshot is incomplete; an `ErrorBody` may stand in its place and say why. While PostgreSQL has no row
            ready, spaces keep the connection alive, so a line can start with some.

            A snapshot may take an hour. Half of the sidecar's pool serves snapshots, 2 at once by default, and others
            wait up to 2 minutes for their turn. While any waits, a reader that takes no bytes for 10 s is cut off.

            At the first row that `to_jsonb` refuses, the sidecar reads that table again, more slowly, and skips what it
            has sent. The snapshot fails if a view then gives other rows, as one with `random()` does.
          content:
            application/x-ndjson:
              schema: {type: string}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/ack:
    parameters:
      - $ref: "#/components/parameters/feed"
    post:
      operationId: acknowledge
      tags: [waits]
      summary: Say how far a subscriber has applied the feed, and renew its lease
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AckRequest"}
      responses:
        "200":
          description: The acknowledgement is recorded.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/AckResponse"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "409": {$ref: "#/components/responses/CursorAhead"}
        "410": {$ref: "#/components/responses/SnapshotRequired"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/subscribers/{name}:
    parameters:
      - $ref: "#/components/parameters/feed"
      - {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    delete:
      operationId: leave
      tags: [waits]
      summary: Leave now, so that no writer waits for the lease to run out
      parameters:
        - $ref: "#/components/parameters/instance"
      responses:
        "204":
          description: The subscriber has left, or was not there.
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/wait:
    parameters:
      - $ref: "#/components/parameters/feed"
    post:
      operationId: wait
      tags: [waits]
      summary: Wait until subscribers have applied all that committed before this request
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/WaitRequest"}
      responses:
        "200":
          description: Everyone waited for has confirmed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/WaitResponse"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownFeed"}
        "409": {$ref: "#/components/responses/CannotComplete"}
        "503": {$ref: "#/components/responses/Unavailable"}
        "504": {$ref: "#/components/responses/WaitTimeout"}

  /v1/feeds/{feed}/consumers/{name}/hold:
    parameters:
      - $ref: "#/components/parameters/feed"
      - $ref: "#/components/parameters/consumer"
    post:
      operationId: holdConsumer
      tags: [consumers]
      summary: Take the consumer, which is made if it is new, unless another process holds it
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/HoldRequest"}
      responses:
        "200":
          description: The caller holds it, under a new epoch.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Hold"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownConsumer"}
        "409": {$ref: "#/components/responses/ConsumerConflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/consumers/{name}/advance:
    parameters:
      - $ref: "#/components/parameters/feed"
      - $ref: "#/components/parameters/consumer"
    post:
      operationId: advanceConsumer
      tags: [consumers]
      summary: Store a cursor, and renew the hold
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AdvanceRequest"}
      responses:
        "200":
          description: The hold is renewed.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Advanced"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownConsumer"}
        "409": {$ref: "#/components/responses/ConsumerConflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/consumers/{name}/release:
    parameters:
      - $ref: "#/components/parameters/feed"
      - $ref: "#/components/parameters/consumer"
    post:
      operationId: releaseConsumer
      tags: [consumers]
      summary: Store a cursor, and give the consumer up
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/AdvanceRequest"}
      responses:
        "200":
          description: Another process can take it now.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Advanced"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownConsumer"}
        "409": {$ref: "#/components/responses/ConsumerConflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/consumers/{name}/reset:
    parameters:
      - $ref: "#/components/parameters/feed"
      - $ref: "#/components/parameters/consumer"
    post:
      operationId: resetConsumer
      tags: [consumers]
      summary: Depose the holder, and say where the next one starts
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/ResetRequest"}
      responses:
        "204": {description: Done.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownConsumer"}
        "409": {$ref: "#/components/responses/ConsumerConflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/consumers/{name}/skip:
    parameters:
      - $ref: "#/components/parameters/feed"
      - $ref: "#/components/parameters/consumer"
    post:
      operationId: skipEvent
      tags: [consumers]
      summary: Let a sink leave out the event that its destination refuses
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SkipRequest"}
      responses:
        "204": {description: Done.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownConsumer"}
        "409": {$ref: "#/components/responses/ConsumerConflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/feeds/{feed}/consumers/{name}:
    parameters:
      - $ref: "#/components/parameters/feed"
      - $ref: "#/components/parameters/consumer"
    delete:
      operationId: dropConsumer
      tags: [consumers]
      summary: Forget the consumer, so that pruning no longer waits for it
      responses:
        "204": {description: Done.}
        "400": {$ref: "#/components/responses/BadRequest"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}
        "404": {$ref: "#/components/responses/UnknownConsumer"}
        "409": {$ref: "#/components/responses/ConsumerConflict"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /v1/status:
    get:
      operationId: getStatus
      tags: [operations]
      summary: Describe every feed, who holds its open ids, and its subscribers
      responses:
        "200":
          description: The sidecar's view of its feeds.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Status"}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /healthz:
    get:
      operationId: getHealth
      tags: [operations]
      summary: Ask whether the process serves
      security: []
      responses:
        "200": {$ref: "#/components/responses/OK"}

  /readyz:
    get:
      operationId: getReadiness
      tags: [operations]
      summary: Ask whether every feed was read recently
      description: It also fails while the `NOTIFY` queue is full and, with `wait` on, while waits are held after a start.
      security: []
      responses:
        "200": {$ref: "#/components/responses/OK"}
        "503": {$ref: "#/components/responses/Unavailable"}

  /metrics:
    get:
      operationId: getMetrics
      tags: [operations]
      summary: Read the Prometheus metrics
      responses:
        "200":
          description: Prometheus's exposition format.
          content:
            text/plain:
              schema: {type: string}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /:
    get:
      operationId: getStatusPage
      tags: [operations]
      summary: Show the status page
      responses:
        "200":
          description: A page that draws `/v1/status`.
          content:
            text/html:
              schema: {type: string}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

  /openapi.yaml:
    get:
      operationId: getOpenAPI
      tags: [operations]
      summary: Read this document
      responses:
        "200":
          description: This document.
          content:
            application/yaml:
              schema: {type: object, additionalProperties: true}
        "401": {$ref: "#/components/responses/Unauthorized"}
        "403": {$ref: "#/components/responses/Forbidden"}

components:
  securitySchemes:
    bearer:
      type: http
      scheme: bearer
      description: |
        Needed when the sidecar has a token. A named token needs the right `read` to read a feed, `wait` for the routes
        tagged waits, both to name a `subscriber` or acknowledge, and `monitor` for the status, its page and the metrics.
        `admin` includes them all, and may act for another token's subscriber. A token that is limited to feeds gets 403
        for any other name, and the status and the metrics show it only its own. A token that is limited to scopes
        reads only their rows, and gets 403 for the status and the metrics.
    basic:
      type: http
      scheme: basic
      description: For browsers, on GET only. The password is the token; the user name is ignored.

  parameters:
    feed:
      name: feed
      in: path
      required: true
      description: The feed's name, which by default is its table as written in the configuration.
      schema: {type: string}
    consumer: {name: name, in: path, required: true, schema: {$ref: "#/components/schemas/Name"}}
    limit: {name: limit, in: query, schema: {$ref: "#/components/schemas/Limit"}}
    order: {name: order, in: query, schema: {$ref: "#/components/schemas/Order"}}
    pack: {name: pack, in: query, schema: {$ref: "#/components/schemas/Pack"}}
    table: {name: table, in: query, description: Repeat it for more., schema: {$ref: "#/components/schemas/Tables"}}
    scope: {name: scope, in: query, description: Repeat it for more., schema: {$ref: "#/components/schemas/Scopes"}}
    subscriber:
      name: subscriber
      in: query
      description: Join under this name, or renew the lease, and acknowledge the cursor sent. Not with `order=id`.
      schema: {$ref: "#/components/schemas/Name"}
    instance: {name: instance, in: query, schema: {$ref: "#/components/schemas/Instance"}}
    ack:
      name: ack
      in: query
      description: The cursor to acknowledge, if the subscriber's readers see less than the cursor sent.
      schema: {$ref: "#/components/schemas/Cursor"}

  responses:
    OK:
      description: Yes.
      content:
        text/plain:
          schema: {type: string}
    Batch:
      description: The next events, if any, and the cursor to send next.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Batch"}
    BadRequest:
      description: "`bad_request`: a parameter is wrong or past a limit. `bad_cursor`: the cursor is damaged, or was made under a narrower filter."
      content: &error
        application/json:
          schema: {$ref: "#/components/schemas/ErrorBody"}
    Unauthorized:
      description: "`unauthorized`: the token is missing or wrong."
      content: *error
    Forbidden:
      description: |
        `forbidden`: the token lacks the right, the feed or the scope, or the subscriber is another token's. Or the request comes
        from a web page, or is for a host name, that is not allowed.
      content: *error
    UnknownFeed:
      description: "`unknown_feed`: the sidecar serves no feed of this name."
      content: *error
    CursorAhead:
      description: "`cursor_ahead`: the cursor holds ids that the database has not reached."
      content: *error
    CannotComplete:
      description: "`cannot_complete`: the subscribers in `missing` are unknown, expired or reloading."
      content: *error
    SnapshotRequired:
      description: "`snapshot_required`: events that are needed are gone, for the `reason` given. Reload."
      content: *error
    Unavailable:
      description: "`unavailable`: the feed cannot be served now. Keep the cursor and retry."
      content: *error
    UnknownConsumer:
      description: "`unknown_feed`: the sidecar serves no feed of this name. `not_found`: the feed has no such consumer."
      content: *error
    ConsumerConflict:
      description: |
        `held`: another process holds the consumer. `deposed`: the epoch no longer does. `not_set_up`: the feed lacks
        `gapless setup`, or the sidecar's role a grant.
      content: *error
    WaitTimeout:
      description: "`wait_timeout`: the subscribers in `missing` did not confirm in time."
      content: *error

  schemas:
    Cursor:
      type: string
      description: |
        An opaque place in a feed, safe in a URL. It works on any sidecar of the same database. Most have about 70 bytes,
        and more for a filter or for many open ids; the limit is 1 MiB.
    Start:
      type: string
      description: "`oldest` (every row still there), `now` (what commits from now on) or a cursor from an earlier answer."
      example: oldest
    Limit:
      type: integer
      description: The most events in a batch. Its rows also have at most 4 MiB, or less while memory is short; a larger row comes alone.
      minimum: 1
      maximum: 10000
      default: 1000
    LongPoll:
      type: string
      description: |
        With nothing to deliver, how long to wait for something; at most 1h. A subscriber's is cut to a third of its lease.
        Without it, the answer comes at once, from a read that began after the request came.
      example: 5s
    Order:
      type: string
      description: "`id` delivers in strict id order, waiting at the lowest open id."
      enum: [id]
    Pack:
      type: boolean
      description: |
        Deliver one event for each value of the feed's `key`, or for each row of a tracked table: the one with the highest
        id. `limit` counts events before packing. An event with an `error` is never merged with another.
      default: false
    Tables:
      type: array
      description: Only these tracked tables, named as they were given to `gapless track`.
      maxItems: 1000
      items: {type: string}
    Scopes:
      type: array
      description: |
        Only the rows of these scopes, and of tables that have no scope. Write each as PostgreSQL writes the column as text.
        The default is the token's scopes, or else all. An event wakes only the subscribers that get it. One that is far
        behind costs as much as one with no filter, since the sidecar reads every event to find its own.
      maxItems: 1000
      items: {type: string}
    Name:
      type: string
      description: A subscriber's name, of up to 255 bytes. Not `all` or `off`; no commas, control characters or outer spaces.
      minLength: 1
      maxLength: 255
    Instance:
      type: string
      description: |
        Tells apart two processes with one name, in up to 255 bytes. A wait for the name needs all of them. A `DELETE`
        without it makes every instance of the name leave.
    Ranges:
      type: array
      description: Ids as ascending ranges, both ends included.
      example: [[10, 11], [13, 13]]
      items:
        type: array
        minItems: 2
        maxItems: 2
        items: {type: integer, format: int64}
    Row:
      type: object
      nullable: true
      description: |
        The row as `to_jsonb` gives it, or as `to_json` does if `to_jsonb` refuses it, as it does a `json` value with
        `\u0000`. Null if it comes with an `error`.

        Every sidecar gives the same bytes, whatever the database, the role or the connection string set: rows are written
        with `TimeZone=UTC`, `DateStyle='ISO, MDY'`, `IntervalStyle=postgres`, `extra_float_digits=1`, `bytea_output=hex`
        and the locale `C`. So `money` always has a `$` and two decimals, and in a snapshot a view's `current_date` is the
        date in UTC. Only `search_path` is not fixed; it decides whether a `regclass` value shows its schema.
      additionalProperties: true
    RowError:
      type: string
      description: |
        Why a committed row cannot be given as JSON: its text cannot be converted to UTF-8, it has over 256 MiB or 9,990
        levels of nesting, or PostgreSQL's conversion fails. It never quotes the row. Getting past such a row uses PL/pgSQL.

    EventsRequest:
      type: object
      required: [cursor]
      properties:
        cursor: {$ref: "#/components/schemas/Start"}
        limit: {$ref: "#/components/schemas/Limit"}
        wait: {$ref: "#/components/schemas/LongPoll"}
        order: {$ref: "#/components/schemas/Order"}
        pack: {$ref: "#/components/schemas/Pack"}
        subscriber: {$ref: "#/components/schemas/Name"}
        instance: {$ref: "#/components/schemas/Instance"}
        ack: {$ref: "#/components/schemas/Cursor"}
        tables: {$ref: "#/components/schemas/Tables"}
        scopes: {$ref: "#/components/schemas/Scopes"}
    Event:
      type: object
      description: A committed row. With `pack`, `ids` lists every id that it stands for.
      required: [id, row]
      properties:
        id: {type: integer, format: int64}
        row: {$ref: "#/components/schemas/Row"}
        error: {$ref: "#/components/schemas/RowError"}
        ids: {$ref: "#/components/schemas/Ranges"}
    Batch:
      type: object
      required: [events, ids, cursor, more]
      properties:
        events: {type: array, description: Ascending by id., items: {$ref: "#/components/schemas/Event"}}
        ids: {$ref: "#/components/schemas/Ranges"}
        cursor: {$ref: "#/components/schemas/Cursor"}
        more:
          type: boolean
          description: If false, and without `order=id`, the subscriber now holds exactly the events committed at one instant.
        lease_ms: {type: integer, format: int64, description: "The lease, if one was granted."}
    Rows:
      type: object
      required: [events, ids]
      properties:
        events: {type: array, items: {$ref: "#/components/schemas/Event"}}
        ids: {$ref: "#/components/schemas/Ranges"}
    SnapshotRow:
      type: object
      required: [table, row]
      properties:
        table: {type: string}
        key: {type: array, description: "The primary key's values, if the table is tracked.", items: {}}
        row: {$ref: "#/components/schemas/Row"}
        error: {$ref: "#/components/schemas/RowError"}
        id: {type: integer, format: int64, description: "The id of a row that has an `error`, if the table is the feed's own."}
    SnapshotEnd:
      type: object
      required: [cursor, rows]
      properties:
        cursor: {$ref: "#/components/schemas/Cursor"}
        rows: {type: integer, format: int64, description: How many lines came before this one.}
        tables: {type: array, items: {type: string}, description: "The tracked tables that the filter passes, also those that have no row."}

    AckRequest:
      type: object
      required: [subscriber, cursor]
      properties:
        subscriber: {$ref: "#/components/schemas/Name"}
        instance: {$ref: "#/components/schemas/Instance"}
        cursor: {$ref: "#/components/schemas/Cursor"}
    AckResponse:
      type: object
      required: [lease_ms]
      properties:
        lease_ms: {type: integer, format: int64, description: 0 if no lease was granted.}
    WaitRequest:
      type: object
      properties:
        for:
          description: Everyone who holds a lease, which is the default, or these names.
          oneOf:
            - {type: string, enum: [all]}
            - {type: array, minItems: 1, maxItems: 1000, items: {$ref: "#/components/schemas/Name"}}
        timeout: {type: string, description: "At most 1h. By default, the sidecar's `wait_timeout`.", example: 5s}
    WaitResponse:
      type: object
      required: [confirmed]
      properties:
        confirmed: {type: array, items: {$ref: "#/components/schemas/Name"}}

    HoldRequest:
      type: object
      required: [holder]
      properties:
        holder: {type: string, description: "Names one process and no other, in up to 255 bytes with no comma.", example: worker-1/7f3a}
    Hold:
      type: object
      required: [epoch, cursor, hold_ms]
      properties:
        epoch: {type: integer, format: int64, description: Higher than that of every earlier holder.}
        cursor: {type: string, description: "Where to go on: a cursor or `oldest`. Empty if the consumer has no position yet."}
        hold_ms: {type: integer, format: int64, description: "How long the hold lasts, from the sending of the request."}
    AdvanceRequest:
      type: object
      required: [epoch]
      properties:
        epoch: {type: integer, format: int64}
        cursor: {$ref: "#/components/schemas/Cursor"}
        step: {type: integer, format: int64, description: "Counts the holder's requests. One with a lower step than before stores no cursor."}
        problem: {type: string, description: "Why the consumer is stuck, for the status. Every role of the database can read it. 1,000 bytes are kept."}
    Advanced:
      type: object
      required: [hold_ms]
      properties:
        hold_ms: {type: integer, format: int64, description: 0 after a release.}
    ResetRequest:
      type: object
      properties:
        to: {type: string, description: "`oldest`, `now`, a cursor, or for a sink `unsent`. Without it, the consumer starts as in its first run."}
    SkipRequest:
      type: object
      required: [id]
      properties:
        id: {type: integer, format: int64}
    ConsumerStatus:
      type: object
      required: [name, epoch, idle_ms, lag_ids]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        sink: {type: string, enum: [redis, nats, webhook], description: Absent for a consumer that is no sink.}
        epoch: {type: integer, format: int64}
        holder: {type: string, description: Absent while nobody holds it.}
        idle_ms: {type: integer, format: int64, description: How long nobody has held it.}
        needs: {type: integer, format: int64, description: The lowest id that pruning leaves for it. Absent while it leaves them all.}
        lag_ids: {type: integer, format: int64, description: Settled ids that its stored cursor lacks.}
        problem: {type: string}
        refused: {type: integer, format: int64, description: The event that a sink's destination will not take.}

    Status:
      type: object
      required: [version, feeds]
      properties:
        version: {type: string}
        feeds: {type: array, items: {$ref: "#/components/schemas/FeedStatus"}}
        follower: {$ref: "#/components/schemas/FollowerStatus"}
        guard: {$ref: "#/components/schemas/GuardStatus"}
    GuardStatus:
      type: object
      description: What `gapless.guard` has done on this sidecar's own connections. Absent until it has met a poll.
      required: [pollers, unguarded]
      properties:
        pollers: {type: array, items: {$ref: "#/components/schemas/PollerStatus"}}
        unguarded: {type: array, items: {$ref: "#/components/schemas/UnguardedStatus"}}
    PollerStatus:
      type: object
      description: The guarded polls of one feed by one `application_name`.
      required: [feed, application, polls, last_poll_ms, withheld]
      properties:
        feed: {type: string}
        application: {type: string}
        polls: {type: integer, format: int64}
        last_poll_ms: {type: integer, format: int64, description: How long ago the latest was.}
        withheld: {type: integer, format: int64, description: How many rows were taken out of the latest reply.}
        held_back: {$ref: "#/components/schemas/HeldBack"}
    HeldBack:
      type: object
      description: Present while an open id holds the feed's guarded pollers back.
      required: [at, ids, for_ms, by]
      properties:
        at: {type: integer, format: int64, description: The lowest open id.}
        ids: {type: integer, format: int64, description: The ids from it through the highest committed one.}
        for_ms: {type: integer, format: int64, description: How long it has been open.}
        by: {type: array, items: {$ref: "#/components/schemas/Blocker"}}
    Blocker:
      type: object
      description: A transaction that may hold the lowest open id.
      required: [pid, application]
      properties:
        pid: {type: integer, description: 0 for a prepared transaction.}
        application: {type: string}
    UnguardedStatus:
      type: object
      description: A statement that follows a feed by id, and was passed on unguarded.
      required: [feed, application, statement, reason, advice, count, last_ms]
      properties:
        feed: {type: string}
        application: {type: string}
        statement: {type: string, description: "Its text, with `?` for each value."}
        reason:
          type: string
          enum: [join, nested, no_id, limit_without_order, loose_bound, grouped, filtered_start, skip_locked, too_long, sql_prepare, not_alone]
        advice: {type: string, description: "The cause in words, and what to change."}
        count: {type: integer, format: int64}
        last_ms: {type: integer, format: int64, description: How long ago it last ran.}
    FollowerStatus:
      type: object
      description: Only on a follower. `version` and `feeds` are then from the full sidecar that it uses.
      required: [version, sidecars]
      properties:
        version: {type: string}
        problem: {type: string, description: Why the follower is not ready.}
        sidecars: {type: array, items: {$ref: "#/components/schemas/FollowedStatus"}}
    FollowedStatus:
      type: object
      description: A full sidecar as its follower sees it.
      required: [url, state, in_use]
      properties:
        url: {type: string}
        state: {type: string, enum: [ready, unready, no_database, mismatch, unreachable, refused]}
        reason: {type: string, description: Why it is not ready.}
        in_use: {type: boolean, description: Whether the follower's requests go to it.}
    FeedStatus:
      type: object
      description: "`open` is the unsettled ids below `last`; `dead` is the latest ranges that this sidecar proved dead."
      required: [name, state, generation, setup, floor, last, known_from, open, oldest_open_ms, dead, events, transactions, subscribers]
      properties:
        name: {type: string}
        state: {type: string, enum: [live, waiting, paused, refused, unavailable]}
        reason: {type: string, description: Why the feed is not live.}
        generation: {type: string, description: Changes when the table or its history does. Empty until the table has been read.}
        setup: {type: boolean, description: Whether `gapless setup` is installed for the table.}
        floor: {type: integer, format: int64, description: The lowest id that can still be replayed.}
        last: {type: integer, format: int64, description: The highest committed id.}
        known_from: {type: integer, format: int64, description: The lowest id from which `dead` is complete.}
        open: {$ref: "#/components/schemas/Ranges"}
        oldest_open_ms: {type: integer, format: int64, description: How long this sidecar has known of its oldest open id.}
        dead: {$ref: "#/components/schemas/Ranges"}
        events: {type: integer, format: int64, description: Events that this sidecar has read since it started.}
        transactions: {type: array, items: {$ref: "#/components/schemas/TransactionStatus"}}
        subscribers: {type: array, items: {$ref: "#/components/schemas/SubscriberStatus"}}
        consumers: {type: array, description: Sinks included., items: {$ref: "#/components/schemas/ConsumerStatus"}}
        tracked: {type: array, description: The tables of a feed that `gapless track` made., items: {$ref: "#/components/schemas/TrackedStatus"}}
    TrackedStatus:
      type: object
      required: [name, table]
      properties:
        name: {type: string, description: What events call the table.}
        table: {type: string, description: Its full name now. Empty if it has been dropped.}
        key: {type: array, items: {type: string}}
        scope: {type: string, description: Its scope column.}
        excluded: {type: array, items: {type: string}}
        warning: {type: string, description: "What could work better, and how."}
    TransactionStatus:
      type: object
      description: A transaction that may hold uncommitted ids. `rows` and `ids` are what the proxy saw.
      required: [pid, application, proxied, rows, ids, age_ms]
      properties:
        pid: {type: integer, format: int64, description: 0 for a prepared transaction.}
        application: {type: string}
        proxied: {type: boolean, description: Whether it passes through this sidecar's proxy.}
        rows: {type: integer, format: int64}
        ids: {$ref: "#/components/schemas/Ranges"}
        age_ms: {type: integer, format: int64, description: How long this sidecar has known of it.}
    SubscriberStatus:
      type: object
      required: [name, caught_up, leased, remote, lag_ids, lag_ms]
      properties:
        name: {$ref: "#/components/schemas/Name"}
        instance: {$ref: "#/components/schemas/Instance"}
        caught_up: {type: boolean}
        leased: {type: boolean, description: Whether a wait for all includes it.}
        remote: {type: boolean, description: "Another sidecar serves it, so its lag is not known here."}
        lag_ids: {type: integer, format: int64, description: Settled ids that it has not acknowledged.}
        lag_ms: {type: integer, format: int64, description: How long it has been behind.}

    ErrorBody:
      type: object
      required: [error]
      properties:
        error: {$ref: "#/components/schemas/Error"}
    Error:
      type: object
      required: [code, message]
      properties:
        code:
          type: string
          enum:
            - bad_request
            - bad_cursor
            - unauthorized
            - forbidden
            - unknown_feed
            - not_found
            - method_not_allowed
            - cursor_ahead
            - cannot_complete
            - held
            - deposed
            - not_set_up
            - snapshot_required
            - unavailable
            - wait_timeout
        message: {type: string, description: "The cause and the next step, for people."}
        reason: {type: string, description: With `snapshot_required`., enum: [pruned, generation]}
        missing:
          type: array
          description: With `cannot_complete` and `wait_timeout`.
          items: {type: string}
