// Submits its arguments as a run's commands, prints the run's statuses and output, and exits with 0 if it is done.
// docs/api.md says how to run it.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	jobs "moorage-stubs/moorage/api/jobs/v1"
	logs "moorage-stubs/moorage/api/logs/v1"
)

var project = setting("MOORAGE_PROJECT", "main")

func main() {
	log.SetFlags(0)
	connection := dial(setting("MOORAGE_SERVER", "127.0.0.1:3700"), os.Getenv("MOORAGE_CA"))
	defer connection.Close()
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+os.Getenv("MOORAGE_TOKEN"))
	runs := jobs.NewRunServiceClient(connection)

	// Sent again with the same request id, this would make no second run.
	request := &jobs.ApplyRunRequest{Project: project, RequestId: newID(), Spec: &jobs.RunSpec{Commands: os.Args[1:]}}
	run, err := runs.ApplyRun(ctx, request)
	check(err)

	ended := make(chan jobs.RunStatus_Enum)
	go func() { ended <- watch(ctx, runs, run.Id) }()
	printLogs(ctx, logs.NewLogServiceClient(connection), run.Id)
	if <-ended != jobs.RunStatus_done {
		os.Exit(1)
	}
}

func watch(ctx context.Context, runs jobs.RunServiceClient, id string) (last jobs.RunStatus_Enum) {
	stream, err := runs.WatchRun(ctx, &jobs.WatchRunRequest{Project: project, Name: id})
	check(err)
	for {
		run, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return last
		}
		check(err)
		if run.Status != last {
			log.Printf("%s: %s", run.Name, run.Status)
		}
		last = run.Status
	}
}

func printLogs(ctx context.Context, client logs.LogServiceClient, id string) {
	stream, err := client.ReadLogs(ctx, &logs.ReadLogsRequest{Project: project, Run: id, Follow: true})
	check(err)
	for {
		reply, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return
		}
		check(err)
		_, err = os.Stdout.Write(reply.GetChunk().GetData())
		check(err)
	}
}

// Dial and WithInsecure have newer names, which Debian 12's gRPC lacks.
func dial(server, ca string) *grpc.ClientConn {
	security := grpc.WithInsecure()
	if ca != "" {
		pinned, err := credentials.NewClientTLSFromFile(ca, "")
		check(err)
		security = grpc.WithTransportCredentials(pinned)
	} else if strings.HasPrefix(server, "https://") {
		security = grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(nil, ""))
	}
	connection, err := grpc.Dial(strings.TrimPrefix(strings.TrimPrefix(server, "https://"), "http://"), security)
	check(err)
	return connection
}

func newID() string {
	id := make([]byte, 16)
	_, err := rand.Read(id)
	check(err)
	return fmt.Sprintf("%x", id)
}

func setting(name, fallback string) string {
	if value := os.Getenv(name); value != "" {
		return value
	}
	return fallback
}

func check(err error) {
	if err != nil {
		log.Fatal(status.Convert(err).Message())
	}
}
