// A user's program. It is only compiled, against the installed declarations.

import { Decimal, Mirror, SidecarError, Subscription } from "gapless";
import type { Json, View } from "gapless";

interface User {
  id: number | bigint;
  email: string;
  tags: string[];
  balance: number | Decimal;
}

interface Tables {
  users: User;
  teams: { id: number; title: string };
}

export async function typed(url: string, signal: AbortSignal): Promise<string | undefined> {
  const mirror = new Mirror<Tables>([url], "gapless.changes", {
    tables: ["users", "teams"],
    indexes: { users: { email: (user) => user.email, tags: { each: (user) => user.tags } } },
    onChange: (change) => (change.table === "teams" ? change.new?.title : change.old?.email),
  });
  await mirror.sync({ signal });
  const view: View<Tables> = mirror.view();
  // @ts-expect-error There is no such table.
  view.all("orders");
  // @ts-expect-error The row may be missing.
  view.get("users", 5n).email;
  // @ts-expect-error Rows are read-only.
  view.all("users")[0].email = "";
  // @ts-expect-error A team has no email.
  view.all("teams")[0].email;
  await mirror.close();
  return view.find("users", "email", "ann@example.org")[0]?.email;
}

export function untyped(url: string): Json | undefined {
  const mirror = new Mirror(url, "gapless.changes", { tables: ["users"], indexes: { users: { name: (row) => row.name } } });
  return mirror.view().get("any", [5, "a"])?.name;
}

export async function consume(url: string, send: (id: bigint, item: string, epoch: bigint, signal: AbortSignal) => Promise<void>): Promise<string | undefined> {
  const subscription = new Subscription<{ item: string }>(url, "events", {
    consumer: "mailer",
    async apply({ events, epoch }, signal) {
      for (const event of events) {
        // @ts-expect-error The row is null if the event has an error.
        event.row.item;
        if (event.error === undefined) {
          await send(event.id, event.row.item, epoch, signal);
        }
      }
    },
  });
  // @ts-expect-error It is not part of the API.
  subscription.stop();
  return subscription.done.then(
    () => subscription.status.cursor,
    (error) => (error instanceof SidecarError ? error.code : undefined),
  );
}
