#!/usr/bin/env node
// A plugin with no Go in it but the guest, sbx-guest, which must be on PATH.
import fs from 'node:fs'
import path from 'node:path'

import grpc from '@grpc/grpc-js'

import * as plugin from './plugin.js'
import * as runtime from './runtime.js'
import { protocol } from './wire.js'

const socketFolder = process.env.PLUGIN_UNIX_SOCKET_DIR
if (process.env.SBX_PLUGIN !== 'sandboxes-from-a-file' || !socketFolder) {
  console.error('This is a plugin for sbx, which starts it when needed.')
  process.exit(1)
}
const socket = path.join(socketFolder, 'plugin')

function exit() {
  fs.rmSync(socket, { force: true })
  process.exit(0)
}
process.stdin.on('end', exit).resume()

const server = new grpc.Server()
server.addService(protocol['sbx.v1.PluginService'], plugin.handlers)
server.addService(runtime.service, runtime.handlers(plugin.checkTarget))
server.addService(protocol['plugin.GRPCController'], { Shutdown: exit })
server.bindAsync(`unix:${socket}`, grpc.ServerCredentials.createInsecure(), (error) => {
  if (error) throw error
  console.log(`1|1|unix|${socket}|grpc`)
})
