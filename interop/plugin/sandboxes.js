// A sandbox is a folder with a guest in it. Paths are relative to the folder of
// all sandboxes, which keeps those of sockets short enough.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import net from 'node:net'
import os from 'node:os'
import path from 'node:path'
import { text } from 'node:stream/consumers'
import { setTimeout as sleep } from 'node:timers/promises'

import grpc from '@grpc/grpc-js'

import { Failure, protocol } from './wire.js'

const Guest = grpc.makeClientConstructor(protocol['sbx.v1.GuestService'])
const POLL_MILLIS = 10
const START_MILLIS = 10_000

export function checkName(what, name) {
  if (!/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/.test(name)) {
    throw new Failure('invalid', `${what} ${JSON.stringify(name)} is not 1 to 63 lower-case letters, digits and inner hyphens`)
  }
}

function ownerOf(folder) {
  try {
    return fs.readlinkSync(`${folder}/owner`)
  } catch (error) {
    if (error.code === 'ENOENT') return undefined
    throw new Failure('unavailable', error.message)
  }
}

export const owns = ({ id, owner }) => ownerOf(id) === owner

export const idsOf = (owner) => fs.readdirSync('.').filter((id) => !id.includes('.') && owns({ id, owner }))

async function isRunning(folder) {
  const socket = net.connect(`${folder}/socket`)
  try {
    await once(socket, 'connect')
    return true
  } catch (error) {
    if (['ENOENT', 'ECONNREFUSED', 'ECONNRESET'].includes(error.code)) return false
    throw new Failure('unavailable', error.message)
  } finally {
    socket.destroy()
  }
}

// dial shares no connection, since the next sandbox of this id has the same path.
export const dial = (folder, Client = Guest) =>
  new Client(`unix:${folder}/socket`, grpc.credentials.createInsecure(), {
    'grpc.use_local_subchannel_pool': 1,
    'grpc.enable_retries': 0,
    'grpc.default_authority': 'guest',
  })

export async function inspect(target) {
  const { id } = target
  if (!owns(target)) throw new Failure('not_found', `there is no sandbox ${id}`)
  const workspace = path.resolve(id, 'workspace')
  const status = (await isRunning(id)) ? 'running' : 'stopped'
  return { id, backendId: id, status, workspacePath: workspace, hostPath: workspace }
}

export async function create(target, shell) {
  const { id, owner } = target
  fs.mkdirSync(id, { recursive: true, mode: 0o700 })
  try {
    fs.symlinkSync(owner, `${id}/owner`) // of several at once, one wins
  } catch (error) {
    if (error.code !== 'EEXIST') throw error
  }
  if (!owns(target)) throw new Failure('denied', `sandbox ${id} belongs to another state`)
  try {
    if (!(await isRunning(id))) await start(target, shell)
  } catch (error) {
    await destroy(target)
    throw error
  }
  return inspect(target)
}

async function start(target, shell) {
  const { id } = target
  const [workspace, HOME, TMPDIR] = ['workspace', 'home', 'tmp'].map((name) => path.resolve(id, name))
  for (const folder of [workspace, HOME, TMPDIR]) fs.mkdirSync(folder, { recursive: true })
  const config = {
    id: path.resolve(id),
    workspace,
    env: { PATH: process.env.PATH, HOME, TMPDIR },
    shell,
    socket_path: 'socket',
    ready_fd: 3,
    lock_fd: 4,
    stop_signal: os.constants.signals.SIGXCPU,
  }
  const lock = fs.openSync(`${id}/lock`, 'a+')
  const guest = spawn('sbx-guest', ['__guest'], {
    cwd: id,
    detached: true,
    env: { PATH: process.env.PATH, SBX_GUEST_CONFIG: JSON.stringify(config) },
    stdio: ['ignore', 'ignore', 'ignore', 'pipe', lock],
  })
  fs.closeSync(lock)
  await once(guest, 'spawn')
  const report = await text(guest.stdio[3])
  if (!owns(target)) {
    guest.kill('SIGXCPU')
    throw new Failure('canceled', `sandbox ${id} was destroyed while it started`)
  }
  // Of racing guests, one gets the lock and the others fail.
  for (const deadline = Date.now() + START_MILLIS; !(await isRunning(id)); await sleep(POLL_MILLIS)) {
    if (Date.now() > deadline) throw new Error(`the guest did not start: ${report}`)
  }
}

// destroy first moves the folder aside, so that a start that is under way finds
// it gone, and so that a later call can finish an interrupted destroy.
export async function destroy({ id, owner }) {
  const current = ownerOf(id)
  if (current !== undefined && current !== owner) throw new Failure('denied', `sandbox ${id} belongs to another state`)
  const removed = `${id}.removed`
  await discard(removed)
  try {
    fs.renameSync(id, removed)
  } catch (error) {
    if (error.code !== 'ENOENT') throw error
  }
  await discard(removed)
}

async function discard(folder) {
  while (await isRunning(folder)) {
    const guest = dial(folder)
    await new Promise((ended) => guest.SetExpiry({ atMillis: 1 }, ended)) // it ends instead of answering
    guest.close()
  }
  if (!fs.existsSync(folder)) return
  await once(spawn('chmod', ['-R', 'u+rwX', folder], { stdio: 'ignore' }), 'exit')
  fs.rmSync(folder, { recursive: true, force: true })
}
