// E2B's own client tests the stand-in. Run it with `make interop`.
import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import { test } from 'node:test'

import { Sandbox as Interpreter } from '@e2b/code-interpreter'
import { Sandbox } from 'e2b'

// Without these the client would call the hosted service.
for (const name of ['E2B_API_URL', 'E2B_SANDBOX_URL']) {
  assert.match(process.env[name] ?? '', /^http:\/\/127\.0\.0\.1:\d+$/, `${name} is not a stand-in's: run 'make interop'`)
}

async function create(t, options = {}, kind = Sandbox) {
  const sandbox = await kind.create(options)
  t.after(() => sandbox.kill())
  return sandbox
}

async function listIDs(options) {
  const ids = []
  for (const pages = Sandbox.list(options); pages.hasNext; ) {
    ids.push(...(await pages.nextItems()).map((info) => info.sandboxId))
  }
  return ids
}

test('creates, describes and kills', async (t) => {
  const sandbox = await create(t, { timeoutMs: 120_000, metadata: { job: 'one' } })
  let info = await sandbox.getInfo()
  assert.deepEqual([info.state, info.name, info.metadata], ['running', 'base', { job: 'one' }])
  assert.equal(info.endAt - info.startedAt, 120_000)
  await sandbox.setTimeout(600_000)
  await sandbox.updateNetwork({ allowOut: ['example.com'], denyOut: ['0.0.0.0/0'] })
  info = await sandbox.getInfo()
  assert.ok(info.endAt - info.startedAt >= 600_000)
  assert.deepEqual(info.network.allowOut, ['example.com'])

  assert.equal(await sandbox.isRunning(), true)
  assert.equal(await Sandbox.kill(sandbox.sandboxId), true)
  assert.equal(await sandbox.isRunning(), false)
  assert.equal(await Sandbox.kill(sandbox.sandboxId), false)
  await assert.rejects(sandbox.getInfo(), { name: 'SandboxNotFoundError' })
})

test('refuses another key', async () => {
  await assert.rejects(Sandbox.create({ apiKey: `e2b_${'0'.repeat(40)}` }), { name: 'AuthenticationError' })
})

test('lists by metadata, in pages', async (t) => {
  const metadata = { 'a key': 'a=b&c+d' }
  const newestFirst = []
  for (let i = 0; i < 3; i++) newestFirst.unshift((await create(t, { metadata })).sandboxId)
  await create(t, { metadata: { 'a key': 'other' } })
  assert.deepEqual(await listIDs({ query: { metadata }, limit: 2 }), newestFirst)
})

test('runs commands', async (t) => {
  const { commands } = await create(t, { envs: { FIRST: '1' } })
  const result = await commands.run('echo $FIRST $SECOND $(id -un) $PWD; echo oops >&2', { envs: { SECOND: '2' } })
  assert.deepEqual([result.exitCode, result.stdout, result.stderr], [0, '1 2 user /home/user\n', 'oops\n'])
  assert.equal((await commands.run('id -u; pwd', { user: 'root', cwd: '/tmp' })).stdout, '0\n/tmp\n')
  await assert.rejects(commands.run('exit 3'), { name: 'CommandExitError', exitCode: 3 })
  await assert.rejects(commands.run('sleep 600', { timeoutMs: 300 }), { name: 'TimeoutError' })

  const cat = await commands.run('cat', { background: true, stdin: true })
  await commands.sendStdin(cat.pid, 'typed')
  await commands.closeStdin(cat.pid)
  assert.equal((await cat.wait()).stdout, 'typed')

  const sleeper = await commands.run('sleep 600', { background: true })
  assert.ok((await commands.list()).some(({ pid }) => pid === sleeper.pid))
  assert.equal(await sleeper.kill(), true)
  await assert.rejects(sleeper.wait(), { exitCode: -1 })
})

test('runs a terminal', async (t) => {
  const { pty } = await create(t)
  let screen = ''
  const shell = await pty.create({ cols: 80, rows: 24, onData: (bytes) => (screen += Buffer.from(bytes)) })
  await pty.resize(shell.pid, { cols: 100, rows: 30 })
  await pty.sendInput(shell.pid, Buffer.from('stty size; exit\n'))
  await shell.wait()
  assert.match(screen, /30 100/)
})

