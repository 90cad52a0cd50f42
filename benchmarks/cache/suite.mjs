// Runs a part of http-cache-tests: `node suite.mjs PACKAGE origin`, or `PACKAGE client URL`.
import { Server } from 'node:net'
import { createRequire } from 'node:module'
import { pathToFileURL } from 'node:url'

const [folder, role, base] = process.argv.slice(2)
const load = (path) => import(pathToFileURL(`${folder}/${path}`))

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
  await runner.runTests(groups, createRequire(`${folder}/`)('node-fetch'), false, base)
  const results = runner.getResults()
  const tests = groups.flatMap((group) => group.tests).filter((test) => test.id in results)
  const report = tests.map(({ id, kind = 'required', depends_on: needs = [] }) => (
    { id, kind, needs, failure: results[id] === true ? null : String(results[id][1]) }
  ))
  console.log(JSON.stringify(report))
}
