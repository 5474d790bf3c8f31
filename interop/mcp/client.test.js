// SBX is the program. The Docker run also takes DOCKER_HOST, and an IMAGE with Python and curl.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import test from "node:test";
import { fileURLToPath } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const { SBX, IMAGE, DOCKER_HOST } = process.env;
const project = fileURLToPath(new URL(".", import.meta.url));
const pixel = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

for (const backend of ["localproc", "docker"]) {
  test(`every tool works on ${backend}`, async (t) => {
    assert.ok(SBX && IMAGE && DOCKER_HOST, "run this with make interop, as root");
    const home = mkdtempSync(join(tmpdir(), "sbx-mcp-"));
    const env = { PATH: "/usr/bin:/bin", SBX_HOME: home, SBX_VAR_backend: backend, IMAGE, DOCKER_HOST };
    const sandboxes = () => JSON.parse(execFileSync(SBX, ["ls", "--all", "--json"], { env })).sandboxes;
    const client = new Client({ name: "interop", version: "1" });
    t.after(async () => {
      await client.close();
      rmSync(home, { recursive: true });
    });
    await client.connect(new StdioClientTransport({ command: SBX, args: ["mcp"], cwd: project, env, stderr: "ignore" }));

    const unused = new Set((await client.listTools()).tools.map((tool) => tool.name));
    const call = async (name, args) => {
      unused.delete(name);
      const result = await client.callTool({ name, arguments: args });
      assert.ok(!result.isError, JSON.stringify(result));
      return result;
    };
    const text = async (name, args) => (await call(name, args)).content[0].text;

    assert.deepEqual(sandboxes(), []);
    const ids = await Promise.all([1, 2, 3].map(() => call("run_command", { command: "echo $SBX_SANDBOX_ID" })));
    assert.deepEqual(sandboxes().map((s) => [s.id + "\n", s.backend]), [[ids[0].structuredContent.stdout, backend]]);

    const piped = await call("run_command", { args: ["sh", "-c", "cat; pwd; exit 3"], stdin: "in ", working_directory: "/usr", timeout: 30 });
    assert.equal(piped.structuredContent.stdout, "in /usr\n");
    assert.equal(piped.structuredContent.exit_code, 3);

    await call("write_file", { path: "src/a.txt", content: "one\n" });
    await call("edit_file", { path: "src/a.txt", old_text: "one", new_text: "two" });
    assert.equal(await text("read_file", { path: "src/a.txt" }), "two\n");
    assert.equal(await text("list_files", { depth: 2 }), "notes.txt\t6\nsrc/\nsrc/a.txt\t4\n");
    assert.match(await text("get_diff", {}), /^\+\+\+ b\/src\/a.txt\n@@.*\n\+two$/m);

    const drawn = await call("run_code", { code: `class Plot:\n  def _repr_png_(self): return "${pixel}"\nPlot()` });
    assert.deepEqual(drawn.content.at(-1), { type: "image", mimeType: "image/png", data: pixel });

    const { port } = (await call("start_service", { service: "web" })).structuredContent;
    const fetched = await call("run_command", { command: `curl -sf http://127.0.0.1:${port}/src/a.txt` });
    assert.equal(fetched.structuredContent.stdout, "two\n");
    const { address } = (await call("forward_port", { port })).structuredContent;
    assert.equal(await (await fetch(`http://${address}/src/a.txt`)).text(), "two\n");

    assert.equal(await text("search_files", { pattern: "tw." }), "src/a.txt:1:two\n");
    assert.equal(await text("find_files", { pattern: "a.*" }), "src/a.txt\t4\n");

    const job = (await call("start_job", { command: "sleep 1000" })).structuredContent;
    assert.deepEqual((await call("list_jobs", {})).structuredContent.jobs.map((j) => [j.id, j.status]), [[job.id, "running"]]);
    assert.equal((await call("kill_job", { id: job.id, signal: "KILL" })).structuredContent.exit_code, 137);

    // The client gives up on a call after 60 s, and progress does not put that off.
    let reports = 0;
    const slow = { name: "run_command", arguments: { command: "sleep 90; seq 750000" } };
    let result = (await client.callTool(slow, undefined, { onprogress: () => reports++ })).structuredContent;
    assert.equal(result.status, "running");
    assert.ok(reports > 0);
    while (result.status === "running") result = (await call("wait_job", { id: result.id })).structuredContent;
    assert.equal(result.exit_code, 0);
    assert.match(result.stdout, /^1\n2\n.*left out.*\n750000\n$/s);
    let output = "";
    let pages = 0;
    for (let page = { more: true, next_offset: 0 }; page.more; output += page.stdout, pages++) {
      const reply = await call("read_job", { id: result.id, offset: page.next_offset });
      assert.ok(reply.content[0].text.length <= 48 * 1024);
      page = reply.structuredContent;
    }
    assert.ok(output.length > 5e6);
    assert.ok(output === Array.from({ length: 750000 }, (_, i) => `${i + 1}\n`).join(""), "the pages differ from the output");
    t.diagnostic(`${result.duration_ms} ms, ${reports} reports of progress, ${output.length} bytes in ${pages} pages`);
    assert.deepEqual([...unused], []);

    const closed = new Promise((resolve) => (client.onclose = resolve));
    await Promise.all([client.close(), closed]);
    assert.deepEqual(sandboxes(), []);
  });
}
