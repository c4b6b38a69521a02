// Package client subscribes to Gapless feeds. A [Subscription] loads the
// caller's state, follows the feed, retries, moves between sidecars, and
// reloads when events that it needs are gone. For ready-made caches, see
// [github.com/gapless-feed/gapless/client/mirror], which holds tracked tables, and
// [github.com/gapless-feed/gapless/client/memcache], which follows an event table.
//
// This package and those below it are the only supported Go API of Gapless.
// Fields may be added to their structs, so name the fields in literals.
package client
