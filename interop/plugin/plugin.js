// PluginService, for sandboxes that are unconfined folders on this machine.
import fs from 'node:fs'
import os from 'node:os'
import path from 'node:path'

import * as sandboxes from './sandboxes.js'
import { Failure, streamed, unary } from './wire.js'

const BACKEND = 1 // it has no settings, so there is only one

const capabilities = {
  'level.full': { available: true, detail: 'commands run as you' },
  'network.open': { available: true, detail: "this machine's network" },
  'exec.terminal': { available: true, detail: 'the guest' },
}

let root

function checkBackend({ backend }) {
  if (!root || backend !== BACKEND) throw new Failure('invalid', `backend ${backend} has not been configured`)
}

function checkOwner(request) {
  checkBackend(request)
  sandboxes.checkName('owner', request.owner)
  return request.owner
}

export function checkTarget(target) {
  sandboxes.checkName('sandbox id', target?.id ?? '')
  checkOwner(target)
  return target
}

function refuse(capability) {
  throw new Failure('unsupported', `${capability} is not available: this backend does not offer it`)
}

function checkSpec({ policy, ...spec }) {
  const needs = {
    [`level.${policy.level}`]: true,
    [`network.${policy.network.mode}`]: true,
    'limits.cpu': policy.limits?.cpu,
    'limits.memory': policy.limits?.memory,
    'limits.pids': policy.limits?.pids,
    'lifecycle.ttl': spec.ttlNanos,
    'lifecycle.keep_alive': spec.keepAliveNanos,
    'workspace.mount': spec.mount,
    port: spec.ports.length,
    link: spec.links.length,
    cache: spec.caches.length,
  }
  for (const [capability, used] of Object.entries(needs)) {
    if (used && !capabilities[capability]) refuse(capability)
  }
  if (policy.network.deny.length > 0) throw new Failure('invalid', 'nothing would enforce network.deny on an open network')
}

const shellOf = (spec) => JSON.parse(spec.settings?.values.shell ?? 'null')

export const handlers = {
  Describe: unary(() => ({
    name: 'js',
    version: '0.1.0',
    summary: 'Folders on this machine, with no isolation',
    sandboxSchema: [{ name: 'shell', type: 'string_list', description: 'Runs a line, given as one more argument', replaces: true }],
  })),

  Configure: unary(({ home }) => {
    const wanted = path.join(home, 'sbx-plugin-js')
    if (root && root !== wanted) throw new Failure('invalid', 'one process serves one home')
    fs.mkdirSync(wanted, { recursive: true, mode: 0o700 })
    process.chdir(wanted)
    root = wanted
    return { backend: BACKEND }
  }),

  Probe: unary((request) => {
    checkBackend(request)
    return { scope: `${os.hostname()}:${root}`, summary: `folders in ${root}`, defaultLevel: 'full', capabilities }
  }),

  Review: unary(({ spec, current, ...request }) => {
    checkBackend(request)
    checkSpec(spec)
    // Only one policy gets this far, so only the setting can differ.
    if (current && JSON.stringify(shellOf(spec)) !== JSON.stringify(shellOf(current))) {
      return { impact: 'IMPACT_REPLACE', reason: 'a sandbox keeps the shell that it started with' }
    }
  }),

  Create: streamed(async ({ target, spec, snapshot }) => {
    checkTarget(target)
    checkSpec(spec)
    if (snapshot) refuse('snapshot')
    return { sandbox: await sandboxes.create(target, shellOf(spec)) }
  }),

  Inspect: unary((target) => sandboxes.inspect(checkTarget(target))),

  List: streamed(async (request) => {
    const owner = checkOwner(request)
    return { sandboxes: await Promise.all(sandboxes.idsOf(owner).map((id) => sandboxes.inspect({ id, owner }))) }
  }),

  Destroy: unary(({ target }) => sandboxes.destroy(checkTarget(target))),

  // The other calls are optional. sbx accepts gRPC's UNIMPLEMENTED from them.
}
