require("node:test")("greeting", () => require("node:assert").equal(require("greeting"), "hello"));
