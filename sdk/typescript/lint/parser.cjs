// Lets Debian 12's eslint 6 read TypeScript and current JavaScript. Debian's @babel/eslint-parser cannot be loaded
// whole, since the module behind its scope analysis is not packaged. This takes the rest, and eslint analyses scopes itself.

const path = require("node:path");

const lib = path.dirname(require.resolve("@babel/eslint-parser"));
const parse = require(path.join(lib, "parse.cjs"));
const { LocalClient } = require(path.join(lib, "client.cjs"));
const { normalizeESLintConfig } = require(path.join(lib, "configuration.cjs"));

const babel = new LocalClient();

/** @param {string} code @param {object} options @returns {{ ast: object, visitorKeys: object }} */
exports.parseForESLint = (code, options) => ({ ast: parse(code, normalizeESLintConfig(options), babel), visitorKeys: babel.getVisitorKeys() });
