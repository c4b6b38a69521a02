// A persistent B+ tree. A draft copies only the nodes on the way to the keys that it changes, so
// versions share the rest, and a new one costs the logarithm of the size for each change.
// Nodes are dropped when they are empty, and never merged: the height depends on insertions alone.

import type { Json } from "../json.js";
import { compare } from "./order.js";

const maxKeys = 64;

/** In a leaf, `items[i]` is the value of `keys[i]`. In a branch, it is the node for the keys from `keys[i]` on, and `keys[0]` means nothing. */
interface Node<V> {
  /** Only the draft with this token may change the node. */
  readonly owner: symbol;
  readonly leaf: boolean;
  readonly keys: Json[];
  readonly items: (V | Node<V>)[];
}

const nobody = Symbol();
const emptyLeaf: Node<never> = { owner: nobody, leaf: true, keys: [], items: [] };

/** Returns the place of the last key that is not above the given one, or -1 in a leaf that has none. */
function floor<V>({ leaf, keys }: Node<V>, key: Json): number {
  let low = leaf ? 0 : 1;
  let high = keys.length - 1;
  // The last key is tried first, since rows are mostly loaded in order.
  for (let middle = high; low <= high; middle = (low + high) >> 1) {
    if (compare(keys[middle], key) <= 0) {
      low = middle + 1;
    } else {
      high = middle - 1;
    }
  }
  return low - 1;
}

/** Returns false once `visit` has. */
function walk<V>(node: Node<V>, from: Json | undefined, visit: (value: V, key: Json) => boolean | void): boolean {
  const { leaf, keys, items } = node;
  const first = from === undefined ? 0 : Math.max(floor(node, from), 0);
  for (let i = first; i < keys.length; i++) {
    const bound = i === first ? from : undefined;
    if (!leaf) {
      if (!walk(items[i] as Node<V>, bound, visit)) {
        return false;
      }
    } else if ((bound === undefined || compare(keys[i], bound) >= 0) && visit(items[i] as V, keys[i]) === false) {
      return false;
    }
  }
  return true;
}

/** One version of a sorted map. It never changes. */
export class Tree<V> {
  constructor(protected root: Node<V> = emptyLeaf, public size = 0) {}

  get(key: Json): V | undefined {
    let node = this.root;
    while (!node.leaf) {
      node = node.items[floor(node, key)] as Node<V>;
    }
    const at = floor(node, key);
    return at >= 0 && compare(node.keys[at], key) === 0 ? (node.items[at] as V) : undefined;
  }

  /** Visits the entries in order, from a key on if one is given, until `visit` returns false. */
  each(visit: (value: V, key: Json) => boolean | void, from?: Json): void {
    walk(this.root, from, visit);
  }
}

/** The next version of a tree. */
export class TreeDraft<V> extends Tree<V> {
  private owner = Symbol();

  /** Returns the present version, which later changes leave alone. */
  commit(): Tree<V> {
    this.owner = Symbol();
    return new Tree(this.root, this.size);
  }

  clear(): void {
    this.root = emptyLeaf;
    this.size = 0;
  }

  /** Returns the value that the key had. */
  set(key: Json, value: V): V | undefined {
    const root = (this.root = this.own(this.root));
    const old = this.setUnder(root, key, value);
    if (root.keys.length > maxKeys) {
      const right = this.split(root, key);
      this.root = { owner: this.owner, leaf: false, keys: [root.keys[0], right.keys[0]], items: [root, right] };
    }
    return old;
  }

  /** Returns the value that the key had. */
  delete(key: Json): V | undefined {
    const old = this.get(key);
    if (old !== undefined) {
      this.root = this.without(this.root, key);
      this.size--;
      while (!this.root.leaf && this.root.keys.length === 1) {
        this.root = this.root.items[0] as Node<V>;
      }
    }
    return old;
  }

  private own(node: Node<V>): Node<V> {
    return node.owner === this.owner ? node : { owner: this.owner, leaf: node.leaf, keys: node.keys.slice(), items: node.items.slice() };
  }

  private setUnder(node: Node<V>, key: Json, value: V): V | undefined {
    const at = floor(node, key);
    if (!node.leaf) {
      const child = (node.items[at] = this.own(node.items[at] as Node<V>));
      const old = this.setUnder(child, key, value);
      if (child.keys.length > maxKeys) {
        const right = this.split(child, key);
        insert(node, at + 1, right.keys[0], right);
      }
      return old;
    }
    if (at >= 0 && compare(node.keys[at], key) === 0) {
      const old = node.items[at] as V;
      node.keys[at] = key;
      node.items[at] = value;
      return old;
    }
    insert(node, at + 1, key, value);
    this.size++;
    return undefined;
  }

  /** Moves the upper half to a new node, or less if the latest key came last: rows that are loaded in order would leave every node half empty. */
  private split({ leaf, keys, items }: Node<V>, latest: Json): Node<V> {
    const kept = compare(keys[maxKeys], latest) <= 0 ? maxKeys - maxKeys / 8 : maxKeys / 2;
    return { owner: this.owner, leaf, keys: keys.splice(kept), items: items.splice(kept) };
  }

  /** The key must be there. */
  private without(shared: Node<V>, key: Json): Node<V> {
    const node = this.own(shared);
    const at = floor(node, key);
    const child = node.leaf ? emptyLeaf : this.without(node.items[at] as Node<V>, key);
    if (child.keys.length > 0) {
      node.items[at] = child;
    } else {
      node.keys.splice(at, 1);
      node.items.splice(at, 1);
    }
    return node;
  }
}

function insert<V>({ keys, items }: Node<V>, at: number, key: Json, item: V | Node<V>): void {
  let i = keys.length;
  for (; i > at; i--) {
    keys[i] = keys[i - 1];
    items[i] = items[i - 1];
  }
  keys[i] = key;
  items[i] = item;
}
