// The protocol's definitions, and its errors.
import path from 'node:path'

import grpc from '@grpc/grpc-js'
import { loadSync } from '@grpc/proto-loader'

export const protocol = loadSync(['sbx/v1/plugin.proto', 'sbx/v1/runtime.proto', 'sbx/v1/guest.proto', 'host.proto'], {
  includeDirs: [path.join(import.meta.dirname, '../../sdk/proto'), import.meta.dirname],
  longs: Number,
  defaults: true,
})

export const DETAILS = 'grpc-status-details-bin'

// Failure is an error with one of the contract's codes.
export class Failure extends Error {
  constructor(kind, message) {
    super(message)
    this.kind = kind
  }
}

export function toStatus(error) {
  const code = grpc.status.UNKNOWN
  const value = protocol['sbx.v1.Error'].serialize({ code: error.kind ?? 'internal', message: error.message })
  const details = [{ typeUrl: 'type.googleapis.com/sbx.v1.Error', value }]
  const metadata = new grpc.Metadata()
  metadata.set(DETAILS, protocol['plugin.Status'].serialize({ code, details }))
  return { code, details: error.kind ?? 'internal', metadata }
}

export const unary = (handle) => async (call, answer) => {
  try {
    answer(null, (await handle(call.request, call)) ?? {})
  } catch (error) {
    answer(toStatus(error))
  }
}

// streamed is for a streaming call that has one message to send.
export const streamed = (handle) => async (call) => {
  try {
    call.write(await handle(call.request))
    call.end()
  } catch (error) {
    call.emit('error', toStatus(error))
  }
}
