// Runs a part of http-cache-tests: `node suite.mjs PACKAGE origin`, or `PACKAGE client URL PROXY_PORT`.
import { Agent } from 'node:http'
import { Server } from 'node:net'
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'

const [folder, role, base, proxyPort] = process.argv.slice(2)
const load = (path) => import(pathToFileURL(`${folder}/${path}`))

// node-fetch has no setting for a proxy.
class ThroughProxy extends Agent {
  addRequest (request, options) {
    request.path = `http://${request.getHeader('host')}${request.path}`
    super.addRequest(request, { ...options, host: '127.0.0.1', port: Number(proxyPort) })
  }
}

if (role === 'origin') {
  // The suite's origin has no setting for its address, and would listen on every interface.
  const listen = Server.prototype.listen
  Server.prototype.listen = function (port) {
    return listen.call(this, Number(port), '127.0.0.1')
  }
  await load('server/server.mjs')
} else {
  const groups = (await load('tests/index.mjs')).default
  const runner = await load('client/runner.mjs')
  const fetch = createRequire(`${folder}/`)('node-fetch')
  const agent = new ThroughProxy()
  const proxied = Object.assign((url, init) => fetch(url, { ...init, agent }), fetch)
  await runner.runTests(groups, proxied, false, base)
  const results = runner.getResults()
  const tests = groups.flatMap((group) => group.tests).filter((test) => test.id in results)
  const report = tests.map(({ id, kind = 'required', depends_on: needs = [] }) => (
    { id, kind, needs, failure: results[id] === true ? null : String(results[id][1]) }
  ))
  console.log(JSON.stringify(report))
}
