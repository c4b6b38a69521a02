export { Decimal } from "./decimal.js";
export { ClosedError, DeposedError, ReloadError, RowError, SidecarError, StaleError } from "./errors.js";
export type { Status } from "./freshness.js";
export type { Json, Row } from "./json.js";
export { Mirror } from "./mirror/mirror.js";
export type { Change, Index, MirrorOptions } from "./mirror/options.js";
export type { View } from "./mirror/view.js";
export type { Batch, CommonOptions, FeedEvent, Snapshot, SnapshotRow, SubscriptionOptions } from "./options.js";
export { Subscription } from "./subscription.js";
