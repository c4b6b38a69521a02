// Usage: node fill-npm-cache.mjs CACHE FOLDER...
//
// Puts the packages in these folders into an npm cache, as if they had come from a
// registry, and prints that registry's URL. Given both, npm installs them offline.

import { execFile, execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { promisify } from "node:util";

const [cache, ...folders] = process.argv.slice(2);
/** @type {Map<string, string | Buffer>} */
const answers = new Map();
const server = createServer((request, response) => {
  const body = answers.get(decodeURIComponent(request.url));
  response.writeHead(body ? 200 : 404).end(body);
}).listen(0, "127.0.0.1");
await once(server, "listening");
const registry = `http://127.0.0.1:${server.address().port}`;

const names = folders.map((folder) => {
  // Without its dependencies, which Debian keeps elsewhere and the compiler does without.
  const { name, version, bin, types, typesVersions } = JSON.parse(readFileSync(`${folder}/package.json`, "utf8"));
  const manifest = { name, version, bin, types, typesVersions };
  writeFileSync(`${folder}/package.json`, JSON.stringify(manifest));
  const tarball = `/${name}/-/${version}.tgz`;
  answers.set(tarball, execFileSync("tar", ["-c", "-I", "gzip -1", "-C", folder, "."], { maxBuffer: Infinity }));
  answers.set(`/${name}`, JSON.stringify({
    name, "dist-tags": { latest: version }, versions: { [version]: { ...manifest, dist: { tarball: registry + tarball } } },
  }));
  return name;
});
await promisify(execFile)("npm", ["install", "--prefix", `${cache}.project`, "--cache", cache, "--registry", registry,
  "--noproxy", "127.0.0.1", "--no-audit", "--no-update-notifier", ...names]);
server.close();
console.log(registry);
