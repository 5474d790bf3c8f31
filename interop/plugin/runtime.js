// The guest serves RuntimeService too, so each call is checked and then relayed
// to it as bytes. Names of files need not be UTF-8, and decoding would corrupt them.
import grpc from '@grpc/grpc-js'

import { dial, owns } from './sandboxes.js'
import { DETAILS, Failure, protocol, toStatus } from './wire.js'

const methods = protocol['sbx.v1.RuntimeService']
const asIs = (bytes) => bytes

// On the wire, a call of any shape is a stream in both directions.
const raw = {
  requestStream: true,
  responseStream: true,
  requestSerialize: asIs,
  requestDeserialize: asIs,
  responseSerialize: asIs,
  responseDeserialize: asIs,
}
export const service = Object.fromEntries(Object.entries(methods).map(([name, { path }]) => [name, { ...raw, path }]))
const Runtime = grpc.makeClientConstructor(service)

// The calls that need a capability which this plugin does not declare.
const undeclared = { StartService: 'service', Interpret: 'code.interpreter', Dial: 'forward', Listen: 'port', Accept: 'port', StartTerminalJob: 'job.terminal', AttachJob: 'job.terminal' }

// The targets of running commands, by exec id, since Control and Pause name no sandbox.
const running = new Map()

// route returns the sandbox that a call's first message is for, if there is one.
function route(name, request, call, checkTarget) {
  const command = request.command ?? request.process
  const missing = undeclared[name] ?? (command?.user && 'exec.user')
  if (missing) throw new Failure('unsupported', `${missing} is not available: this backend does not offer it`)
  if (name === 'Control' || name === 'Pause') return running.get(request.execId)

  const target = checkTarget(methods[name].requestType.type.name === 'Target' ? request : (request.target ?? command?.target))
  if (!owns(target)) throw new Failure('died', `there is no sandbox ${target.id}`)
  if (name === 'Exec') {
    running.set(command.execId, target)
    call.once('close', () => running.delete(command.execId))
  }
  return target
}

function relay(name, first, call, target) {
  const guest = dial(target.id, Runtime)
  const onward = guest[name]()
  call.on('cancelled', () => {
    call.unpipe(onward)
    onward.cancel()
  })
  onward.write(first)
  // A cancelled call also ends, and the guest must not take truncated input as complete.
  call.pipe(onward, { end: false })
  call.once('end', () => setImmediate(() => call.cancelled || onward.end()))

  const status = new Promise((resolve) => onward.on('status', resolve))
  onward.on('error', () => {}) // the status reports it
  onward.pipe(call, { end: false })
  onward.on('end', async () => {
    const { code, details, metadata } = await status
    guest.close()
    if (code === grpc.status.OK) call.end()
    else if (metadata.get(DETAILS).length > 0) call.emit('error', { code, details, metadata })
    else call.emit('error', toStatus(new Failure('died', `lost the connection to the sandbox (${details})`)))
  })
}

export function handlers(checkTarget) {
  const handle = (name) => (call) =>
    call.once('data', (first) => {
      try {
        const target = route(name, methods[name].requestDeserialize(first), call, checkTarget)
        if (target) return relay(name, first, call, target)
        call.write(Buffer.alloc(0)) // Done, for a command that has ended
        call.end()
      } catch (error) {
        call.emit('error', toStatus(error))
      }
    })
  return Object.fromEntries(Object.keys(methods).map((name) => [name, handle(name)]))
}
