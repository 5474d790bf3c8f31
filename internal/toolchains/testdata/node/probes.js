// Does what Node's test suites do, and prints a line for each probe.
const childProcess = require('node:child_process')
const cluster = require('node:cluster')
const dgram = require('node:dgram')
const dns = require('node:dns/promises')
const { once } = require('node:events')
const fs = require('node:fs')
const http = require('node:http')
const net = require('node:net')
const os = require('node:os')
const path = require('node:path')
const { text } = require('node:stream/consumers')
const { Worker } = require('node:worker_threads')

const temp = () => fs.mkdtempSync(path.join(os.tmpdir(), 'node'))

async function listening (server, ...where) {
  await once(server.listen(...where), 'listening')
  return server
}

async function tcp (listen, dial) {
  const server = await listening(net.createServer(), 0, listen)
  const client = net.connect(server.address().port, dial)
  const [[peer]] = await Promise.all([once(server, 'connection'), once(client, 'connect')])
  const seen = [server.address().address, peer.remoteAddress, client.remoteAddress, peer.remotePort === client.localPort, peer.localPort === client.remotePort]
  client.end('hello')
  return [await text(peer), ...seen]
}

async function get (options) {
  const [response] = await once(http.get(options), 'response')
  return text(response)
}

const probes = {
  tcp: () => tcp('127.0.0.1', '127.0.0.1'),
  'tcp-ipv6': () => tcp('::1', '::1'),
  'tcp-any-address': () => tcp(undefined, '127.0.0.1'),
  async 'tcp-in-use' () {
    const first = await listening(net.createServer(), 0)
    return listening(net.createServer(), first.address().port).then(() => 'listens twice', error => error.code)
  },
  async http () {
    const server = await listening(http.createServer((request, response) => response.end(request.url)), 0)
    const responses = await Promise.all(Array.from({ length: 20 }, (_, i) => fetch(`http://localhost:${server.address().port}/${i}`)))
    return Promise.all(responses.map(response => response.text()))
  },
  async udp () {
    const socket = dgram.createSocket('udp4')
    await once(socket.bind(0, '127.0.0.1'), 'listening')
    socket.send('hello', socket.address().port, '127.0.0.1')
    return (await once(socket, 'message'))[0]
  },
  interfaces: () => os.networkInterfaces().lo[0].cidr,
  async unix () {
    const server = await listening(http.createServer((_, response) => response.end('hello')), path.join(temp(), 'socket'))
    return get({ socketPath: server.address() })
  },
  async workers () { // the primary accepts, and passes each connection on
    const worker = cluster.fork()
    const [port] = await Promise.race([once(worker, 'message'), once(worker, 'exit').then(() => ['the worker ended'])])
    if (typeof port !== 'number') throw new Error(port)
    const reply = await get({ host: '127.0.0.1', port })
    worker.process.kill()
    return [reply, ...await once(worker, 'exit')]
  },
  async threads () {
    const shared = new Int32Array(new SharedArrayBuffer(4))
    await once(new Worker('require("node:worker_threads").workerData[0] = 7', { eval: true, workerData: shared }), 'exit')
    return shared[0]
  },
  async 'watch-files' () {
    const dir = temp()
    const changed = once(fs.watch(dir), 'change')
    fs.writeFileSync(path.join(dir, 'file'), '')
    return changed
  },
  'temp-files' () {
    const copy = path.join(temp(), 'copy')
    fs.copyFileSync(__filename, copy)
    fs.utimesSync(copy, 1, 2)
    return fs.statSync(copy).mtimeMs
  },
  'rename-from-temp' () {
    fs.renameSync(temp(), 'moved')
    return fs.existsSync('moved')
  },
  npm () {
    fs.writeFileSync('package.json', JSON.stringify({ scripts: { test: 'echo tested' } }))
    return childProcess.execFileSync('npm', ['test', '--silent', '--offline', '--no-update-notifier']).toString().trim()
  },
  'user-name': () => os.userInfo().username,
  home: () => os.userInfo().homedir === os.homedir(),
  'host-lookup': async () => (await dns.lookup(os.hostname(), { family: 4 })).address.startsWith('127.'),
  processors: () => os.cpus().length,
  memory: () => os.totalmem()
}

async function main () {
  for (const [name, probe] of Object.entries(probes)) {
    try {
      console.log(`${name}: ${await probe()}`)
    } catch (error) {
      console.log(`${name}: failed: ${error.message.replaceAll('\n', ' ')}`)
    }
  }
  for (const worker of Object.values(cluster.workers)) worker.process.kill()
  process.stdout.write('', () => process.exit())
}

if (cluster.isPrimary) {
  main()
} else {
  listening(http.createServer((_, response) => response.end('from the worker')), 0, '127.0.0.1')
    .then(server => process.send(server.address().port), error => process.send(error.message))
}
