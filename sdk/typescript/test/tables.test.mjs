import assert from "node:assert/strict";
import test from "node:test";
import { Decimal } from "gapless";
import { Drafts } from "../node_modules/gapless/dist/mirror/drafts.js";
import { compare } from "../node_modules/gapless/dist/mirror/order.js";
import { TreeDraft } from "../node_modules/gapless/dist/mirror/tree.js";
import { seeded } from "./support.mjs";

const event = (op, key, data = null, table = "t") => ({ id: 1n, row: { table, op, key, data } });

test("keys are ordered by kind, and numbers by their exact values", () => {
  const d = (text) => new Decimal(text);
  const ascending = [
    [null], [false], [true], [d("-1e999")], [-(2n ** 63n) - 1n], [-(2n ** 63n)], [-1.5, d("-1.50")], [d("-1e-999")], [0, -0, 0n, d("0.00")],
    [d("1e-999")], [0.1, d("0.10")], [d("0.1000000000000000000001")], [5, 5n, d("5.0")], [2n ** 53n], [d("9007199254740992.5")], [2n ** 53n + 1n],
    [d("1e999"), 10n ** 999n], [""], ["5"], ["__proto__"], [[]], [[1], [1n]], [[1, "a"]], [[2]], [{ a: 1, b: 2 }, { b: 2, a: 1 }], [{ a: 2 }],
  ];
  const ranked = ascending.flatMap((equals, rank) => equals.map((value) => ({ value, rank })));
  for (const a of ranked) {
    for (const b of ranked) {
      assert.equal(Math.sign(compare(a.value, b.value)) + 0, Math.sign(a.rank - b.rank), `ranks ${a.rank} and ${b.rank}`);
    }
  }
});

test("every version of a tree stays equal to a model's", () => {
  for (let seed = 1; seed <= 6; seed++) {
    const random = seeded(seed);
    const [draft, model, versions] = [new TreeDraft(), new Map(), []];
    for (let round = 0; round < 30; round++) {
      // Runs of keys fill and empty whole branches.
      const [deletes, run, start] = [random.below(5) < 2, random.below(2), random.below(12_000)];
      for (let i = random.pick([1, 50, 8_000]); i > 0; i--) {
        const key = run ? (start + i) % 12_000 : random.below(12_000);
        assert.equal(deletes ? draft.delete(key) : draft.set(key, round), model.get(key), `seed ${seed}`);
        void (deletes ? model.delete(key) : model.set(key, round));
      }
      versions.push([draft.commit(), [...model].sort(([a], [b]) => a - b)]);
    }
    [...model.keys()].forEach((key) => draft.delete(key));
    draft.set(1, 1);
    versions.push([draft.commit(), [[1, 1]]]);
    for (const [tree, entries] of versions) {
      const from = random.pick([undefined, random.below(12_000)]);
      const found = [];
      tree.each((value, key) => void found.push([key, value]), from);
      assert.equal(found.join(" "), entries.filter(([key]) => key >= (from ?? 0)).join(" "), `seed ${seed}`);
      assert.equal(tree.size, entries.length);
      assert.ok(entries.every(([key, value]) => tree.get(key) === value && tree.get(key + 0.5) === undefined));
    }
  }
});

test("a version shares all but a few nodes with the one before, even if all rows have one index value", () => {
  const nodes = (node) => (node.leaf ? [node] : [node, ...node.items.flatMap(nodes)]);
  const draft = new TreeDraft();
  for (let id = 0; id < 50_000; id++) {
    draft.set(["shared", id], id);
  }
  const before = new Set(nodes(draft.commit().root));
  draft.delete(["shared", 7]);
  draft.set(["shared", 25_000], -1);
  const copied = nodes(draft.commit().root).filter((node) => !before.has(node));
  assert.ok(copied.length <= 5 && copied.every(({ keys }) => keys.length <= 64), `${copied.length} of ${before.size} nodes were copied`);
});

