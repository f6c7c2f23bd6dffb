// Submits its arguments as a run's commands, prints the run's statuses and output, and exits with 0 if it is done.
// docs/api.md says how to run it.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";

import { ConnectError, createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";

import { RunService } from "../../build/stubs/typescript/moorage/api/jobs/v1/runs_pb.js";
import { RunStatus_Enum } from "../../build/stubs/typescript/moorage/api/jobs/v1/states_pb.js";
import { LogService } from "../../build/stubs/typescript/moorage/api/logs/v1/logs_pb.js";

const server = process.env.MOORAGE_SERVER || "127.0.0.1:3700";
const project = process.env.MOORAGE_PROJECT || "main";
const ca = process.env.MOORAGE_CA ? readFileSync(process.env.MOORAGE_CA) : undefined;

const transport = createGrpcTransport({
  baseUrl: server.includes("://") ? server : `${ca ? "https" : "http"}://${server}`,
  nodeOptions: { ca },
  interceptors: [
    (next) => (request) => {
      request.header.set("authorization", `Bearer ${process.env.MOORAGE_TOKEN ?? ""}`);
      return next(request);
    },
  ],
});
const runs = createClient(RunService, transport);
const logs = createClient(LogService, transport);

async function watch(id: string): Promise<RunStatus_Enum> {
  let status = RunStatus_Enum.unspecified;
  for await (const run of runs.watchRun({ project, name: id })) {
    if (run.status !== status) console.error(`${run.name}: ${RunStatus_Enum[run.status]}`);
    status = run.status;
  }
  return status;
}

async function printLogs(id: string): Promise<void> {
  for await (const { content } of logs.readLogs({ project, run: id, follow: true })) {
    if (content.case === "chunk") process.stdout.write(content.value.data);
  }
}

try {
  // Sent again with the same request id, this would make no second run.
  const run = await runs.applyRun({ project, requestId: randomUUID(), spec: { commands: process.argv.slice(2) } });
  const [status] = await Promise.all([watch(run.id), printLogs(run.id)]);
  process.exitCode = status === RunStatus_Enum.done ? 0 : 1;
} catch (error) {
  console.error(ConnectError.from(error).rawMessage);
  process.exitCode = 1;
}