test('moves files', async (t) => {
  const sandbox = await create(t)
  const { files } = sandbox
  const noise = randomBytes(3 << 20)
  assert.equal((await files.write('deep/noise', new Blob([noise]))).path, '/home/user/deep/noise')
  assert.ok(noise.equals(await files.read('deep/noise', { format: 'bytes' })))
  await files.write([{ path: '/tmp/in/a', data: 'first' }, { path: '/tmp/in/b', data: 'second' }])
  await files.rename('/tmp/in/b', '/tmp/out/c')
  assert.equal((await sandbox.commands.run('cat /tmp/in/a /tmp/out/c')).stdout, 'firstsecond')
  assert.deepEqual((await files.list('/tmp/out')).map(({ name, type, size }) => [name, type, size]), [['c', 'file', 6]])
  assert.equal(await files.makeDir('/tmp/out'), false)
  await files.remove('/tmp/out')
  assert.equal(await files.exists('/tmp/out/c'), false)
  await assert.rejects(files.read('/tmp/out/c'), { name: 'FileNotFoundError' })

  const { search } = new URL(await sandbox.downloadUrl('/tmp/in/a', { useSignatureExpiration: 600 }))
  const headers = { 'E2b-Sandbox-Id': sandbox.sandboxId, 'E2b-Sandbox-Port': '49983' }
  assert.equal(await (await fetch(`${process.env.E2B_SANDBOX_URL}/files${search}`, { headers })).text(), 'first')
})

test('pauses and resumes, with files and processes', async (t) => {
  const sandbox = await create(t)
  await sandbox.files.write('kept', 'yes')
  const cat = await sandbox.commands.run('cat', { background: true, stdin: true })
  await cat.disconnect()
  assert.equal(await sandbox.pause(), true)
  assert.equal(await sandbox.pause(), false)
  assert.equal(await sandbox.isRunning(), false)
  assert.deepEqual(await listIDs({ query: { state: ['paused'] } }), [sandbox.sandboxId])

  const { commands, files } = await Sandbox.connect(sandbox.sandboxId)
  assert.equal(await files.read('kept'), 'yes')
  const again = await commands.connect(cat.pid)
  await commands.sendStdin(cat.pid, 'awake')
  await commands.closeStdin(cat.pid)
  assert.equal((await again.wait()).stdout, 'awake')
})

test('snapshots and forks', async (t) => {
  const source = await create(t)
  await source.files.write('kept', 'yes')
  const { snapshotId } = await source.createSnapshot()
  assert.deepEqual((await source.listSnapshots().nextItems()).map((s) => s.snapshotId), [snapshotId])
  for (const copy of [await Sandbox.create(snapshotId), ...(await source.fork())]) {
    assert.equal(await copy.files.read('kept'), 'yes')
    await copy.kill()
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true)
})

test('finds a snapshot by its name, and keeps it while a copy exists', async (t) => {
  const source = await create(t, { metadata: { role: 'source' } })
  await source.commands.run('echo first >file')
  const name = 'sbx_0123456789abcdef_snap-1'
  const { snapshotId, names } = await source.createSnapshot({ name })
  assert.match(snapshotId, new RegExp(`^[a-z0-9-]+/${name}:default$`))
  assert.deepEqual(names, [snapshotId])
  await source.commands.run('echo second >file')
  await source.kill()

  const named = async (name) => (await Sandbox.listSnapshots({ name }).nextItems()).map((s) => s.snapshotId)
  assert.deepEqual([await named(name), await named('other')], [[snapshotId], []])
  const copy = await Sandbox.create(snapshotId, { metadata: { role: 'copy' } })
  assert.deepEqual([await copy.files.read('file'), (await copy.getInfo()).metadata], ['first\n', { role: 'copy' }])
  await assert.rejects(Sandbox.deleteSnapshot(snapshotId), /400/)
  await copy.kill()
  assert.deepEqual([await Sandbox.deleteSnapshot(snapshotId), await Sandbox.deleteSnapshot(snapshotId)], [true, false])
})

test('runs code', async (t) => {
  const sandbox = await create(t, { network: { allowPublicTraffic: false } }, Interpreter)
  await sandbox.runCode('x = 6')
  const sum = await sandbox.runCode('import os; print(os.environ["WORD"]); x * 7', { envs: { WORD: 'hi' } })
  assert.deepEqual([sum.text, sum.logs.stdout.join(''), sum.executionCount], ['42', 'hi\n', 2])

  const picture = await sandbox.runCode('class Picture:\n  def _repr_png_(self): return b"\\x89PNG"\nPicture()')
  assert.equal(Buffer.from(picture.results[0].png, 'base64').toString('latin1'), '\x89PNG')

  const { error } = await sandbox.runCode('1 / 0')
  assert.equal(error.name, 'ZeroDivisionError')
  assert.match(error.traceback, /1 \/ 0/)

  const context = await sandbox.createCodeContext({ cwd: '/tmp' })
  assert.equal((await sandbox.runCode('x', { context })).error.name, 'NameError')
  assert.equal((await sandbox.runCode('echo $((6 * 7))', { language: 'bash' })).logs.stdout.join(''), '42\n')
})

test('leaves nothing', async () => {
  assert.deepEqual(await listIDs(), [])
})