test("views, indexes and changes agree with a model, and old views stay as they were", () => {
  for (let seed = 1; seed <= 30; seed++) {
    const random = seeded(seed);
    const indexes = { t: { color: (row) => row.color, tags: { each: (row) => row.tags } } };
    const [drafts, model, told, views] = [new Drafts(["t"], indexes, true), new Map(), new Map(), []];
    for (let commit = 0; commit < 20; commit++) {
      for (let i = random.pick([1, 5, 200]); i > 0; i--) {
        const id = random.below(150);
        const row = { id, ...(random.below(5) > 0 && { color: random.pick([1, "1", null]) }), tags: random.list(2, () => random.pick("ab")) };
        const op = random.below(300) === 0 ? "truncate" : random.pick(["insert", "update", "delete"]);
        drafts.apply([event(op, [id, "x"], row)]);
        void (op === "truncate" ? model.clear() : op === "delete" ? model.delete(id) : model.set(id, row));
      }
      for (const { key, old, new: now, view } of drafts.publish()) {
        assert.deepEqual(old, told.get(key[0]), `seed ${seed}`);
        assert.notDeepEqual(old, now);
        assert.equal(view.get("t", key), now);
        void (now ? told.set(key[0], now) : told.delete(key[0]));
      }
      assert.deepEqual(told, model, `seed ${seed}`);
      views.push([drafts.view, [...model.values()].sort((a, b) => a.id - b.id)]);
    }
    for (const [view, rows] of views) {
      const colored = (color) => rows.filter((row) => row.color === color);
      assert.deepEqual(view.all("t"), rows);
      assert.equal(view.count("t"), rows.length);
      [1, "1", null, "none"].forEach((color) => assert.deepEqual(view.find("t", "color", color), colored(color)));
      assert.deepEqual(view.ascend("t", "color", 0, 40), [...colored(1), ...colored("1")].slice(0, 40));
      assert.deepEqual(view.find("t", "tags", "a"), rows.filter((row) => row.tags.includes("a")));
    }
  }
});

test("a view finds a row by any form of its key, and refuses what would find the wrong one", () => {
  const drafts = new Drafts(["t"], {}, false);
  const keys = [[5], ["5"], [[5]], [5, 6], [[5, 6]], ["__proto__"], [2n ** 53n], [new Decimal("1.50")]];
  drafts.apply(keys.map((key, n) => event("insert", key, { n, nested: { list: [] } })));
  drafts.publish();
  const { view } = drafts;
  assert.deepEqual(keys.map((key) => view.get("t", key).n), [...keys.keys()]);
  assert.deepEqual([5, 5n, "5", "__proto__", 1.5, "constructor"].map((key) => view.get("t", key)?.n), [0, 0, 1, 5, 7, undefined]);
  assert.throws(() => view.get("t", 2 ** 53 + 1), /give a bigint/);
  assert.throws(() => view.get("t", NaN), RangeError);
  assert.throws(() => view.get("t", undefined), TypeError);
  assert.throws(() => view.get("t", [new Date()]), TypeError);
  assert.throws(() => view.all("other"), /add it to the option tables/);
  assert.throws(() => view.find("t", "toString", 1), /add it to the option indexes/);
  assert.throws(() => view.get("t", 5).nested.list.push(1), TypeError);
  assert.throws(() => Object.assign(view.all("t")[0], { n: 9 }), TypeError);
});

test("an index cannot change a row, and its failure names the key", () => {
  const indexed = (index) => () => new Drafts(["t"], { t: { i: index } }, false).apply([event("insert", [5], { tags: ["b", "a"] })]);
  assert.throws(indexed({ each: (row) => row.tags.sort() }), /key \[5\]: index i failed: .*read only/);
  assert.throws(indexed({ each: () => "a" }), /its each must return a list/);
});

test("a change of scale is a change", () => {
  const drafts = new Drafts([], {}, true);
  const changes = ["1.50", "1.50", "1.500"].map((text) => {
    drafts.apply([event("update", [1], { price: new Decimal(text) })]);
    return [...drafts.publish()].length;
  });
  assert.deepEqual(changes, [1, 0, 1]);
});
